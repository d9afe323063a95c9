//! A whole transformer, described in the same terms whatever its family.
//!
//! Every layer is `x += out(attention(norm(x)))`, then `x += down(activation(up(norm(x))))`. A gated
//! layer has `activation(gate(..)) * up(..)` in the second half. A last norm comes before the head.

mod embed;
mod families;
pub mod gr00t;
mod graph;
pub mod input;
mod model;
mod names;
mod prefill;
mod resample;
mod rotary;
#[cfg(test)]
mod tests;

use anyhow::{Result, bail, ensure};

pub use self::graph::Rows;
pub use self::model::Model;
pub use self::names::{Family, Names, NormSite, Projection};
pub use self::prefill::Prefill;
pub use self::resample::{Filter, resized};
pub use self::rotary::RotaryTables;
use crate::named_enum;

named_enum! {
    pub enum HiddenAct as "activation" {
        Silu = "silu" | "swish",
        Gelu = "gelu",
        GeluTanh = "gelu_pytorch_tanh" | "gelu_new" | "gelu_fast",
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NormKind {
    /// It has a weight and no bias.
    Rms,
    /// It has a weight and a bias.
    Layer,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Transformer {
    pub family: Family,
    pub layers: usize,
    pub width: usize,
    pub heads: usize,
    pub kv_heads: usize,
    /// Attention's scores are divided by its square root.
    pub head_dim: usize,
    pub feed_forward: usize,
    pub norm: NormKind,
    pub norm_eps: f64,
    pub activation: HiddenAct,
    pub gated: bool,
    pub biases: Biases,
    /// Whether each head of Q and K is normed, before it is rotated.
    pub qk_norm: bool,
    pub causal: bool,
    pub rotary: Option<RotaryTables>,
    /// Some layer sees only this many tokens, which changes nothing for an input that fits.
    pub sliding_window: Option<usize>,
    pub embedding: InputKind,
    pub head: Head,
    pub names: Names,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Biases {
    pub qkv: bool,
    pub out: bool,
    pub feed_forward: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum InputKind {
    Tokens { vocabulary: usize },
    Patches(Patches),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Patches {
    /// An image's height and width, in pixels.
    pub image: [usize; 2],
    pub patch: [usize; 2],
    pub channels: usize,
    pub class_token: bool,
    /// GR00T N1.6's tower takes any image size. It resizes a square grid of positions with this
    /// side, and its patch weight is a matrix whose inputs have the channel last.
    pub position_grid: Option<usize>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Head {
    /// The output is the last hidden state, after its norm.
    None,
    /// The output is the last layer's.
    Unnormed,
    /// It gives logits at every position, and has no bias.
    Lm { vocabulary: usize, tied: bool },
    /// It gives logits from the class token, which is row 0, and has a bias.
    Classifier { classes: usize },
}

impl Patches {
    /// How many patches an image of `size` has down and across. A remainder is dropped.
    pub fn grid(&self, size: [usize; 2]) -> [usize; 2] {
        [size[0] / self.patch[0], size[1] / self.patch[1]]
    }

    /// The rows that an image of the usual size becomes.
    pub fn tokens(&self) -> usize {
        let [down, across] = self.grid(self.image);
        down * across + usize::from(self.class_token)
    }
}

impl Transformer {
    /// A projection's `[out, in]`, as checkpoints store it.
    pub fn shape(&self, projection: Projection) -> [usize; 2] {
        match projection {
            Projection::Q => [self.heads * self.head_dim, self.width],
            Projection::K | Projection::V => [self.kv_heads * self.head_dim, self.width],
            Projection::Out => [self.width, self.heads * self.head_dim],
            Projection::Gate | Projection::Up => [self.feed_forward, self.width],
            Projection::Down => [self.width, self.feed_forward],
        }
    }

    pub fn has_bias(&self, projection: Projection) -> bool {
        match projection {
            Projection::Q | Projection::K | Projection::V => self.biases.qkv,
            Projection::Out => self.biases.out,
            Projection::Gate | Projection::Up | Projection::Down => self.biases.feed_forward,
        }
    }

    /// How many logits the head gives, if there is one.
    pub fn logits(&self) -> Option<usize> {
        match self.head {
            Head::None | Head::Unnormed => None,
            Head::Lm { vocabulary: count, .. } | Head::Classifier { classes: count } => Some(count),
        }
    }

    /// The rows that an image of the usual size becomes, if the model reads images.
    pub fn image_rows(&self) -> Option<usize> {
        match self.embedding {
            InputKind::Patches(patches) => Some(patches.tokens()),
            InputKind::Tokens { .. } => None,
        }
    }

    /// Refuses a length at which the model would differ from this description.
    pub fn check_tokens(&self, tokens: usize) -> Result<()> {
        ensure!(tokens > 0, "the input has no tokens");
        match self.sliding_window {
            Some(window) if tokens > window => bail!(
                "`sliding_window` is {window}, which is not modelled for {tokens} tokens; \
                 give at most {window}"
            ),
            _ => Ok(()),
        }
    }
}
