//! One matmul of the module, as the dictionary that `lookup` returns.

use super::python::{heads, matmul_call, source};
use crate::graph::{HeadLayout, Origin};
use crate::groups::grouped;
use crate::hardware::{Matmul, MatmulFamily};
use crate::ops::matmul::{a_spec, w_spec};
use crate::ops::{Argument, Op};
use crate::record::{Keys, RecordedCall, Report, Row, Suggestion};

const INDENT: &str = "        ";

pub(super) struct MatmulEntry {
    /// The layers that use it.
    pub names: Vec<String>,
    pub case: Matmul,
    pub us: Option<f64>,
    /// This is the worst error among its layers, or that of the whole model.
    pub rel_l2: Option<f64>,
    /// A network's weight has this: how the heads of its rows and of its columns were padded.
    /// It was also rounded to bf16 before it was converted, which a sweep's weight is not.
    pub padding: Option<[Option<HeadLayout>; 2]>,
}

impl MatmulEntry {
    /// A network's matmuls, of which those that are alike share an entry.
    pub fn of_calls(calls: &[RecordedCall], rel_l2: Option<f64>) -> Vec<Self> {
        let matmuls = calls.iter().filter_map(|call| {
            let Op::Matmul(case) = call.op else { return None };
            let weight = call.inputs.get(1).and_then(|input| input.as_ref()?.origin.as_ref());
            let padding = match weight {
                Some(Origin::Weight(weight)) => [weight.input_heads, weight.output_heads],
                _ => [None; 2],
            };
            let padding = padding.map(|side| side.filter(|heads| heads.size != heads.padded));
            Some((call.site.clone(), case, padding))
        });
        let entry = |alike: Vec<(String, Matmul, _)>| {
            let (case, padding) = (alike[0].1, Some(alike[0].2));
            let names = alike.into_iter().map(|(name, ..)| name).collect();
            Self { names, case, us: None, rel_l2, padding }
        };
        grouped(matmuls, |&(_, case, padding)| (case, padding)).into_iter().map(entry).collect()
    }

    pub fn of_suggestions(report: &Report) -> Vec<Self> {
        let entry = |row: &Row| {
            let Suggestion { case, ref times, rel_l2, .. } = *row.keys.suggestion()?;
            let us = times.ranking_us(report.device.is_silicon());
            Some(Self { names: vec![row.id.clone()], case, us, rel_l2, padding: None })
        };
        report.rows.iter().filter_map(entry).collect()
    }

    /// `time` is the key of its time.
    pub fn dictionary(&self, time: &str) -> String {
        let Self { names, case, us, rel_l2, padding } = self;
        let (config, call) = matmul_call(case);
        // minimal_matmul has names of its own for two keywords.
        let keyword = |names: &[&str]| {
            let value = names.iter().find_map(|name| call.keyword(name));
            value.unwrap_or(&Argument::None).python(&[], Some(INDENT))
        };
        let stacks = [MatmulFamily::Mcast2d, MatmulFamily::Mcast1d, MatmulFamily::Minimal]
            .contains(&config.family())
            && case.w_batch() == 1
            && config.fuses_batch(1);
        let [rows, columns] = padding.unwrap_or_default().map(heads);
        let fields = [
            ("names", source(Vec::from_iter(names.iter().map(String::as_str)))),
            ("family", source(config.family().name())),
            ("program_config", keyword(&["program_config", "config"])),
            ("compute_kernel_config", keyword(&["compute_kernel_config"])),
            ("core_grid", keyword(&["core_grid"])),
            ("dtype", keyword(&["dtype"])),
            ("a_memory_config", source(a_spec(case).memory)),
            ("w_memory_config", source(w_spec(case).memory)),
            ("memory_config", keyword(&["memory_config"])),
            ("bias", source(case.bias)),
            ("fused_activation", source(case.fused_activation.map(|function| function.name()))),
            ("activation", keyword(&["activation", "fused_activation"])),
            ("batch", format!("({}, {})", case.a_batch(), case.w_batch())),
            ("fuse_batch", source(stacks)),
            ("heads", format!("({rows}, {columns})")),
            ("via_bf16", source(padding.is_some())),
            (time, source(*us)),
            ("rel_l2", source(*rel_l2)),
        ];
        let line = |(name, value): &(&str, String)| format!("{INDENT}\"{name}\": {value},\n");
        format!("{{\n{}    }}", fields.iter().map(line).collect::<String>())
    }
}

/// A case's key in `CONFIGS`.
pub(super) fn key(case: &Matmul) -> String {
    let ([columns, rows], Matmul { m, k, n, .. }) = (case.device_grid, case);
    let [a, w] = [case.a_dtype, case.w_dtype].map(source);
    format!("({m}, {k}, {n}, {a}, {w}, ({columns}, {rows}))")
}
