//! The text in which ttnn prints an operation's settings, such as `{'a': 'Class(b=1;c={2; 3})'}`.

use std::fmt::Display;

pub(super) const ABSENT: &str = "std::nullopt";
/// An editor may have curled them.
const QUOTES: &str = "'\"‘’“”";

/// This is one level of that text: a class's name, and its fields, still as text.
#[derive(Default)]
pub(super) struct Attributes<'a> {
    pub class: &'a str,
    fields: Vec<(&'a str, &'a str)>,
}

impl<'a> Attributes<'a> {
    pub fn parse(text: &'a str) -> Self {
        let Some((class, body)) = text.split_once(['(', '{']) else { return Self::default() };
        let (mut open, mut has_ended) = (Vec::new(), false);
        let ends_field = |c: char| {
            match c {
                '(' => open.push(')'),
                '[' => open.push(']'),
                '{' => open.push('}'),
                // ttnn of 2026 leaves a brace open in each range of a shard's grid.
                ')' | ']' | '}' => match open.iter().rposition(|&closer| closer == c) {
                    Some(depth) => open.truncate(depth),
                    None => has_ended = true,
                },
                _ => {}
            }
            has_ended || (open.is_empty() && matches!(c, ';' | ','))
        };
        let bare =
            |text: &'a str| text.trim_matches(|c: char| c.is_whitespace() || QUOTES.contains(c));
        let pairs = body.split(ends_field).filter_map(|field| field.split_once(['=', ':']));
        let fields = pairs.map(|(key, value)| (bare(key), bare(value))).collect();
        Self { class: unqualified(class), fields }
    }

    /// Returns a field that is present and set.
    pub fn get(&self, key: &str) -> Option<&'a str> {
        let &(_, value) = self.fields.iter().find(|(name, _)| *name == key)?;
        (![ABSENT, "nullopt", "None", ""].contains(&value)).then_some(value)
    }

    /// Returns the keys whose values are not empty, off or absent.
    pub fn keys_in_use(&self) -> impl Iterator<Item = &'a str> {
        let is_in_use = |key: &&str| {
            let is_off = |value: &str| {
                ["0", "false", "{}", "[]", "no_throttle"]
                    .iter()
                    .any(|off| off.eq_ignore_ascii_case(value))
            };
            self.name(key).is_some_and(|value| !is_off(value))
                || self.nested(key).is_some_and(|own| !own.fields.is_empty())
        };
        self.fields.iter().map(|&(key, _)| key).filter(is_in_use)
    }

    pub fn nested(&self, key: &str) -> Option<Self> {
        self.get(key).map(Self::parse)
    }

    /// Returns the name of an enum's value, without that of the enum.
    pub fn name(&self, key: &str) -> Option<&'a str> {
        self.get(key).map(unqualified)
    }

    pub fn flag(&self, key: &str) -> Option<bool> {
        self.get(key).map(|value| value == "1" || value.eq_ignore_ascii_case("true"))
    }

    pub fn is_on(&self, key: &str) -> bool {
        self.flag(key) == Some(true)
    }

    /// Returns the whole numbers in a field, which reads a grid as `(x=13;y=10)` or as `13-10`.
    pub fn numbers(&self, key: &str) -> Vec<usize> {
        numbers(self.get(key).unwrap_or_default()).collect()
    }

    pub fn pair(&self, key: &str) -> Option<[usize; 2]> {
        self.numbers(key).first_chunk().copied()
    }
}

pub fn numbers(text: &str) -> impl Iterator<Item = usize> {
    text.split(|c: char| !c.is_ascii_digit()).filter_map(|digits| digits.parse().ok())
}

fn unqualified(name: &str) -> &str {
    name.rsplit(':').next().unwrap_or(name).trim()
}

pub(super) fn object(class: &str, fields: &[(impl Display, impl Display)]) -> String {
    let fields: Vec<String> = fields.iter().map(|(key, value)| format!("{key}={value}")).collect();
    format!("{class}({})", fields.join(";"))
}

pub(super) fn dictionary(fields: &[(&str, String)]) -> String {
    let fields: Vec<String> =
        fields.iter().map(|(key, value)| format!("'{key}': '{value}'")).collect();
    format!("{{{}}}", fields.join("; "))
}
