//! Graphs made from other graphs.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use super::{Graph, Operand, Origin, Step, Value};
use crate::hardware::Spec;

impl Graph {
    /// Gives an outline the operands that `load` makes from its origins.
    pub fn bound(mut self, load: impl Fn(&Origin, &Spec) -> Result<Operand>) -> Result<Self> {
        let inputs = self.origins.iter().zip(&self.program.inputs);
        self.operands = inputs.map(|(origin, spec)| load(origin, spec)).collect::<Result<_>>()?;
        Ok(self)
    }

    /// The part of the graph that one of its outputs needs.
    pub fn for_output(&self, place: usize) -> Self {
        let (mut part, mut copies) = (Self::outline(), BTreeMap::new());
        let (mut needed, mut open) = (BTreeSet::new(), vec![self.program.outputs[place]]);
        while let Some(value) = open.pop() {
            if let Value::Result { step, .. } = value
                && needed.insert(step)
            {
                open.extend(self.program.steps[step].inputs.present());
            }
        }
        part.program.timed_from = needed.range(..self.program.timed_from).count();
        part.copy(self, needed, &mut copies);
        part.output(copies[&self.program.outputs[place]]);
        part
    }

    /// The steps before the timed part, and the timed part. The second takes the first's outputs as
    /// inputs, each from the `part` of that number.
    pub fn split_at_timed_part(&self) -> [Self; 2] {
        let (program, [mut once, mut timed]) = (&self.program, [Self::outline(), Self::outline()]);
        let (mut copies, mut given) = (BTreeMap::new(), BTreeMap::new());
        once.copy(self, 0..program.timed_from, &mut copies);
        for step in &program.steps[program.timed_from..] {
            for (&value, spec) in step.inputs.present().zip(step.types.inputs.present()) {
                let is_hoisted =
                    matches!(value, Value::Result { step, .. } if step < program.timed_from);
                if is_hoisted && !given.contains_key(&value) {
                    let origin = Origin::Call { site: String::new(), part: given.len() };
                    given.insert(value, timed.take(origin, spec.clone()));
                    once.output(copies[&value]);
                }
            }
        }
        timed.copy(self, program.timed_from..program.steps.len(), &mut given);
        timed.program.outputs = program.outputs.iter().map(|output| given[output]).collect();
        [once, timed]
    }

    /// One graph that runs all of these, with the untimed steps of each first.
    pub fn joined(graphs: &[Self]) -> Self {
        let (mut all, mut copies) = (Self::default(), vec![BTreeMap::new(); graphs.len()]);
        for (graph, copies) in graphs.iter().zip(&mut copies) {
            all.copy(graph, 0..graph.program.timed_from, copies);
        }
        all.start_timed_part();
        for (graph, copies) in graphs.iter().zip(&mut copies) {
            all.copy(graph, graph.program.timed_from..graph.program.steps.len(), copies);
            all.program.outputs.extend(graph.program.outputs.iter().map(|output| copies[output]));
        }
        all
    }

    /// Appends steps of another graph, with the inputs that they read.
    fn copy(
        &mut self,
        from: &Self,
        steps: impl IntoIterator<Item = usize>,
        copies: &mut BTreeMap<Value, Value>,
    ) {
        for place in steps {
            let mut step: Step = from.program.steps[place].clone();
            for value in step.inputs.0.iter_mut().flatten() {
                if let (Value::Input(index), false) = (*value, copies.contains_key(value)) {
                    self.operands.extend(from.operands.get(index).cloned());
                    self.origins.extend(from.origins.get(index).cloned());
                    copies.insert(*value, self.declare(from.program.inputs[index].clone()));
                }
                *value = copies[value];
            }
            let both =
                |part| [place, self.program.steps.len()].map(|step| Value::Result { step, part });
            copies.extend((0..step.types.outputs.len()).map(both).map(|[old, new]| (old, new)));
            self.program.steps.push(step);
        }
    }
}
