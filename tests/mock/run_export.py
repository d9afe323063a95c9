"""Imports an exported module, runs every entry, and writes the names of those that ran as JSON.

Usage: run_export.py MODULE.py NAMES.json
"""

import json
import runpy
import sys
from pathlib import Path
from typing import Any

import ttnn


def main(module_path: str, names_path: str) -> None:
    module = runpy.run_path(module_path)
    device = ttnn.open_device(device_id=0)

    def tensor(shape: list[int], dtype: Any) -> Any:
        return ttnn.allocate_tensor_on_device(
            ttnn.Shape(shape), dtype, ttnn.TILE_LAYOUT, device, ttnn.DRAM_MEMORY_CONFIG
        )

    names = []
    for (m, k, n, a_dtype, w_dtype, _grid), entry in module["CONFIGS"].items():
        bias = tensor([1, n], ttnn.bfloat16) if entry["bias"] else None
        out = module["matmul"](tensor([1, 1, m, k], a_dtype), tensor([1, 1, k, n], w_dtype), bias)
        assert list(out.shape) == [1, 1, m, n]
        names += entry["names"]
    Path(names_path).write_text(json.dumps(names))
    ttnn.close_device(device)


if __name__ == "__main__":
    main(*sys.argv[1:])
