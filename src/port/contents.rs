//! The values in one of the device's buffers, and what is known of them.

use std::sync::Arc;

use crate::hardware::TILE;
use crate::ops::Exact;
use crate::tensor::Tensor;
use crate::tensor::padded::{Below, Padded, junk};

#[derive(Clone)]
pub struct BufferContents {
    /// Padding and rows that are not known are taken as zeros here.
    pub held: Padded,
    /// Here they are taken as junk instead. This is absent where that makes no difference.
    pub probe: Option<Padded>,
    /// This is absent where it equals `held`, and in a run without checks.
    pub reference: Option<Exact>,
    pub specials: Specials,
    pub proof: Proof,
    /// This says why a card may hold other values.
    pub doubt: Option<&'static str>,
}

/// Whether a card's values can be held against the emulator's.
#[derive(Clone, Copy, PartialEq)]
pub enum Proof {
    /// They came from the host or the card.
    Given,
    /// The ledger's row of this number computed them exactly, in a trace that the card has replayed.
    Pending(usize),
    Impossible,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Specials {
    pub nan: bool,
    pub infinity: bool,
}

impl Specials {
    pub fn of(tensor: &Tensor) -> Self {
        let [nan, infinity] = tensor.specials();
        Self { nan, infinity }
    }
}

impl BufferContents {
    pub fn new(held: impl Into<Padded>, reference: Option<Exact>, proof: Proof) -> Self {
        let held = held.into();
        let specials = Specials::of(&held.values);
        Self { held, probe: None, reference, specials, proof, doubt: None }
    }

    pub fn probed(self, probe: Padded) -> Self {
        let is_same =
            probe.values.has_same_bits(&self.held.values) && probe.has_same_padding(&self.held);
        Self { probe: (!is_same).then_some(probe), ..self }
    }

    pub fn in_probe(&self) -> &Padded {
        self.probe.as_ref().unwrap_or(&self.held)
    }

    pub fn has_unknown_values(&self) -> bool {
        self.probe.as_ref().is_some_and(|probe| !probe.values.has_same_bits(&self.held.values))
    }

    pub fn as_held(&self) -> Exact {
        Exact::Given(self.held.values.clone())
    }

    pub fn reference(&self) -> Exact {
        self.reference.clone().unwrap_or_else(|| self.as_held())
    }

    pub fn accumulated_rel_l2(&self) -> Option<f64> {
        let of = |reference: &Exact| reference.accuracy_of(&self.held.values).rel_l2;
        self.reference.as_ref().map_or(Some(0.0), of)
    }

    /// The same values with one number in all of their padding.
    pub fn padded_with(self, value: f32) -> Self {
        let fill = |padded: Padded| {
            let values = Arc::unwrap_or_clone(padded.values).padded_with(value);
            Padded { below: Below::filled(&values, value), values: values.into() }
        };
        let (held, probe) = (fill(self.held), self.probe.map(fill));
        let filled = Self { held, probe: None, ..self };
        probe.into_iter().fold(filled, Self::probed)
    }

    pub fn with_unknown_padding(self) -> Self {
        let values = &self.held.values;
        let [has_rows, has_cols] = [values.rows(), values.cols()].map(|size| size % TILE > 0);
        let beside = |value| {
            let values = Tensor::clone(values).padded_with(value);
            let below = if has_rows { Below::Unknown } else { Below::Zeros };
            Padded { values: values.into(), below }
        };
        let (held, probe) = (beside(0.0), beside(if has_cols { junk(0) } else { 0.0 }));
        Self { held, ..self }.probed(probe)
    }

    /// A card's values in place of the emulator's. Its padding is not read, and stays as it was.
    pub fn replaced_by(self, real: Tensor) -> Self {
        let with_real = |padded: &Padded| Padded {
            values: real.clone().padded_like(&padded.values).into(),
            below: padded.below.clone(),
        };
        let contents = Self::new(with_real(&self.held), self.reference, Proof::Given);
        self.probe.iter().map(with_real).fold(contents, Self::probed)
    }

    /// Says how a card's values differ from those that the emulator knows, if they do.
    pub fn difference(&self, real: &Tensor) -> Option<String> {
        let (own, probed) = (self.held.values.data(), self.in_probe().values.data());
        let is_same = |a: f32, b: f32| a == b || a.is_nan() && b.is_nan();
        if self.held.values.has_same_bits(real) {
            return None;
        }
        // Junk may leave a few values of its row as they were, so the whole row is passed over.
        let cols = real.cols();
        let rows = own.chunks(cols).zip(probed.chunks(cols)).zip(real.data().chunks(cols));
        let known =
            rows.filter(|((own, probed), _)| own.iter().zip(*probed).all(|(&a, &b)| is_same(a, b)));
        let mut differing = known
            .flat_map(|((own, _), real)| own.iter().zip(real))
            .filter(|&(&own, &real)| !is_same(own, real));
        let (own, first) = differing.next()?;
        let (count, all) = (1 + differing.count(), real.data().len());
        Some(format!("{count} of {all} values differ, first {first} where the emulator has {own}"))
    }
}
