"""A whole `gr00t-bench replay` of one matmul, beside numpy's sgemm: replay_speed.py BINARY [RUNS]

The interpreter needs numpy and safetensors. The command's time includes its start-up and both
files. The two take turns, so that a busy host slows both.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

M, K, N = 1024, 2048, 2048
CASE = {
    "id": "product",
    "op": "matmul",
    "inputs": {"a": "a", "w": "w"},
    "config": {"family": "auto"},
    "a_dtype": "bf16",
    "w_dtype": "bfp8",
    "fidelity": "HiFi2",
    "fp32_acc": True,
    "packer_l1_acc": False,
}
# sgemm's threads spin for a while after a product, and would take the cores from the command.
REST_S = 0.3


def rate(product: Callable[[], object]) -> float:
    """In G multiply-adds a second."""
    time.sleep(REST_S)
    started = time.perf_counter()
    product()
    return M * K * N / (time.perf_counter() - started) / 1e9


def main() -> None:
    binary, runs = Path(sys.argv[1]).resolve(), int(sys.argv[2]) if sys.argv[2:] else 15
    random = np.random.default_rng(0)
    a = random.normal(0, 0.5, (M, K)).astype(np.float32)
    w = random.normal(0, K**-0.5, (K, N)).astype(np.float32)
    output = a @ w
    with tempfile.TemporaryDirectory() as folder:
        cases, results = f"{folder}/cases.safetensors", f"{folder}/results.safetensors"
        metadata = {"format": "gr00t-bench-vectors/1", "cases": json.dumps([CASE])}
        save_file({"a": a, "w": w}, cases, metadata)
        command = [str(binary), "replay", cases, "--backend", "emulator", "--out", results]
        own, theirs = [], []
        for _ in range(runs):
            own.append(rate(lambda: subprocess.run(command, check=True, stdout=subprocess.PIPE)))
            theirs.append(rate(lambda: np.matmul(a, w, out=output)))
    replay, sgemm = statistics.median(own), statistics.median(theirs)
    print(f"G multiply-adds a second: replay {replay:.1f}, sgemm {sgemm:.1f}")
    print(f"ratio: {replay / sgemm:.3f}")


if __name__ == "__main__":
    main()
