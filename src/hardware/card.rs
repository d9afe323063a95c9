//! The description of a card.

#[derive(Debug, Clone, Default, PartialEq, serde::Serialize)]
pub struct Card {}

impl Card {
    /// The card file at `path`, or the built-in p150a.
    pub fn load(_path: Option<&std::path::Path>) -> anyhow::Result<Self> {
        Ok(Self {})
    }
}
