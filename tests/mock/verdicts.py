"""Gives ttnn each case of a JSON Lines file, and writes it back with `error` and `buffers`.

Usage: verdicts.py CASES.jsonl VERDICTS.jsonl
"""

import json
import sys
from pathlib import Path
from typing import Any

import ttnn

Json = dict[str, Any]
DTYPES = {"bf16": ttnn.bfloat16, "bfp8": ttnn.bfloat8_b, "bfp4": ttnn.bfloat4_b}
# The public wrapper of graph capture needs torch.
GRAPH = ttnn._ttnn.graph


def mcast_config(config: Json, fuse_batch: bool) -> Any:
    block = config.get("out_block", [config["per_core_M"], config["per_core_N"]])
    shared = {key: config[key] for key in ("in0_block_w", "per_core_M", "per_core_N")} | {
        "compute_with_storage_grid_size": ttnn.CoreCoord(*config["grid"]),
        "out_subblock_h": config["out_subblock"][0],
        "out_subblock_w": config["out_subblock"][1],
        "out_block_h": block[0],
        "out_block_w": block[1],
        "fused_activation": None,
        "fuse_batch": fuse_batch,
    }
    if config["family"] == "mcast1d":
        one_d = ttnn.MatmulMultiCoreReuseMultiCast1DProgramConfig
        return one_d(mcast_in0=config["mcast_in0"], **shared)
    two_d = ttnn.MatmulMultiCoreReuseMultiCastProgramConfig
    return two_d(transpose_mcast=config["transpose_mcast"], **shared)


def multiply(device: Any, case: Json) -> None:
    def tensor(shape: list[int], dtype: str) -> Any:
        return ttnn.allocate_tensor_on_device(
            ttnn.Shape(shape), DTYPES[dtype], ttnn.TILE_LAYOUT, device, ttnn.DRAM_MEMORY_CONFIG
        )

    batch, config = case["batch"], case["config"]
    a = tensor([1, batch, case["M"], case["K"]], case["a_dtype"])
    w = tensor([1, batch, case["K"], case["N"]], case["w_dtype"])
    bias = tensor([1, case["N"]], "bf16") if case["bias"] else None
    common = {
        "dtype": DTYPES[case["out_dtype"]],
        "memory_config": ttnn.DRAM_MEMORY_CONFIG,
        "compute_kernel_config": ttnn.WormholeComputeKernelConfig(
            math_fidelity=getattr(ttnn.MathFidelity, case["fidelity"]),
            math_approx_mode=False,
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
        ttnn.experimental.minimal_matmul(a, w, bias_tensor=bias, config=blocks, **common)
    else:
        program = None if config["family"] == "auto" else mcast_config(config, batch == 1)
        ttnn.linear(a, w, bias=bias, program_config=program, **common)


def buffer_sizes(device: Any, case: Json) -> list[int]:
    """A capture lists a program's buffers only while it is built and not dispatched."""
    device.clear_program_cache()
    GRAPH.begin_graph_capture(GRAPH.RunMode.NO_DISPATCH)
    multiply(device, case)
    nodes = GRAPH.end_graph_capture()
    device.clear_program_cache()
    nodes = json.loads(nodes) if isinstance(nodes, str) else nodes
    return [int(n["params"]["size"]) for n in nodes if n["node_type"] == "dataflow_buffer_allocate"]


def verdict(device: Any, case: Json) -> Json:
    try:
        multiply(device, case)
    except RuntimeError as error:
        cause = str(error).split("info:")[-1].split("backtrace:")[0].strip()
        return case | {"error": cause, "buffers": []}
    return case | {"error": None, "buffers": buffer_sizes(device, case)}


def main(cases: str, verdicts: str) -> None:
    device = ttnn.open_device(device_id=0)
    lines = Path(cases).read_text().splitlines()
    answers = [json.dumps(verdict(device, json.loads(line))) + "\n" for line in lines]
    Path(verdicts).write_text("".join(answers))
    ttnn.close_device(device)


if __name__ == "__main__":
    main(*sys.argv[1:])
