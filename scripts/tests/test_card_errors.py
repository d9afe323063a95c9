"""The emulator, held to errors that were measured on real cards. GR00T_BENCH names the binary."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from pathlib import Path

import card_errors
import pytest

ROOT = Path(__file__).parents[2]
BINARY = os.environ.get("GR00T_BENCH", str(ROOT / "target/debug/gr00t-bench"))
ROWS = [json.loads(line) for line in card_errors.ROWS.read_text().splitlines()]


def run(*words: str) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, card_errors.__file__, "--binary", BINARY, *words]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_the_quick_rows_agree() -> None:
    done = run("--quick")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "33 of 33 rows agree" in done.stdout


@pytest.mark.parametrize(
    ("line", "change"),
    [(1, {"fidelity": "HiFi3"}), (53, {"fidelity": "HiFi3"}), (57, {"tf32_reload": False})],
)
def test_a_slightly_different_setting_disagrees(
    line: int, change: dict[str, object], tmp_path: Path
) -> None:
    (tmp_path / "rows.jsonl").write_text(json.dumps(ROWS[line - 1] | change))
    done = run("--rows", str(tmp_path / "rows.jsonl"))
    assert (done.returncode, "DIFFERENT" in done.stdout) == (1, True), done.stderr


def test_every_source_is_credited() -> None:
    sources = json.loads((ROOT / "golden/matmul/time-sources.json").read_text())
    assert all(sources[row["source"]]["repo"] for row in ROWS)
