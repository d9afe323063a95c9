//! What the keys of a variant do to the calls of a model.

use gr00t_bench::record::RecordedCall;
use serde_json::json;

use crate::common::Folder;
use crate::{model, number};

#[test]
fn each_key_of_a_variant_changes_the_layers_that_it_names_and_no_other() {
    let changes = [
        "projections = ['k']\nw_dtype = 'bfp4'",
        "projections = ['ff2']\na_dtype = 'bfp8'",
        "projections = ['ff1']\nfused_activation = 'silu'",
        "out_dtype = 'bfp8'",
        "kv_dtype = 'bfp8'",
        "sdpa_fp32_acc = false",
        "norm_fidelity = 'LoFi'",
    ];
    let variant = |(name, change)| {
        format!("[[variant]]\nname = '{name}'\n[[variant.override]]\nlayers = '1'\n{change}\n")
    };
    let folder = Folder::new();
    folder
        .write("s.toml", [""].iter().chain(&changes).enumerate().map(variant).collect::<String>());
    folder.emulate(&format!("{} --rows 8 --sweep s.toml --out r.json", model("qwen3"))).exits(0);
    let rows = folder.rows("r.json");
    for (row, change) in rows[1..].iter().zip(changes) {
        assert_eq!(row["layers"][0], rows[0]["layers"][0], "{change}");
        assert_ne!(number(&row["rel_l2"]), number(&rows[0]["rel_l2"]), "{change}");
        assert!(number(&row["rel_l2"]) < 0.2, "{change}: {row}");
    }
}

#[test]
fn an_override_matches_sites_by_path_and_the_report_holds_every_call() {
    let folder = Folder::new();
    let sweep = |sites: &str| {
        let keys = "w_dtype = 'bfp4'\nnorm_fidelity = 'LoFi'";
        folder.write(
            "s.toml",
            format!("[[variant]]\nname = 'a'\n[[variant.override]]\nsites = {sites}\n{keys}"),
        );
        folder.emulate("model gr00t-n1.6 --no-check --sweep s.toml --out r.json")
    };
    sweep("['llm.block2-3.ff1.up', 'projector.*.norm', 'dit.block1.k']").exits(0);
    let report = gr00t_bench::record::store::load(&folder.path("r.json")).unwrap();
    let calls = gr00t_bench::record::calls_of(&report, &report.rows[0]).unwrap();
    let is_changed = |call: &&RecordedCall| {
        ["bfp4", "LoFi"].iter().any(|word| json!(call.op).to_string().contains(word))
    };
    let changed: Vec<_> = calls.iter().filter(is_changed).map(|call| &*call.site).collect();
    assert_eq!(
        changed,
        ["projector.head.norm", "llm.block2.ff1.up", "llm.block3.ff1.up", "dit.block1.k"]
    );

    let keys = json!(calls.iter().find(|call| call.site == "dit.block3.qkv").unwrap());
    assert_eq!(keys["inputs"][0]["origin"]["site"], "dit.block3.norm1");
    let weight = &keys["inputs"][1];
    assert_eq!(weight["shape"], json!([1, 1, 1536, 3 * 32 * 64]));
    assert_eq!(weight["origin"]["output_heads"], json!({"size": 48, "padded": 64, "pieces": 1}));
    let name = "action_head.model.transformer_blocks.3.attn1.to_v.weight";
    assert_eq!(weight["origin"]["tensors"][2], json!({"name": name, "shape": [1536, 1536]}));
    sweep("['llm.block2.ff3']").refuses(&["llm.block2.ff3"]);
}

#[test]
fn the_shipped_presets_give_each_call_the_settings_of_tt_transformers() {
    let folder = Folder::new();
    let flags = "--rows 32 --variants accuracy,accuracy_llama3,performance --out r.json";
    folder.emulate(&format!("{} {flags}", model("llama"))).exits(0);
    let report = gr00t_bench::record::store::load(&folder.path("r.json")).unwrap();
    let expected = [
        ["bf16 HiFi4 true", "bfp8 HiFi2 false", "bfp8 bf16 bf16"],
        ["bfp8 HiFi2 true", "bfp8 HiFi2 false", "bfp8 bfp8 bfp8"],
        ["bfp8 HiFi2 true", "bfp4 LoFi false", "bfp8 bfp8 bfp8"],
    ];
    assert_eq!(report.rows.len(), 3);
    for (row, [attention, gate, heads]) in report.rows.iter().zip(expected) {
        let calls = gr00t_bench::record::calls_of(&report, row).unwrap();
        let matmul = |site: &str| {
            let op = json!(calls.iter().find(|call| call.site == site).unwrap().op);
            assert_eq!(op["packer_l1_acc"], true, "{op}");
            let words = ["w_dtype", "fidelity", "fp32_acc", "a_dtype", "out_dtype"]
                .map(|key| op[key].to_string());
            words.join(" ").replace('"', "")
        };
        assert_eq!(matmul("block0.qkv"), format!("{attention} bf16 bf16"));
        assert_eq!(matmul("block0.out"), format!("{attention} bfp8 bfp8"));
        assert_eq!(matmul("block0.ff1.gate"), format!("{gate} bf16 bf16"));
        assert_eq!(matmul("block0.ff2"), "bfp8 HiFi2 false bfp8 bf16");
        assert_eq!(matmul("head.head"), "bfp8 HiFi2 false bf16 bfp8");
        let sdpa = json!(calls.iter().find(|call| call.op.tag() == "sdpa").unwrap());
        assert_eq!(
            [0, 1, 2]
                .map(|role| sdpa["inputs"][role]["format"].to_string())
                .join(" ")
                .replace('"', ""),
            heads
        );
    }
}
