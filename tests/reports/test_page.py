"""The HTML report in a real browser: Chromium, from PATH or the variable CHROMIUM."""

import json
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest
from conftest import AWKWARD_NAME, KINDS, ROOT, Bench, Report, as_if_measured, committed
from playwright.sync_api import Browser, Page, expect, sync_playwright

Show = Callable[..., Page]


@pytest.fixture(scope="module")
def browser() -> Iterator[Browser]:
    with sync_playwright() as playwright:
        path = os.environ.get("CHROMIUM") or shutil.which("chromium")
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def show(browser: Browser, bench: Bench, tmp_path: Path) -> Iterator[Show]:
    """Opens the page of some reports. A script error, an alert or any request fails the test."""
    page = browser.new_page(offline=True, permissions=["clipboard-read", "clipboard-write"])
    address = (tmp_path / "page.html").as_uri()
    events: list[object] = []
    for event in ["pageerror", "console", "dialog", "request"]:
        page.on(event, lambda happening: events.append(happening))

    def open_page(*reports: Report) -> Page:
        bench("report", *reports, "--html", "page.html")
        page.goto(address)
        return page

    yield open_page
    page.close()
    assert [event for event in events if getattr(event, "url", None) != address] == []


def column(page: Page, place: int) -> list[str]:
    return page.locator(f"#cases tbody td:nth-child({place})").all_inner_texts()


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_has_its_charts_and_says_what_is_predicted(kind: str, show: Show) -> None:
    page = show(committed(kind))
    said = page.locator("body").inner_text()
    assert [said.count("nothing was measured on a card"), said.count("errors may differ")] == [1, 1]
    own_chart = "#taps table" if kind == "dit-block" else "#roofline svg"
    for part in ["#winners td.predicted", "#frontier svg", "#error-map table", own_chart]:
        expect(page.locator(part).first).to_be_visible()
    expect(page.locator(".measured")).to_have_count(0)
    expect(page.locator("#time-trend")).to_be_hidden()
    expect(page.locator("#changes")).to_be_hidden()


def night(day: int, factor: float = 1.0) -> Report:
    report = as_if_measured(committed("prefill-matmul"), factor)
    return {**report, "run": {**report["run"], "started": f"2099-01-0{day}T02:00:00Z"}}


def test_the_top_says_what_changed_since_the_night_before(show: Show) -> None:
    tonight = night(3)
    slower, faster, hung = [row for row in tonight["rows"] if row["status"] == "ok"][:3]
    slower["trace_us"] *= 2
    faster["trace_us"] /= 2
    hung |= {"status": "hang", "error": AWKWARD_NAME}
    page = show(tonight, night(1), night(2), committed("prefill-matmul"))
    heading = page.locator("#changes h2")
    expect(heading).to_be_in_viewport()
    expect(heading).to_have_text(
        "Since given-3.json: REGRESSION: 1 newly failing, 1 slower, 1 faster"
    )
    opened = page.locator("#changes details[open] td:first-child")
    expect(opened).to_have_text([hung["id"], slower["id"]])
    expect(page.locator("#changes")).to_contain_text(f"ok -> hang: {AWKWARD_NAME}")

    page.select_option("#report", index=2)
    expect(heading).to_have_text("Since given-2.json: no regression, nothing changed")
    page.select_option("#report", index=1)
    expect(page.locator("#changes")).to_be_hidden()


def test_trends_join_only_nights_of_one_origin(show: Show) -> None:
    page = show(night(3, 1.5), committed("prefill-matmul"), night(1, 1.0), night(2, 1.2))
    expect(page.locator(".predicted")).to_have_count(0)
    trend = page.locator("#time-trend svg")
    expect(trend).to_contain_text("2099-01-012099-01-022099-01-03")
    line = trend.locator("path").last
    line.scroll_into_view_if_needed()
    last_dot = """(path) => {
        const [x, y] = path.getAttribute("d").split("M").pop().split(/[ h]/);
        const place = new DOMPoint(x, y).matrixTransform(path.getScreenCTM());
        return [place.x, place.y];
    }"""
    page.mouse.move(*line.evaluate(last_dot))
    expect(page.locator("#tip")).to_contain_text("150.0%")

    page.select_option("#report", index=0)
    expect(page.locator("#caveats")).to_contain_text("predicted")
    expect(page.locator("#time-trend")).to_be_hidden()


def test_the_frontier_holds_the_cases_that_nothing_beats(show: Show) -> None:
    report = committed("tune")
    points = [(10, 0.04), (12, 0.05), (20, 0.01), (25, 0.01), (40, 0.002)]
    row = report["rows"][0] | {"status": "ok"}
    rows = [row | {"id": f"at {us}", "predicted_us": us, "rel_l2": error} for us, error in points]
    page = show({**report, "rows": rows})
    assert page.evaluate("frontierOf(REPORTS[0].cases).map((item) => item.time)") == [10, 20, 40]
    expect(page.locator("#winners tbody")).to_contain_text("at 10")
    expect(page.locator("#error-map tbody")).to_contain_text("0.01005 of 5 ok")


