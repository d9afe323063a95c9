//! A transformer's projections, from its Hugging Face `config.json`.

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Map, Value};

use crate::hardware::MAX_DIMENSION;
use crate::sweep::check_case_count;
use crate::workload::matmul::Problem;

/// A weight of `[k, n]`. `tower` is empty unless the config nests several transformers.
struct Projection {
    tower: String,
    name: &'static str,
    k: usize,
    n: usize,
    bias: bool,
}

// Each size under the names that the Llama and BERT, GPT-2, T5 and BART, and other styles give it.
const WIDTH: &[&str] = &["embed_dim", "hidden_size", "n_embd", "d_model", "dim"];
const HEADS: &[&str] =
    &["num_attention_heads", "n_head", "num_heads", "n_heads", "encoder_attention_heads"];
const KV_HEADS: &[&str] = &["num_key_value_heads", "num_kv_heads", "n_head_kv", "n_kv_heads"];
const HEAD_SIZE: &[&str] = &["head_dim", "d_kv"];
const INNER: &[&str] = &[
    "intermediate_size",
    "n_inner",
    "d_ff",
    "ffn_dim",
    "encoder_ffn_dim",
    "ffn_hidden_size",
    "hidden_dim",
];

/// The projections of one layer of each transformer in `config`, at each of `rows`. Q, K and V are
/// fused, and so are gate and up.
pub fn problems(config: &Value, rows: &[usize]) -> Result<Vec<Problem>> {
    let mut found = Vec::new();
    collect(config.as_object().context("it is not a JSON object")?, "", &mut found)?;
    ensure!(
        !found.is_empty(),
        "it describes no transformer: that takes one of {} and one of {}",
        WIDTH.join(", "),
        HEADS.join(", ")
    );
    check_case_count(&[found.len(), rows.len()])?;
    let problem = |Projection { tower, name, k, n, bias }: &Projection, m| {
        let group = if tower.is_empty() { "model" } else { tower };
        Problem { bias: *bias, ..Problem::new(group, name, [m, *k, *n]) }
    };
    Ok(rows.iter().flat_map(|&m| found.iter().map(move |each| problem(each, m))).collect())
}

fn collect(keys: &Map<String, Value>, tower: &str, found: &mut Vec<Projection>) -> Result<()> {
    let config = Config(keys);
    if config.has(WIDTH) && (config.has(HEADS) || config.has(INNER)) {
        let layer = config.layer(tower)?;
        // Some files repeat the text model's sizes at the top level.
        let same = |a: &Projection, b: &Projection| (a.name, a.k, a.n) == (b.name, b.k, b.n);
        let top_level = |new| found.iter().any(|old| old.tower.is_empty() && same(old, new));
        if !layer.iter().all(top_level) {
            found.extend(layer);
        }
    }
    for (key, value) in keys {
        if let Some(nested) = value.as_object() {
            let name = key.strip_suffix("_config").unwrap_or(key);
            let tower = if tower.is_empty() { name.into() } else { format!("{tower}.{name}") };
            collect(nested, &tower, found).with_context(|| format!("in `{key}`"))?;
        }
    }
    Ok(())
}

struct Config<'a>(&'a Map<String, Value>);

impl Config<'_> {
    fn first<'n>(&self, names: &[&'n str]) -> Option<(&'n str, &Value)> {
        names.iter().find_map(|&name| Some((name, self.0.get(name).filter(|v| !v.is_null())?)))
    }

    fn has(&self, names: &[&str]) -> bool {
        self.first(names).is_some()
    }

    fn size(&self, names: &[&str]) -> Result<Option<usize>> {
        let Some((name, value)) = self.first(names) else { return Ok(None) };
        match value.as_u64().map(|size| size as usize) {
            Some(size @ 1..=MAX_DIMENSION) => Ok(Some(size)),
            _ => bail!("`{name}` is {value}; it must be a whole number from 1 to {MAX_DIMENSION}"),
        }
    }

    fn flag(&self, names: &[&str]) -> Option<bool> {
        self.first(names)?.1.as_bool()
    }

    fn text(&self, names: &[&str]) -> &str {
        self.first(names).and_then(|(_, value)| value.as_str()).unwrap_or_default()
    }

    /// No key says whether the feed-forward has a gate; the activation nearly always tells.
    fn is_gated(&self) -> bool {
        let activation = self.text(&["hidden_act", "hidden_activation", "activation_function"]);
        self.flag(&["is_gated_act", "use_swiglu_ffn"]).unwrap_or(
            ["silu", "swish", "swiglu", "geglu"].contains(&activation)
                || self.text(&["feed_forward_proj"]).starts_with("gated")
                || self.text(&["model_type"]).starts_with("gemma")
                || activation.is_empty() && self.has(&["num_key_value_heads"]),
        )
    }

    fn layer(&self, tower: &str) -> Result<Vec<Projection>> {
        ensure!(
            !self.has(&["kv_lora_rank"]),
            "latent attention (`kv_lora_rank`) is not derived; give its shapes with --shape"
        );
        let width = self.size(WIDTH)?.unwrap_or_default();
        let (query, key_value) = match self.size(HEADS)? {
            Some(heads) => {
                let shared = self.flag(&["multi_query"]) == Some(true);
                let kv_heads = self.size(KV_HEADS)?.unwrap_or(if shared { 1 } else { heads });
                let head_size = self.size(HEAD_SIZE)?;
                ensure!(
                    head_size.is_some() || width % heads == 0,
                    "{heads} heads do not divide a width of {width}, and there is no `head_dim`"
                );
                let head_size = head_size.unwrap_or(width / heads);
                (heads * head_size, kv_heads * head_size)
            }
            None => (width, width),
        };
        let ratio = self.first(&["mlp_ratio"]).and_then(|(_, ratio)| ratio.as_f64());
        let inner = self.size(INNER)?.unwrap_or((width as f64 * ratio.unwrap_or(4.0)) as usize);

        // Gated models and T5 have no biases unless they say so; Qwen2's QKV is the exception.
        let gated = self.is_gated();
        let usual = self.flag(&["bias", "use_bias"]).unwrap_or(!gated && !self.has(&["d_kv"]));
        let out_bias = self.flag(&["attention_bias"]).unwrap_or(usual);
        let qwen2 = self.text(&["model_type"]).starts_with("qwen2");
        let qkv_bias = self.flag(&["qkv_bias"]).unwrap_or(out_bias || qwen2);
        let mlp_bias = self.flag(&["mlp_bias"]).unwrap_or(usual);

        let projection = |name, k, n, bias| Projection { tower: tower.into(), name, k, n, bias };
        let [out, up, down] =
            if gated { ["o_proj", "gate_up", "down"] } else { ["out", "fc1", "fc2"] };
        let mut layer = vec![
            projection("qkv", width, query + 2 * key_value, qkv_bias),
            projection(out, query, width, out_bias),
            projection(up, width, if gated { 2 * inner } else { inner }, mlp_bias),
            projection(down, inner, width, mlp_bias),
        ];
        if let Some(expert) = self.size(&["moe_intermediate_size"])? {
            layer.push(projection("expert_gate_up", width, 2 * expert, mlp_bias));
            layer.push(projection("expert_down", expert, width, mlp_bias));
        }
        Ok(layer)
    }
}
