//! Each operation of a graph, on the emulator.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};

use super::cache::Cache;
use crate::backend::{BackendError, Graph, Op, Operand, Value};
use crate::hardware::{DType, Grid, MatmulCase};
use crate::program;
use crate::tensix::matmul::{Arithmetic, Product};
use crate::tensix::matrix::Kernel;
use crate::tensix::{formats, ops};
use crate::tensor::Tensor;

/// A tensor as the device would hold it.
#[derive(Clone)]
pub(super) struct Held {
    pub tensor: Arc<Tensor>,
    dtype: DType,
}

/// A graph part-way through its steps.
pub(super) struct Steps<'a> {
    graph: &'a Graph,
    cache: &'a mut Cache,
    grid: Grid,
    results: Vec<Vec<Held>>,
}

impl<'a> Steps<'a> {
    pub fn new(graph: &'a Graph, cache: &'a mut Cache, grid: Grid) -> Self {
        Self { graph, cache, grid, results: Vec::new() }
    }

    fn operand(&self, value: Value) -> Option<&'a Operand> {
        match value {
            Value::Input(index) => self.graph.inputs.get(index),
            Value::Result { .. } => None,
        }
    }

    pub fn get(&mut self, value: Value) -> Result<Held> {
        let held = match value {
            Value::Input(_) => self
                .operand(value)
                .map(|operand| Held { tensor: self.cache.upload(operand), dtype: operand.dtype() }),
            Value::Result { step, part } => {
                self.results.get(step).and_then(|parts| parts.get(part)).cloned()
            }
        };
        held.with_context(|| format!("the graph uses {value:?} before it exists"))
    }

    fn tensor(&mut self, value: Value) -> Result<Arc<Tensor>> {
        Ok(self.get(value)?.tensor)
    }

    fn optional(&mut self, value: Option<Value>) -> Result<Option<Arc<Tensor>>> {
        value.map(|value| self.tensor(value)).transpose()
    }

    pub fn run(&mut self, op: &Op) -> Result<()> {
        let bf16 = |tensor: Tensor| vec![Held { tensor: Arc::new(tensor), dtype: DType::Bf16 }];
        let results = match op {
            Op::Matmul { a, w, bias, case } => {
                vec![Held { tensor: self.matmul(*a, *w, *bias, case)?, dtype: DType::Bf16 }]
            }
            Op::Add { a, b } => bf16(ops::add(&*self.tensor(*a)?, &*self.tensor(*b)?)?),
            Op::GeluTanh { x } => bf16(ops::gelu_tanh(&*self.tensor(*x)?)?),
            Op::LayerNorm { x, weight, bias, config } => {
                let (weight, bias) = (self.optional(*weight)?, self.optional(*bias)?);
                bf16(ops::layer_norm(
                    &*self.tensor(*x)?,
                    weight.as_deref(),
                    bias.as_deref(),
                    config,
                )?)
            }
            Op::Sdpa { q, k, v, mask, config } => {
                let (q, k, v, mask) =
                    (self.tensor(*q)?, self.get(*k)?, self.tensor(*v)?, self.optional(*mask)?);
                let shape = ops::SdpaShape::of(&q, &k.tensor, &v, mask.as_deref())?;
                if let Some(reason) = shape.refusal(k.dtype, config, Some(self.grid)) {
                    bail!(BackendError::Illegal(reason));
                }
                bf16(ops::sdpa(&q, &k.tensor, &v, mask.as_deref(), k.dtype, config)?)
            }
            Op::Typecast { x, dtype } => {
                vec![Held {
                    tensor: Arc::new(formats::typecast(&*self.tensor(*x)?, *dtype)),
                    dtype: *dtype,
                }]
            }
            Op::Reshape { x, shape } => {
                self.moved(*x, |x| Ok(vec![x.clone().reshape(shape.clone())?]))?
            }
            Op::Permute { x, order } => self.moved(*x, |x| Ok(vec![x.permuted(order)?]))?,
            Op::Slice { x, axis, start, end } => {
                self.moved(*x, |x| Ok(vec![x.sliced(*axis, *start, *end)?]))?
            }
            Op::Concat { parts, axis } => {
                let tensors =
                    parts.iter().map(|&part| self.tensor(part)).collect::<Result<Vec<_>>>()?;
                let joined =
                    Tensor::concat(&tensors.iter().map(Arc::as_ref).collect::<Vec<_>>(), *axis)?;
                vec![Held { tensor: Arc::new(joined), dtype: self.get(parts[0])?.dtype }]
            }
            Op::QkvHeads { x, heads } => self.moved(*x, |x| split_qkv(x, *heads))?,
            Op::ConcatHeads { x } => self.moved(*x, |x| Ok(vec![concat_heads(x)?]))?,
        };
        self.results.push(results);
        Ok(())
    }

    /// An operation that only moves values about.
    fn moved(
        &mut self,
        x: Value,
        rearrange: impl FnOnce(&Tensor) -> Result<Vec<Tensor>>,
    ) -> Result<Vec<Held>> {
        let Held { tensor, dtype } = self.get(x)?;
        Ok(rearrange(&tensor)?
            .into_iter()
            .map(|tensor| Held { tensor: Arc::new(tensor), dtype })
            .collect())
    }

    fn matmul(
        &mut self,
        a: Value,
        w: Value,
        bias: Option<Value>,
        case: &MatmulCase,
    ) -> Result<Arc<Tensor>> {
        if let Some(reason) = program::refusal(case) {
            bail!(BackendError::Illegal(reason));
        }
        ensure!(
            case.out_dtype == DType::Bf16,
            "the emulator writes bf16 outputs only, not {}",
            case.out_dtype
        );
        if let Some(bias) = bias.filter(|_| case.batch > 1) {
            // ttnn cannot fuse a bias into a batched product, and adds it in a call of its own.
            let product = self.matmul(a, w, None, &MatmulCase { bias: false, ..*case })?;
            let bias = self.tensor(bias)?;
            ensure!(
                bias.data().len() == product.cols(),
                "a bias of {:?} does not fit the product",
                bias.shape()
            );
            let repeated =
                Tensor::from_rows(product.shape(), |_, row| row.copy_from_slice(bias.data()));
            return ops::add(&product, &repeated).map(Arc::new);
        }
        let arithmetic = Arithmetic::of(case, &program::resolve(case));
        let values = [Some(a), Some(w), bias].into_iter().flatten();
        let ids: Option<Vec<u64>> =
            values.map(|value| self.operand(value).map(Operand::id)).collect();
        let tile_columns = self.operand(w).and_then(Operand::tile_columns);
        let (a, w, bias) = (self.tensor(a)?, self.tensor(w)?, self.optional(bias)?);
        let compute = || {
            Product { a: &a, w: &w, bias: bias.as_deref(), tile_columns }
                .compute(arithmetic, Kernel::fastest())
        };
        match ids {
            Some(ids) => self.cache.product((ids, arithmetic), compute),
            None => compute().map(Arc::new),
        }
    }
}

fn split_qkv(fused: &Tensor, heads: usize) -> Result<Vec<Tensor>> {
    let width = fused.cols() / 3;
    ensure!(
        heads > 0 && fused.cols().is_multiple_of(3 * heads),
        "{} columns are not 3 x {heads} heads",
        fused.cols()
    );
    (0..3)
        .map(|part| {
            let columns = fused.sliced(
                fused.shape().len().saturating_sub(1),
                part * width,
                (part + 1) * width,
            )?;
            columns
                .reshape([fused.batch(), fused.rows(), heads, width / heads])?
                .permuted(&[0, 2, 1, 3])
        })
        .collect()
}

fn concat_heads(x: &Tensor) -> Result<Tensor> {
    let &[batch, heads, seq, head_dim] = x.shape() else {
        bail!("{:?} is not [batch, heads, seq, size]", x.shape())
    };
    x.permuted(&[0, 2, 1, 3])?.reshape([batch, 1, seq, heads * head_dim])
}
