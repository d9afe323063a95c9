//! Not built yet.

pub fn render(_report: &crate::report::Report) -> String {
    String::new()
}
