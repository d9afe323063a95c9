"""Whole nights through `scripts/nightly.sh`, on the emulator."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
from conftest import BINARY, ROOT

SCRIPT = ROOT / "scripts/nightly.sh"
SWEEPS = {
    "prefill-matmul": [
        "--shape",
        "32x32x32",
        "--shape",
        "32x64x32",
        "--families",
        "auto",
        "--quick",
    ],
    "dit-block": [
        *("--checkpoint", str(ROOT / "golden/dit/tiny/checkpoint"), "--blocks", "0"),
        *("--variants", "bfp8_HiFi2_fp32acc,bfp8_LoFi_fp32acc"),
    ],
}
# This stands for a troubled card: it runs the binary, and then spoils the report as TROUBLE says.
TROUBLED = f"""#!{sys.executable}
import json, os, subprocess, sys
status = subprocess.run([{str(BINARY)!r}, *sys.argv[1:]]).returncode
trouble = json.loads(os.environ["TROUBLE"])
if "--backend" in sys.argv and ("--shard" in sys.argv or not trouble.get("once")):
    path = sys.argv[sys.argv.index("--out") + 1]
    report = json.load(open(path))
    for row in report.get("rows") or [v for k, v in report["results"].items() if "variant_" in k]:
        row["predicted_us"] *= trouble.get("all", 1)
        if row["index"] == 0:
            row["predicted_us"] *= trouble.get("first", 1)
            row["status"] = trouble.get("status", row["status"])
    json.dump(report, open(path, "w"))
sys.exit(status)
"""


def executable(path: Path, text: str) -> None:
    path.write_text(text)
    path.chmod(0o755)


class Nights:
    def __init__(self, folder: Path, workload: str = "prefill-matmul") -> None:
        self.folder, self.workload, self.summary = folder, workload, ""
        executable(folder / "bench", TROUBLED)
        (folder / "skips").touch()
        self.env = {
            "PATH": f"{folder}:{os.environ['PATH']}",
            "GR00T_BENCH": "./bench",
            "BACKEND": "emulator",
            "SKIPS": "skips",
        }

    def step(self, name: str, *words: str) -> subprocess.CompletedProcess[str]:
        command = [str(SCRIPT), name, self.workload, *words]
        return subprocess.run(
            command, cwd=self.folder, env=self.env, capture_output=True, text=True
        )

    def passes(self, accept: bool = False, shards: int = 2, **trouble: object) -> bool:
        self.env |= {"TROUBLE": json.dumps(trouble), "ACCEPT": json.dumps(accept)}
        for name in ["parts", "logs", "out"]:
            shutil.rmtree(self.folder / name, ignore_errors=True)
        for shard in range(1, shards + 1):
            done = self.step("measure", f"{shard}/2", *SWEEPS[self.workload])
            assert done.returncode == 0, done.stderr
        done = self.step("judge")
        assert done.returncode in (0, 1), done.stderr
        self.summary = done.stdout
        return done.returncode == 0


@pytest.mark.parametrize("workload", SWEEPS)
def test_a_case_must_be_slow_twice(tmp_path: Path, workload: str) -> None:
    nights = Nights(tmp_path, workload)
    assert nights.passes()
    assert nights.passes(first=1.3, once=True)
    assert list(tmp_path.glob("logs/second-*.json"))
    assert not nights.passes(first=1.3)
    assert "1 slower" in nights.summary


def test_the_pinned_baseline_moves_only_when_accepted(tmp_path: Path) -> None:
    nights = Nights(tmp_path)
    assert [nights.passes(all=1.03**night) for night in range(3)] == [True, True, False]
    assert nights.passes(all=1.06, accept=True)
    assert nights.passes(all=1.06)


def test_a_fault_fails_until_it_is_accepted(tmp_path: Path) -> None:
    nights = Nights(tmp_path)
    assert not nights.passes(status="hang")
    assert nights.passes(status="hang", accept=True)
    assert nights.passes(status="hang")
    assert nights.passes()
    assert not nights.passes(status="hang", once=True)


def test_a_fault_can_be_skipped(tmp_path: Path) -> None:
    nights = Nights(tmp_path)
    assert not nights.passes(status="hang")
    hung = json.loads((tmp_path / "out/prefill-matmul.json").read_text())["rows"][0]["id"]
    (tmp_path / "skips").write_text(f"\ufeffprefill-matmul {hung}\r\n# a note\r\nattention x")
    assert nights.passes(status="hang")


def test_a_night_without_a_shard_cannot_be_accepted(tmp_path: Path) -> None:
    assert not Nights(tmp_path).passes(shards=1, accept=True)
    assert not list(tmp_path.glob("baseline/*/*"))


def test_a_runner_must_name_its_card(tmp_path: Path) -> None:
    nights = Nights(tmp_path)
    del nights.env["BACKEND"]
    done = nights.step("measure", "1/2")
    assert done.returncode != 0
    assert "GR00T_BENCH_DEVICE_ID" in done.stderr


def test_a_cancel_reaches_the_sweep(tmp_path: Path) -> None:
    env = Nights(tmp_path).env
    waits = "trap 'touch saved; exit 130' TERM; touch started; for _ in {1..99}; do sleep .1; done"
    executable(tmp_path / "bench", f"#!/bin/bash\n{waits}\n")
    with subprocess.Popen([SCRIPT, "measure", "attention", "1/2"], cwd=tmp_path, env=env) as step:
        while not (tmp_path / "started").exists() and step.poll() is None:
            time.sleep(0.05)
        step.terminate()
    assert step.returncode == 130
    assert (tmp_path / "saved").exists()


def test_the_newest_baseline_of_our_own_branch_is_fetched(tmp_path: Path) -> None:
    nights = Nights(tmp_path)
    nights.env["BRANCH"] = "main"
    executable(tmp_path / "gh", '#!/bin/sh\nif [ "$1" = api ]; then cat listed; else echo "$3"; fi')
    runs = [(1, "main", 7), (2, "main", 7), (3, "topic", 7), (4, "main", 8)]
    artifacts = [
        {
            "created_at": f"2026-01-0{run}",
            "workflow_run": {
                "id": run,
                "head_branch": branch,
                "head_repository_id": source,
                "repository_id": 7,
            },
        }
        for run, branch, source in runs
    ]
    for listed, fetched in [(artifacts, "2\n"), ([], "")]:
        (tmp_path / "listed").write_text(json.dumps({"artifacts": listed}))
        done = nights.step("fetch")
        assert (done.returncode, done.stdout) == (0, fetched)
