//! The cases of `op`. An operation has an axis if it has the key of that name.

use anyhow::{Result, anyhow, bail, ensure};
use serde_json::{Map, Value, json};

use super::case::{OpCase, OpSetting};
use crate::hardware::{DType, Fidelity, Placement, Spec};
use crate::names;
use crate::ops::Op;
use crate::record::fields;
use crate::sweep::axes::{AxisTable, axis_of, axis_table};

/// Each of these keys is an axis, with its flag.
const COMPUTE_AXES: [(&str, &str); 3] = [
    ("fidelity", "--fidelities"),
    ("fp32_acc", "--fp32-acc"),
    ("math_approx_mode", "--math-approx"),
];

axis_table! {
    struct OpAxes {
        dtype: DType = DType::Bf16;
        placement: Placement = Placement::Dram;
        fidelity: Fidelity;
        fp32_acc: bool;
        math_approx_mode: bool;
    } => OpSetting {
        OpSetting { dtype, placement, fidelity, fp32_acc, math_approx_mode }
    }
}

/// An operation's name and the keys that the user set.
pub struct NamedOp {
    pub name: String,
    pub keys: Map<String, Value>,
}

impl NamedOp {
    /// Returns the operation on `x`, with `more` keys over the user's.
    pub fn on(&self, x: &Spec, more: Value) -> Result<Op> {
        let all = [self.keys.clone(), fields(more), fields(json!({ "op": self.name }))];
        Op::with_defaults(&all.into_iter().flatten().collect(), x)
            .map_err(|error| anyhow!("{error:#}; give the operation's keys with --set KEY=VALUE"))
    }

    /// Crosses the `flags`, and the default values of the operation's other axes, at each shape.
    pub fn cases(&self, shapes: &[Vec<usize>], flags: &OpAxes) -> Result<Vec<OpCase>> {
        let mut cases = Vec::new();
        for shape in shapes {
            let x = Spec::new(shape.clone(), DType::Bf16);
            let sizes = Vec::from_iter(shape.iter().map(usize::to_string)).join("x");
            let mut own = self.on(&x, Value::Null)?.keys();
            let axes = self.axes(&mut own, flags)?;
            let mut label = format!("{}/{sizes}", self.name);
            for (key, value) in own.iter().filter(|(key, _)| self.keys.contains_key(*key)) {
                label += &format!("_{key}={value}").replace('"', "");
            }
            for setting in axes.cross()? {
                let x = Spec::new(shape.clone(), setting.dtype).placed(setting.placement);
                let OpSetting { fidelity, fp32_acc, math_approx_mode, .. } = setting;
                let op = self.on(&x, json!({ "fidelity": fidelity, "fp32_acc": fp32_acc, "math_approx_mode": math_approx_mode }))?;
                cases.push(OpCase { shape: label.clone(), setting, op, x, own: None });
            }
        }
        Ok(cases)
    }

    /// Takes the axes out of the operation's `own` keys, and refuses what it does not have.
    fn axes(&self, own: &mut Map<String, Value>, flags: &OpAxes) -> Result<OpAxes> {
        let stated =
            [flags.fidelity.is_some(), flags.fp32_acc.is_some(), flags.math_approx_mode.is_some()];
        let mut has = [false; 3];
        for (place, (key, flag)) in COMPUTE_AXES.into_iter().enumerate() {
            has[place] = own.shift_remove(key).is_some();
            let is_set = self.keys.contains_key(key);
            ensure!(
                has[place] || !stated[place],
                "{} has no `{key}`, so {flag} does not apply",
                self.name
            );
            ensure!(!(has[place] && is_set), "`{key}` is an axis; give it with {flag}");
        }
        own.shift_remove("op");
        if let Some(key) = self.keys.keys().find(|key| !own.contains_key(*key)) {
            ensure!(!own.is_empty(), "{} has no key to set, such as `{key}`", self.name);
            bail!(names::unknown(&format!("{} key", self.name), key, own.keys()));
        }
        let defaults = OpAxes {
            dtype: axis_of([DType::Bf16, DType::Bfp8]),
            placement: axis_of([Placement::Dram, Placement::L1]),
            fidelity: axis_of([Fidelity::LoFi, Fidelity::HiFi2, Fidelity::HiFi4])
                .filter(|_| has[0]),
            fp32_acc: axis_of([false, true]).filter(|_| has[1]),
            math_approx_mode: axis_of([false, true]).filter(|_| has[2]),
        };
        Ok(flags.over(&defaults))
    }
}
