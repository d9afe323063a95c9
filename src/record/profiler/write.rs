//! Writes a report's cases as the lines of a profile.

use anyhow::{Result, bail, ensure};
use serde_json::json;

use super::tensors::{self, ACTIVATIONS, BIAS, OUTPUT, WEIGHTS};
use super::{
    ARCH, ATTRIBUTES, AVAILABLE_CORES, CORES, DEVICE, DURATION, FIDELITY, OP_CODE, OP_TYPE,
    PREDICTED, config,
};
use crate::hardware::{DType, Placement, Spec};
use crate::ops::matmul::{self, a_spec, out_spec, w_spec};
use crate::record::{Keys, Kind, Report, Row, TimedOperation, fields, spreadsheet};

/// Writes a line for each of the `rows` that has a time.
pub fn write(report: &Report, rows: &[&Row]) -> Result<String> {
    // tt-perf-report calls every duration "Device Time". Only the name reaches all of its tables.
    let mark = if report.is_measured() { "" } else { PREDICTED };
    let preset = report.flag("memory").unwrap_or_default();
    let (mut lines, mut start_ns) = (Vec::new(), 0.0);
    for row in rows {
        let Some(us) = report.time_if_run(row) else { continue };
        let operation = row.keys.operation(report.device.grid);
        let (name, attributes, cores) = match &operation {
            Some(TimedOperation::Matmul(case, _)) => {
                let cores = matmul::refusal(case).is_none().then(|| matmul::cores_used(case));
                ("MatmulDeviceOperation", config::write(case), cores)
            }
            Some(TimedOperation::Attention(..)) => ("SDPAOperation", "{}".into(), None),
            Some(TimedOperation::Other(name, _)) => (name.as_str(), "{}".into(), None),
            None if report.kind == Kind::DitBlock => ("DiTBlocks", "{}".into(), None),
            None if report.kind == Kind::Model => ("Model", "{}".into(), None),
            None => bail!("its case {} does not say what it ran", row.id),
        };
        let mut line = fields(json!({
            OP_CODE: format!("{name}{mark}"),
            OP_TYPE: "tt_dnn_device",
            "GLOBAL CALL COUNT": lines.len() + 1,
            DEVICE: 0,
            ARCH: "blackhole",
            AVAILABLE_CORES: report.device.grid[0] * report.device.grid[1],
            ATTRIBUTES: attributes,
            FIDELITY: row.keys.precision().map(|(_, compute)| compute.fidelity),
            CORES: cores,
            // The tool sorts by this. It lays the cases end to end, and comes from no clock.
            "HOST START TS": start_ns as u64,
            DURATION: (us * 1e3).round() as u64,
            "OP TO OP LATENCY [ns]": 0,
            "CASE ID": row.id,
            "TIME SOURCE": report.time_key(row),
        }));
        let specs = operation.map(|operation| specs(&operation, preset)).unwrap_or_default();
        for (role, spec) in [ACTIVATIONS, WEIGHTS, BIAS, OUTPUT].into_iter().zip(specs) {
            line.extend(tensors::cells(role, spec.as_ref()));
        }
        lines.push(line.into());
        start_ns += us * 1e3;
    }
    ensure!(!lines.is_empty(), "no case in it has a time");
    spreadsheet::write(&[], lines)
}

/// Returns three inputs and the output. The `preset` of `--memory` places those that are not placed.
fn specs(operation: &TimedOperation, preset: Placement) -> [Option<Spec>; 4] {
    match operation {
        TimedOperation::Matmul(case, calls) => {
            let is_placed = case.memory != Default::default();
            let [a, w, out] = [a_spec, w_spec, out_spec].map(|spec| {
                let spec = spec(case);
                let [batch, rows, cols] = spec.matrices();
                let spec = spec.reshaped([batch * calls, rows, cols]);
                Some(if is_placed { spec } else { spec.placed(preset) })
            });
            [a, w, case.bias.then(|| Spec::new([1, case.n], DType::Bf16)), out]
        }
        TimedOperation::Other(_, specs) => {
            let input = |role: usize| specs.get(role).filter(|_| role + 1 < specs.len()).cloned();
            [input(0), input(1), input(2), specs.last().cloned()]
        }
        TimedOperation::Attention(..) => {
            let mut all = operation.tensors().into_iter();
            [(); 4]
                .map(|()| all.next().map(|(dtype, shape)| Spec::new(shape, dtype).placed(preset)))
        }
    }
}