def test_all_shapes_are_plotted_together_until_one_is_chosen(show: Show) -> None:
    report = committed("prefill-matmul")
    row = report["rows"][0] | {"status": "ok"}
    points = [("a", 10, 0.04), ("a", 20, 0.01), ("b", 1000, 0.03), ("b", 3000, 0.02)]
    rows = [
        row | {"id": f"at {us}", "shape": shape, "predicted_us": us, "rel_l2": error}
        for shape, us, error in points
    ]
    page = show({**report, "rows": rows})

    def across() -> list[float]:
        path = page.locator("#frontier svg path").last.get_attribute("d") or ""
        return [float(dot.split()[0]) for dot in path.split("M")[1:]]

    fastest_a, twice, fastest_b, thrice = across()
    assert fastest_a == fastest_b < twice < thrice
    page.select_option("#shape", label="b")
    assert len(across()) == 2


def test_only_a_predicted_winner_is_marked_as_extrapolated(show: Show) -> None:
    report = committed("prefill-matmul")
    row = report["rows"][0] | {"status": "ok"}
    report["rows"] = [
        row | {"id": "near", "shape": "a", "extrapolated": None},
        row | {"id": "far", "shape": "b", "extrapolated": "M is larger than any measured"},
    ]
    marked = show(report).locator("#winners tr", has_text="extrapolated")
    expect(marked.locator("td.name")).to_have_text(["far"])
    expect(show(as_if_measured(report)).get_by_text("extrapolated")).to_have_count(0)


def test_a_matmuls_placement_output_and_activation_show_unless_they_are_usual(show: Show) -> None:
    report = committed("prefill-matmul")
    headings = ["placement", "output", "fused"]
    assert not set(headings) & set(show(report).locator("#cases th").all_inner_texts())
    memory = {"a": "l1", "w": "dram", "out": "l1"}
    report["rows"][0] |= {"memory": memory, "out_dtype": "bfp8", "fused_activation": "silu"}
    page = show(report)
    assert page.locator("#cases th").all_inner_texts()[4:7] == headings
    assert column(page, 5)[:2] == ["a: l1\nout: l1", "dram"]
    page.fill("#filter", "silu")
    assert column(page, 6) + column(page, 7) == ["bfp8", "silu"]


def test_sixteen_bit_sums_are_explained_where_they_appear(show: Show) -> None:
    report = committed("prefill-matmul")
    report["rows"][0] |= {"fidelity": "LoFi", "fp32_acc": False}
    expect(show(report).locator("#error-map")).to_contain_text("HiFi2 can be worse than LoFi")
    report["rows"] = [row for row in report["rows"] if row["fp32_acc"]]
    expect(show(report).locator("#error-map")).not_to_contain_text("worse")


def test_a_model_has_its_error_by_depth_and_its_time_by_operation(
    show: Show, bench: Bench, tmp_path: Path
) -> None:
    llama = ROOT / "golden/models/llama"
    flags = ["--inputs", str(llama / "inputs.safetensors"), "--variants", "bf16_HiFi4_fp32acc"]
    bench("model", str(llama), *flags, "--backend", "emulator", "--out", "model.json")
    report = json.loads((tmp_path / "model.json").read_text())
    report["rows"][0]["predicted_us_by_operation"] = {"add": 50.0, "matmul": 150.0}
    page = show(report)
    expect(page.locator("#depth svg")).to_contain_text("block0block1head")
    expect(page.locator("#taps")).to_be_hidden()
    parts = page.locator("#operations .bar span").all()
    titles = [part.get_attribute("title") for part in parts]
    assert titles == ["matmul: 150 µs, 75%", "add: 50.0 µs, 25%"]
    expect(show(committed("dit-block")).locator("#depth")).to_be_hidden()


def test_a_models_page_names_it_and_claims_only_what_was_checked(
    show: Show, bench: Bench, tmp_path: Path
) -> None:
    report = committed("model")
    report["results"]["reference"]["perplexity"] = 12.3456
    page = show(report)
    expect(page.locator("h1")).to_contain_text(report["args"]["source"])
    expect(page.locator("#model")).to_contain_text("perplexity is 12.346")
    expect(page.locator("#winners")).to_contain_text("accurate enough")
    for cell in page.locator("#error-map td[style]").all():
        is_red = (cell.get_attribute("style") or "").startswith("background:hsl(8 ")
        assert is_red == cell.locator("small").inner_text().startswith("0 of")

    bench("model", "gr00t-n1.6", "--no-check", "--backend", "emulator", "--out", "gr00t.json")
    page = show(json.loads((tmp_path / "gr00t.json").read_text()))
    expect(page.locator("#winners")).not_to_contain_text("accurate enough")
    for part in ["vision", "llm", "dit"]:
        expect(page.locator("#parts .legend")).to_contain_text(part)


