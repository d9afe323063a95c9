//! Reads a profile in one pass, and keeps only its distinct calls.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use indexmap::{IndexMap, IndexSet};

use super::call::{ProfiledCall, ProfiledMatmul};
use super::chip::Chip;
use super::convolution::Surroundings;
use super::operation::{OperationReading, ProfiledOperation, ShapeSource};
use super::sheet::Sheet;
use super::tensors::{self, ACTIVATIONS, KnownShards, OUTPUT, WEIGHTS};
use super::{ATTRIBUTES, DEVICE, DURATION, OP_CODE, OP_TYPE, PREDICTED};
use crate::hardware::{Card, Grid, ShardSpec, Spec};
use crate::names;
use crate::record::Tally;

/// Identical calls whose times differ by this factor may not be identical after all.
const SUSPECT_SPREAD: f64 = 2.0;

/// This is the part of a profile that counts. By default it is all of the lowest device's.
#[derive(Default, PartialEq)]
pub struct Selection {
    pub device: Option<usize>,
    pub start_signpost: Option<String>,
    pub end_signpost: Option<String>,
    /// This replaces the grid that the profile gives.
    pub grid: Option<Grid>,
}

pub struct Profile {
    pub device: usize,
    pub devices: Vec<usize>,
    pub grid: Grid,
    /// The operations and the matmuls each come in falling order of their total time.
    pub operations: IndexMap<String, Tally>,
    pub matmuls: Vec<ProfiledMatmul>,
    /// These are the distinct calls of every other operation, in that order too.
    pub others: Vec<ProfiledOperation>,
    /// `export` wrote the file from a run that measured nothing.
    pub is_predicted: bool,
    pub notes: Vec<String>,
}

/// Says whether the file is named like a profile.
pub fn is_profile(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default();
    ["csv", "tsv", "gz"].iter().any(|known| extension.eq_ignore_ascii_case(known))
}

impl Profile {
    pub fn read(path: &Path, selection: &Selection) -> Result<Self> {
        let read = || {
            let (mut sheet, mut reading) = (Sheet::open(path)?, ProfileReading::default());
            while sheet.advance()? {
                if sheet.is_cut() {
                    reading.cut_line = Some(sheet.line_number());
                    break;
                }
                let taken = reading.take(&sheet, selection);
                taken.with_context(|| format!("line {}", sheet.line_number()))?;
            }
            reading.finish(selection)
        };
        read().with_context(|| format!("cannot read the profile {}", path.display()))
    }
}

#[derive(Default)]
struct ProfileReading {
    chip: Chip,
    signposts: IndexSet<String>,
    has_started: bool,
    has_ended: bool,
    devices: BTreeSet<usize>,
    chosen: DeviceReading,
    cut_line: Option<u64>,
    is_predicted: bool,
}

#[derive(Default)]
struct DeviceReading {
    device: usize,
    operations: IndexMap<String, Tally>,
    matmuls: IndexMap<ProfiledCall, EqualCalls>,
    untimed: usize,
    surroundings: Surroundings,
    others: OperationReading,
    shards: KnownShards,
    /// This is the result of the line before.
    last_result: Option<Spec>,
}

struct EqualCalls {
    tally: Tally,
    range_us: [f64; 2],
    /// These are the activations' shards, if they are known and the same in every call.
    shards: Option<ShardSpec>,
    /// Every one of them follows an operation that only a transformer has.
    is_in_transformer: bool,
}

impl ProfileReading {
    fn take(&mut self, sheet: &Sheet, selection: &Selection) -> Result<()> {
        // Files that were joined repeat their header.
        let Some(code) = sheet.text(OP_CODE).filter(|code| !code.eq_ignore_ascii_case(OP_CODE))
        else {
            return Ok(());
        };
        let is_signpost = match sheet.text(OP_TYPE) {
            Some(kind) => kind.eq_ignore_ascii_case("signpost"),
            None => sheet.text(DURATION).or(sheet.text(DEVICE)).is_none(),
        };
        let has_started = self.has_started || selection.start_signpost.is_none();
        if is_signpost {
            let is = |wanted: &Option<String>| wanted.iter().any(|name| names::same(name, &code));
            self.has_ended |= has_started && is(&selection.end_signpost);
            self.has_started |= is(&selection.start_signpost);
            self.signposts.insert(code.into_owned());
            return Ok(());
        }
        sheet.check_width()?;
        let (device, ns) = (sheet.count(DEVICE)?, sheet.number(DURATION)?);
        // An operation on the host has neither, and neither has a spreadsheet's line of totals.
        if device.is_none() && (ns.is_none() || sheet.has(DEVICE)) {
            return Ok(());
        }
        let device = device.unwrap_or_default();
        self.devices.insert(device);
        if selection.device.or(self.devices.first().copied()) != Some(device) {
            return Ok(());
        }
        if device != self.chosen.device {
            self.chosen = DeviceReading { device, ..DeviceReading::default() };
        }
        self.chip.observe(sheet)?;
        self.is_predicted |= code.ends_with(PREDICTED);
        let lowercase = code.to_lowercase();
        let is_matmul = lowercase.contains("matmul");
        self.chosen.surroundings.observe(&lowercase);
        let (code, counts) = (code.trim_end_matches(PREDICTED), has_started && !self.has_ended);
        match ns.filter(|&ns| ns > 0.0) {
            Some(ns) if !is_matmul => self.chosen.add_other(sheet, code, ns / 1e3, counts),
            _ if !counts => {}
            Some(ns) => self.chosen.add_matmul(sheet, code, ns / 1e3)?,
            None => self.chosen.untimed += 1,
        }
        self.chosen.shards.remember(sheet, is_matmul);
        Ok(())
    }

