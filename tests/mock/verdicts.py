"""Gives ttnn each case of a JSON Lines file, and writes it back with ttnn's verdict.

The verdict is `error`. An accepted case also gets `buffers`, the sizes of the first core's circular
buffers, and `out_shard_shape`.

Usage: verdicts.py CASES.jsonl VERDICTS.jsonl
"""

import json
import math
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ttnn

Json = dict[str, Any]
TILE = 32
DTYPES = {
    "bf16": ttnn.bfloat16,
    "bfp8": ttnn.bfloat8_b,
    "bfp4": ttnn.bfloat4_b,
    "fp32": ttnn.float32,
}
ACTIVATIONS = {
    "relu": (ttnn.UnaryOpType.RELU,),
    "silu": (ttnn.UnaryOpType.SILU,),
    "gelu": (ttnn.UnaryOpType.GELU, 0.0),
    "gelu_approx": (ttnn.UnaryOpType.GELU, 1.0),
    "gelu_tanh": (ttnn.UnaryOpType.GELU_TANH,),
}
# The public wrapper of graph capture needs torch.
GRAPH = ttnn._ttnn.graph


def memory_config(placement: str, shard: Json | None = None) -> Any:
    buffer, _, layout = placement.upper().partition("_")
    place = (
        getattr(ttnn.TensorMemoryLayout, layout or "INTERLEAVED"),
        getattr(ttnn.BufferType, buffer),
    )
    if not layout or shard is None:
        return ttnn.MemoryConfig(*place)
    last = ttnn.CoreCoord(*(side - 1 for side in shard["grid"]))
    cores = ttnn.CoreRangeSet({ttnn.CoreRange(ttnn.CoreCoord(0, 0), last)})
    order = getattr(ttnn.ShardOrientation, "COL_MAJOR" if shard.get("col_major") else "ROW_MAJOR")
    shape = [TILE * side for side in shard["shape"]]
    return ttnn.MemoryConfig(*place, ttnn.ShardSpec(cores, shape, order))


def program_config(config: Json, one_weight: bool, activation: Any) -> Any:
    family = config["family"]
    fields = {key: config[key] for key in ("in0_block_w", "per_core_M", "per_core_N")}
    if family == "dram_sharded":
        sharded = ttnn.MatmulMultiCoreReuseMultiCastDRAMShardedProgramConfig
        workers = config.get("num_workers_per_dram_bank", 1)
        return sharded(fused_activation=activation, num_workers_per_dram_bank=workers, **fields)
    fields |= {
        "compute_with_storage_grid_size": ttnn.CoreCoord(*config["grid"]),
        "out_subblock_h": config["out_subblock"][0],
        "out_subblock_w": config["out_subblock"][1],
    }
    if family == "reuse":
        return ttnn.MatmulMultiCoreReuseProgramConfig(**fields)
    block = config.get("out_block", [config["per_core_M"], config["per_core_N"]])
    fields |= {
        "out_block_h": block[0],
        "out_block_w": block[1],
        "fused_activation": activation,
        "fuse_batch": config.get("fuse_batch", one_weight),
    }
    if family == "mcast1d":
        one_d = ttnn.MatmulMultiCoreReuseMultiCast1DProgramConfig
        return one_d(mcast_in0=config["mcast_in0"], **fields)
    two_d = ttnn.MatmulMultiCoreReuseMultiCastProgramConfig
    return two_d(transpose_mcast=config["transpose_mcast"], **fields)


def operands(device: Any, case: Json) -> list[Any]:
    """The activations, weights and bias, and a tensor that holds `l1_taken`."""

    def tensor(shape: list[int], dtype: str, memory: Any) -> Any:
        return ttnn.allocate_tensor_on_device(
            ttnn.Shape(shape), DTYPES[dtype], ttnn.TILE_LAYOUT, device, memory
        )

    batch, m, k, n = case.get("batch", 1), case["M"], case["K"], case["N"]
    a_batch, w_batch = (1 if case.get("broadcast") == role else batch for role in "aw")
    memory, banks = case.get("memory", {}), device.dram_grid_size().x
    by_bank = {"grid": [banks, 1], "shape": [math.ceil(k / TILE), math.ceil(n / TILE / banks)]}
    a_memory = memory_config(memory.get("a", "dram"), case.get("a_shard"))
    w_memory = memory_config(memory.get("w", "dram"), case.get("w_shard", by_bank))
    taken = None
    if tiles := case.get("l1_taken", 0) // 2048:
        one_core = memory_config("l1_height_sharded", {"grid": [1, 1], "shape": [tiles, 1]})
        taken = tensor([TILE * tiles, TILE], "bf16", one_core)
    return [
        tensor([1, a_batch, m, k], case["a_dtype"], a_memory),
        tensor([1, w_batch, k, n], case["w_dtype"], w_memory),
        tensor([1, n], "bf16", ttnn.DRAM_MEMORY_CONFIG) if case.get("bias") else None,
        taken,
    ]


