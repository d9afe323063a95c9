//! A decoder's operations under `op` and `predict`. Their bits are in `golden/vectors/decoder`.

use serde_json::json;

use crate::common::{Folder, json_lines};
use crate::number;

#[test]
fn each_operation_is_close_to_its_reference_and_has_a_marked_time() {
    for (name, flags, most_error) in [
        ("embedding", "--shape 300x64", 0.0),
        ("qkv_heads_decode", "--shape 3x256 --set heads=4 --set kv_heads=2", 0.0),
        ("concat_heads_decode", "--shape 1x3x4x32", 0.0),
        ("fill_cache", "--shape 2x2x64x32 --set batch_idx=1", 0.0),
        ("update_cache", "--shape 2x2x64x32 --set update_idx=40", 0.0),
        ("paged_update_cache", "--shape 2x2x64x32 --set update_idxs=[5,40]", 0.0),
        ("rotary_llama", "--shape 2x2x40x64 --fidelities HiFi4", 0.005),
        ("rotary_llama", "--shape 1x2x4x64 --fidelities HiFi4 --set is_decode_mode=true", 0.005),
        ("sdpa_decode", "--shape 1x2x2x32 --fidelities HiFi4 --set k_chunk=128", 0.05),
    ] {
        let folder = Folder::new();
        folder.emulate(&format!("op {name} --dtypes bf16 --placements dram {flags}")).exits(0);
        let rows = folder.rows(&format!("results/op_{name}.json"));
        assert!(!rows.is_empty(), "{name}");
        for row in rows {
            assert!(number(&row, "rel_l2") <= most_error, "{row}");
            assert!(number(&row, "predicted_us") > 0.3, "{row}");
        }
    }
}

/// ttnn's defaults fail where one head of keys would get all 110 cores.
#[test]
fn predict_names_what_ttnn_refuses_in_decode_attention() {
    let case = |kv_heads: usize, k_chunk: usize| {
        let cache = json!({ "shape": [1, kv_heads, 96, 64] });
        let inputs = [json!({ "shape": [1, 1, 4, 64] }), cache.clone(), cache];
        json!({ "op": "sdpa_decode", "inputs": inputs, "cur_pos": [70], "k_chunk": k_chunk })
    };
    let folder = Folder::new();
    folder.write("cases.jsonl", format!("{}\n{}\n{}\n", case(2, 32), case(1, 0), case(2, 64)));
    let answers = json_lines(&folder.run("predict cases.jsonl").exits(0).stdout);
    assert!(answers[0]["error"].is_null(), "{}", answers[0]);
    for (answer, cause) in answers[1..].iter().zip(["at most 64 cores", "`k_chunk` must divide"]) {
        assert!(answer["error"].to_string().contains(cause), "{answer}");
    }
}
