//! The calls that move values about, or change where and how a tensor lies.

use anyhow::{Context, Result, bail, ensure};

use crate::graph::Value;
use crate::ops::{
    CloneAs, Concat, Fill, Op, Pad, Permute, Repeat, Reshape, Scalar, Slice, ToLayout,
};
use crate::port::reading::{Reader, Reading};

pub(super) const READERS: &[(&str, Reader)] = &[
    ("ttnn.to_layout", converted),
    ("ttnn.tilize", converted),
    ("ttnn.tilize_with_zero_padding", converted),
    ("ttnn.tilize_with_val_padding", converted),
    ("ttnn.untilize", converted),
    ("ttnn.to_memory_config", converted),
    ("ttnn.interleaved_to_sharded", converted),
    ("ttnn.sharded_to_interleaved", converted),
    ("ttnn.reshard", converted),
    ("ttnn.clone", converted),
    ("ttnn.copy", converted),
    ("ttnn.assign", converted),
    ("ttnn.move", converted),
    ("ttnn.reallocate", converted),
    ("ttnn.reshape", reshape),
    ("ttnn.squeeze", reshape),
    ("ttnn.unsqueeze", reshape),
    ("ttnn.unsqueeze_to_4D", reshape),
    ("ttnn.slice", slice),
    ("ttnn.untilize_with_unpadding", unpad),
    ("ttnn.split", split),
    ("ttnn.chunk", split),
    ("ttnn.concat", concat),
    ("ttnn.stack", stack),
    ("ttnn.repeat", repeat),
    ("ttnn.expand", repeat),
    ("ttnn.repeat_interleave", repeat_interleave),
    ("ttnn.permute", permute),
    ("ttnn.transpose", transpose),
    ("ttnn.fold", fold),
    ("ttnn.pad", pad),
    ("ttnn.fill_implicit_tile_padding", fill_padding),
    ("ttnn.zeros_like", |call| fill(call, Scalar(0.0))),
    ("ttnn.ones_like", |call| fill(call, Scalar(1.0))),
    ("ttnn.full_like", full_like),
    ("ttnn.fill", full_like),
];

fn only_input(call: &mut Reading) -> Result<Value> {
    // `padding` follows this value, but not into the exponents of the result's own blocks.
    let is_zero = call.get_or_default::<Scalar>("pad_value")? == Scalar(0.0);
    ensure!(is_zero || !call.result(0)?.format.is_block(), "`pad_value` is not modelled in blocks");
    call.tensor(call.name_among(&["input_tensor", "tensor", "input", "input_a"]))
}

fn interleaved_input(call: &mut Reading) -> Result<Value> {
    let x = only_input(call)?;
    let x = call.interleaved(x)?;
    widened(call, x, 0)
}

/// `x` in the layout and the dtype of the call's result at `index`.
fn like_result(call: &mut Reading, mut x: Value, index: usize) -> Result<Value> {
    let (own, result) = (call.spec(x)?, call.result(index)?);
    if (own.row_major, own.format) != (result.row_major, result.format) {
        x = call.interleaved(x)?;
    }
    if own.row_major != result.row_major {
        let dtype = Some(result.format).filter(|&dtype| dtype != own.format);
        x = call.graph.apply(ToLayout { row_major: result.row_major, dtype }, [x])?;
    }
    if call.spec(x)?.format != result.format && !call.watched.launched("Typecast") {
        x = call.graph.apply(CloneAs { dtype: result.format }, [x])?;
    }
    call.graph.cast(x, result.format)
}

/// ttnn often leaves a block format in bf16 where it cuts through tiles, and then rounds nothing.
fn widened(call: &mut Reading, x: Value, index: usize) -> Result<Value> {
    let (own, result) = (call.spec(x)?.format, call.result(index)?.format);
    call.graph.cast(x, if own.is_block() && !result.is_block() { result } else { own })
}

/// `x` as the call's one result.
pub(super) fn finish(call: &mut Reading, x: Value) -> Result<Vec<Value>> {
    Ok(vec![like_result(call, x, 0)?])
}

fn finish_with(
    call: &mut Reading,
    op: impl Into<Op>,
    inputs: impl IntoIterator<Item = Value>,
) -> Result<Vec<Value>> {
    let x = call.graph.apply(op, inputs)?;
    finish(call, x)
}

