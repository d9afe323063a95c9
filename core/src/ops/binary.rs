//! `ttnn.add`, `subtract`, `multiply` and `divide`, of two tensors that broadcast or of a tensor and a
//! scalar, with functions fused before and after.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::Regime;
use super::{
    Argument, Call, Exact, Held, Inputs, Matrix, Operation, Roles, Signature, Takes, Work, mapped,
    narrow,
};
use crate::hardware::{Activation, Card, DType, Grid, Spec, TILE, l1};
use crate::tensix::formats::check_integer;
use crate::tensix::ops::{BinaryKernel, Operator, Side};
use crate::tensor::{Tensor, broadcast_row, broadcast_shape};

pub type Add = Binary<'+'>;
pub type Subtract = Binary<'-'>;
pub type Mul = Binary<'*'>;
pub type Divide = Binary<'/'>;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Binary<const SIGN: char> {
    /// Without this, the result has the format of `a`.
    pub out_dtype: Option<DType>,
    /// It takes the place of `b`.
    pub scalar: Option<Scalar>,
    /// Whether the scalar stands left of the operator.
    #[serde(default)]
    pub scalar_first: bool,
    /// Without this, ttnn adds and subtracts in the fast mode, and multiplies and divides in the other.
    pub fast_and_approximate_mode: Option<bool>,
    /// The functions that apply to the term on the left, to that on the right, and to the result.
    #[serde(default)]
    pub lhs_activations: Vec<Activation>,
    #[serde(default)]
    pub rhs_activations: Vec<Activation>,
    #[serde(default)]
    pub activations: Vec<Activation>,
}

/// A number that may be infinite, as a mask's is. JSON then holds it as text.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Scalar(pub f64);

impl Serialize for Scalar {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.0.is_finite() {
            self.0.serialize(serializer)
        } else {
            serializer.collect_str(&self.0)
        }
    }
}

impl<'de> Deserialize<'de> for Scalar {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = serde_json::Value::deserialize(deserializer)?;
        let number = value.as_f64().or_else(|| value.as_str()?.parse().ok());
        number.map(Self).ok_or_else(|| serde::de::Error::custom(format!("{value} is not a number")))
    }
}

/// `x` after each of `functions` in turn.
fn through(functions: &[Activation], x: Matrix) -> Matrix {
    functions.iter().fold(x, |x, function| mapped(x, |x| function.exact(x)))
}

/// The slope of that chain at each value of `x`.
fn slopes(functions: &[Activation], x: Matrix) -> Matrix {
    let step = |(x, slope), function: &Activation| (function.exact(x), slope * function.slope(x));
    mapped(x, |x| functions.iter().fold((x, 1.0), step).1)
}

/// Where the value lies in `own` that meets a value of `whole`.
pub(super) fn position_in(own: &Spec, whole: &Spec, (row, col): (usize, usize)) -> (usize, usize) {
    (broadcast_row(&own.shape, &whole.shape, row), col % own.cols())
}

/// A tensor of type `own`, repeated to the shape of `whole`.
pub(super) fn spread(matrix: Matrix, own: &Spec, whole: &Spec) -> Matrix {
    if own.values() == whole.values() {
        return matrix;
    }
    let mut repeated = Matrix::zeros(whole.stacked());
    for (index, mut row) in repeated.rows_mut().into_iter().enumerate() {
        row.assign(&matrix.row(broadcast_row(&own.shape, &whole.shape, index)));
    }
    repeated
}

/// The matrix unit repeats a row only between tensors of one narrow dtype. Otherwise the reader copies
/// it down each tile, which takes several times as long as all else.
fn row_spread_by_reader(types: &Signature) -> Option<&Spec> {
    let out = &types.outputs[0];
    let row = types.inputs.present().find(|spec| spec.matrices()[1] < out.matrices()[1])?;
    let is_alike = types.inputs.present().all(|spec| spec.format == row.format);
    let is_narrow = DType::OPERANDS.contains(&row.format) && out.format != DType::Fp32;
    (!out.row_major && row.cols() == out.cols() && !(is_alike && is_narrow)).then_some(row)
}

