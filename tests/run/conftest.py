"""Running programs under `gr00t-bench run`, in a folder of their own, as a user would."""

import json
import os
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

ROOT = Path(__file__).parents[2]
BINARY = os.environ.get("GR00T_BENCH", str(ROOT / "target/debug/gr00t-bench"))
PRELUDE = """\
import sys, torch, ttnn
torch.manual_seed(0)
device = ttnn.open_device(device_id=0)
def put(x, dtype=ttnn.bfloat16, layout=ttnn.TILE_LAYOUT):
    return ttnn.from_torch(x, dtype=dtype, layout=layout, device=device)
"""


@dataclass
class Folder:
    path: Path

    def write(self, name: str, source: str, prelude: str = PRELUDE) -> None:
        (self.path / name).write_text(prelude + textwrap.dedent(source))

    def line_of(self, name: str, words: str) -> int:
        lines = (self.path / name).read_text().splitlines()
        return next(number for number, line in enumerate(lines, 1) if words in line)

    def start(self, *words: str, **options: Any) -> "subprocess.Popen[str]":
        # A new machine has none of ttnn's variables.
        clean = {name: value for name, value in os.environ.items() if not name.startswith("TT_")}
        clean |= {"GR00T_BENCH_PYTHON": sys.executable, "PYTHONDONTWRITEBYTECODE": "1"}
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        return subprocess.Popen(
            [BINARY, *words], cwd=self.path, env=clean, text=True, **pipes, **options
        )

    def call(self, *words: str, code: int = 0, stdin: str = "") -> tuple[str, str]:
        process = self.start(*words)
        stdout, stderr = process.communicate(stdin, timeout=600)
        assert process.returncode == code, stdout + stderr
        return stdout, stderr

    def run(self, *words: str, code: int = 0, stdin: str = "") -> tuple[str, str]:
        return self.call("run", "--backend", "emulator", *words, code=code, stdin=stdin)

    def report(self, name: str = "results/run.json") -> Any:
        return json.loads((self.path / name).read_text())

    def row(self, operation: str, name: str = "results/run.json") -> Any:
        (row,) = [row for row in self.report(name)["rows"] if row["operation"] == operation]
        return row


@pytest.fixture
def folder(tmp_path: Path) -> Folder:
    return Folder(tmp_path)
