//! What the measurements behind a card's constants cover, and how a call lies outside that.

use crate::hardware::{Activation, Card, DType, OUTSIDE_THE_DATA, Placement, Spec};
use crate::ops::Signature;

/// A size is covered from the least that was measured over this, to the greatest times this.
const REACH: usize = 2;

/// The kernel of a call, with all that decides whether its time was measured. Each setting and size
/// is judged apart from the others.
pub struct Regime {
    kernel: &'static str,
    settings: Vec<String>,
    sizes: Vec<(&'static str, usize)>,
}

impl Regime {
    /// `read` and `written` are the tensors whose moves take the time. The plain choices, such as bf16
    /// tiles in DRAM, go unnamed.
    pub(in crate::ops) fn new<'a>(
        kernel: &'static str,
        read: impl IntoIterator<Item = &'a Spec>,
        written: &'a Spec,
    ) -> Self {
        let mut regime = Self { kernel, settings: Vec::new(), sizes: Vec::new() };
        for (role, spec) in
            read.into_iter().map(|spec| ("input", spec)).chain([("output", written)])
        {
            let layout = if spec.row_major { "row-major " } else { "" };
            let place = match spec.memory.placement {
                Placement::Dram => "DRAM",
                Placement::L1 => "L1",
                Placement::DramWidthSharded => "DRAM shards",
                _ => "L1 shards",
            };
            let is_plain = !spec.row_major && spec.memory.placement == Placement::Dram;
            regime = regime.with(spec.format != DType::Bf16, spec.format);
            regime = regime.with(!is_plain, format_args!("{layout}{role} in {place}"));
        }
        regime
    }

    /// A kernel that reads all the inputs of a call, and whose size is that of its results.
    pub(in crate::ops) fn of(kernel: &'static str, types: &Signature) -> Self {
        let tiles = types.output_tiles() as usize;
        Self::new(kernel, types.inputs.present(), &types.outputs[0]).sized("tiles", tiles)
    }

    pub(in crate::ops) fn elementwise(
        types: &Signature,
        functions: impl IntoIterator<Item = Activation>,
    ) -> Self {
        let costly = functions.into_iter().filter_map(Activation::timed_as);
        costly.fold(Self::of("elementwise", types), |regime, function| regime.with(true, function))
    }

    /// A copy of whole tiles, or of the rows of a row-major tensor.
    pub(in crate::ops) fn copy(types: &Signature) -> Self {
        Self::of("copy", types)
    }

    pub(in crate::ops) fn with(mut self, applies: bool, setting: impl std::fmt::Display) -> Self {
        let setting = applies.then(|| setting.to_string());
        self.settings.extend(setting.filter(|setting| !self.settings.contains(setting)));
        self
    }

    pub(in crate::ops) fn sized(mut self, name: &'static str, size: usize) -> Self {
        self.sizes.push((name, size));
        self
    }

    /// Notes on the card that a time of this call was fitted.
    pub fn cover(self, card: &mut Card) {
        let covered = card.op_fitted.0.entry(self.kernel.into()).or_default();
        covered.settings.extend(self.settings);
        for (name, size) in self.sizes {
            let [least, most] = covered.sizes.entry(name.into()).or_insert([size; 2]);
            (*least, *most) = (size.min(*least), size.max(*most));
        }
    }

    pub fn gap(mut self, card: &Card) -> Option<String> {
        let kernel = self.kernel;
        let Some(covered) = card.op_fitted.0.get(kernel) else {
            return Some(format!("{OUTSIDE_THE_DATA}{kernel}"));
        };
        self.settings.retain(|setting| !covered.settings.contains(setting));
        for (name, size) in self.sizes {
            let Some(&[least, most]) = covered.sizes.get(name) else { continue };
            if !(least.div_ceil(REACH)..=most.saturating_mul(REACH)).contains(&size) {
                self.settings.push(format!("{name} = {size} (fitted from {least} to {most})"));
            }
        }
        let gaps = self.settings.join(", ");
        (!gaps.is_empty()).then(|| format!("{OUTSIDE_THE_DATA}{kernel} with {gaps}"))
    }
}