def multiply(case: Json, a: Any, w: Any, bias: Any) -> Any:
    config, name = case["config"], case.get("fused_activation")
    activation = ttnn.UnaryWithParam(*ACTIVATIONS[name]) if name else None
    common = {
        "dtype": DTYPES[case["out_dtype"]],
        "memory_config": memory_config(case.get("memory", {}).get("out", "dram")),
        "compute_kernel_config": ttnn.WormholeComputeKernelConfig(
            math_fidelity=getattr(ttnn.MathFidelity, case["fidelity"]),
            math_approx_mode=case.get("math_approx_mode", False),
            fp32_dest_acc_en=case["fp32_acc"],
            packer_l1_acc=case["packer_l1_acc"],
        ),
    }
    if config["family"] == "minimal":
        blocks = ttnn.MinimalMatmulConfig(
            M_block_size=config["M_block"],
            K_block_size=config["K_block"],
            N_block_size=config["N_block"],
            subblock_h=config["subblock"][0],
            subblock_w=config["subblock"][1],
            compute_with_storage_grid_size=ttnn.CoreCoord(*config["grid"]),
        )
        return ttnn.experimental.minimal_matmul(
            a, w, bias_tensor=bias, config=blocks, fused_activation=activation, **common
        )
    if config["family"] == "auto":
        grid = config.get("core_grid")
        core_grid = ttnn.CoreGrid(x=grid[0], y=grid[1]) if grid else None
        return ttnn.linear(a, w, bias=bias, activation=activation, core_grid=core_grid, **common)
    program = program_config(config, w.shape[1] == 1, activation)
    if config["family"] == "reuse":
        common["activation"] = activation
    return ttnn.linear(a, w, bias=bias, program_config=program, **common)


def programs(call: Callable[[], Any]) -> list[list[int]]:
    """The first core's buffers in each program, which only a capture with no dispatch lists."""
    GRAPH.begin_graph_capture(GRAPH.RunMode.NO_DISPATCH)
    try:
        call()
    finally:
        nodes = GRAPH.end_graph_capture()
    buffers: list[list[int]] = []
    for node in json.loads(nodes) if isinstance(nodes, str) else nodes:
        kind, params = node["node_type"], node["params"]
        if kind == "function_start" and params["name"].endswith("Operation"):
            buffers.append([])
        elif kind.endswith("_allocate") and "[0-0" in params.get("core_range_set", ""):
            is_borrowed = "1" in (params.get("borrows_memory"), params.get("globally_allocated"))
            buffers[-1] += [] if is_borrowed else [int(params["size"])]
    return buffers


def cause(error: RuntimeError) -> str:
    return str(error).split("info:")[-1].split("backtrace:")[0].strip()


def verdict(device: Any, case: Json) -> Json:
    try:
        a, w, bias, _taken = operands(device, case)
        device.clear_program_cache()
        shard = multiply(case, a, w, bias).memory_config().shard_spec
        device.clear_program_cache()
        buffers = programs(lambda: multiply(case, a, w, bias))
    except RuntimeError as error:
        return case | {"error": cause(error)}
    shape = [side // TILE for side in shard.shape] if shard else None
    traced = {"buffers": buffers[0], "operations": len(buffers)}
    return case | traced | {"error": None, "out_shard_shape": shape}


def main(cases: str, verdicts: str) -> None:
    device = ttnn.open_device(device_id=0, l1_small_size=32768)
    with Path(verdicts).open("w") as out:
        for line in Path(cases).read_text().splitlines():
            print(json.dumps(verdict(device, json.loads(line))), file=out, flush=True)
    ttnn.close_device(device)


if __name__ == "__main__":
    main(*sys.argv[1:])
