//! The winners that changed or slowed. They come first, since they are the cases that users run.

use std::collections::{HashMap, HashSet};

use super::change::{CaseChange, Change, percent};
use crate::record::{Kind, Report, Row};

/// Lists each such shape with what became of its winner, the worst first.
pub(super) fn changed(
    before: &Report,
    after: &Report,
    findings: &[CaseChange],
    notes: &mut Vec<String>,
) -> Vec<[String; 2]> {
    // The matmuls of a profile do not compete.
    if after.kind == Kind::Advise {
        return Vec::new();
    }
    let ids = |keep: fn(Change) -> bool| -> HashSet<&str> {
        let kept = findings.iter().filter(|found| keep(found.difference.change));
        kept.map(|found| &*found.row.id).collect()
    };
    let slower = ids(|change| change == Change::Slower);
    let missing = ids(|change| change == Change::Missing);
    let moved = ids(|change| change != Change::UnclearTime);
    let by_shape: HashMap<&str, &Row> =
        after.winners().into_iter().map(|row| (&*row.shape, row)).collect();
    let (mut listed, mut swaps) = (Vec::new(), 0);
    // A run that left the old winner out says nothing about who wins now.
    for old in before.winners().into_iter().filter(|old| !missing.contains(&*old.id)) {
        let Some(new) = by_shape.get(&*old.shape) else {
            if moved.contains(&*old.id) {
                listed
                    .push((f64::INFINITY, [old.id.clone(), "its shape has no winner now".into()]));
            }
            continue;
        };
        let Some((was, now)) = before.time_us(old).zip(after.time_us(new)) else {
            continue;
        };
        let is_chance =
            after.is_measured() && !moved.contains(&*old.id) && !moved.contains(&*new.id);
        let what = match (old.id == new.id, is_chance) {
            (true, _) if slower.contains(&*old.id) => "still wins".into(),
            (false, false) => format!("gives way to {}", new.id),
            (is_same, _) => {
                swaps += usize::from(!is_same);
                continue;
            }
        };
        let detail = format!("{what}, µs {was:.2} -> {now:.2} ({})", percent(now / was));
        listed.push((now / was, [old.id.clone(), detail]));
    }
    listed.sort_by(|a, b| b.0.total_cmp(&a.0));
    notes.extend((swaps > 0).then(|| format!("winners that gave way in a near tie: {swaps}")));
    listed.into_iter().map(|(_, line)| line).collect()
}
