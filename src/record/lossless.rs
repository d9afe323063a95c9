//! Typed values that lose nothing of the JSON that they were read from.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Map, Value};

/// A later release may add keys to a report, and the Python scripts leave many out. So a value that
/// came from a file is written back with exactly the keys that it had, until it is changed.
#[derive(Debug, Clone, Default)]
pub struct Lossless<T> {
    value: T,
    stored: Option<Arc<Map<String, Value>>>,
    is_changed: bool,
}

impl<T> Lossless<T> {
    pub fn read(stored: Map<String, Value>, parse: impl FnOnce(&Map<String, Value>) -> T) -> Self {
        Self { value: parse(&stored), stored: Some(Arc::new(stored)), is_changed: false }
    }

    /// Parses the stored keys again, as another type.
    pub(super) fn reread<U>(self, parse: impl FnOnce(&Map<String, Value>) -> U) -> Lossless<U> {
        Lossless::read(Arc::unwrap_or_clone(self.stored.unwrap_or_default()), parse)
    }

    pub(super) fn try_map<U, E>(
        self,
        convert: impl FnOnce(T) -> Result<U, E>,
    ) -> Result<Lossless<U>, E> {
        let Self { value, stored, is_changed } = self;
        Ok(Lossless { value: convert(value)?, stored, is_changed })
    }
}

impl<T> From<T> for Lossless<T> {
    fn from(value: T) -> Self {
        Self { value, stored: None, is_changed: false }
    }
}

impl<T> Deref for Lossless<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> DerefMut for Lossless<T> {
    fn deref_mut(&mut self) -> &mut T {
        self.is_changed = true;
        &mut self.value
    }
}

impl<T: Serialize> Serialize for Lossless<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.stored.as_deref() {
            None => self.value.serialize(serializer),
            Some(stored) if !self.is_changed => stored.serialize(serializer),
            Some(stored) => {
                let mut keys = stored.clone();
                keys.extend(fields(&self.value));
                keys.serialize(serializer)
            }
        }
    }
}

/// Keys are first read without a type, since that depends on the kind of their report.
impl<'de> Deserialize<'de> for Lossless<()> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self::read(Map::deserialize(deserializer)?, |_| ()))
    }
}

/// Returns a struct's fields as JSON keys.
pub fn fields(value: impl Serialize) -> Map<String, Value> {
    match serde_json::to_value(value) {
        Ok(Value::Object(fields)) => fields,
        _ => Map::new(),
    }
}

/// Reads a key for which `null` and absence differ.
pub(super) fn present<'de, D: Deserializer<'de>>(key: D) -> Result<Option<Option<f64>>, D::Error> {
    Option::deserialize(key).map(Some)
}
