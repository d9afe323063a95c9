use serde_json::Value;

use super::*;
use crate::hardware::{ComputeConfig, DType, Fidelity};
use crate::ops::matmul::{assess, candidates, resolve, resolve_profiled, why_no_candidates};

fn case(shape: [usize; 3], memory: Placements) -> Matmul {
    let compute =
        ComputeConfig { packer_l1_acc: true, ..ComputeConfig::new(Fidelity::LoFi, false) };
    Matmul { memory, ..Matmul::new(shape, DType::Bfp8, compute) }
}

const DECODE: Placements = Placements {
    a: Placement::L1WidthSharded,
    w: Placement::DramWidthSharded,
    out: Placement::L1WidthSharded,
};

#[test]
fn the_search_is_no_slower_than_a_config_that_ttnn_accepted() {
    let (card, path) = (Card::default(), "/../golden/matmul/port-verdicts.jsonl");
    let text = std::fs::read_to_string(env!("CARGO_MANIFEST_DIR").to_owned() + path).unwrap();
    let rows = text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let accepted = rows.filter(|row| row["error"].is_null() && row["config"]["family"] != "auto");
    for stated in accepted.step_by(4).map(|row| Matmul::from_json(&row).unwrap()) {
        let theirs = assess(&stated, &card);
        for case in [stated, Matmul { a_shard: None, ..stated }] {
            let config = fastest_in(&[case.config.family()], &case, &card);
            let ours =
                assess(&Matmul { config: config.expect("one config is legal"), ..case }, &card);
            assert_eq!((ours.error, ours.warning), (None, None), "{case:?}");
            let ratio = ours.predicted_us.unwrap() / theirs.predicted_us.unwrap();
            assert!(ratio < 1.02 || theirs.warning.is_some(), "{ratio} for {case:?}");
        }
    }
}

#[test]
fn moving_the_activations_is_charged() {
    let (card, dram) = (Card::default(), Placements::default());
    let from = |start| {
        fastest_placed(MatmulFamily::ALL, &case([32, 4096, 4096], start), &[dram, DECODE], &card)
            .unwrap()
    };
    let (moved, in_place) = (from(dram), from(DECODE));
    assert_eq!([moved.case.memory, in_place.case.memory], [DECODE; 2]);
    assert!(moved.conversion_us > 1.0 && in_place.conversion_us == 0.0);
    let matmul_us = assess(&moved.case, &card).predicted_us.unwrap();
    assert!((moved.us - moved.conversion_us - matmul_us).abs() < 1e-9);

    // A product this small takes less time than the move.
    let in_l1 = Placements { a: Placement::L1, ..dram };
    let small = fastest_placed(MatmulFamily::ALL, &case([32; 3], dram), &[in_l1, dram], &card);
    assert_eq!(small.unwrap().case.memory, dram);
}

#[test]
fn a_family_has_legal_candidates_or_a_reason() {
    let decode = case([32, 4096, 4096], DECODE);
    let found = candidates(MatmulFamily::DramSharded, &decode);
    let names: Vec<&str> = found.iter().map(|candidate| candidate.variant.as_str()).collect();
    assert_eq!(names, [16, 8, 4].map(|depth| format!("dram_sharded:fitted:ibw{depth}")));
    assert!(candidates(MatmulFamily::Reuse, &decode).is_empty());
    assert!(why_no_candidates(MatmulFamily::Reuse, &decode).contains("l1_width_sharded"));
}

#[test]
fn a_profiled_core_count_tells_which_kernel_auto_ran() {
    let tall = case([2048, 2048, 256], Placements::default());
    assert_eq!(resolve_profiled(&tall, 80), resolve(&tall));
    assert_eq!(resolve(&tall).family(), MatmulFamily::Mcast2d);
    assert_eq!(resolve_profiled(&tall, 64).family(), MatmulFamily::Mcast1d);
}
