"""Compares the emulator's matmul errors with those that others measured on p150a cards.

Each row of golden/matmul/card-errors.jsonl is a matmul, the way torch drew its inputs (`draw`), and
the errors that a card gave (`card`). This script draws the same inputs, runs the matmul with
`gr00t-bench replay`, and scores the result as the row's source did. It needs torch and safetensors.
"""

from __future__ import annotations

import argparse
import json
import math
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file

ROWS = Path(__file__).parents[1] / "golden/matmul/card-errors.jsonl"
QUICK_MULTIPLY_ADDS = 2e9
# The reference is an f32 product, whose last bits depend on the host's BLAS.
TOLERANCES = {"pcc": 1e-10, "max_abs_err": 2e-7, "rel_l2": 1e-8}


@dataclass(frozen=True)
class Row:
    line: int
    sizes: tuple[int, int, int]
    draw: dict[str, Any]
    card: dict[str, float]
    # The source's ttnn was older, and cut the partial sum when it reloaded it.
    tf32_reload: bool
    case: dict[str, Any]

    def __str__(self) -> str:
        sums = "fp32" if self.case["fp32_acc"] else "bf16"
        setting = "{a_dtype}*{w_dtype} {fidelity:5} {sums} {config[family]:12}"
        mark = "*" if self.tf32_reload else " "
        shape = "x".join(map(str, self.sizes))
        return f"{self.line:2}{mark}{shape:15} {setting.format(sums=sums, **self.case)}"


def read_rows(path: Path) -> Iterator[Row]:
    for line, text in enumerate(path.read_text().splitlines(), 1):
        case = json.loads(text)
        draw, card, _ = (case.pop(key) for key in ("draw", "card", "source"))
        tf32_reload = case.pop("tf32_reload", False)
        yield Row(line, (case["M"], case["K"], case["N"]), draw, card, tf32_reload, case)


def draw_operands(sizes: tuple[int, int, int], draw: dict[str, Any]) -> dict[str, torch.Tensor]:
    """Draws normal values. `scale` multiplies both operands; without it, w is divided by sqrt(K).

    `after` lists the shapes whose operands the source drew first from the same generator.
    """
    generator = torch.Generator().manual_seed(draw["seed"])
    for m, k, n in [*draw.get("after", []), sizes]:
        a, w = torch.randn(m, k, generator=generator), torch.randn(k, n, generator=generator)
    a, w = (a * draw["scale"], w * draw["scale"]) if "scale" in draw else (a, w / math.sqrt(k))
    return {"a": a.bfloat16(), "w": w.bfloat16()}


def replay(binary: str, row: Row, operands: dict[str, torch.Tensor]) -> torch.Tensor:
    case = {"id": "row", "op": "matmul", "inputs": {"a": "a", "w": "w"}, **row.case}
    grid = "x".join(map(str, row.case["device_grid"]))
    metadata = {"format": "gr00t-bench-vectors/1", "grid": grid, "cases": json.dumps([case])}
    with tempfile.TemporaryDirectory() as folder:
        given, result = f"{folder}/case.safetensors", f"{folder}/result.safetensors"
        save_file(operands, given, metadata)
        command = [binary, "replay", given, "--backend", "emulator", "--out", result]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            sys.exit(f"row {row.line} did not run:\n{done.stdout}{done.stderr}")
        return load_file(result)["output.row"].float()


def replay_with_tf32_reload(
    binary: str, row: Row, operands: dict[str, torch.Tensor]
) -> torch.Tensor:
    """Cuts the sum of all but the last block of K to ten mantissa bits, and adds that block."""
    last_block = 32 * row.case["config"]["in0_block_w"]
    case = {key: value for key, value in row.case.items() if key not in ("K", "memory", "a_shard")}
    part = replace(row, case=case | {"config": {"family": "auto"}, "out_dtype": "fp32"})
    earlier, last = (
        replay(binary, part, {"a": operands["a"][:, k].contiguous(), "w": operands["w"][k]})
        for k in (slice(None, -last_block), slice(-last_block, None))
    )
    total = (earlier.view(torch.int32) & ~0x1FFF).view(torch.float32) + last
    # The packer rounds ties away from zero, and torch would round them to even.
    return ((total.view(torch.int32) + 0x8000) & ~0xFFFF).view(torch.float32)


def score(measure: str, output: torch.Tensor, reference: torch.Tensor) -> float:
    if measure == "pcc":
        pair = torch.stack([output.flatten(), reference.flatten()])
        return torch.corrcoef(pair.double())[0, 1].item()
    error = (output - reference).double()
    if measure == "rel_l2":
        return float(error.norm() / reference.double().norm())
    return float(error.abs().max())


def agrees(row: Row, output: torch.Tensor, reference: torch.Tensor) -> bool:
    """Prints each of the row's errors from the card and from the emulator."""
    verdicts = []
    for measure, on_card in row.card.items():
        emulated = score(measure, output, reference)
        gap = abs(emulated - on_card)
        verdicts.append(gap <= TOLERANCES[measure])
        figures = f"{measure:11} {on_card:.12f} {emulated:.12f} {gap:.0e}"
        print(row, figures + ("" if verdicts[-1] else " DIFFERENT"), flush=True)
    return all(verdicts)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lines", nargs="*", type=int, help="run only these rows, counted from 1")
    parser.add_argument("--quick", action="store_true", help="skip rows over 2e9 multiply-adds")
    parser.add_argument("--rows", type=Path, default=ROWS, help="another file of rows")
    parser.add_argument(
        "--binary",
        default=os.environ.get("GR00T_BENCH", "gr00t-bench"),
        help="the program to run (default: $GR00T_BENCH, or gr00t-bench on PATH)",
    )
    args = parser.parse_args()
    if not shutil.which(args.binary):
        parser.error(f"{args.binary} is not a program; name gr00t-bench with --binary")
    rows = list(read_rows(args.rows))
    if not all(1 <= line <= len(rows) for line in args.lines):
        parser.error(f"the rows are numbered from 1 to {len(rows)}")
    rows = [row for row in rows if not args.lines or row.line in args.lines]
    rows = [row for row in rows if not args.quick or math.prod(row.sizes) <= QUICK_MULTIPLY_ADDS]
    if not rows:
        parser.error("no row is left to run")

    print(f"{'row, shape and setting':52} {'measure':11} {'card':14} {'emulator':14} gap")
    agreed = 0
    # Rows of one shape share their inputs and their reference.
    rows.sort(key=lambda row: row.sizes)
    for (sizes, draw), alike in groupby(rows, lambda row: (row.sizes, row.draw)):
        operands = draw_operands(sizes, draw)
        reference = operands["a"].float() @ operands["w"].float()
        for row in alike:
            run = replay_with_tf32_reload if row.tf32_reload else replay
            agreed += agrees(row, run(args.binary, row, operands), reference)
    print(f"{agreed} of {len(rows)} rows agree with the card")
    if any(row.tf32_reload for row in rows):
        print("* This script added a rounding that the source's ttnn had and ttnn 0.81.1 has not.")
    return 0 if agreed == len(rows) else 1


if __name__ == "__main__":
    sys.exit(main())