/// The mock's result shows all that these calls' arguments ask for.
fn converted(call: &mut Reading) -> Result<Vec<Value>> {
    call.accept(&["layout", "dtype", "output_dtype", "output_tensor_shape"]);
    call.accept(&["input_b", "preallocated_output", "use_multicore"]);
    call.accept(&["sharded_memory_config", "output_memory_config", "keep_l1_aligned"]);
    call.accept(&["grid", "shard_shape", "shard_scheme", "shard_orientation"]);
    let x = only_input(call)?;
    let x = like_result(call, x, 0)?;
    let memory = call.result(0)?.memory;
    Ok(vec![call.graph.moved(x, memory)?])
}

fn reshape(call: &mut Reading) -> Result<Vec<Value>> {
    call.accept(&["shape", "logical_shape", "padded_shape", "dim", "reshape_tile_mode"]);
    let (x, shape) = (interleaved_input(call)?, call.result(0)?.shape);
    finish_with(call, Reshape { shape }, [x])
}

/// One `Slice` for each dimension that is cut. The result's shape says where each ends.
fn cut(
    call: &mut Reading,
    mut x: Value,
    starts: &[usize],
    steps: &[usize],
    index: usize,
) -> Result<Value> {
    let (from, to) = (call.spec(x)?.shape, call.result(index)?.shape);
    ensure!(
        [to.len(), starts.len(), steps.len()] == [from.len(); 3],
        "its bounds do not fit the tensor"
    );
    x = widened(call, x, index)?;
    for axis in (0..from.len()).filter(|&axis| from[axis] != to[axis]) {
        let (start, step) = (starts[axis], steps[axis]);
        let end = start + to[axis].saturating_sub(1) * step + 1;
        x = call.graph.apply(Slice { axis, start, end, step }, [x])?;
    }
    like_result(call, x, index)
}

fn slice(call: &mut Reading) -> Result<Vec<Value>> {
    call.accept(&["ends", "slice_end"]);
    let x = interleaved_input(call)?;
    let shape = call.spec(x)?.shape;
    let starts: Vec<isize> = call.get(call.name_among(&["slice_start", "starts"]))?;
    let from_front = |(&start, &size): (&isize, &usize)| start.rem_euclid(size as isize) as usize;
    let starts = Vec::from_iter(starts.iter().zip(&shape).map(from_front));
    let steps: Option<Vec<usize>> = call.get(call.name_among(&["slice_step", "steps"]))?;
    Ok(vec![cut(call, x, &starts, &steps.unwrap_or(vec![1; shape.len()]), 0)?])
}

fn unpad(call: &mut Reading) -> Result<Vec<Value>> {
    call.accept(&["output_tensor_end", "use_multicore"]);
    let x = interleaved_input(call)?;
    let rank = call.spec(x)?.shape.len();
    Ok(vec![cut(call, x, &vec![0; rank], &vec![1; rank], 0)?])
}

fn split(call: &mut Reading) -> Result<Vec<Value>> {
    call.accept(&["split_size", "chunks"]);
    let x = only_input(call)?;
    let x = call.interleaved(x)?;
    let (axis, rank) = (call.axis("dim", x)?, call.spec(x)?.shape.len());
    let (mut starts, parts) = (vec![0; rank], call.watched.results.len());
    let part = |index| {
        let part = cut(call, x, &starts, &vec![1; rank], index)?;
        starts[axis] += call.spec(part)?.shape[axis];
        Ok(part)
    };
    (0..parts).map(part).collect()
}

fn concat(call: &mut Reading) -> Result<Vec<Value>> {
    let parts = call.tensor_list("tensors")?.into_iter().map(|part| {
        let part = call.interleaved(part)?;
        widened(call, part, 0)
    });
    let parts = parts.collect::<Result<Vec<_>>>()?;
    let axis = call.axis("dim", *parts.first().context("it joins no tensors")?)?;
    finish_with(call, Concat { axis }, parts)
}

fn stack(call: &mut Reading) -> Result<Vec<Value>> {
    let mut shape = call.result(0)?.shape;
    let axis = call.get::<isize>("dim")?.rem_euclid(shape.len() as isize) as usize;
    shape[axis] = 1;
    let parts = call.tensor_list("input_tensors")?.into_iter().map(|part| {
        let part = call.interleaved(part)?;
        call.graph.apply(Reshape { shape: shape.clone() }, [part])
    });
    let parts = parts.collect::<Result<Vec<_>>>()?;
    finish_with(call, Concat { axis }, parts)
}