    fn check(&self, selection: &Selection) -> Result<()> {
        let Selection { device, start_signpost, end_signpost, .. } = selection;
        for (wanted, is_found) in
            [(start_signpost, self.has_started), (end_signpost, self.has_ended)]
        {
            let Some(name) = wanted.as_ref().filter(|_| !is_found) else { continue };
            ensure!(!self.signposts.is_empty(), "it has no signposts, so none is named {name:?}");
            let is_known = self.signposts.iter().any(|known| names::same(known, name));
            ensure!(!is_known, "no signpost {name:?} comes after the start");
            let quoted = self.signposts.iter().take(100).map(|known| format!("{known:?}"));
            bail!(names::unknown("signpost", name, quoted));
        }
        let cut = self.cut_line.map(|line| format!(" before line {line}, which is cut short"));
        ensure!(
            !self.devices.is_empty(),
            "it has no operation that ran on a device{}",
            cut.unwrap_or_default()
        );
        if let Some(device) = device.filter(|device| !self.devices.contains(device)) {
            bail!(names::unknown("device", &device.to_string(), &self.devices));
        }
        ensure!(
            !self.chosen.operations.is_empty(),
            "no operation of device {}{} has a time in `{DURATION}`",
            self.chosen.device,
            if start_signpost.is_some() || end_signpost.is_some() { " in that range" } else { "" }
        );
        Ok(())
    }

    fn finish(self, selection: &Selection) -> Result<Profile> {
        self.check(selection)?;
        let DeviceReading {
            device, mut operations, matmuls, others, untimed, surroundings, ..
        } = self.chosen;
        let (grid, about_grid) =
            selection.grid.map_or_else(|| self.chip.grid(), |grid| (grid, None));
        let notes = [
            self.chip.check_arch()?,
            about_grid,
            self.cut_line
                .map(|line| format!("The profile is cut short in line {line}, which is left out.")),
            (untimed > 0).then(|| format!("{untimed} operations have no time, and are left out.")),
            self.is_predicted
                .then(|| "The profile's own times are predicted, not measured.".into()),
        ];
        let card = Card::default();
        let settle = |(call, equal): (ProfiledCall, EqualCalls)| {
            let EqualCalls { tally, range_us: [least, most], shards, is_in_transformer } = equal;
            let is_suspect = surroundings.has_convolutions && call.is_like_convolution(grid, &card);
            let mut matmul = call.settle(grid, shards, tally, &card);
            matmul.is_in_convolution = is_suspect && !is_in_transformer;
            let doubt = "if this is a 1x1 conv2d, only ttnn.linear in its place takes a config";
            matmul.remarks.extend((is_suspect && is_in_transformer).then(|| doubt.into()));
            matmul.remarks.extend((most > SUSPECT_SPREAD * least).then(|| {
                format!(
                    "its calls took {least:.1} to {most:.1} us, so their shapes may be stale; \
                     profile with --no-op-info-cache"
                )
            }));
            matmul
        };
        let mut matmuls: Vec<ProfiledMatmul> = matmuls.into_iter().map(settle).collect();
        matmuls.sort_by(|a, b| b.tally.us.total_cmp(&a.tally.us));
        let mut others = others.finish(grid);
        others.retain(|other| other.tally.calls > 0);
        others.sort_by(|a, b| b.tally.us.total_cmp(&a.tally.us));
        operations.sort_by(|_, a, _, b| b.us.total_cmp(&a.us));
        Ok(Profile {
            device,
            devices: Vec::from_iter(self.devices),
            grid,
            operations,
            matmuls,
            others,
            is_predicted: self.is_predicted,
            notes: notes.into_iter().flatten().collect(),
        })
    }
}

impl DeviceReading {
    /// A call outside the range does not count, but shows the time that goes with its shapes.
    fn add_other(&mut self, sheet: &Sheet, code: &str, us: f64, counts: bool) {
        let before = self.last_result.as_ref();
        let (_, call) = self.others.find(sheet, code, us, &self.shards, before);
        let is_known = call.shapes != ShapeSource::Stale;
        self.last_result = call.outputs.first().filter(|_| is_known).cloned();
        if counts {
            call.tally += Tally { calls: 1, us };
            *self.operations.entry(code.into()).or_default() += Tally { calls: 1, us };
        }
    }

    fn add_matmul(&mut self, sheet: &Sheet, code: &str, us: f64) -> Result<()> {
        let one = Tally { calls: 1, us };
        *self.operations.entry(code.into()).or_default() += one;
        self.last_result = tensors::read_any(sheet, OUTPUT).ok();
        if self.matmuls.is_empty() {
            let operands = tensors::columns(ACTIVATIONS).chain(tensors::columns(WEIGHTS));
            sheet.require(operands.chain([ATTRIBUTES.into()]))?;
        }
        let shards = self.shards.of(sheet, ACTIVATIONS);
        let first = EqualCalls {
            tally: Tally::default(),
            range_us: [us; 2],
            shards,
            is_in_transformer: true,
        };
        let group = self.matmuls.entry(ProfiledCall::read(sheet, code)?).or_insert(first);
        group.tally += one;
        group.is_in_transformer &= self.surroundings.is_in_transformer;
        group.range_us = [group.range_us[0].min(us), group.range_us[1].max(us)];
        group.shards = shards.filter(|_| shards == group.shards);
        Ok(())
    }
}