impl<const SIGN: char> Binary<SIGN> {
    const OPERATOR: Operator = match SIGN {
        '+' => Operator::Add,
        '-' => Operator::Subtract,
        '*' => Operator::Multiply,
        _ => Operator::Divide,
    };

    /// Something for `a` and for `b` or the scalar, in the order in which they meet the operator.
    fn in_order<T>(&self, [a, b]: [T; 2]) -> [T; 2] {
        if self.scalar_first { [b, a] } else { [a, b] }
    }

    fn functions(&self) -> impl Iterator<Item = Activation> {
        self.lhs_activations.iter().chain(&self.rhs_activations).chain(&self.activations).copied()
    }

    fn is_on_vector_unit(&self, types: &Signature) -> bool {
        let formats = Vec::from_iter(types.inputs.present().map(|spec| spec.format));
        Self::OPERATOR.is_on_vector_unit(self.fast_and_approximate_mode, &formats)
    }

    /// The left and the right term in the result's shape, before their functions.
    fn terms(&self, types: &Signature, inputs: &Inputs<Exact>) -> [Matrix; 2] {
        let out = &types.outputs[0];
        let tensor = |role| spread(inputs[role].matrix().into_owned(), &types.inputs[role], out);
        let scalar = self.scalar.map(|Scalar(value)| Matrix::from_elem(out.stacked(), value));
        self.in_order([tensor(0), scalar.unwrap_or_else(|| tensor(1))])
    }

    fn of_integers(&self, types: &Signature, inputs: &Inputs<Held>) -> Result<Tensor> {
        let given = inputs.try_map(|held| anyhow::Ok(Exact::Given(held.tensor.clone())))?;
        let ([left, right], out) = (self.terms(types, &given), &types.outputs[0]);
        let result = Self::combined(left, &right) + 0.0;
        result.iter().try_for_each(|&value| check_integer(value, out.format))?;
        narrow(&result).reshape(out.shape.clone())
    }

    fn combined(left: Matrix, right: &Matrix) -> Matrix {
        match Self::OPERATOR {
            Operator::Add => left + right,
            Operator::Subtract => left - right,
            Operator::Multiply => left * right,
            Operator::Divide => left / right,
        }
    }
}

