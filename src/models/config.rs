//! The reader of a Hugging Face `config.json`. A file may leave out any key whose value is its
//! class's default, and `classes.toml` supplies those.

use std::sync::LazyLock;

use anyhow::{Context, Result, anyhow};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::hardware::MAX_DIMENSION;

type JsonObject = Map<String, Value>;

const PARTS: &str = "parts";

static CLASSES: LazyLock<JsonObject> = LazyLock::new(|| {
    toml::from_str(include_str!("classes.toml")).expect("the built-in classes are valid TOML")
});

/// Each getter takes the names under which a setting is saved, and reads the first that the file
/// has, or else the first that its class has. A stated `null` is `None`.
#[derive(Debug, Clone, Default)]
pub struct Config {
    stated: JsonObject,
    defaults: JsonObject,
    model_type: String,
}

impl Config {
    pub fn new(json: &Value) -> Result<Self> {
        let stated = json.as_object().context("it is not a JSON object")?;
        Ok(Self::of_class(stated, json["model_type"].as_str().unwrap_or_default()))
    }

    fn of_class(stated: &JsonObject, model_type: &str) -> Self {
        let (mut defaults, mut class) = (JsonObject::new(), CLASSES.get(model_type));
        while let Some(Value::Object(keys)) = class {
            for (key, value) in keys {
                defaults.entry(key).or_insert_with(|| value.clone());
            }
            class = keys.get("like").and_then(|like| CLASSES.get(like.as_str()?));
        }
        Self { stated: stated.clone(), defaults, model_type: model_type.into() }
    }

    /// The same file, with the defaults of `class`.
    pub fn as_class(&self, class: &str) -> Self {
        Self::of_class(&self.stated, class)
    }

    /// Whether the file states no setting at all.
    pub fn is_empty(&self) -> bool {
        self.stated.is_empty()
    }

    pub fn model_type(&self) -> &str {
        &self.model_type
    }

    /// Whether the defaults of its class are known.
    pub fn is_known(&self) -> bool {
        !self.defaults.is_empty()
    }

    /// Whether its class is made of parts that have configs of their own.
    pub fn is_composite(&self) -> bool {
        self.defaults.contains_key(PARTS)
    }

    /// Whether the file itself gives the setting a value.
    pub fn states(&self, names: &[&str]) -> bool {
        names.iter().any(|&name| self.stated.get(name).is_some_and(|value| !value.is_null()))
    }

    /// Whether the file has the key, if only as a `null`.
    pub fn has_key(&self, name: &str) -> bool {
        self.stated.contains_key(name)
    }

    pub fn get<T: DeserializeOwned>(&self, names: &[&str]) -> Result<Option<T>> {
        let read = |(name, value)| {
            T::deserialize(value).map_err(|error| anyhow!("`{name}` is {value}: {error}"))
        };
        self.find(names).map(read).transpose()
    }

    /// An absent flag is off.
    pub fn flag(&self, names: &[&str]) -> Result<bool> {
        Ok(self.get(names)?.unwrap_or(false))
    }

    pub fn optional_size(&self, names: &[&str]) -> Result<Option<usize>> {
        let read = |(name, value): (_, &Value)| match value.as_u64().map(|size| size as usize) {
            Some(size @ 1..=MAX_DIMENSION) => Ok(size),
            _ => Err(anyhow!(
                "`{name}` is {value}; it must be a whole number from 1 to {MAX_DIMENSION}"
            )),
        };
        self.find(names).map(read).transpose()
    }

    pub fn size(&self, names: &[&str]) -> Result<usize> {
        self.optional_size(names)?.with_context(|| format!("`{}` is missing", names[0]))
    }

    /// The config of a part, such as `vision_config`.
    pub fn nested(&self, key: &str) -> Option<Self> {
        let stated = self.find(&[key])?.1.as_object()?;
        // Some parts are saved with the type of the whole model, and some with none.
        let own = stated.get("model_type").filter(|&name| *name != *self.model_type);
        let model_type = own.or_else(|| self.defaults.get(PARTS)?.get(key));
        Some(Self::of_class(stated, model_type.and_then(Value::as_str).unwrap_or_default()))
    }

    /// Every nested config, with its key.
    pub fn parts(&self) -> impl Iterator<Item = (&str, Self)> {
        let unstated =
            self.defaults.keys().filter(|&key| key != PARTS && !self.stated.contains_key(key));
        self.stated.keys().chain(unstated).filter_map(|key| Some((&**key, self.nested(key)?)))
    }

    /// Whether one of the classes in `architectures` has one of `endings`, if any is named.
    pub fn is_built_as(&self, endings: &[&str]) -> Result<Option<bool>> {
        let classes = self.get::<Vec<String>>(&["architectures"])?;
        let matches = |class: &String| endings.iter().any(|ending| class.ends_with(ending));
        Ok(classes.map(|classes| classes.iter().any(matches)))
    }

    fn find<'n>(&self, names: &[&'n str]) -> Option<(&'n str, &Value)> {
        let stated = names.iter().map(|&name| (name, self.stated.get(name)));
        let unstated = names.iter().filter(|&&name| !self.stated.contains_key(name));
        let mut values = stated.chain(unstated.map(|&name| (name, self.defaults.get(name))));
        values.find_map(|(name, value)| Some((name, value.filter(|value| !value.is_null())?)))
    }
}