fn repeat(call: &mut Reading) -> Result<Vec<Value>> {
    call.accept(&["repeat_dims", "output_shape"]);
    let (x, to) = (interleaved_input(call)?, call.result(0)?.shape);
    let own = call.spec(x)?.shape;
    let shape = [vec![1; to.len().saturating_sub(own.len())], own].concat();
    let times = to.iter().zip(&shape).map(|(to, from)| to / from).collect();
    let x = call.graph.apply(Reshape { shape }, [x])?;
    finish_with(call, Repeat { times }, [x])
}

/// Each entry is repeated along a new dimension behind its own, and the two are then joined.
fn repeat_interleave(call: &mut Reading) -> Result<Vec<Value>> {
    let x = interleaved_input(call)?;
    let (axis, mut shape) = (call.axis("dim", x)?, call.spec(x)?.shape);
    shape.insert(axis + 1, 1);
    let mut times = vec![1; shape.len()];
    times[axis + 1] = call.get("repeats")?;
    let x = call.graph.apply(Reshape { shape }, [x])?;
    let x = call.graph.apply(Repeat { times }, [x])?;
    let shape = call.result(0)?.shape;
    finish_with(call, Reshape { shape }, [x])
}

fn permute(call: &mut Reading) -> Result<Vec<Value>> {
    let (x, dims) = (interleaved_input(call)?, call.get::<Vec<isize>>("dims")?);
    let order = dims.iter().map(|dim| dim.rem_euclid(dims.len() as isize) as usize).collect();
    finish_with(call, Permute { order }, [x])
}

fn transpose(call: &mut Reading) -> Result<Vec<Value>> {
    let x = interleaved_input(call)?;
    let mut order = Vec::from_iter(0..call.spec(x)?.shape.len());
    order.swap(call.axis("dim1", x)?, call.axis("dim2", x)?);
    finish_with(call, Permute { order }, [x])
}

/// Each window of an image becomes one position, with the window's values as its channels.
fn fold(call: &mut Reading) -> Result<Vec<Value>> {
    call.accept(&["collapse_output"]);
    let x = interleaved_input(call)?;
    let [batch, height, width, channels] = call.spec(x)?.shape[..] else {
        bail!("it takes four dimensions")
    };
    let (tall, wide): (usize, usize) = (call.get("stride_h")?, call.get("stride_w")?);
    let shape = vec![batch * height / tall, tall, width / wide, wide * channels];
    let x = call.graph.apply(Reshape { shape }, [x])?;
    let x = call.graph.apply(Permute { order: vec![0, 2, 1, 3] }, [x])?;
    let shape = call.result(0)?.shape;
    finish_with(call, Reshape { shape }, [x])
}

fn pad(call: &mut Reading) -> Result<Vec<Value>> {
    call.accept(&["output_padded_shape", "use_multicore"]);
    let x = interleaved_input(call)?;
    let (from, to) = (call.spec(x)?.shape, call.result(0)?.shape);
    let mut before = match call.get::<Option<Vec<[usize; 2]>>>("padding")? {
        Some(padding) => padding.iter().map(|[before, _]| *before).collect(),
        None => call.get::<Vec<usize>>("input_tensor_start")?,
    };
    before.splice(..0, vec![0; from.len().saturating_sub(before.len())]);
    ensure!([to.len(), before.len()] == [from.len(); 2], "its padding does not fit the tensor");
    let sides = |axis: usize| [before[axis], to[axis].saturating_sub(from[axis] + before[axis])];
    let value = in_f32(call, "value")?;
    finish_with(call, Pad { padding: (0..from.len()).map(sides).collect(), value }, [x])
}

/// A number that ttnn takes as an f32.
fn in_f32(call: &mut Reading, name: &str) -> Result<Scalar> {
    let Scalar(value) = call.get_or_default(name)?;
    Ok(Scalar(f64::from(value as f32)))
}

fn fill_padding(call: &mut Reading) -> Result<Vec<Value>> {
    let (x, value) = (interleaved_input(call)?, call.get_or_default("fill_value")?);
    let padding = vec![[0; 2]; call.spec(x)?.shape.len()];
    call.apply(Pad { padding, value }, [x])
}

fn full_like(call: &mut Reading) -> Result<Vec<Value>> {
    let value = in_f32(call, "fill_value")?;
    fill(call, value)
}

fn fill(call: &mut Reading, value: Scalar) -> Result<Vec<Value>> {
    call.accept(&["dtype", "layout", "device"]);
    let x = interleaved_input(call)?;
    let x = like_result(call, x, 0)?;
    call.apply(Fill { value }, [x])
}
