//! Filling the slots of a file that is built into the program.

/// The slots are in the template's order. Only the template is searched, so that a user's text is
/// never taken for a slot.
pub fn filled(template: &str, slots: &[(&str, &str)]) -> String {
    let (mut text, mut rest) = (String::new(), template);
    for &(slot, value) in slots {
        let (before, after) = rest.split_once(slot).unwrap_or((rest, ""));
        text.extend([before, value]);
        rest = after;
    }
    text + rest
}
