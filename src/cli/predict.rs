//! `predict`: legality, L1 use and modelled time for cases given as JSON Lines.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde_json::Value;

use super::outcome::Outcome;
use crate::case_keys::KeyCheck;
use crate::hardware::Card;
use crate::ops::matmul;
use crate::record::fields;
use crate::text;
use crate::views::console;
use crate::workload::op::StatedCall;

/// Say whether ttnn accepts each case, its L1 use and its predicted time
///
/// A case is a matmul, or any other operation with its `op` and `inputs`.
/// Prints one JSON line for each case, in order. No card is used: times come from the timing model.
#[derive(clap::Args)]
#[command(after_help = r#"Examples:
  gr00t-bench predict cases.jsonl
  echo '{"M": 128, "K": 2048, "N": 4096, "w_dtype": "bfp8", "fidelity": "HiFi2",' \
    '"fp32_acc": true, "config": {"family": "auto"}}' | gr00t-bench predict -
  echo '{"op": "rms_norm", "inputs": [{"shape": [1, 1, 512, 2048], "memory": "l1"}]}' \
    | gr00t-bench predict -"#)]
pub struct PredictArgs {
    /// Cases as JSON Lines, or - for standard input
    file: PathBuf,
    /// A card description from `calibrate` [default: the built-in p150a]
    #[arg(long, value_name = "FILE")]
    card: Option<PathBuf>,
}

pub fn run(args: PredictArgs) -> Result<Outcome> {
    let card = Card::load(args.card.as_deref())?;
    let lines = text::read(&args.file, text::MAX_DATA_BYTES)?;
    let check = KeyCheck::default();
    let answer = |json: &Value| {
        if StatedCall::is_stated(json) {
            let (call, keys) = StatedCall::read(json, &check)?;
            return Ok([keys, fields(call.predict(&card))].into_iter().flatten().collect());
        }
        let (case, labels) = check.read_matmul(json)?;
        let mut assessment = matmul::assess(&case, &card);
        assessment.predicted_us = assessment.predicted_us.map(|us| (us * 1e3).round() / 1e3);
        Ok([labels, fields(case), fields(assessment)].into_iter().flatten().collect())
    };
    let answers = matmul::parse_lines(&lines, &args.file, answer)?;
    ensure!(!answers.is_empty(), "there is no case in {}", args.file.display());
    for line in answers {
        console::print(Value::Object(line))?;
    }
    Ok(Outcome::Passed)
}