impl<const SIGN: char> Operation for Binary<SIGN> {
    fn name(&self) -> &'static str {
        match Self::OPERATOR {
            Operator::Add => "add",
            Operator::Subtract => "subtract",
            Operator::Multiply => "mul",
            Operator::Divide => "divide",
        }
    }

    fn roles(&self) -> Roles {
        Roles { required: if self.scalar.is_some() { &["a"] } else { &["a", "b"] }, optional: &[] }
    }

    fn takes(&self) -> Takes {
        let integers = Self::OPERATOR != Operator::Divide && self.functions().next().is_none();
        Takes { integers, ..Takes::ALL }
    }

    fn outputs(&self, inputs: &Inputs<Spec>) -> Result<Vec<Spec>> {
        ensure!(self.scalar.is_some() || !self.scalar_first, "`scalar_first` needs a `scalar`");
        self.functions().try_for_each(Activation::check_fusable)?;
        let a = &inputs[0];
        let shape = broadcast_shape(&a.shape, inputs.optional(1).map_or(&[], |b| &b.shape))?;
        let format = self.out_dtype.unwrap_or(a.format);
        ensure!(inputs.present().all(|spec| spec.row_major == a.row_major), "the layouts differ");
        let is_alike = |spec: &Spec| spec.format == format;
        let has_integers = inputs.present().any(|spec| spec.format.is_integer());
        ensure!(
            !(has_integers || format.is_integer()) || inputs.present().all(is_alike),
            "integers beside another dtype are not modelled"
        );
        self.scalar.map_or(Ok(()), |Scalar(value)| check_integer(value, format))?;
        ensure!(!(a.row_major && format.is_block()), "a row-major result cannot be in {format}");
        Ok(vec![Spec { format, ..a.reshaped(shape) }])
    }

    fn call(&self, types: &Signature, _: Grid) -> Call {
        let is_whole = types.outputs[0].format.is_integer();
        let number = |Scalar(value)| if is_whole { (value as i64).into() } else { value.into() };
        let b = self.scalar.map_or(Argument::Input(1), number);
        let [left, right] = self.in_order([Argument::Input(0), b]);
        let listed =
            |functions: &Vec<Activation>| (!functions.is_empty()).then(|| functions.clone());
        let call = Call::new(self.name())
            .arg(left)
            .arg(right)
            .with_some("fast_and_approximate_mode", self.fast_and_approximate_mode)
            .with_some("input_tensor_a_activations", listed(&self.lhs_activations))
            .with_some("input_tensor_b_activations", listed(&self.rhs_activations))
            .with_some("activations", listed(&self.activations));
        types.placing(call.with("dtype", types.outputs[0].format))
    }

    /// It holds two tiles of each tensor, two more of one that it repeats within a tile, and one of
    /// the scalar and of each term that has functions of its own.
    fn check(&self, types: &Signature, _: Grid) -> Result<u64, String> {
        let (a, out) = (&types.inputs[0], &types.outputs[0]);
        let is_sum = matches!(Self::OPERATOR, Operator::Add | Operator::Subtract);
        if is_sum && self.fast_and_approximate_mode == Some(false) && out.format != DType::Bf16 {
            return Err("it can leave the fast mode only for a bf16 result".into());
        }
        let scalar = if a.format == DType::Fp32 { a.format } else { DType::Bf16 };
        let formats = [a.format, types.inputs.optional(1).map_or(scalar, |b| b.format)];
        let sizes: Vec<_> = types.inputs.present().map(Spec::matrices).collect();
        let repeated =
            BinaryKernel::repeated_side(sizes.iter().map(|&[_, rows, cols]| (rows, cols)));
        let functions = self.in_order([&self.lhs_activations, &self.rhs_activations]);
        let buffered = |spec: &Spec| if spec.memory.placement.is_sharded() { 0 } else { 2 };
        let bytes = |role: usize| {
            let own = types.inputs.optional(role).map_or(1, buffered);
            let more =
                2 * usize::from(repeated == Some(role)) + usize::from(!functions[role].is_empty());
            (own + more) * formats[role].tile_bytes()
        };
        l1::buffers_end(bytes(0) + bytes(1) + buffered(out) * out.format.tile_bytes())
    }

    fn knows_l1(&self, types: &Signature) -> bool {
        types.is_plain() && Self::OPERATOR != Operator::Divide
    }

    fn predict_us(&self, types: &Signature, grid: Grid, card: &Card) -> Option<f64> {
        let timing = &card.op_timing;
        // The packer applies a ReLU.
        let functions = self.functions().filter(|&function| function != Activation::Relu);
        let fused = functions.map(|function| timing.vector_cycles + function.tile_cycles(card));
        let own = match (self.is_on_vector_unit(types), Self::OPERATOR) {
            (false, Operator::Divide) => timing.exp_tile_cycles,
            (false, _) => 0.0,
            (true, Operator::Divide) => timing.vector_pair_cycles + timing.exp_tile_cycles,
            (true, _) => timing.vector_pair_cycles,
        };
        // Unpacking and packing take twice as long in fp32.
        let largest = types.inputs.present().map(|spec| spec.format.tile_bytes()).max();
        let plain = timing.tile_cycles
            * (largest.unwrap_or(0) as f64 / DType::Bf16.tile_bytes() as f64).max(1.0);
        let mut work = Work::elementwise(types, plain + own + fused.sum::<f64>(), grid);
        if let Some(row) = row_spread_by_reader(types) {
            let words = row.format.tile_bytes() as f64 / 4.0;
            // A row in a block format stays in registers while it is written.
            let cycles =
                if row.format.is_block() { timing.fill_cycles } else { timing.spread_cycles };
            work.reader_us = work.steps * words * cycles / card.clock_mhz;
        }
        // The reader repeats a column across its tile too, if that is in fp32.
        let is_column = |spec: &&Spec| spec.cols() < types.outputs[0].cols();
        if types.inputs.present().filter(is_column).any(|spec| spec.format == DType::Fp32) {
            let fetches = work.column_fetches(&types.outputs[0]);
            work.reader_us += fetches * (TILE * TILE) as f64 * timing.fill_cycles / card.clock_mhz;
        }
        // A scalar is first written all over a tile.
        let words = if self.scalar.is_some() { (TILE * TILE / 4) as f64 } else { 0.0 };
        Some(Work { serial_us: words * timing.fill_cycles / card.clock_mhz, ..work }.us(card))
    }

    fn regime(&self, types: &Signature, _: Grid) -> Option<Regime> {
        let out = &types.outputs[0];
        let is_repeated = |side: usize| {
            types.inputs.present().any(|spec| spec.matrices()[side] < out.matrices()[side])
        };
        let is_fp32 = types.inputs.present().any(|spec| spec.format == DType::Fp32);
        let regime = Regime::elementwise(types, self.functions())
            .with(is_repeated(1), "a repeated row")
            .with(row_spread_by_reader(types).is_some(), "a row of another dtype or in fp32")
            .with(is_repeated(2), "a repeated column");
        Some(regime.with(is_fp32, "arithmetic in fp32"))
    }

    fn emulate(&self, types: &Signature, inputs: &Inputs<Held>, _: Grid) -> Result<Vec<Tensor>> {
        if types.outputs[0].format.is_integer() {
            return self.of_integers(types, inputs).map(|result| vec![result]);
        }
        let tensor = |role: usize| Side::Tensor(&inputs[role], types.inputs[role].format);
        let b = self.scalar.map_or_else(|| tensor(1), |Scalar(value)| Side::Scalar(value as f32));
        let out = &types.outputs[0];
        let kernel = BinaryKernel {
            operator: Self::OPERATOR,
            fast: self.fast_and_approximate_mode,
            before: [&self.lhs_activations, &self.rhs_activations],
            after: &self.activations,
            is_tiled: !out.row_major,
            out: out.format,
        };
        Ok(vec![kernel.compute(self.in_order([tensor(0), b]), &out.shape)])
    }

    fn reference(&self, types: &Signature, inputs: &Inputs<Exact>) -> Result<Vec<Matrix>> {
        let [left, right] = self.terms(types, inputs);
        let right = through(&self.rhs_activations, right);
        let result = Self::combined(through(&self.lhs_activations, left), &right);
        Ok(vec![through(&self.activations, result)])
    }

    fn backward(
        &self,
        types: &Signature,
        inputs: &Inputs<Exact>,
        at: &[Matrix],
    ) -> Result<Vec<Matrix>> {
        let [x, y] = self.terms(types, inputs);
        let left = through(&self.lhs_activations, x.clone());
        let right = through(&self.rhs_activations, y.clone());
        let at = slopes(&self.activations, Self::combined(left.clone(), &right)) * &at[0];
        let [at_left, at_right] = match Self::OPERATOR {
            Operator::Add => [at.clone(), at],
            Operator::Subtract => [at.clone(), -at],
            Operator::Multiply => [&at * &right, at * left],
            Operator::Divide => [&at / &right, -at * left / &right / &right],
        };
        let at_terms = [
            at_left * slopes(&self.lhs_activations, x),
            at_right * slopes(&self.rhs_activations, y),
        ];
        let gather = |(own, at_term): (&Spec, Matrix)| {
            if own.values() == at_term.len() {
                return at_term;
            }
            let mut sums = Matrix::zeros(own.stacked());
            for (position, value) in at_term.indexed_iter() {
                sums[position_in(own, &types.outputs[0], position)] += value;
            }
            sums
        };
        Ok(types.inputs.present().zip(self.in_order(at_terms)).map(gather).collect())
    }
}
