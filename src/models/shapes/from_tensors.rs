//! A model's matrices, from the names and shapes of its checkpoint's tensors.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};

use super::{EXPERTS_PER_TOKEN, LM_HEAD, Shape, Shapes, WHOLE, WITH_LM_HEAD};
use crate::models::Config;

/// A module takes the first of these names whose endings fit its path, or else keeps its own.
/// Shapes are listed in this order.
const ROLES: &[(&str, &str)] = &[
    ("linear_qkv", "in_proj_qkv"),
    ("linear_z", "in_proj_z"),
    ("linear_a_b", "in_proj_a in_proj_b"),
    ("linear_out", "linear_attn.out_proj"),
    ("q_a", "q_a_proj"),
    ("q_b", "q_b_proj"),
    ("kv_a", "kv_a_proj_with_mqa"),
    ("kv_b", "kv_b_proj"),
    ("q", "q q_proj query to_q q_lin wq"),
    ("kv", "k k_proj key to_k k_lin wk v v_proj value to_v v_lin wv"),
    ("qkv", "qkv qkv_proj c_attn query_key_value"),
    (
        "out",
        "o o_proj out_proj out_lin to_out.0 attn.proj attn.c_proj attention.output.dense attention.dense attention.wo",
    ),
    ("router", "mlp.gate block_sparse_moe.gate router"),
    ("gate_up", "gate_proj gate_up_proj w1 w3 wi_0 wi_1"),
    ("fc1", "up_proj c_fc wi lin1 intermediate.dense dense_h_to_4h net.0.proj mlp.linear_fc1"),
    ("fc2", "down_proj w2 c_proj wo lin2 output.dense dense_4h_to_h net.2 mlp.linear_fc2"),
    (LM_HEAD, "embed_out"),
];
/// A path that holds one of these words belongs to that tower.
const TOWERS: &[(&str, &str)] =
    &[("vision", "vision visual"), ("audio", "audio"), ("dit", "action_head")];
const CROSS_ATTENTION: &str = "cross encoder_attn EncDecAttention";
/// Tables are looked up, not multiplied by.
const TABLES: &str = "emb wte wpe shared relative_attention_bias";
/// These stand beside weights whose shapes are those of packed words.
const PACKED: &str = "qweight weight_packed absmax scales weight_scale_2 _proj_blocks";

struct Module<'a> {
    parent: &'a str,
    shape: Shape,
}

pub(super) fn from_tensors(tensors: &[(String, Vec<usize>)], config: &Config) -> Result<Shapes> {
    let is_packed = |name: &str| PACKED.split(' ').any(|ending| name.ends_with(ending));
    if let Some((name, _)) = tensors.iter().find(|(name, _)| is_packed(name)) {
        bail!("the checkpoint's weights are quantised and packed, as {name} shows");
    }
    let text = config.nested("text_config").unwrap_or_else(|| config.clone());
    let (modules, table) = modules(tensors, &text)?;
    let mut modules = fuse(modules);

    let has_head = |n| modules.iter().any(|one| one.shape.name == LM_HEAD || one.shape.n == n);
    let generates = config.is_built_as(WITH_LM_HEAD)?.unwrap_or(text.flag(&[LM_HEAD])?);
    if let Some(shape) = table.filter(|table| generates && !has_head(table.n)) {
        modules.push(Module { parent: "", shape });
    }
    let place = |name: &str| ROLES.iter().position(|role| role.0 == name).unwrap_or(ROLES.len());
    modules.sort_by_cached_key(|one| (one.shape.tower.clone(), place(&one.shape.name)));
    let towers: BTreeSet<String> = modules.iter().map(|one| one.shape.tower.clone()).collect();
    let gated = modules.iter().filter(|one| one.shape.name == "gate_up");
    let gated: BTreeSet<String> = gated.map(|one| one.shape.tower.clone()).collect();
    let chosen = text.optional_size(EXPERTS_PER_TOKEN)?;

    let mut shapes = Shapes::default();
    for Module { parent, mut shape } in modules {
        let name = match (shape.name.as_str(), gated.contains(&shape.tower)) {
            ("out", true) => "o_proj",
            ("fc2", true) => "down",
            (name, _) => name,
        };
        let expert = parent.split_once(".experts").map(|(_, number)| number);
        shape.name = match expert {
            Some(_) => format!("expert_{name}"),
            None if parent.contains("shared_expert") => format!("shared_{name}"),
            None => name.into(),
        };
        // The first expert of a layer stands for all that a token is sent to.
        if let (Some(number), Some(chosen)) = (expert, chosen) {
            shape.count = Some(if matches!(number, "" | ".0") { chosen } else { 0 });
        }
        if towers.len() == 1 {
            shape.tower = WHOLE.into();
        }
        shapes.add(shape);
    }
    shapes.unless_empty("no tensor is the weight of a linear layer")
}

