//! Generates `docs/report.schema.json` from the types, and holds that file to them.
//! `UPDATE_SNAPSHOTS=1 cargo test --lib schema` rewrites it.

use std::borrow::Cow;

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::{Value, json};

use super::*;
use crate::hardware;

impl<T: JsonSchema> JsonSchema for Lossless<T> {
    fn schema_name() -> Cow<'static, str> {
        T::schema_name()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        T::json_schema(generator)
    }
}

const VARIANT: &str = "^variant_";
const STAGE: &str = "^(block[0-9]+_|head$)";

/// Returns the schema of a kind's `rows` and `results`.
fn contents(kind: Kind, generator: &mut SchemaGenerator) -> Value {
    let rows = |row: Schema| {
        let rows = json!({ "type": "array", "items": row });
        json!({ "required": ["rows"], "properties": { "rows": rows } })
    };
    match kind {
        Kind::PrefillMatmul => rows(generator.subschema_for::<Row<MatmulKeys>>()),
        Kind::BatchedGemm => rows(generator.subschema_for::<Row<GemmKeys>>()),
        Kind::Attention => rows(generator.subschema_for::<Row<AttentionKeys>>()),
        Kind::Op => rows(generator.subschema_for::<Row<OpKeys>>()),
        Kind::Advise => {
            let mut schema = rows(generator.subschema_for::<Row<AdviceKeys>>());
            schema["properties"]["results"] = generator.subschema_for::<ProfileResults>().into();
            schema
        }
        Kind::Run => {
            let mut schema = rows(generator.subschema_for::<Row<LineKeys>>());
            schema["properties"]["results"] = generator.subschema_for::<ProgramResults>().into();
            schema
        }
        Kind::Tune => {
            let mut schema = rows(generator.subschema_for::<Row<MatmulKeys>>());
            schema["properties"]["results"] =
                json!({ "additionalProperties": generator.subschema_for::<Frontier>() });
            schema
        }
        Kind::Model => {
            let mut schema = rows(generator.subschema_for::<Row<ModelKeys>>());
            schema["properties"]["results"] = generator.subschema_for::<ModelResults>().into();
            schema
        }
        Kind::DitBlock => {
            let with = |mut schema: Schema, pattern: &str, entry: Schema| {
                schema.insert("patternProperties".into(), json!({ pattern: entry }));
                schema
            };
            let stage = generator.subschema_for::<StageKeys>();
            let row = with(generator.subschema_for::<Row<DitKeys>>(), STAGE, stage);
            let results = with(generator.subschema_for::<DitResults>(), VARIANT, row);
            json!({ "required": ["results"], "properties": { "results": results } })
        }
    }
}

fn only_silicon_measures() -> Value {
    let measured = "^(trace|eager)_(us|block_us|samples)$|_(trace|eager)$";
    let unmeasured = json!({ "patternProperties": { measured: { "type": "null" } } });
    let mut variant = unmeasured.clone();
    variant["patternProperties"][STAGE] = unmeasured.clone();
    json!({
        "description": "Only silicon has measured times.",
        "if": { "properties": { "device": { "properties": { "kind": { "const": "silicon" } } } } },
        "else": { "properties": {
            "rows": { "items": unmeasured },
            "results": { "patternProperties": { VARIANT: variant } },
        } },
    })
}

fn generated() -> Value {
    let mut generator = SchemaSettings::draft2020_12().for_serialize().into_generator();
    let of_kind = |&kind: &Kind| {
        let is_kind = json!({ "properties": { "kind": { "const": kind } } });
        json!({ "if": is_kind, "then": contents(kind, &mut generator) })
    };
    let mut rules: Vec<Value> = Kind::ALL.iter().map(of_kind).collect();
    rules.push(only_silicon_measures());
    let family = generator.subschema_for::<hardware::MatmulFamily>();
    let mut schema = generator.into_root_schema_for::<Report<()>>().to_value();
    schema["title"] = json!(format!("gr00t-bench report, version {SCHEMA_VERSION}"));
    schema["allOf"] = json!(rules);
    schema["properties"]["schema_version"] = json!({ "const": SCHEMA_VERSION });
    // `ListedCase` moves the family out of the config, and describes the cores in it.
    let matmul = &mut schema["$defs"]["MatmulKeysRow"]["properties"];
    (matmul["config"], matmul["family"]) = (json!({ "type": "object" }), json!(family));
    schema
}

#[test]
fn the_published_schema_is_that_of_the_types() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/report.schema.json");
    let text = format!("{:#}\n", generated());
    if std::env::var_os("UPDATE_SNAPSHOTS").is_some() {
        std::fs::write(path, &text).unwrap();
    }
    assert!(std::fs::read_to_string(path).unwrap() == text, "see the top of {}", file!());
}
