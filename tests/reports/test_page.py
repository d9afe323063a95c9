"""The HTML report in a real browser: Chromium, from PATH or the variable CHROMIUM."""

import json
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest
from conftest import AWKWARD_NAME, KINDS, Bench, Report, as_if_measured, committed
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
    expect(page.locator("#badges")).to_contain_text("emulatorpredicted timesmade-up")
    own_chart = "#taps table" if kind == "dit-block" else "#roofline svg"
    for part in ["#winners td.predicted", "#frontier .watermark", "#error-map table", own_chart]:
        expect(page.locator(part).first).to_be_visible()
    expect(page.locator(".measured")).to_have_count(0)
    expect(page.locator("#time-trend")).to_be_hidden()


def test_trends_join_only_nights_of_one_origin(show: Show) -> None:
    def night(day: int, factor: float) -> Report:
        report = as_if_measured(committed("prefill-matmul"), factor)
        return {**report, "run": {**report["run"], "started": f"2099-01-0{day}T02:00:00Z"}}

    page = show(night(3, 1.5), committed("prefill-matmul"), night(1, 1.0), night(2, 1.2))
    expect(page.locator(".predicted, .watermark")).to_have_count(0)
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
    expect(page.locator("#badges")).to_contain_text("predicted")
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
    row = report["rows"][0] | {"status": "ok", "error": None, "warning": None}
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
