//! Any block, chains, timesteps, and the other releases' layouts.

use serde_json::json;

use super::*;

fn rel_l2(stage: &Value, key: &str) -> f64 {
    number(&stage[format!("{key}_vs_fp32_golden")]["rel_l2"])
}

#[test]
fn the_reference_for_the_whole_dit_matches_the_diffusers_model() {
    let results = Tiny::new().results("--timesteps 250,0 --variants bf16_HiFi4_fp32acc");
    let checks = results["cpu_reference_vs_golden"].as_object().unwrap();
    let taps: Vec<_> = checks.iter().filter(|(key, _)| key.ends_with("_vs_golden")).collect();
    // At each timestep: five taps in each of four blocks, the embedding and the output.
    assert_eq!(taps.len(), 2 * 22);
    for (key, check) in taps {
        assert!(number(&check["max_abs"]) < 1e-4, "{key}: {check}");
    }
    let row = &results["variant_bf16_HiFi4_fp32acc"];
    let errors = [0, 1].map(|step| number(&row["timesteps"][step]["accuracy"]["rel_l2"]));
    assert_eq!([&row["timesteps"][0]["timestep"], &row["timesteps"][1]["timestep"]], [250, 0]);
    assert_eq!(errors[0], rel_l2(&row["head"], "out"));
    assert_eq!(number(&row["rel_l2"]), errors[0].max(errors[1]));
    assert!(errors[0] != errors[1] && number(&row["rel_l2"]) < 0.03, "{errors:?}");
}

#[test]
fn a_chain_feeds_each_block_the_emulated_output_of_the_one_before() {
    let tiny = Tiny::new();
    let chained = tiny.precise("--chain --save-outputs chained");
    let apart = tiny.precise("--blocks 0-3");
    assert_eq!(chained["block0_cross"], apart["block0_cross"]);
    assert!(rel_l2(&chained["block3_self"], "out") > 1.3 * rel_l2(&apart["block3_self"], "out"));
    assert!(rel_l2(&apart["block3_self"], "out_minus_in") > rel_l2(&apart["block3_self"], "out"));
    assert!(apart.get("head").is_none());

    // Given the chain's block 2 as a tap, block 3 alone gives the chain's bits.
    let outputs = |tiny: &Tiny, folder: &str| {
        read_tensors(tiny.0.path(format!("{folder}/{PRECISE}.safetensors")))
    };
    let saved = outputs(&tiny, "chained");
    let tiny = tiny.edit(TAPS, |taps| {
        taps.retain(|name, _| !name.contains("block_03"));
        taps.insert("step0_dit_block_02_out".into(), saved["block2.out"].clone());
    });
    tiny.precise("--blocks 3 --save-outputs alone");
    assert_eq!(outputs(&tiny, "alone")["block3.out"], saved["block3.out"]);
    assert_eq!(saved["head.out"].shape(), [9, 24]);
}

#[test]
fn a_block_whose_input_has_no_tap_is_reached_through_the_reference() {
    let tapped = Tiny::new().precise("--blocks 2");
    let tiny = Tiny::new().edit(TAPS, |taps| taps.retain(|name, _| !name.contains("block")));
    let untapped = tiny.precise("--blocks 2");
    assert!((number(&untapped["rel_l2"]) / number(&tapped["rel_l2"]) - 1.0).abs() < 0.05);
    assert!(
        tiny.0.json("report.json")["notes"].to_string().contains("no tap step0_dit_block_02_out")
    );
}

#[test]
fn a_timestep_without_taps_is_scored_against_the_reference() {
    let tiny = Tiny::new();
    assert!(number(&tiny.precise("--timesteps 600")["rel_l2"]) < 0.03);
    assert!(tiny.0.json("report.json")["notes"].to_string().contains("timestep 600"));
}

