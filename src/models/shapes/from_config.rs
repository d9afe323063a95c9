//! The matrices of a model's layers and its LM head, from the sizes in its `config.json`.

use anyhow::{Context, Result, ensure};

use super::{EXPERTS_PER_TOKEN, LM_HEAD, Shape, Shapes, WHOLE, WITH_LM_HEAD};
use crate::models::Config;

// Each size goes by the names that the Llama and BERT, GPT-2, T5 and BART, and other styles give it.
const WIDTH: &[&str] = &["embed_dim", "hidden_size", "n_embd", "d_model", "dim"];
const LAYERS: &[&str] = &["num_hidden_layers", "n_layer", "num_layers", "n_layers", "depth"];
const HEADS: &[&str] =
    &["num_attention_heads", "n_head", "num_heads", "n_heads", "encoder_attention_heads"];
const KV_HEADS: &[&str] = &["num_key_value_heads", "num_kv_heads", "n_head_kv", "n_kv_heads"];
const INNER: &[&str] = &[
    "intermediate_size",
    "n_inner",
    "d_ff",
    "ffn_dim",
    "encoder_ffn_dim",
    "ffn_hidden_size",
    "hidden_dim",
];
const EXPERTS: &[&str] = &["num_experts", "num_local_experts", "n_routed_experts"];

/// A matrix's name, K, N, whether it has a bias, and how many times it runs.
type CountedMatrix = (&'static str, usize, usize, bool, usize);

pub fn from_config(config: &Config) -> Result<Shapes> {
    let mut shapes = Shapes::default();
    collect(config, WHOLE, config.is_built_as(WITH_LM_HEAD)?, &mut shapes)?;
    let (widths, heads) = (WIDTH.join(", "), HEADS.join(", "));
    shapes.unless_empty(format_args!("that takes one of {widths} and one of {heads}"))
}

/// `generates` says whether the whole model has an LM head, if its file tells.
fn collect(config: &Config, tower: &str, generates: Option<bool>, all: &mut Shapes) -> Result<()> {
    let shape = |tower: &str, (name, k, n, bias, count): CountedMatrix, is_counted: bool| {
        let count = is_counted.then_some(count);
        Shape { tower: tower.into(), name: name.into(), k, n, bias, count }
    };
    let is_one_tower = config.is_known() && !config.is_composite();
    if let Some(dit) = config.nested("diffusion_model_cfg") {
        let matrices =
            dit_blocks(config, &dit.as_class("DiT")).context("in `diffusion_model_cfg`")?;
        matrices.into_iter().for_each(|matrix| all.add(shape("dit", matrix, true)));
        all.notes.push(
            "GR00T's config.json gives the DiT's blocks; the rest takes the checkpoint".into(),
        );
    } else if is_one_tower || config.states(WIDTH) && (config.states(HEADS) || config.states(INNER))
    {
        let layers = config.optional_size(LAYERS)?;
        let matrices = Tower::new(config, layers.unwrap_or(1))?.matrices(generates)?;
        // Some files repeat the text model's sizes at the top level.
        let is_repeat = |&(name, k, n, ..): &CountedMatrix| {
            all.list
                .iter()
                .any(|old| (&*old.tower, &*old.name, old.k, old.n) == (WHOLE, name, k, n))
        };
        if !matrices.iter().all(is_repeat) {
            matrices.into_iter().for_each(|matrix| all.add(shape(tower, matrix, layers.is_some())));
            all.notes.extend((!config.is_known()).then(|| {
                format!(
                    "the shapes of `{tower}` are guessed, since model_type {:?} is not known; \
                     the checkpoint or its Hugging Face id gives the real ones",
                    config.model_type()
                )
            }));
        }
    }
    for (key, part) in config.parts() {
        let name = key.strip_suffix("_config").unwrap_or(key);
        let tower = if tower == WHOLE { name.into() } else { format!("{tower}.{name}") };
        collect(&part, &tower, generates, all).with_context(|| format!("in `{key}`"))?;
    }
    Ok(())
}

/// GR00T's blocks attend to the backbone's output, but for every second one if they interleave.
fn dit_blocks(head: &Config, dit: &Config) -> Result<Vec<CountedMatrix>> {
    let width = dit.size(&["num_attention_heads"])? * dit.size(&["attention_head_dim"])?;
    let context = dit.optional_size(&["cross_attention_dim"])?;
    let context = context.or(head.optional_size(&["backbone_embedding_dim"])?).unwrap_or(width);
    let blocks = dit.size(&["num_layers"])?;
    let to_self = if dit.flag(&["interleave_self_attention"])? { blocks / 2 } else { 0 };
    let bias = dit.get(&["attention_bias"])?.unwrap_or(true);
    let is_gated = dit.get::<String>(&["activation_fn"])?.is_some_and(|name| name.contains("glu"));
    Ok(vec![
        ("qkv", width, 3 * width, bias, to_self),
        ("q", width, width, bias, blocks - to_self),
        ("kv", context, 2 * width, bias, blocks - to_self),
        ("out", width, width, true, blocks),
        ("fc1", width, if is_gated { 8 * width } else { 4 * width }, true, blocks),
        ("fc2", 4 * width, width, true, blocks),
    ])
}

struct Tower<'a> {
    config: &'a Config,
    width: usize,
    layers: usize,
    gated: bool,
    /// Whether a matrix has a bias when no key speaks of it.
    bias: bool,
}