/// Returns the linear layers, and the largest table as the LM head that it would be if tied.
fn modules<'a>(
    tensors: &'a [(String, Vec<usize>)],
    text: &Config,
) -> Result<(Vec<Module<'a>>, Option<Shape>)> {
    let by_name: BTreeMap<&str, &[usize]> =
        tensors.iter().map(|(name, shape)| (&**name, &**shape)).collect();
    let width = text.optional_size(&["hidden_size"]).ok().flatten();
    // Layers that predict further tokens are stored after the model's own, and a prefill skips them.
    let extra_layer =
        text.get::<usize>(&["num_hidden_layers"])?.map(|last| format!("model.layers.{last}."));
    // A trainer may keep a moving average of the weights beside them.
    let is_average = |name: &str| name.split(['.', '_']).take(2).any(|word| word == "ema");
    let is_all_average = tensors.iter().all(|(name, _)| is_average(name));
    let is_run = |name: &str| {
        !name.starts_with("mtp.")
            && (is_all_average || !is_average(name))
            && !extra_layer.as_ref().is_some_and(|extra| name.starts_with(extra))
    };

    let (mut modules, mut table) = (Vec::new(), None::<Shape>);
    for (name, dims) in tensors.iter().filter(|(name, _)| is_run(name)) {
        let weight_of = [".weight", "_weight", ".W"].iter().find_map(|end| name.strip_suffix(end));
        let path = weight_of.unwrap_or(name);
        let bias =
            [".bias", "_bias", ".b"].iter().find_map(|end| by_name.get(&*format!("{path}{end}")));
        let (parent, leaf) = path.rsplit_once('.').unwrap_or(("", path));
        let ends_with = |end: &str| {
            path.strip_suffix(end).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
        };
        let role = ROLES.iter().find(|(_, ends)| ends.split(' ').any(ends_with)).map(|role| role.0);
        let (k, n, count) = match **dims {
            // GPT-2 stores `[in, out]`, which its biases show.
            [k, n] if weight_of.is_some() && bias.is_some_and(|bias| **bias == [n]) => (k, n, 1),
            [n, k] if weight_of.is_some() => (k, n, 1),
            // GR00T stacks a matrix for each embodiment, and runs one.
            [_, k, n] if name.ends_with(".W") => (k, n, 1),
            // Stacked experts are stored either way round, which the model's width shows.
            [experts, a, b] if parent.ends_with(".experts") && role.is_some() => {
                let is_in_out = width == Some(if role == Some("fc2") { b } else { a });
                if is_in_out { (a, b, experts) } else { (b, a, experts) }
            }
            _ => continue,
        };
        let tower =
            TOWERS.iter().find(|(_, words)| mentions(path, words)).map_or("text", |tower| tower.0);
        // A numbered module, such as `mlp.0`, means little without its parent's name.
        let is_numbered = leaf.parse::<usize>().is_ok();
        let own =
            if is_numbered { &path[parent.rfind('.').map_or(0, |dot| dot + 1)..] } else { leaf };
        let (name, bias) = (role.unwrap_or(own).into(), bias.is_some());
        let shape = Shape { tower: tower.into(), name, k, n, bias, count: Some(count) };
        if role.is_some()
            || bias
            || !mentions(own, TABLES)
            || own == "shared_expert_gate"
            || own.contains("proj")
        {
            modules.push(Module { parent, shape });
        } else if table.as_ref().is_none_or(|largest| largest.n < n) {
            table = Some(Shape { name: LM_HEAD.into(), ..shape });
        }
    }
    Ok((modules, table))
}

/// Joins K with V and gate with up, then Q with K and V unless they read different inputs.
fn fuse(modules: Vec<Module>) -> Vec<Module> {
    let joins = [
        ["kv", "kv", "kv"],
        ["gate_up", "gate_up", "gate_up"],
        ["gate_up", "fc1", "gate_up"],
        ["kv", "q", "qkv"],
    ];
    joins.iter().fold(modules, |modules, &[first, second, both]| {
        let mut fused: Vec<Module> = Vec::new();
        for Module { parent, shape } in modules {
            // A module's children are neighbours in the order of names.
            let mut siblings =
                fused.iter_mut().rev().take_while(|old| old.parent.starts_with(parent));
            let joins = |old: &&mut Module| {
                let names = [&*old.shape.name, &*shape.name];
                (names == [first, second] || names == [second, first])
                    && (old.parent, old.shape.k) == (parent, shape.k)
                    && !(both == "qkv" && mentions(parent, CROSS_ATTENTION))
            };
            match siblings.find(joins) {
                Some(Module { shape: old, .. }) => {
                    (old.name, old.n) = (both.into(), old.n.saturating_add(shape.n));
                    old.bias |= shape.bias;
                }
                None => fused.push(Module { parent, shape }),
            }
        }
        fused
    })
}

fn mentions(path: &str, words: &str) -> bool {
    words.split(' ').any(|word| path.contains(word))
}