#[test]
fn the_attention_schedule_comes_from_the_config() {
    let keys = |tiny: Tiny| {
        let tiny = tiny.edit(TAPS, |taps| taps.retain(|name, _| !name.contains("block")));
        let checks =
            &tiny.results(&format!("--blocks 0,2 --variants {PRECISE}"))["cpu_reference_vs_golden"];
        [0, 2].map(|block| number(&checks[format!("block{block}_num_valid_keys")]))
    };
    // Of 14 tokens, the first two are padding, and every third from the second is an image.
    assert_eq!(keys(Tiny::new()), [8.0, 4.0]);
    assert_eq!(
        keys(Tiny::new().configure(|config| config["attend_text_every_n_blocks"] = 1.into())),
        [8.0, 8.0]
    );
    let n1_5 = Tiny::new().edit(TAPS, |taps| taps.retain(|name, _| !name.ends_with("mask"))).configure(|config| {
        *config = json!({ "action_head_cfg": { "diffusion_model_cfg": config["diffusion_model_cfg"] } })
    });
    assert_eq!(keys(n1_5), [14.0, 14.0]);
}

#[test]
fn made_up_inputs_have_the_rows_of_the_release() {
    let tiny = Tiny::new().configure(|config| {
        (config["model_type"], config["action_horizon"]) = ("Gr00tN1d7".into(), Value::Null)
    });
    tiny.0
        .emulate(&format!(
            "dit-block --checkpoint checkpoint --chain --variants {PRECISE} --out r.json"
        ))
        .exits(0);
    let report = tiny.0.json("r.json");
    assert_eq!(
        (&report["results"]["model"]["rows"], &report["made_up"]),
        (&json!(41), &json!(["inputs"]))
    );
}

/// Zero padding once admitted phantom keys at 16 and 40 keys. The heads of 16 are padded here too.
#[test]
fn padding_takes_no_share_of_attention() {
    for count in [1, 16, 40, 64, 65] {
        let repeated = |tensor: &Tensor| {
            Tensor::from_rows([count, tensor.cols()], |index, row| {
                row.copy_from_slice(tensor.row(index % tensor.rows()))
            })
        };
        let tiny = Tiny::new()
            .configure(|config| config["use_alternate_vl_dit"] = false.into())
            .edit(TAPS, |taps| {
                taps.retain(|name, _| !name.contains("block"));
                for name in ["step0_dit_in_sa_embs", "dit_in_encoder_hidden_states"] {
                    taps.insert(name.into(), repeated(&taps[name]));
                }
            });
        let row = tiny.precise("");
        for block in ["block0_cross", "block1_self"] {
            assert!(rel_l2(&row[block], "attn_out") < 0.03, "{count} keys: {}", row[block]);
            assert_eq!(row[block]["pad_rows_finite"], true);
        }
    }
}

#[test]
fn a_scope_that_cannot_run_is_refused() {
    let tiny = Tiny::new();
    tiny.run("dit-block --blocks 0-31").refuses(&["block 4", "0-3"]);
    tiny.run("dit-block --blocks 3-1").refuses(&["3-1"]);
    tiny.run("dit-block --blocks 0,2 --chain").refuses(&["consecutive"]);
    tiny.run("dit-block --timesteps 2000").refuses(&["2000", "1000"]);
    let tiny =
        tiny.edit(WEIGHTS, |weights| weights.retain(|key, _| key.contains("transformer_blocks")));
    tiny.run("dit-block --timesteps 0").refuses(&["timestep_embedder.linear_1.weight"]);
    let row = tiny.precise("--chain");
    assert_eq!(number(&row["rel_l2"]), rel_l2(&row["block3_self"], "out"));
}

#[test]
fn a_resumed_run_must_have_the_same_taps() {
    let tiny = Tiny::new();
    let first = tiny.precise("--resume");
    assert_eq!(tiny.precise("--resume"), first);
    for tap in ["in_sa_embs", "block_00_ff_out", "block_01_selfattn_out", "block_00_norm3_out"] {
        let tiny = Tiny::new();
        tiny.precise("");
        let nudge = |taps: &mut Tensors| {
            taps.get_mut(&format!("step0_dit_{tap}")).unwrap().data_mut()[0] += 1e-4
        };
        let resumed = format!("dit-block --variants {PRECISE} --resume");
        tiny.edit(TAPS, nudge).run(&resumed).refuses(&["sweep"]);
    }
}