impl<'a> Tower<'a> {
    /// For an unknown class the activation nearly always tells whether there is a gate, and gated
    /// models and T5 seldom have biases.
    fn new(config: &'a Config, layers: usize) -> Result<Self> {
        let names = ["feed_forward_proj", "hidden_act", "hidden_activation", "activation_function"];
        let activation = config.get::<String>(&names).ok().flatten().unwrap_or_default();
        let gated = config.get(&["gated", "is_gated_act", "use_swiglu_ffn"])?.unwrap_or(
            ["silu", "swish", "glu", "gated"].iter().any(|mark| activation.contains(mark))
                || config.model_type().starts_with("gemma")
                || activation.is_empty() && config.states(KV_HEADS),
        );
        let bias =
            config.get(&["bias", "use_bias"])?.unwrap_or(!gated && !config.states(&["d_kv"]));
        Ok(Self { config, width: config.size(WIDTH)?, layers, gated, bias })
    }

    /// Asks for one name at a time, so a class's default for the first beats the file's later names.
    fn has_bias(&self, names: &[&str]) -> Result<bool> {
        let said = names.iter().find_map(|name| self.config.get(&[name]).transpose());
        said.unwrap_or(Ok(self.bias))
    }

    fn matrices(&self, generates: Option<bool>) -> Result<Vec<CountedMatrix>> {
        let Self { config, width, .. } = *self;
        let linear = self.linear_attention()?;
        let full = self.layers.saturating_sub(linear.first().map_or(0, |matrix| matrix.4));
        let mut matrices = [self.attention(full)?, linear, self.feed_forward()?].concat();
        let is_decoder = if config.is_known() { config.flag(&[LM_HEAD])? } else { self.gated };
        let has_head =
            generates.map_or(is_decoder, |does| does && (is_decoder || !config.is_known()));
        if has_head && let Some(vocabulary) = config.optional_size(&["vocab_size"])? {
            matrices.push((LM_HEAD, width, vocabulary, false, 1));
        }
        Ok(matrices)
    }

    fn attention(&self, layers: usize) -> Result<Vec<CountedMatrix>> {
        let Self { config, width, .. } = *self;
        let heads = config.optional_size(HEADS)?.unwrap_or(1);
        let bias = self.has_bias(&["qkv_bias", "attention_bias"])?;
        let out_bias = self.has_bias(&["out_bias", "attention_bias"])?;
        let out = |k| (if self.gated { "o_proj" } else { "out" }, k, width, out_bias, layers);

        if let Some(rank) = config.optional_size(&["kv_lora_rank"])? {
            let plain = config.size(&["qk_nope_head_dim"])?;
            let (rotary, value) =
                (config.size(&["qk_rope_head_dim"])?, config.size(&["v_head_dim"])?);
            let query = heads * (plain + rotary);
            let mut matrices = match config.optional_size(&["q_lora_rank"])? {
                Some(rank) => {
                    vec![("q_a", width, rank, bias, layers), ("q_b", rank, query, false, layers)]
                }
                None => vec![("q", width, query, false, layers)],
            };
            matrices.push(("kv_a", width, rank + rotary, bias, layers));
            matrices.push(("kv_b", rank, heads * (plain + value), false, layers));
            matrices.push(out(heads * value));
            return Ok(matrices);
        }
        let shared = config.flag(&["multi_query"])?;
        let kv_heads = config.optional_size(KV_HEADS)?.unwrap_or(if shared { 1 } else { heads });
        let head_size = config.optional_size(&["head_dim", "d_kv"])?;
        ensure!(
            head_size.is_some() || width % heads == 0,
            "{heads} heads do not divide a width of {width}, and there is no `head_dim`"
        );
        let head_size = head_size.unwrap_or(width / heads);
        let gates = if config.flag(&["attn_output_gate"])? { heads } else { 0 };
        let fused = (heads + gates + 2 * kv_heads) * head_size;
        Ok(vec![("qkv", width, fused, bias, layers), out(heads * head_size)])
    }

