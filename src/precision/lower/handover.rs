//! A layer that ends in the shards in which the next one starts hands its output over as it lies.

use crate::graph::{Program, Step, Value};
use crate::hardware::Grid;
use crate::ops::Op;
use crate::precision::Stage;

/// Drops each pair of moves between neighbouring stages, unless either stage then lacks room in L1.
pub(super) fn keep_shards_between(stages: &mut [Stage], grid: Grid) {
    for place in 1..stages.len() {
        let [giver, taker] = &mut stages[place - 1..=place] else { continue };
        // The stages at the ends of a loop have two neighbours on one side.
        if giver.repeats != taker.repeats {
            continue;
        }
        if let Some(programs) = without_moves(giver, taker, grid) {
            [giver.graph.program, taker.graph.program] = programs;
        }
    }
}

fn without_moves(giver: &Stage, taker: &Stage, grid: Grid) -> Option<[Program; 2]> {
    let (mut before, mut after) = (giver.graph.program.clone(), taker.graph.program.clone());
    let output = *before.outputs.first()?;
    let Value::Result { step: move_out, .. } = output else { return None };
    let entry @ Value::Input(input) = taker.graph.entry()? else { return None };
    let [move_in] = readers(&after, entry)[..] else { return None };

    let (leaving, arriving) = (&before.steps[move_out], &after.steps[move_in]);
    let is_move = |step: &Step| matches!(step.op, Op::ToMemory(_));
    let shards = leaving.types.inputs[0].clone();
    let comes_back = is_move(leaving) && is_move(arriving) && arriving.types.outputs[0] == shards;
    if !comes_back || !readers(&before, output).is_empty() {
        return None;
    }
    after.inputs[input] = shards;
    for (program, step) in [(&mut before, move_out), (&mut after, move_in)] {
        program.bypass(step);
        program.settle_l1(grid);
    }
    let programs = [before, after];
    programs.iter().all(|program| program.refusal(grid).is_none()).then_some(programs)
}

fn readers(program: &Program, value: Value) -> Vec<usize> {
    let reads = |place: &usize| program.steps[*place].inputs.present().any(|&own| own == value);
    (0..program.steps.len()).filter(reads).collect()
}
