"""What the report says of a program, and what the other commands make of it."""

import json

import jsonschema
import pytest
from conftest import ROOT, Folder

PROGRAM = """
def error(got, want):
    return float((ttnn.to_torch(got).double() - want).norm() / want.norm())
def project(x, w):
    return ttnn.matmul(x, w, core_grid=ttnn.CoreGrid(x=2, y=1))
a, w = torch.randn(256, 512), torch.randn(512, 256)
on_a, on_w = put(a), put(w, ttnn.bfloat8_b)
resident = ttnn.to_memory_config(put(torch.ones(2048, 2048)), ttnn.L1_MEMORY_CONFIG)
y = project(on_a, on_w)
own = error(y, ttnn.to_torch(on_a).double() @ ttnn.to_torch(on_w).double())
whole = error(y, a.double() @ w.double())
project(on_a, on_w)
big = put(torch.full((32, 32), 1e30))
ttnn.multiply(big, big)  # <b>overflows</b>
print(own, whole)
"""


@pytest.fixture(scope="module")
def ran(tmp_path_factory: pytest.TempPathFactory) -> tuple[Folder, str, str]:
    folder = Folder(tmp_path_factory.mktemp("findings"))
    folder.write("port.py", PROGRAM)
    return folder, *folder.run("port.py")


def test_a_row_has_the_errors_that_torch_finds(ran: tuple[Folder, str, str]) -> None:
    folder, stdout, _ = ran
    own, whole = map(float, stdout.split())
    row = folder.row("ttnn.matmul")
    assert (row["file"], row["function"], row["calls"]) == ("port.py", "project", 2)
    assert row["line"] == folder.line_of("port.py", "ttnn.matmul")
    assert row["rel_l2"] == pytest.approx(own, rel=1e-6)
    assert row["accumulated_rel_l2"] == pytest.approx(whole, rel=1e-6)
    assert [tensor["dtype"] for tensor in row["inputs"]] == ["bf16", "bfp8"]
    assert row["predicted_us"] == pytest.approx(2 * row["call_us"])
    assert row["trace_us"] is None
    # The 4,096 tiles of `resident` are dealt out to 110 cores.
    assert row["l1_tensor_bytes"] == 38 * 2048
    schema = json.loads((ROOT / "docs/report.schema.json").read_text())
    jsonschema.validate(folder.report(), schema)


def test_the_screen_names_traps_and_the_first_infinity(ran: tuple[Folder, str, str]) -> None:
    folder, _, stderr = ran
    assert folder.row("ttnn.matmul")["fidelity"] == "LoFi"
    assert f"Trap at port.py:{folder.line_of('port.py', 'core_grid')}: this matmul fell" in stderr
    line = folder.line_of("port.py", "overflows")
    assert f"The first infinity comes from ttnn.multiply at port.py:{line}" in stderr


def test_the_page_holds_the_source_as_text(ran: tuple[Folder, str, str]) -> None:
    folder, _, _ = ran
    folder.call("report", "results/run.json", "--html", "page.html")
    page = (folder.path / "page.html").read_text()
    assert "ttnn.multiply(big, big)" in page
    assert "<b>overflows" not in page


def test_advice_names_the_line_and_knows_what_is_in_l1(ran: tuple[Folder, str, str]) -> None:
    folder, _, _ = ran
    stdout, _ = folder.call("advise", "results/run.json", "--backend", "emulator")
    assert f"port.py:{folder.line_of('port.py', 'core_grid')}" in stdout
    (row,) = folder.report("results/advise.json")["rows"]
    # The model counts on a small L1 region, which this program does not ask for.
    assert row["suggestion"]["l1_taken"] == 38 * 2048 - 32768
    assert row["suggestion"]["predicted_us"] < row["predicted_us"]
    assert row["profiled_us"] is None


def test_compare_pairs_lines_that_moved_and_finds_a_loss(ran: tuple[Folder, str, str]) -> None:
    folder, _, _ = ran
    worse = PROGRAM.replace("put(w, ttnn.bfloat8_b)", "put(w, ttnn.bfloat4_b)")
    folder.write("moved.py", "\n\nttnn.multiply(put(torch.ones(1, 1)), 2.0)\n" + worse)
    folder.run("--out", "moved.json", "moved.py")
    stdout, _ = folder.call("compare", "results/run.json", "moved.json", code=1)
    assert f"{len(folder.report()['rows'])} cases in common" in stdout
    assert "less accurate" in stdout.lower()
    folder.call("compare", "results/run.json", "results/run.json")
