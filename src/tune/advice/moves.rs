//! Moves, casts and changes of layout that could go: those that undo each other, and those whose work
//! a neighbouring call can do.

use std::collections::{HashMap, HashSet};

use super::calls::{CallOutlook, FixableCall, plain_fix};
use super::operands::CornerScorer;
use super::search::Freedom;
use crate::hardware::{DType, Matmul, MatmulConfig, Placement, Spec, TILE};
use crate::ops::matmul::resolve;
use crate::ops::{Argument, Op, Permute, Reshape, ToMemory};
use crate::record::profiler::{CallId, Handover, OperationCall};
use crate::record::{CallFix, ChangedCall, FixKind};
use crate::workload::Conditions;

/// A call that takes over a move must save this share of the move's time.
const MIN_SHARE_SAVED: f64 = 0.25;
const GUESSED_FLOW: &str = "the second call alone reads the first's result, and both are your own calls, \
                            not steps within one of ttnn's";
const KEPT_ORIGINAL: &str =
    "nothing frees or overwrites the original while it stands in for the copy";

pub(super) struct MoveSearch<'a> {
    pub calls: &'a HashMap<CallId, FixableCall>,
    /// A program's run follows each buffer, and a profile does not.
    pub knows_flow: bool,
    /// Some call writes over a tensor of each of these types, so a copy of one is likely meant.
    pub overwritten: HashSet<&'a Spec>,
    pub freedom: &'a Freedom,
    pub conditions: &'a Conditions,
}

/// Returns the tensor before and after a call that does nothing but convert or rearrange it.
fn ends(call: &FixableCall) -> Option<[&Spec; 2]> {
    let OperationCall { op, types, .. } = &call.call;
    let ends = [&types.inputs[0], &types.outputs[0]];
    // A cast to or from integers changes what the values mean.
    let keeps_meaning =
        ends[0].format == ends[1].format || !ends.iter().any(|end| end.format.is_integer());
    let is_move = matches!(
        op,
        Op::ToMemory(_)
            | Op::Typecast(_)
            | Op::ToLayout(_)
            | Op::CloneAs(_)
            | Op::Permute(_)
            | Op::Reshape(_)
    );
    (is_move && keeps_meaning).then_some(ends)
}

fn rearranges(call: &FixableCall) -> bool {
    matches!(call.call.op, Op::Permute(_) | Op::Reshape(_))
}

/// Says whether every value of `from` is one of `to`.
fn holds(to: DType, from: DType) -> bool {
    let rank = |dtype| {
        [DType::Bfp4, DType::Bfp8, DType::Bf16, DType::Fp32].iter().position(|&own| own == dtype)
    };
    rank(to) >= rank(from)
}

fn memory_name(placement: Placement) -> &'static str {
    if placement == Placement::L1 { "ttnn.L1_MEMORY_CONFIG" } else { "ttnn.DRAM_MEMORY_CONFIG" }
}

