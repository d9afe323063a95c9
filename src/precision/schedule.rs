//! The order in which a network's stages run, and what each reads.

use super::stage::Stage;
use crate::graph::{Origin, Site};

/// One run of a stage. A network's states are its input, and then the output of each turn.
pub struct Turn {
    /// The turn's own number, which is also that of the state before it.
    pub place: usize,
    pub stage: usize,
    /// How often the stage has run before.
    pub repeat: usize,
    earlier: Vec<(Site, usize)>,
}

impl Turn {
    /// Neighbouring stages that repeat do so together, as a loop.
    pub fn all(stages: &[Stage]) -> Vec<Self> {
        let (mut turns, mut first) = (Vec::<Self>::new(), 0);
        for together in stages.chunk_by(|a, b| a.repeats == b.repeats) {
            for repeat in 0..together[0].repeats {
                for (stage, own) in (first..).zip(together) {
                    let latest = |origin: &Origin| {
                        let Origin::Earlier { stage: path, .. } = origin else { return None };
                        let turn = turns.iter().rfind(|turn| stages[turn.stage].path == *path)?;
                        Some((path.clone(), turn.place + 1))
                    };
                    let earlier = own.graph.origins.iter().filter_map(latest).collect();
                    turns.push(Self { place: turns.len(), stage, repeat, earlier });
                }
            }
            first += together.len();
        }
        turns
    }

    /// The state that an input of the stage takes, if it takes one.
    pub fn state_for(&self, origin: &Origin) -> Option<usize> {
        match origin {
            Origin::Entry => Some(self.place),
            Origin::Earlier { stage, .. } => {
                self.earlier.iter().find(|(path, _)| path == stage).map(|&(_, state)| state)
            }
            _ => None,
        }
    }

    /// Whether the turn reads this state as an earlier stage's.
    pub fn looks_back_to(&self, state: usize) -> bool {
        self.earlier.iter().any(|&(_, own)| own == state)
    }
}
