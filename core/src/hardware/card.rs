//! The description of a card: the file that `calibrate` writes and `--card` reads.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::Path;
use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::{ExtraTiming, MatmulTiming, OpTiming};
use crate::text;

const VERSION: i64 = 1;
const P150A: &str = include_str!("card_p150a.toml");
/// The defaults of a card's tables come from here. Reading the file as a `Card` would ask for them again.
static P150A_TABLES: LazyLock<toml::Table> =
    LazyLock::new(|| P150A.parse().expect("the built-in card file is valid"));

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Card {
    version: i64,
    pub name: String,
    pub clock_mhz: f64,
    pub dram_bytes: u64,
    pub dram_banks: usize,
    pub assumed: Assumed,
    pub timing: MatmulTiming,
    #[serde(default)]
    pub extra_timing: ExtraTiming,
    #[serde(default)]
    pub op_timing: OpTiming,
    pub fitted: Fitted,
    #[serde(default)]
    pub op_fitted: OpFitted,
}

/// Constants that matmul times do not pin down, so `calibrate` leaves them alone.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Assumed {
    pub unpack_bytes_per_cycle: f64,
    /// No prediction uses this, since attention's constants are fitted. Older card files state it.
    #[serde(default = "released_softmax_cycles", skip_serializing)]
    pub softmax_tile_cycles: f64,
}

fn released_softmax_cycles() -> f64 {
    800.0
}

/// What the measurements behind [`Card::timing`] cover.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Fitted {
    pub rows: usize,
    pub shapes: usize,
    /// The least and the greatest of each dimension.
    pub sizes: BTreeMap<String, [usize; 2]>,
    /// The settings measured with each kernel.
    pub kernels: BTreeMap<String, Vec<String>>,
}

/// What the measurements behind [`Card::op_timing`] cover, for each kernel.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct OpFitted(pub BTreeMap<String, FittedKernel>);

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FittedKernel {
    pub settings: BTreeSet<String>,
    /// The least and the greatest of each size.
    pub sizes: BTreeMap<String, [usize; 2]>,
}

impl Default for OpFitted {
    fn default() -> Self {
        let table = P150A_TABLES.get("op_fitted").and_then(|table| table.clone().try_into().ok());
        Self(table.unwrap_or_default())
    }
}

impl Default for Card {
    fn default() -> Self {
        Self::parse(P150A).expect("the built-in card file is valid")
    }
}

/// Looks up the constants of one table in the built-in file.
fn built_in(table: &'static str, meanings: &'static [(&str, &str)]) -> impl Fn(usize, f64) -> f64 {
    move |place, nominal| {
        let value = || P150A_TABLES.get(table)?.get(meanings[place].0)?.as_float();
        value().unwrap_or(nominal)
    }
}

impl Default for ExtraTiming {
    fn default() -> Self {
        Self::NOMINAL.map(built_in("extra_timing", Self::MEANINGS))
    }
}

impl Default for OpTiming {
    fn default() -> Self {
        Self::NOMINAL.map(built_in("op_timing", Self::MEANINGS))
    }
}

/// Each fitted constant's name and meaning, in the order of [`Card::constants`].
fn meanings() -> impl Iterator<Item = (&'static str, &'static str)> {
    MatmulTiming::MEANINGS.iter().chain(ExtraTiming::MEANINGS).chain(OpTiming::MEANINGS).copied()
}

impl Card {
    /// Where the matmul's constants lie in [`Card::constants`]. The other operations' follow them.
    pub const MATMUL_CONSTANTS: Range<usize> =
        0..MatmulTiming::MEANINGS.len() + ExtraTiming::MEANINGS.len();
    pub const OP_CONSTANTS: Range<usize> =
        Self::MATMUL_CONSTANTS.end..Self::MATMUL_CONSTANTS.end + OpTiming::MEANINGS.len();

    /// The name and value of each constant that `calibrate` fits.
    pub fn constants(&self) -> Vec<(&'static str, f64)> {
        let values =
            [self.timing.values(), self.extra_timing.values(), self.op_timing.values()].concat();
        meanings().map(|(name, _)| name).zip(values).collect()
    }

    /// Replaces each of those constants with `change(its place, its value)`.
    pub fn map_constants(&self, change: impl Fn(usize, f64) -> f64) -> Self {
        let extra = |place, value| change(MatmulTiming::MEANINGS.len() + place, value);
        let (timing, extra_timing) = (self.timing.map(&change), self.extra_timing.map(extra));
        let op_timing =
            self.op_timing.map(|place, value| change(Self::OP_CONSTANTS.start + place, value));
        Self { timing, extra_timing, op_timing, ..self.clone() }
    }

    /// The card with matmul constants that owe nothing to a fit. `op_timing` is left as it is.
    pub fn nominal(self) -> Self {
        Self { timing: MatmulTiming::NOMINAL, extra_timing: ExtraTiming::NOMINAL, ..self }
    }

    /// The card with constants for the other operations that owe nothing to a fit.
    pub fn with_nominal_operations(self) -> Self {
        Self { op_timing: OpTiming::NOMINAL, op_fitted: OpFitted(BTreeMap::new()), ..self }
    }

    /// Only what predicts a time, on a card with so many banks. It is cheap to make.
    pub fn timing_with_banks(&self, dram_banks: usize) -> Self {
        let (name, fitted, op_fitted) =
            (String::new(), Fitted::default(), OpFitted(BTreeMap::new()));
        Self { name, dram_banks, fitted, op_fitted, ..*self }
    }

    /// The card file at `path`, or the built-in p150a.
    pub fn load(path: Option<&Path>) -> Result<Self> {
        let Some(path) = path else { return Ok(Self::default()) };
        Self::parse(&text::read(path, text::MAX_SETTINGS_BYTES)?)
            .with_context(|| format!("{} is not a valid card file", path.display()))
    }

    fn parse(text: &str) -> Result<Self> {
        let version = text.parse::<toml::Table>()?.get("version").and_then(toml::Value::as_integer);
        let version = version.context("it has no `version`; `calibrate` writes such files")?;
        ensure!(
            version == VERSION,
            "its version is {version} and this release reads {VERSION}; run `calibrate` again"
        );
        let card: Self = toml::from_str(text)?;
        card.check()?;
        if card.assumed.softmax_tile_cycles != released_softmax_cycles() {
            log::warn!("`softmax_tile_cycles` has no effect; set `score_cycles` in [op_timing]");
        }
        Ok(card)
    }

    /// The bounds keep every prediction finite.
    pub fn check(&self) -> Result<()> {
        let facts = [
            ("clock_mhz", self.clock_mhz),
            ("dram_banks", self.dram_banks as f64),
            ("unpack_bytes_per_cycle", self.assumed.unpack_bytes_per_cycle),
            ("softmax_tile_cycles", self.assumed.softmax_tile_cycles),
        ];
        for (name, value) in self.constants().into_iter().chain(facts) {
            let most = if name.ends_with("exponent") { 10.0 } else { 1e9 };
            ensure!(
                (1e-9..=most).contains(&value),
                "`{name}` is {value}; it must be above 0 and at most {most}"
            );
        }
        Ok(())
    }

    /// The file's text, with each constant's meaning above it.
    pub fn to_toml(&self) -> Result<String> {
        let mut file = String::from("# A card description, from `gr00t-bench calibrate`.\n");
        for line in toml::to_string(self)?.lines() {
            let key = line.split(" = ").next();
            if let Some((_, meaning)) = meanings().find(|(name, _)| Some(*name) == key) {
                file += &format!("# {meaning}\n");
            }
            file += line;
            file.push('\n');
        }
        Ok(file)
    }
}
