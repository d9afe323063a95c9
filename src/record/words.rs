//! Putting phrases together.

/// Joins the `parts`, if there are any.
pub fn joined(parts: impl IntoIterator<Item = String>, separator: &str) -> Option<String> {
    parts.into_iter().reduce(|all, next| all + separator + &next)
}

/// Returns words such as `1 case` or `3 cases`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
