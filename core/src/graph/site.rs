//! Where a call stands in a model.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A path of names with dots between them, such as `llm.block3.ff1.gate`.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Site(String);

impl Site {
    pub fn new(path: impl fmt::Display) -> Self {
        Self(path.to_string())
    }

    pub fn join(&self, name: impl fmt::Display) -> Self {
        Self(format!("{self}.{name}"))
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.split('.')
    }

    /// All of the path up to its last dot, and the name after that.
    pub fn split_last(&self) -> (&str, &str) {
        self.0.split_at(self.0.rfind('.').map_or(0, |dot| dot + 1))
    }

    /// The path with `name` in place of its last.
    pub fn sibling(&self, name: &str) -> Self {
        Self(format!("{}{name}", self.split_last().0))
    }

    /// What follows `scope`, or else the whole path.
    pub fn below(&self, scope: &Self) -> &str {
        self.0.strip_prefix(&scope.0).and_then(|rest| rest.strip_prefix('.')).unwrap_or(&self.0)
    }
}

impl fmt::Display for Site {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}