impl MoveSearch<'_> {
    /// Returns the fixes that save most, of which no two change the same calls. `taken` calls have a fix.
    pub fn fixes(&self, handovers: &[Handover], taken: &[CallId]) -> Vec<CallFix> {
        // Handovers with a call on the same side are different occurrences of it.
        let mut sides: HashMap<CallId, Option<usize>> =
            taken.iter().map(|&id| (id, None)).collect();
        let mut idle = Vec::from_iter(
            self.calls.iter().filter_map(|(&id, call)| Some((id, idle_call(call)?))),
        );
        idle.retain(|(id, _)| !self.overwritten.contains(&self.calls[id].call.types.outputs[0]));
        idle.sort_by_key(|&(id, _)| id);
        sides.extend(idle.iter().map(|&(id, _)| (id, None)));
        let mut found =
            Vec::from_iter(handovers.iter().filter_map(|pair| Some((pair, self.of_pair(pair)?))));
        found.sort_by(|a, b| b.1.saving_us.total_cmp(&a.1.saving_us));
        found.retain(|(pair, _)| {
            let own = [(pair.from, Some(0)), (pair.to, Some(1))];
            let is_free =
                own.iter().all(|(id, side)| sides.get(id).is_none_or(|used| used == side));
            sides.extend(own.into_iter().filter(|_| is_free));
            is_free
        });
        idle.into_iter().map(|(_, fix)| fix).chain(found.into_iter().map(|(_, fix)| fix)).collect()
    }

    fn of_pair(&self, pair: &Handover) -> Option<CallFix> {
        let calls = [self.calls.get(&pair.from)?, self.calls.get(&pair.to)?];
        let each = [Self::undone, Self::merged, Self::made_there, Self::read_in_place];
        let fixes = each.into_iter().filter_map(|find| find(self, calls, pair.calls));
        let mut fix =
            fixes.reduce(|best, next| if next.saving_us > best.saving_us { next } else { best })?;
        for (changed, lines) in fix.changed.iter_mut().zip(&pair.lines) {
            changed.named.profile_lines = lines.clone();
        }
        let conditions = [(!self.knows_flow).then(|| GUESSED_FLOW.into()), fix.condition.take()];
        fix.condition =
            conditions.into_iter().flatten().reduce(|all, next| format!("{all}; and {next}"));
        Some(fix)
    }

    /// The second call gives back the tensor that the first took.
    fn undone(&self, [first, second]: [&FixableCall; 2], calls: usize) -> Option<CallFix> {
        let ([start, middle], [_, end]) = (ends(first)?, ends(second)?);
        let restores_order = match (&first.call.op, &second.call.op) {
            (Op::Permute(one), Op::Permute(other)) => composed(one, other)?.order.is_sorted(),
            (Op::Permute(_), _) | (_, Op::Permute(_)) => false,
            _ => true,
        };
        if start != end || !restores_order || first.has_guessed_shards || second.has_guessed_shards
        {
            return None;
        }
        let is_rounded = !holds(middle.format, start.format)
            || start.format.is_block() && (rearranges(first) || middle.row_major);
        let [_, rows, cols] = start.matrices();
        let has_padding =
            !start.row_major && [rows, cols].iter().any(|side| !side.is_multiple_of(TILE));
        let fills_padding = has_padding && (middle.row_major || rearranges(first));
        let coarser = if holds(middle.format, start.format) { start.format } else { middle.format };
        let action = match (is_rounded, fills_padding) {
            (true, _) => format!("drop both calls, which only round the tensor to {coarser}"),
            (_, true) => {
                "drop both calls, which change only the padding of the tensor's tiles".into()
            }
            _ => "drop both calls, which give back the tensor as it was".into(),
        };
        Some(CallFix {
            changes_bits: is_rounded || fills_padding,
            condition: Some(KEPT_ORIGINAL.into()),
            ..plain_fix(
                FixKind::Remove,
                action,
                calls,
                vec![first.changed(0.0), second.changed(0.0)],
            )
        })
    }

    /// One move does the work of two of its kind.
    fn merged(&self, [first, second]: [&FixableCall; 2], calls: usize) -> Option<CallFix> {
        let ([start, middle], [_, end]) = (ends(first)?, ends(second)?);
        let (op, action): (Op, _) = match (&first.call.op, &second.call.op) {
            (Op::ToMemory(_), Op::ToMemory(_)) if !start.row_major => (
                ToMemory { to: end.memory }.into(),
                "drop the first call, and give its input to the second as ttnn.to_memory_config"
                    .into(),
            ),
            // ttnn itself makes some permutes of two kernels, which a profile cannot tell from two calls.
            (Op::Permute(one), Op::Permute(other))
                if self.knows_flow && !start.format.is_block() =>
            {
                let both = composed(one, other)?;
                let action = format!("replace both calls with one permute by {:?}", both.order);
                (both.into(), action)
            }
            (Op::Reshape(_), Op::Reshape(_)) if self.knows_flow && !start.format.is_block() => {
                (Reshape { shape: end.shape.clone() }.into(), "drop the first reshape".into())
            }
            _ => return None,
        };
        let is_one_format = [middle.format, end.format] == [start.format; 2];
        let mut call = OperationCall { op, ..second.call.clone() };
        call.types.inputs.0[0] = Some(start.clone());
        let fix = self.taken_over([first, second], 1, &call, action, calls);
        fix.filter(|_| is_one_format && start != end && start.row_major == end.row_major)
    }

    /// The first call can itself write its result where, and as, the second puts it.
    fn made_there(&self, [maker, mover]: [&FixableCall; 2], calls: usize) -> Option<CallFix> {
        let [from, to] =
            ends(mover).filter(|_| !rearranges(mover) && mover.call.types.is_plain())?;
        let OperationCall { op, types, grid } = &maker.call;
        let own = op.call(types, *grid);
        let mut keywords = Vec::new();
        if to.memory != from.memory {
            own.keyword("memory_config")?;
            keywords.push(format!("memory_config={}", memory_name(to.memory.placement)));
        }
        if to.format != from.format {
            own.keyword("dtype")?;
            keywords.push(format!("dtype={}", Argument::from(to.format).python(&[], None)));
        }
        if to.row_major
            || keywords.is_empty()
            || types.outputs.len() > 1
            || op.in_place().is_some()
            || !types.is_plain()
        {
            return None;
        }
        let rewrite = |op: &Op| {
            let mut call = OperationCall { op: op.clone(), ..maker.call.clone() };
            call.types.outputs[0] = to.reshaped(types.outputs[0].shape.clone());
            if let Op::Matmul(case) = &mut call.op {
                (case.memory.out, case.out_dtype) = (to.memory.placement, to.format);
            }
            call
        };
        let action =
            format!("pass {} to the first call, and drop the second", keywords.join(" and "));
        let mut fix = self.rewritten([maker, mover], 0, rewrite, action, calls)?;
        fix.changes_bits |= to.format != from.format;
        // A matmul may also keep its partial sums in the result's format.
        for op in [op].into_iter().chain(&maker.suggested).filter(|_| to.format != from.format) {
            let (Op::Matmul(old), Op::Matmul(new)) = (op, rewrite(op).op) else { break };
            let scorer = CornerScorer::new(old, self.conditions.seed).ok()?;
            let [before, after] = [old, &new].map(|case| scorer.score_as(case, to.format).ok());
            let (before, after) =
                before.zip(after).filter(|(before, after)| self.freedom.allows(before, after))?;
            fix.rel_l2 = fix.rel_l2.or(before.rel_l2.zip(after.rel_l2).map(Into::into));
        }
        Some(fix)
    }

    /// The second call can read its input from where the first fetched it.
    fn read_in_place(&self, [mover, reader]: [&FixableCall; 2], calls: usize) -> Option<CallFix> {
        let [from, to] =
            ends(mover).filter(|_| !rearranges(mover) && mover.call.types.is_plain())?;
        let OperationCall { op, types, grid } = &reader.call;
        let is_only_moved = from.clone().placed(to.memory) == *to && from != to;
        if !is_only_moved || op.in_place().is_some() || !types.is_plain() {
            return None;
        }
        op.call(types, *grid).keyword("memory_config")?;
        let is_it = |own: &Spec| {
            (own.stacked(), own.format, own.memory) == (to.stacked(), to.format, to.memory)
        };
        let roles = Vec::from_iter(
            (0..types.inputs.0.len())
                .filter(|&role| types.inputs.optional(role).is_some_and(is_it)),
        );
        // A matmul's time depends on which of its operands it is.
        let role = *roles.first().filter(|_| roles.len() == 1 || !matches!(op, Op::Matmul(_)))?;
        let rewrite = |op: &Op| {
            let mut call = OperationCall { op: op.clone(), ..reader.call.clone() };
            call.types.inputs.0[role] = Some(types.inputs[role].clone().placed(from.memory));
            if let Op::Matmul(Matmul { memory, .. }) = &mut call.op {
                *(if role == 0 { &mut memory.a } else { &mut memory.w }) = from.memory.placement;
            }
            call
        };
        let kept = memory_name(types.outputs[0].memory.placement);
        let action = format!("drop the first call, and pass memory_config={kept} to the second");
        let fix = self.rewritten([mover, reader], 1, rewrite, action, calls)?;
        Some(CallFix { condition: Some(KEPT_ORIGINAL.into()), ..fix })
    }

    /// The call at `kept` is rewritten, and so must be the one that another fix may put in its place.
    fn rewritten(
        &self,
        pair: [&FixableCall; 2],
        kept: usize,
        rewrite: impl Fn(&Op) -> OperationCall,
        action: String,
        calls: usize,
    ) -> Option<CallFix> {
        let (old, new) = (&pair[kept].call, rewrite(&pair[kept].call.op));
        if let Some(suggested) = &pair[kept].suggested {
            let outlook = CallOutlook::of(&rewrite(suggested), &self.conditions.card)?;
            outlook.leaves(self.freedom.l1_reserve, &pair[kept].outlook).then_some(())?;
        }
        // ttnn fits a norm's or a softmax's kernel, and a matmul's own config, to the L1 that is free.
        let changes_bits = match (&old.op, &new.op) {
            (Op::Matmul(old), Op::Matmul(new)) => {
                let chosen =
                    |case: &Matmul| resolve(&Matmul { config: MatmulConfig::Auto, ..*case });
                resolve(old) != resolve(new) || !self.knows_flow && chosen(old) != chosen(new)
            }
            _ => old.op.check(&old.types, old.grid) != new.op.check(&new.types, new.grid),
        };
        Some(CallFix { changes_bits, ..self.taken_over(pair, kept, &new, action, calls)? })
    }

    /// The call at `kept` becomes `new`, and the other goes.
    fn taken_over(
        &self,
        pair: [&FixableCall; 2],
        kept: usize,
        new: &OperationCall,
        action: String,
        calls: usize,
    ) -> Option<CallFix> {
        let outlook = CallOutlook::of(new, &self.conditions.card)?;
        let fullest = pair.iter().map(|call| &call.outlook).min_by_key(|own| own.spare_l1)?;
        let changed: Vec<ChangedCall> = (0..2)
            .map(|side| pair[side].changed(if side == kept { outlook.us } else { 0.0 }))
            .collect();
        let least_us = MIN_SHARE_SAVED * calls as f64 * changed[1 - kept].us;
        let fix = plain_fix(FixKind::Merge, action, calls, changed);
        let is_good = fix.saving_us >= least_us && outlook.leaves(self.freedom.l1_reserve, fullest);
        is_good.then(|| CallFix {
            uncertain: pair[kept].is_uncertain(),
            extrapolated: outlook.extrapolated,
            ..fix
        })
    }
}

/// Returns the fix for a copy or a cast whose result is just like its input.
fn idle_call(call: &FixableCall) -> Option<CallFix> {
    let [from, to] =
        ends(call).filter(|_| !rearranges(call) && call.call.types.is_interleaved())?;
    let action = "drop the call, which only copies its input".into();
    (from == to).then(|| CallFix {
        condition: Some(
            "neither the input nor the copy is freed or overwritten while the other is needed"
                .into(),
        ),
        ..plain_fix(FixKind::Remove, action, call.tally.calls, vec![call.changed(0.0)])
    })
}

fn composed(first: &Permute, second: &Permute) -> Option<Permute> {
    let order = second.order.iter().map(|&axis| first.order.get(axis).copied());
    Some(Permute { order: order.collect::<Option<_>>()? })
}
