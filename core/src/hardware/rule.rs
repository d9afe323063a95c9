//! How a broken rule of ttnn is reported.

/// The error is the rule that is broken, with its figures.
pub type RuleCheck = Result<(), String>;

macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err(format!($($message)+));
        }
    };
}
pub(crate) use require;

pub fn divisible(name: &str, size: usize, part_name: &str, part: usize) -> RuleCheck {
    require!(
        size.is_multiple_of(part),
        "{name} ({size}) must be divisible by {part_name} ({part})"
    );
    Ok(())
}

pub fn equal(name: &str, size: usize, other_name: &str, other: usize) -> RuleCheck {
    require!(size == other, "{name} ({size}) must equal {other_name} ({other})");
    Ok(())
}
