//! The ways in which a case can change.

use crate::named_enum;
use crate::record::Row;

named_enum! {
    /// Changes are listed in this order.
    pub enum Change as "change" {
        NewlyFailing = "newly failing",
        Slower = "slower",
        LessAccurate = "less accurate",
        UnclearTime = "unclear time",
        UnclearError = "unclear error",
        Faster = "faster",
        MoreAccurate = "more accurate",
        Fixed = "fixed",
        Missing = "missing",
        New = "new",
    }
}

impl Change {
    pub fn is_regression(self) -> bool {
        matches!(self, Self::NewlyFailing | Self::Slower | Self::LessAccurate)
    }
}

pub struct CaseChange<'a> {
    pub row: &'a Row,
    pub difference: Difference,
}

pub struct Difference {
    pub change: Change,
    /// The detail gives the figures, old then new.
    pub detail: String,
    /// This is the new figure over the old, or 1 where there are no figures.
    pub ratio: f64,
}

impl Difference {
    /// A larger weight is listed earlier, so the worst loss and the greatest gain come first.
    pub fn weight(&self) -> f64 {
        let is_gain = matches!(self.change, Change::Faster | Change::MoreAccurate);
        if is_gain { -self.ratio } else { self.ratio }
    }
}

/// Writes a ratio as a signed percentage, such as `+6.0%`.
pub fn percent(ratio: f64) -> String {
    format!("{:+.1}%", 100.0 * (ratio - 1.0))
}
