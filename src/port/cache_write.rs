//! A write to a K/V cache. It changes and scores only its own rows, since a cache is large.

use std::sync::Arc;

use anyhow::Result;

use super::contents::{BufferContents, Proof, Specials};
use super::outcome::CallOutcome;
use crate::graph::{Step, Value};
use crate::ops::{CacheUpdate, Exact, Held, narrow};
use crate::tensor::padded::Below;

pub struct PlannedWrite {
    update: CacheUpdate,
    /// These are the places of the cache and of `x` among the call's inputs.
    pub cache: usize,
    x: usize,
}

impl PlannedWrite {
    /// Returns `None` for a step of another kind.
    pub fn of(step: &Step, inputs: &[BufferContents]) -> Option<Result<Self>> {
        let place = |value: &Value| if let Value::Input(at) = *value { Ok(at) } else { Err(()) };
        let places = step.inputs.try_map(place).ok()?;
        let held = |&at: &usize| Ok::<_, ()>(Held::whole(inputs[at].held.values.clone()));
        let update = step.op.cache_update(&step.types, &places.try_map(held).ok()?)?;
        Some(update.map(|update| Self { update, cache: places[0], x: places[1] }))
    }

    /// Takes the cache out of `inputs`, and returns it as the one output.
    pub fn apply(&self, inputs: &mut [Option<BufferContents>], check: bool) -> Option<CallOutcome> {
        let (x, update) = (inputs[self.x].clone()?, &self.update);
        let mut cache = inputs[self.cache].take()?;
        let has_junk = !update.padding.is_empty() && !matches!(x.in_probe().below, Below::Zeros);
        let probe = (has_junk || x.has_unknown_values()).then(|| cache.held.clone());
        let mut probe = cache.probe.take().or(probe);
        if let Some(probe) = &mut probe {
            let values = Arc::make_mut(&mut probe.values);
            update.apply(values, &x.in_probe().values);
            values.fill_with_junk(if has_junk { &update.padding } else { &[] });
        }
        if check {
            let mut whole = match cache.reference.take().unwrap_or_else(|| cache.as_held()) {
                Exact::Computed(matrix) => matrix,
                given => given.matrix().into_owned().into(),
            };
            update.apply_exactly(Arc::make_mut(&mut whole), &x.reference());
            cache.reference = Some(Exact::Computed(whole));
        }
        update.apply(Arc::make_mut(&mut cache.held.values), &x.held.values);

        let written = check.then(|| narrow(&cache.as_held().picked(&update.to)));
        let score = |source: Exact| {
            let rows = Exact::Computed(source.picked(&update.from).into());
            Some(rows.accuracy_of(written.as_ref()?))
        };
        let doubt = cache.doubt.take().or(x.doubt).map(String::from);
        let (old, new) = (cache.specials, x.specials);
        cache.specials =
            Specials { nan: old.nan || new.nan, infinity: old.infinity || new.infinity };
        if x.proof == Proof::Impossible {
            cache.proof = x.proof;
        }
        Some(CallOutcome {
            own: score(x.as_held()),
            accumulated_rel_l2: score(x.reference()).and_then(|score| score.rel_l2),
            outputs: vec![probe.into_iter().fold(cache, BufferContents::probed)],
            doubt,
            special: None,
        })
    }
}