def test_a_policy_has_each_groups_errors_and_trajectory(
    show: Show, bench: Bench, tmp_path: Path
) -> None:
    model = ROOT / "golden/models/gr00t_n17_lerobot"
    flags = ["--inputs", str(model / "inputs.safetensors"), "--seeds", "2", "--out", "r.json"]
    flags += ["--backend", "emulator", "--variants", "bf16_HiFi4_fp32acc,bfp8_LoFi_fp32acc"]
    bench("model", str(model / "checkpoint"), *flags)
    report = json.loads((tmp_path / "r.json").read_text())
    report["results"]["actions"]["groups"][1]["name"] = AWKWARD_NAME
    report["rows"][1]["action_groups"][1]["worst_error"] = 12.34
    page = show(report)
    expect(page.locator("#actions h3")).to_have_text(["single_arm", AWKWARD_NAME])
    # Each of the arm's five joints has the reference's line and the variant's dots.
    expect(page.locator("#actions svg").first.locator("path:not(.grid)")).to_have_count(10)
    page.locator("#actions select").select_option(label="bfp8_LoFi_fp32acc (ok)")
    expect(page.locator("#actions tbody tr").last).to_contain_text("gripper12.3")
    assert "| gripper |" in bench("export", report, "--format", "markdown")
    assert "action_groups.gripper.seed_spread" in bench("export", report, "--format", "csv")

    better = json.loads(json.dumps(report))
    better["rows"][0]["action_groups"][1]["rel_l2"] /= 10
    assert "action group gripper" in bench("compare", report, better)
    expect(show(committed("model")).locator("#actions")).to_be_hidden()


def test_a_programs_figures_stand_beside_its_source(show: Show) -> None:
    page = show(committed("run"))
    expect(page.locator("#verdict")).to_contain_text("Exact: all 11 calls")
    line = page.locator("#source tr", has_text="<b>gate</b>")
    expect(line.locator("td").first).to_have_text("14")
    expect(line).to_contain_text("0.00184")
    expect(page.locator("#along-calls svg")).to_be_visible()
    for section in ["#winners", "#frontier", "#cases"]:
        expect(page.locator(section)).to_be_hidden()


def test_a_config_can_be_copied_and_predict_reads_it(show: Show, bench: Bench) -> None:
    report = committed("prefill-matmul")
    row = next(row for row in report["rows"] if row["family"] == "mcast2d")
    page = show(report)
    page.fill("#filter", row["id"].upper())
    page.locator("#cases td button").first.click()
    expect(page.locator("#config")).to_contain_text("ttnn.MatmulMultiCoreReuseMultiCastProgram")
    page.get_by_role("button", name="Copy").last.click()
    expect(page.locator("#config")).to_contain_text("Copied")
    case = json.loads(page.evaluate("navigator.clipboard.readText()"))
    assert json.loads(bench("predict", case))["l1_bytes"] == row["l1_bytes"]


def test_fifteen_thousand_cases_are_sorted_and_filtered_a_page_at_a_time(show: Show) -> None:
    report = committed("tune")
    row = report["rows"][0] | {"status": "ok"} | dict.fromkeys(["error", "warning", "extrapolated"])
    rows = [
        row | {"id": f"case-{n}", "shape": f"shape-{n // 30}", "predicted_us": 1 + n * 7 % 15_000}
        for n in range(15_000)
    ]
    rows[77]["status"] = "hang"
    page = show({**report, "rows": rows})
    assert page.locator("*").count() < 5000
    page.click("#cases [data-key=time]")
    assert column(page, 5)[:3] == ["~1.00", "~2.00", "~3.00"]
    page.click("#cases [data-key=time]")
    page.click("#next")
    assert column(page, 5)[0] == "~14900"
    page.fill("#filter", "case-1499")
    expect(page.locator("#count")).to_have_text("1\u201311 of 11")
    page.fill("#filter", "")
    page.select_option("#status", "hang")
    assert column(page, 1) == ["case-77"]


def test_names_stay_text(show: Show) -> None:
    report = committed("prefill-matmul")
    report["rows"][0] |= dict.fromkeys(["id", "shape", "group", "name"], AWKWARD_NAME)
    page = show({**report, "notes": [AWKWARD_NAME]})
    assert column(page, 1)[0] == AWKWARD_NAME
    expect(page.locator("#caveats")).to_contain_text(AWKWARD_NAME)
    expect(page.locator("img")).to_have_count(0)


def test_a_report_without_cases_or_scores_still_draws(show: Show) -> None:
    report = committed("prefill-matmul")
    unscored = [row | dict.fromkeys(["rel_l2", "pcc", "non_finite"]) for row in report["rows"]]
    page = show({**report, "rows": unscored})
    expect(page.locator("#error-map")).to_be_hidden()
    expect(page.locator("#caveats")).to_contain_text("Accuracy was not checked")
    expect(show({**report, "rows": []}).locator("#count")).to_have_text("No case matches")


def test_advice_has_bars_for_the_time_before_and_after(show: Show) -> None:
    report = committed("advise")
    page = show(report)
    whole = page.locator("#savings tbody tr").first
    before, after = (
        whole.locator(f"span[title^={name}]").bounding_box() for name in ["before", "after"]
    )
    assert before
    assert after
    left = 1 - sum(row["saving_share"] for row in report["rows"])
    assert after["width"] / before["width"] == pytest.approx(left, abs=0.01)
