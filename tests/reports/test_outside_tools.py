"""Reports and exports, read by the programs that they are meant for."""

import csv
import json
import os
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from conftest import AWKWARD_NAME, BINARY, KINDS, ROOT, Bench, as_if_measured, committed
from jsonschema import Draft202012Validator
from markdown_it import MarkdownIt

SCHEMA = Draft202012Validator(json.loads((ROOT / "docs/report.schema.json").read_text()))


@pytest.mark.parametrize("kind", KINDS)
def test_committed_and_fresh_reports_follow_the_schema(
    kind: str, bench: Bench, tmp_path: Path
) -> None:
    Draft202012Validator.check_schema(SCHEMA.schema)
    SCHEMA.validate(committed(kind))
    command = committed(kind)["run"]["command"]
    bench(*command, "--out", "whole.json")
    bench(*command, "--shard", "1/2", "--out", "1.json")
    bench(*command, "--shard", "2/2", "--out", "2.json")
    bench("merge", "1.json", "2.json", "--out", "merged.json")
    for name in ["whole.json", "1.json", "merged.json"]:
        SCHEMA.validate(json.loads((tmp_path / name).read_text()))


def test_the_schema_allows_measured_times_only_on_silicon() -> None:
    measured = as_if_measured(committed("prefill-matmul"))
    SCHEMA.validate(measured)
    assert not SCHEMA.is_valid({**measured, "device": {**measured["device"], "kind": "mock"}})


def perf_report(folder: Path) -> list[dict[str, str]]:
    tool = [Path(sys.executable).with_name("tt-perf-report"), "ops.csv", "--csv", "perf.csv"]
    subprocess.run([*tool, "--no-summary"], cwd=folder, check=True)
    return list(csv.DictReader((folder / "perf.csv").read_text().splitlines()))


def test_tt_perf_report_finds_our_rate(bench: Bench, tmp_path: Path) -> None:
    report = as_if_measured(committed("tune"), 1000)
    bench("export", report, "--format", "tt-perf-report", "--out", "ops.csv")
    ran = [row for row in report["rows"] if row["status"] != "illegal"]
    for op, row in zip(perf_report(tmp_path), ran, strict=True):
        assert op["OP Code"] == "MatmulDeviceOperation {M} x {K} x {N}".format(**row)
        tflops = 2 * row["M"] * row["K"] * row["N"] / row["trace_us"] / 1e6
        assert float(op["FLOPs"]) == pytest.approx(tflops, rel=1e-3)
        if "in0_block_w" in row["config"]:
            assert float(op["Inner Dim Block Size"]) == row["config"]["in0_block_w"]


@pytest.mark.parametrize("kind", ["dit-block", "batched-gemm", "attention"])
def test_tt_perf_report_shows_that_a_time_is_predicted(
    kind: str, bench: Bench, tmp_path: Path
) -> None:
    bench("export", committed(kind), "--format", "tt-perf-report", "--out", "ops.csv")
    assert {"(predicted)" in op["OP Code"] for op in perf_report(tmp_path)} == {True}


def test_names_stay_text_in_xml_and_markdown(bench: Bench) -> None:
    report = committed("prefill-matmul")
    report["rows"][0] |= {"id": AWKWARD_NAME, "status": "crash", "error": "one\n\x1btwo"}
    case = ElementTree.fromstring(bench("export", report, "--format", "junit"))[0][0]
    assert (case.get("name"), case[0].get("message")) == (AWKWARD_NAME, "crash: one\n\ufffdtwo")

    comparison = bench("compare", report, committed("prefill-matmul"), "--markdown")
    for text in [bench("export", report, "--format", "markdown"), comparison]:
        page = MarkdownIt().enable("table").render(text)
        cells = ElementTree.fromstring(f"<page>{page}</page>").iter("td")
        assert AWKWARD_NAME in [cell.text for cell in cells]


def test_the_slurm_script_runs_one_shard_for_each_task(bench: Bench, tmp_path: Path) -> None:
    def task(number: int, **variables: str) -> int:
        array = {"MIN": "1", "MAX": "2", "ID": str(number)} | variables
        env = {f"SLURM_ARRAY_TASK_{name}": value for name, value in array.items()}
        env |= {"GR00T_BENCH": str(BINARY), "PATH": os.environ["PATH"]}
        script = [ROOT / "scripts/slurm-sweep.sbatch", "to night"]
        command = [*script, *committed("prefill-matmul")["run"]["command"]]
        return subprocess.run(command, cwd=tmp_path, env=env, capture_output=True).returncode

    assert [task(1), task(2), task(2), task(0, MIN="0")] == [0, 0, 0, 2]
    bench("merge", "to night/shard-1.json", "to night/shard-2.json", "--out", "merged.json")
    merged = json.loads((tmp_path / "merged.json").read_text())
    assert len(merged["rows"]) == len(committed("prefill-matmul")["rows"])
