"""Runs every stage of an exported module, checks its weights, and writes the calls' names as JSON.

Usage: run_stages.py MODULE.py NAMES.json
"""

import json
import runpy
import sys
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import ttnn


def converted(values: Any, dtype: Any) -> Any:
    return values_of(ttnn.Tensor(np.ascontiguousarray(values), dtype, layout=ttnn.TILE_LAYOUT))


def values_of(host: Any) -> Any:
    return ttnn.to_dtype(host, ttnn.float32).to(ttnn.ROW_MAJOR_LAYOUT).to_numpy()


def padded_columns(matrix: Any, heads: Any) -> Any:
    if heads is None:
        return matrix
    pieces = matrix.reshape(len(matrix), -1, heads.size // heads.pieces)
    zeros = (heads.padded - heads.size) // heads.pieces
    return np.pad(pieces, [(0, 0), (0, 0), (0, zeros)]).reshape(len(matrix), -1)


def check_weight(module: dict[str, Any], name: str, checkpoint: Any, device: Any) -> None:
    """A weight in f32 must become what its bf16 form does, with zeros in each head."""
    stored = module["CALLS"][name].inputs[1]
    weight = np.concatenate([checkpoint[key] for key, _, _ in stored.tensors]).T
    padded = padded_columns(padded_columns(weight.T, stored.input_heads).T, stored.output_heads)
    expected = converted(converted(padded, ttnn.bfloat16), stored.spec.dtype)
    # The mock device gives no values back.
    with mock.patch.object(ttnn, "to_device", lambda host, *_: host):
        loaded, *biases = module["load_weights"](name, checkpoint, device)
        prepared = [module["prepare_weight"](form, device, name=name) for form in (weight, padded)]
        for bias, source in zip(biases, module["CALLS"][name].inputs[2:]):
            joined = np.concatenate([checkpoint[key] for key, _, _ in source.tensors])
            wanted = converted(padded_columns(joined[None], source.output_heads), ttnn.bfloat16)
            for host in (bias, module["prepare_bias"](joined, device, name)):
                np.testing.assert_array_equal(values_of(host).ravel(), wanted.ravel(), name)
    for host in (loaded, *prepared):
        np.testing.assert_array_equal(values_of(host).reshape(expected.shape), expected, name)


def main(module_path: str, names_path: str) -> None:
    module = runpy.run_path(module_path)
    device = ttnn.open_device(device_id=0, l1_small_size=32768)
    random = np.random.default_rng(0)
    checkpoint = {
        key: random.standard_normal(shape, "float32")
        for call in module["CALLS"].values()
        for given in call.inputs
        for key, shape, _ in getattr(given, "tensors", [])
    }
    for name in module["LAYERS"]:
        check_weight(module, name, checkpoint, device)
    for name in module["STAGES"]:
        stage = module["Stage"](name, checkpoint, device)
        inputs = {name: np.zeros(spec.shape) for name, spec in stage.specs.items()}
        assert len(stage(**inputs)) == 1, name
        del stage
    Path(names_path).write_text(json.dumps(list(module["CALLS"])))
    ttnn.close_device(device)


if __name__ == "__main__":
    main(*sys.argv[1:])
