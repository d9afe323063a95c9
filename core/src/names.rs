//! Names that users type: any letter case, with the valid choices in every error.

use std::fmt::Display;
use std::str::FromStr;

/// The message for a name that is not one of `choices`.
pub fn unknown<C: Display>(what: &str, name: &str, choices: impl IntoIterator<Item = C>) -> String {
    let choices: Vec<String> = choices.into_iter().map(|choice| choice.to_string()).collect();
    format!("unknown {what} {name:?}; valid choices: {}", choices.join(", "))
}

/// Whether two names differ only in letter case or surrounding space.
pub fn same(left: &str, right: &str) -> bool {
    left.trim().to_lowercase() == right.trim().to_lowercase()
}

/// Defines an enum that is parsed, printed and serialised by name.
/// Each variant lists its own name, then any other accepted spellings.
#[macro_export]
macro_rules! named_enum {
    ($(#[$meta:meta])* $vis:vis enum $type:ident as $what:literal {
        $($(#[$variant_meta:meta])* $variant:ident = $name:literal $(| $alias:literal)*),+ $(,)?
    }) => {
        $(#[$meta])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        $vis enum $type { $($(#[$variant_meta])* $variant),+ }

        impl $type {
            pub const ALL: &'static [Self] = &[$(Self::$variant),+];

            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name),+ }
            }
        }

        impl std::str::FromStr for $type {
            type Err = String;

            fn from_str(text: &str) -> std::result::Result<Self, String> {
                let given = text.trim();
                $(if [$name $(, $alias)*].iter().any(|name| name.eq_ignore_ascii_case(given)) {
                    return Ok(Self::$variant);
                })+
                Err($crate::names::unknown($what, given, Self::ALL))
            }
        }

        impl std::fmt::Display for $type {
            fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                formatter.pad(self.name())
            }
        }

        impl schemars::JsonSchema for $type {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!({ "type": "string", "enum": Self::ALL })
            }
        }

        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
                serializer.serialize_str(self.name())
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
                $crate::names::deserialize_parsed(deserializer)
            }
        }
    };
}

/// Deserialises a string through `FromStr`. Failing inside the visitor lets TOML point at the item.
pub fn deserialize_parsed<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: serde::Deserializer<'de>,
    T: FromStr<Err: Display>,
{
    struct Parser<T>(std::marker::PhantomData<T>);

    impl<T: FromStr<Err: Display>> serde::de::Visitor<'_> for Parser<T> {
        type Value = T;

        fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
            formatter.write_str("a name in quotes")
        }

        fn visit_str<E: serde::de::Error>(self, text: &str) -> Result<T, E> {
            text.parse().map_err(E::custom)
        }
    }

    deserializer.deserialize_str(Parser(std::marker::PhantomData))
}

/// A comma-separated flag value. Spaces, a trailing comma and repeats are forgiven.
#[derive(Debug, Clone, PartialEq)]
pub struct List<T>(pub Vec<T>);

impl<T: FromStr<Err: Display> + PartialEq> FromStr for List<T> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut items = Vec::new();
        for word in text.split(',').map(str::trim).filter(|word| !word.is_empty()) {
            let item = word.parse().map_err(|error: T::Err| error.to_string())?;
            if !items.contains(&item) {
                items.push(item);
            }
        }
        if items.is_empty() { Err("the list is empty".into()) } else { Ok(Self(items)) }
    }
}

impl<T: Display> Display for List<T> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let words: Vec<String> = self.0.iter().map(T::to_string).collect();
        formatter.write_str(&words.join(","))
    }
}

/// A report records a list flag as one string, the way it is typed.
impl<T: Display> serde::Serialize for List<T> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// FNV-1a: a hash of text that stays the same across releases and machines.
pub fn stable_hash(text: &str) -> u64 {
    text.bytes().fold(0xcbf2_9ce4_8422_2325, |hash, byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
    })
}
