//! Reads a profile in one pass, and keeps only its distinct calls.

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use indexmap::{IndexMap, IndexSet};
use rayon::prelude::*;

use super::call::{MatmulCalls, ProfiledCall, ProfiledMatmul};
use super::chip::Chip;
use super::convolution::is_convolution;
use super::flow::{CallId, FlowReading, Handover, note_line};
use super::operation::{OperationReading, ProfiledOperation, ShapeSource};
use super::sheet::Sheet;
use super::tensors::{self, ACTIVATIONS, KnownShards, WEIGHTS};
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
    pub handovers: Vec<Handover>,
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
    /// So many lines have had an op code.
    lines: u64,
    cut_line: Option<u64>,
    is_predicted: bool,
}

#[derive(Default)]
struct DeviceReading {
    device: usize,
    operations: IndexMap<String, Tally>,
    matmuls: IndexMap<ProfiledCall, EqualCalls>,
    /// A line's hash gives its place in `matmuls`, so that a repeated line is not read again.
    read_lines: HashMap<u64, usize>,
    untimed: usize,
    has_convolutions: bool,
    others: OperationReading,
    shards: KnownShards,
    flow: FlowReading,
}

struct EqualCalls {
    calls: MatmulCalls,
    /// These are the inputs and the results of the first.
    tensors: [Vec<Spec>; 2],
    range_us: [f64; 2],
    /// These are the activations' shards, if they are known and the same in every call.
    shards: Option<ShardSpec>,
}

impl ProfileReading {
    fn take(&mut self, sheet: &Sheet, selection: &Selection) -> Result<()> {
        // Files that were joined repeat their header.
        let Some(code) = sheet.text(OP_CODE).filter(|code| !code.eq_ignore_ascii_case(OP_CODE))
        else {
            return Ok(());
        };
        // A call keeps the number of its line in the profiler's own file, whatever a spreadsheet adds.
        self.lines += 1;
        let line = self.lines + 1;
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
        self.chosen.has_convolutions |= is_convolution(&lowercase);
        let (code, counts) = (code.trim_end_matches(PREDICTED), has_started && !self.has_ended);
        match ns.filter(|&ns| ns > 0.0) {
            Some(ns) if !is_matmul => self.chosen.add_other(sheet, code, line, ns / 1e3, counts),
            _ if !counts => self.chosen.flow.observe(None, 0, [&[]; 2], false),
            Some(ns) => self.chosen.add_matmul(sheet, code, line, ns / 1e3)?,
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
            device,
            mut operations,
            matmuls,
            others,
            untimed,
            has_convolutions,
            flow,
            ..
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
            let EqualCalls { calls, range_us: [least, most], shards, .. } = equal;
            let is_like_convolution = has_convolutions && call.is_like_convolution(grid, &card);
            let mut matmul =
                ProfiledMatmul { is_like_convolution, ..call.settle(grid, shards, calls, &card) };
            matmul.remarks.extend((most > SUSPECT_SPREAD * least).then(|| {
                format!(
                    "its calls took {least:.1} to {most:.1} us, so their shapes may be stale; \
                     profile with --no-op-info-cache"
                )
            }));
            matmul
        };
        let mut matmuls: Vec<_> = Vec::from_iter(matmuls).into_par_iter().map(settle).collect();
        matmuls.sort_by(|a, b| b.calls.tally.us.total_cmp(&a.calls.tally.us));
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
            handovers: flow.finish(),
            is_predicted: self.is_predicted,
            notes: notes.into_iter().flatten().collect(),
        })
    }
}

impl DeviceReading {
    /// A call outside the range does not count, but shows the time that goes with its shapes.
    fn add_other(&mut self, sheet: &Sheet, code: &str, line: u64, us: f64, counts: bool) {
        let call = self.others.find(sheet, code, us, &self.shards, self.flow.last_result());
        let id = Some(call.id).filter(|_| call.shapes != ShapeSource::Stale);
        self.flow.observe(id, line, [&call.inputs, &call.outputs], counts);
        if counts {
            call.tally += Tally { calls: 1, us };
            note_line(&mut call.lines, line);
            *self.operations.entry(code.into()).or_default() += Tally { calls: 1, us };
        }
    }

    fn add_matmul(&mut self, sheet: &Sheet, code: &str, line: u64, us: f64) -> Result<()> {
        let one = Tally { calls: 1, us };
        *self.operations.entry(code.into()).or_default() += one;
        if self.matmuls.is_empty() {
            let operands = tensors::columns(ACTIVATIONS).chain(tensors::columns(WEIGHTS));
            sheet.require(operands.chain([ATTRIBUTES.into()]))?;
        }
        let shards = self.shards.of(sheet, ACTIVATIONS);
        let (id, known) = (CallId::Matmul(self.matmuls.len()), &self.shards);
        let first = || EqualCalls {
            calls: MatmulCalls {
                id,
                code: code.into(),
                tally: Tally::default(),
                lines: Vec::new(),
                place: None,
            },
            tensors: ["INPUT", "OUTPUT"]
                .map(|side| tensors::all(sheet, side, known, 1).into_iter().flatten().collect()),
            range_us: [us; 2],
            shards,
        };
        let place = match self.read_lines.entry(sheet.call_hash()) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(new) => {
                let entry = self.matmuls.entry(ProfiledCall::read(sheet, code)?);
                let place = *new.insert(entry.index());
                entry.or_insert_with(first);
                place
            }
        };
        let group = &mut self.matmuls[place];
        group.calls.tally += one;
        note_line(&mut group.calls.lines, line);
        let [inputs, outputs] = &group.tensors;
        self.flow.observe(Some(group.calls.id), line, [inputs, outputs], true);
        group.range_us = [group.range_us[0].min(us), group.range_us[1].max(us)];
        group.shards = shards.filter(|_| shards == group.shards);
        Ok(())
    }
}
