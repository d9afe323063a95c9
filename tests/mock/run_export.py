"""Imports an exported module, runs every entry, and writes the names of those that ran as JSON.

Usage: run_export.py MODULE.py NAMES.json
"""

import json
import math
import runpy
import sys
from pathlib import Path
from typing import Any

import numpy as np
import ttnn


def main(module_path: str, names_path: str) -> None:
    module = runpy.run_path(module_path)
    device = ttnn.open_device(device_id=0, l1_small_size=32768)

    def tensor(shape: list[int], dtype: Any) -> Any:
        return ttnn.allocate_tensor_on_device(
            ttnn.Shape(shape), dtype, ttnn.TILE_LAYOUT, device, ttnn.DRAM_MEMORY_CONFIG
        )

    def run(key: Any, entry: dict[str, Any]) -> None:
        m, k, n, a_dtype, w_dtype, _grid = key
        name, (a_batch, w_batch) = entry["names"][0], entry["batch"]
        w = module["prepare_weight"](np.zeros([1, w_batch, k, n]), device, name=name, rows=m)
        assert (w.dtype, w.memory_config()) == (w_dtype, entry["w_memory_config"])
        bias = tensor([1, n], ttnn.bfloat16) if entry["bias"] else None
        tile_rows = math.ceil(m / 32)
        # Another M of as many tiles finds the entry too, and so does a batch that adds up to them.
        shapes = [(a_batch, m), (a_batch, 32 * tile_rows - 5)]
        if entry["fuse_batch"] and a_batch == 1 and tile_rows % 2 == 0:
            shapes.append((2, 16 * tile_rows))
        for batch, rows in shapes:
            out = module["matmul"](tensor([1, batch, rows, k], a_dtype), w, bias, name=name)
            assert list(out.shape) == [1, max(batch, w_batch), rows, n]
            assert out.dtype == entry["dtype"]
            assert out.memory_config().buffer_type == entry["memory_config"].buffer_type
            del out

    names = []
    for key, entry in module["ENTRIES"]:
        run(key, entry)
        names += entry["names"]
    Path(names_path).write_text(json.dumps(names))
    ttnn.close_device(device)


if __name__ == "__main__":
    main(*sys.argv[1:])
