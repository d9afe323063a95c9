"""What the Python tests share. `.ci/nightly` installs their packages and runs them."""

import json
import os
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest

ROOT = Path(__file__).parents[2]
KINDS = ["prefill-matmul", "dit-block", "batched-gemm", "attention", "tune"]
BINARY = Path(os.environ.get("GR00T_BENCH", ROOT / "target/debug/gr00t-bench")).resolve()
# Markup in every format that a report is exported to.
AWKWARD_NAME = (
    '=1+1</script><img src=x onerror=alert(1)><!-- {{data}} ]]> &lt; "a|b" `c` *d* [e](f) ö'
)

Report = dict[str, Any]
Bench = Callable[..., str]


def committed(kind: str) -> Report:
    return json.loads((ROOT / f"golden/reports/v1/{kind}.json").read_text())


def as_if_measured(report: Report, factor: float = 1.0) -> Report:
    """A matmul report as if a card had taken `factor` times the predicted time."""
    rows = [{**row, "trace_us": factor * (row["predicted_us"] or 1)} for row in report["rows"]]
    device = {**report["device"], "kind": "silicon"}
    return {**report, "backend": "device", "device": device, "rows": rows}


@pytest.fixture
def bench(tmp_path: Path) -> Bench:
    """Runs the binary in `tmp_path` and returns its output. A dict stands for a file holding it."""

    def run(*words: str | Report) -> str:
        command = [str(BINARY)]
        for place, word in enumerate(words):
            if isinstance(word, dict):
                (tmp_path / f"given-{place}.json").write_text(json.dumps(word))
            command.append(word if isinstance(word, str) else f"given-{place}.json")
        env = {"GR00T_BENCH_CHECKPOINT": str(ROOT / "golden/dit/tiny/checkpoint")}
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run
