"""The sweep's report, in headless Chromium."""

import re
from contextlib import contextmanager
from pathlib import Path

import pytest

from pages import MARKUP, READ_FIGURES, watched
from programs import farsync_json, write_run_file
from sweeps import MODEL, TOY_TRAINER, grid, read_csv


@contextmanager
def opened(browser, report):
    """The page, which may ask for nothing else, raise no dialog and log nothing."""
    page = browser.new_page(offline=True)
    seen = watched(page)
    page.goto(Path(report).as_uri())
    for figure in page.evaluate(READ_FIGURES).values():
        assert figure["inked"]
        assert all(re.search(r"\(.+\)$|^region|^sync\.", title) for title in figure["axes"])
    yield page
    assert seen == [Path(report).as_uri()]
    page.close()


def test_the_report_of_real_training_shows_the_results_and_keeps_text_as_text(browser, tmp_path):
    arguments = [write_run_file(tmp_path), *grid("sync.every=2,10", f"region.env.X={MARKUP}")]
    arguments += ["--set", f"name={MARKUP}", "--seeds", 2, "--metric", "<script>"]
    result = farsync_json("sweep", *arguments, "--dir", tmp_path / "sweep", "--", TOY_TRAINER)
    values = [float(row["value"]) for row in read_csv(result["csv"]) if row["sync.every"] == "10"]

    with opened(browser, result["report"]) as page:
        assert page.inner_text("h1") == MARKUP
        assert "final <script>" in page.inner_text("table")
        assert (page.locator("img").count(), page.locator("script").count()) == (0, 4)

        figures = page.evaluate(READ_FIGURES)
        units = {"steps": "steps", "time": "s", "bytes": "bytes"}
        for name, unit in units.items():
            assert re.search(rf"\({unit}[,)]", figures[f"<script> against {name}"]["axes"][0])
        curves = figures["<script> against steps"]["series"]
        assert list(curves) == ["every 2", "every 10", "solo", "every-step"]
        end = curves["every 10"][-1]
        assert end["least"] < end["most"]
        assert [end["least"], end["most"]] == pytest.approx(sorted(values), rel=1e-5)

        points = figures["Final <script> against bytes"]["series"]["farsync"]
        assert [point["marked"] for point in points] == [s["best"] for s in result["settings"][:2]]
        assert points[1]["marked"]


def test_the_report_of_a_simulation_shows_utilization_and_no_loss(browser, tmp_path):
    axes = grid("sync.every=10,30,100", "wan.bandwidth=1Gbit/s,100Mbit/s")
    run = write_run_file(tmp_path, settings=MODEL)
    result = farsync_json("sweep", run, *axes, "--steps", 300, "--dir", tmp_path / "sweep")

    with opened(browser, result["report"]) as page:
        figures = page.evaluate(READ_FIGURES)
        assert not any("loss" in title for title in figures)
        assert figures["Utilization against interval"]["ticks"] == ["10", "30", "100"]
        by_bandwidth = figures["Utilization against bandwidth"]
        assert by_bandwidth["ticks"] == ["100 Mbit/s", "1 Gbit/s"]
        assert list(by_bandwidth["series"]) == ["every 10", "every 30", "every 100", "every-step"]
        slow = by_bandwidth["series"]["every 10"][0]["y"]
        assert slow == pytest.approx(result["settings"][1]["utilization"], rel=1e-5)

        page.get_by_role("button", name="30", exact=True).click()
        assert "every 30" not in page.inner_text("main")
        page.set_viewport_size({"width": 400, "height": 800})
        page.wait_for_function("() => document.documentElement.scrollWidth <= 400")
