//! The tables that a run prints.
#![deprecated = "use `gr00t-bench report`"]

use super::{Kind, Report, Row};
use crate::views::tables;

pub fn render(report: &Report) -> String {
    tables::render(&report.typed())
}

pub fn tally(report: &Report) -> String {
    report.typed().tally()
}

pub fn footer(report: &Report) -> String {
    tables::footer(&report.typed())
}

macro_rules! tables {
    ($($module:ident: $kind:ident { $($item:item)* })+) => {$(
        pub mod $module {
            use super::*;

            pub fn render(report: &Report) -> String {
                tables::body(&Report { kind: Kind::$kind, ..report.clone() }.typed())
            }

            $($item)*
        }
    )+};
}

tables! {
    attention: Attention {}
    dit: DitBlock {}
    matmul: PrefillMatmul {}
    gemm: BatchedGemm {
        pub fn markdown(report: &Report) -> String {
            tables::gemm::markdown(&report.typed())
        }
    }
    tune: Tune {
        pub use crate::record::Role;

        #[derive(Debug, Clone, serde::Serialize, serde::Deserialize)]
        pub struct FrontierPoint {
            #[serde(flatten)]
            pub case: crate::hardware::MatmulCase,
            pub variant: String,
            pub predicted_us: f64,
            pub rel_l2: f64,
            pub pcc: Option<f64>,
            pub within_budget: bool,
        }

        pub fn speedups(report: &Report, shape: &[&Row], winner: &Row) -> [Option<f64>; 2] {
            let typed = |row: &Row| row.typed(Kind::Tune).converted().ok();
            let shape: Vec<_> = shape.iter().copied().filter_map(typed).collect();
            let both = report.header().converted().ok().zip(typed(winner));
            let found = both.map(|(report, winner)| {
                crate::record::Speedups::of(&report, &Vec::from_iter(&shape), &winner)
            });
            found.map_or([None; 2], |found| [found.speedup_over_auto, found.speedup_over_original])
        }
    }
}

pub mod cells {
    use super::{Report, Row};
    use crate::hardware::{ComputeConfig, Fidelity};
    use crate::views::tables::cells;
    pub use crate::views::tables::cells::fixed;

    pub fn time_header(report: &Report) -> &'static str {
        cells::time_header(&report.header())
    }

    pub fn time(report: &Report, row: &Row) -> String {
        cells::time(&report.header(), &row.typed(report.kind))
    }

    pub fn accumulation(row: &Row) -> String {
        let [fp32_acc, packer_l1_acc] =
            ["fp32_acc", "packer_l1_acc"].map(|key| row.text(key) == "true");
        cells::accumulation(ComputeConfig { fidelity: Fidelity::LoFi, fp32_acc, packer_l1_acc })
    }

    pub fn dtypes(row: &Row) -> String {
        cells::dtypes(row.text("w_dtype"), row.text("a_dtype").parse().unwrap_or_default())
    }

    pub fn ties(report: &Report) -> Vec<String> {
        cells::ties(&report.typed())
    }
}
