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

/// The keys of `device` that only a device's report has. They are not typed.
const DEVICE_KEYS: [(&str, &str); 7] = [
    ("ttnn_directory", "The folder of the ttnn module."),
    ("ttnn_build_id", "The build ids of `_ttnn`, `_ttnncpp` and `libtt_metal`, joined by `+`."),
    ("tt_settings", "The `TT_*` variables that ttnn reads, such as `TT_METAL_TDP_LIMIT_WATTS`."),
    ("ttnn_variables", "The variables in force that slow ttnn down, such as `TT_METAL_WATCHER`."),
    ("firmware_version", "The card's firmware, as the driver names it."),
    ("aiclk_mhz_range", "The lowest and highest readings of the clock in the whole run."),
    ("temperature_c_range", "The lowest and highest readings of the temperature in the whole run."),
];

const ADVICE_ROWS: &str = "Each distinct matmul, the heaviest first. A row's own case, times and \
    error are those of the current config.";
const RUN_ROWS: &str = "Each operation on each line of the program. `rel_l2` is the worst of the \
    calls' own errors, against f64 on the same inputs; for an upload it is that of rounding to the \
    dtype. `predicted_us` sums all the calls' kernels, without transfers or the host's time.";

fn rows_of<K: JsonSchema>(generator: &mut SchemaGenerator, description: &str) -> Value {
    let row = generator.subschema_for::<Row<K>>();
    let rows = json!({ "description": description, "type": "array", "items": row });
    json!({ "required": ["rows"], "properties": { "rows": rows } })
}

fn with_results(mut schema: Value, results: impl Into<Value>) -> Value {
    schema["properties"]["results"] = results.into();
    schema
}

/// Returns the schema of a kind's `rows` and `results`.
fn contents(kind: Kind, generator: &mut SchemaGenerator) -> Value {
    match kind {
        Kind::PrefillMatmul => rows_of::<MatmulKeys>(generator, "The cases."),
        Kind::BatchedGemm => rows_of::<GemmKeys>(generator, "The cases."),
        Kind::Attention => rows_of::<AttentionKeys>(generator, "The cases."),
        Kind::Op => rows_of::<OpKeys>(generator, "The cases."),
        Kind::Advise => with_results(
            rows_of::<AdviceKeys>(generator, ADVICE_ROWS),
            generator.subschema_for::<ProfileResults>(),
        ),
        Kind::Run => with_results(
            rows_of::<LineKeys>(generator, RUN_ROWS),
            generator.subschema_for::<ProgramResults>(),
        ),
        Kind::Tune => with_results(
            rows_of::<MatmulKeys>(generator, "The leading cases of each shape, and their rivals."),
            json!({ "additionalProperties": generator.subschema_for::<Frontier>() }),
        ),
        Kind::Model => with_results(
            rows_of::<ModelKeys>(generator, "The variants."),
            generator.subschema_for::<ModelResults>(),
        ),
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
    for (key, description) in DEVICE_KEYS {
        schema["$defs"]["Platform"]["properties"][key] = json!({ "description": description });
    }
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
