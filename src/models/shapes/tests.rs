use serde_json::{Value, json};

use super::*;

const GOLDEN: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/golden/models");

/// Each shape as `name KxN count`, with a `+` after a shape that has a bias.
fn listed(shapes: &Shapes) -> Vec<String> {
    let line = |Shape { name, k, n, bias, count, .. }: &Shape| {
        format!("{name} {k}x{n}{} {}", if *bias { "+" } else { "" }, count.unwrap_or(0))
    };
    shapes.list.iter().map(line).collect()
}

fn of_config(config: &Value) -> Shapes {
    from_config(&Config::new(config).unwrap()).unwrap()
}

fn of_tensors(tensors: &Value, config: &Value) -> Result<Shapes> {
    let entry = |(name, shape): (&String, &Value)| {
        (name.clone(), serde_json::from_value(shape.clone()).unwrap())
    };
    let tensors: Vec<_> = tensors.as_object().unwrap().iter().map(entry).collect();
    from_tensors(&tensors, &Config::new(config).unwrap())
}

#[test]
fn published_configs_give_their_own_matrices() {
    for (file, expected) in [
        (
            "gr00t_n16",
            "qkv 1536x4608+ 16, q 1536x1536+ 16, kv 2048x3072+ 16, out 1536x1536+ 32, \
          fc1 1536x6144+ 32, fc2 6144x1536+ 32",
        ),
        (
            "gemma3_4b",
            "qkv 2560x4096 34, o_proj 2048x2560 34, gate_up 2560x20480 34, \
          down 10240x2560 34, lm_head 2560x262208 1",
        ),
        (
            "qwen35_9b",
            "qkv 4096x10240 1, o_proj 4096x4096 1, linear_qkv 4096x8192 3, \
          linear_z 4096x4096 3, linear_a_b 4096x32 6, linear_out 4096x4096 3, \
          gate_up 4096x24576 4, down 12288x4096 4, lm_head 4096x248320 1",
        ),
        (
            "qwen25_vl_vision",
            "qkv 1280x3840+ 32, o_proj 1280x1280+ 32, gate_up 1280x6840+ 32, \
          down 3420x1280+ 32",
        ),
        (
            "deepseek_v3",
            "q_a 7168x1536 61, q_b 1536x24576 61, kv_a 7168x576 61, kv_b 512x32768 61, \
          o_proj 16384x7168 61, gate_up 7168x36864 3, down 18432x7168 3, router 7168x256 58, \
          expert_gate_up 7168x4096 464, expert_down 2048x7168 464, shared_gate_up 7168x4096 58, \
          shared_down 2048x7168 58, lm_head 7168x129280 1",
        ),
    ] {
        let shapes = Shapes::of(&format!("{GOLDEN}/configs/{file}.config.json")).unwrap();
        assert_eq!(listed(&shapes).join(", "), expected);
        assert!(!shapes.notes.concat().contains("guessed"), "{file}");
    }
}

#[test]
fn a_bare_config_agrees_with_the_tensors_that_transformers_builds_from_it() {
    let text = std::fs::read_to_string(format!("{GOLDEN}/shapes.json")).unwrap();
    for case in serde_json::from_str::<Vec<Value>>(&text).unwrap() {
        let (config, mut tensors) = (&case["config"], case["tensors"].clone());
        // A config does not give the heads and projectors that follow the layers.
        let outside = ["pooler", "merger", ".head.", "_projection"];
        let is_inside = |name: &String| {
            !name.starts_with("head.") && !outside.iter().any(|word| name.contains(word))
        };
        tensors.as_object_mut().unwrap().retain(|name, _| is_inside(name));
        let [derived, built] =
            [of_config(config), of_tensors(&tensors, config).unwrap()].map(|shapes| {
                let towers = shapes.list.iter().map(|shape| shape.tower.clone());
                let mut lines: Vec<_> = towers.zip(listed(&shapes)).collect();
                lines.sort();
                (lines, shapes.notes)
            });
        assert_eq!(derived, built, "{config}");
    }
}

#[test]
fn separate_experts_count_as_often_as_a_token_is_sent_to_one() {
    let mut tensors = json!({"model.layers.0.block_sparse_moe.gate.weight": [3, 8]});
    for expert in 0..3 {
        for (name, shape) in [("w1", [16, 8]), ("w2", [8, 16]), ("w3", [16, 8])] {
            tensors[format!("model.layers.0.block_sparse_moe.experts.{expert}.{name}.weight")] =
                json!(shape);
        }
    }
    let shapes = of_tensors(&tensors, &json!({"num_experts_per_tok": 2})).unwrap();
    assert_eq!(listed(&shapes), ["router 8x3 1", "expert_gate_up 8x32 2", "expert_down 16x8 2"]);
}

#[test]
fn keys_and_values_that_read_a_context_are_not_fused_with_the_query() {
    let mut tensors = json!({"action_head.state_encoder.layer1.W": [32, 29, 64]});
    for (block, context) in [(0, 20), (1, 8)] {
        for (name, k) in [("to_k", context), ("to_out.0", 8), ("to_q", 8), ("to_v", context)] {
            tensors[format!("action_head.model.transformer_blocks.{block}.attn1.{name}.weight")] =
                json!([8, k]);
        }
    }
    let expected = ["q 8x8 1", "kv 20x16 1", "qkv 8x24 1", "out 8x8 2", "layer1 29x64 1"];
    assert_eq!(listed(&of_tensors(&tensors, &json!({})).unwrap()), expected);
}

#[test]
fn packed_weights_are_not_taken_at_their_stored_shapes() {
    let tensors = json!({"layers.0.q_proj.qweight": [16, 128], "lm_head.weight": [9, 128]});
    assert!(of_tensors(&tensors, &json!({})).unwrap_err().to_string().contains("quantised"));
}

#[test]
fn a_classifier_has_no_lm_head() {
    let config =
        json!({"model_type": "qwen3", "architectures": ["Qwen3ForSequenceClassification"]});
    assert!(of_config(&config).list.iter().all(|shape| shape.name != LM_HEAD));
}