    /// Qwen3.5 has these gated delta layers in place of most of its attention.
    fn linear_attention(&self) -> Result<Vec<CountedMatrix>> {
        let Self { config, width, layers, .. } = *self;
        let Some(heads) = config.optional_size(&["linear_num_value_heads"])? else {
            return Ok(Vec::new());
        };
        let layers = match config.get::<Vec<String>>(&["layer_types"])? {
            Some(types) => types.iter().filter(|&kind| kind == "linear_attention").count(),
            None => layers - layers / config.size(&["full_attention_interval"])?,
        };
        let keys =
            config.size(&["linear_num_key_heads"])? * config.size(&["linear_key_head_dim"])?;
        let values = heads * config.size(&["linear_value_head_dim"])?;
        Ok(vec![
            ("linear_qkv", width, 2 * keys + values, false, layers),
            ("linear_z", width, values, false, layers),
            ("linear_a_b", width, heads, false, 2 * layers),
            ("linear_out", values, width, false, layers),
        ])
    }

    fn feed_forward(&self) -> Result<Vec<CountedMatrix>> {
        let Self { config, width, layers, gated, .. } = *self;
        let ratio = config.get(&["mlp_ratio"])?.unwrap_or(4.0);
        let inner = config.optional_size(INNER)?.unwrap_or((width as f64 * ratio) as usize);
        let bias = self.has_bias(&["mlp_bias"])?;
        let pair = |[up, down]: [&'static str; 2], inner: usize, count| {
            let fused = if gated { inner.saturating_mul(2) } else { inner };
            vec![(up, width, fused, bias, count), (down, inner, width, bias, count)]
        };
        let dense =
            |count| pair(if gated { ["gate_up", "down"] } else { ["fc1", "fc2"] }, inner, count);
        if config.get::<usize>(EXPERTS)?.unwrap_or(0) == 0 {
            return Ok(dense(layers));
        }

        let first = config.get(&["first_k_dense_replace"])?.unwrap_or(0);
        let step = config.optional_size(&["decoder_sparse_step"])?.unwrap_or(1);
        let kept_dense: Vec<usize> = config.get(&["mlp_only_layers"])?.unwrap_or_default();
        let is_sparse =
            |layer: &usize| (layer + 1).is_multiple_of(step) && !kept_dense.contains(layer);
        let sparse = (first..layers).filter(is_sparse).count();
        let expert = config.optional_size(&["moe_intermediate_size"])?.unwrap_or(inner);
        let chosen = config.optional_size(EXPERTS_PER_TOKEN)?.unwrap_or(1);
        let mut matrices = dense(layers - sparse);
        let router_bias = config.flag(&["router_bias"])?;
        matrices.push(("router", width, config.size(EXPERTS)?, router_bias, sparse));
        matrices.extend(pair(["expert_gate_up", "expert_down"], expert, sparse * chosen));
        let shared = ["shared_gate_up", "shared_down"];
        if let Some(count @ 1..) = config.get::<u16>(&["n_shared_experts"])? {
            matrices.extend(pair(shared, usize::from(count) * expert, sparse));
        } else if let Some(inner) = config.optional_size(&["shared_expert_intermediate_size"])? {
            matrices.extend(pair(shared, inner, sparse));
            matrices.push(("shared_expert_gate", width, 1, false, sparse));
        }
        Ok(matrices)
    }
}
