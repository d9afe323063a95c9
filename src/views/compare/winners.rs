//! The winners that changed or slowed. They come first, since they are the cases that users run.

use std::collections::{HashMap, HashSet};

use super::{Change, Comparison, percent};
use crate::record::Row;

impl Comparison<'_> {
    /// Lists each such shape with what became of its winner, the worst first.
    pub(super) fn find_winners(&mut self) {
        let ids = |keep: fn(Change) -> bool| -> HashSet<&str> {
            let kept = self.findings.iter().filter(|found| keep(found.difference.change));
            kept.map(|found| &*found.row.id).collect()
        };
        let slower = ids(|change| change == Change::Slower);
        let missing = ids(|change| change == Change::Missing);
        let moved = ids(|change| change != Change::UnclearTime);
        let by_shape: HashMap<&str, &Row> =
            self.new.winners().into_iter().map(|row| (&*row.shape, row)).collect();
        let (mut listed, mut swaps) = (Vec::new(), 0);
        // A run that left the old winner out says nothing about who wins now.
        for old in self.old.winners().into_iter().filter(|old| !missing.contains(&*old.id)) {
            let Some(new) = by_shape.get(&*old.shape) else {
                if moved.contains(&*old.id) {
                    listed.push((
                        f64::INFINITY,
                        [old.id.clone(), "its shape has no winner now".into()],
                    ));
                }
                continue;
            };
            let Some((was, now)) = self.old.time_us(old).zip(self.new.time_us(new)) else {
                continue;
            };
            let is_chance = self.new.device.is_silicon()
                && !moved.contains(&*old.id)
                && !moved.contains(&*new.id);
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
        self.winners = listed.into_iter().map(|(_, line)| line).collect();
        self.notes
            .extend((swaps > 0).then(|| format!("winners that gave way in a near tie: {swaps}")));
    }
}
