"""The status page, live and saved, in headless Chromium."""

import json
import re
import signal

import pytest
from playwright.sync_api import expect

from live_run import SLEEPING, rank
from pages import MARKUP, READ_FIGURES, watched
from programs import farsync, farsync_json, finish, start, write_run_file
from sweeps import MODEL, TOY_TRAINER

CHARTS = [
    "Loss",
    "Speed",
    "Drift from the anchor",
    "Drift from each other",
    "Whom rounds wait for",
    "Utilization",
    "Bytes so far",
]
expect.set_options(timeout=120_000)


def open_saved(browser, directory, output):
    farsync("status", directory, "--html", output)
    page = browser.new_page(offline=True)
    seen = watched(page)
    page.goto(output.as_uri())
    assert seen == [output.as_uri()]
    return page


def regions_on(page):
    """The table of regions, as a dict for each."""
    rows = page.locator(".present tr").evaluate_all(
        "rows => rows.map((row) => [...row.cells].map((cell) => cell.innerText))"
    )
    return [dict(zip(rows[0], row, strict=True)) for row in rows[1:]]


def test_the_demo_outlives_its_chaos_and_the_page_follows_it(browser, tmp_path):
    size = ["--steps", 1000, "--ranks", 1, "--set", "wan.rtt=10ms"]
    page = browser.new_page()
    seen = watched(page)
    demo = start("demo", "--json", "--chaos", *size, cwd=tmp_path)
    address = next(line for line in demo.stderr if "status page: " in line).split()[-1]
    page.goto(address)

    expect(page.locator(".notes")).to_contain_text("the coordinator was lost, and restarted")
    expect(page.locator(".verdict strong")).to_have_text("Finished")
    expect(page.locator(".notes")).to_contain_text("the run finished")
    result = json.loads(finish(demo).out)
    killed = [fault["killed"] for fault in result["chaos"]]
    assert killed == ["a rank of region eu", "all of region us", "the coordinator"]
    assert [(r["rejoins"], r["digest"]) for r in result["regions"]] == [(1, result["digest"])] * 2
    assert result["warnings"] == []
    assert result["loss"] < 2
    assert f"status page: {address}" in demo.err, "the second coordinator has the same address"
    assert [each for each in seen if not each.startswith(address) and "net::" not in each] == []

    figures = page.evaluate(READ_FIGURES)
    assert list(figures)[: len(CHARTS)] == CHARTS
    assert all(figure["inked"] for figure in figures.values())
    losses = [point["y"] for point in figures["Loss"]["series"]["us"]]
    assert losses[0] > losses[-1] + 0.3, "it has the history from before the restart"
    for region in "us", "eu":
        assert page.locator(".notes .fault", has_text=f"region {region}").count() > 0
    assert page.locator(".timeline .lane .up").count() > 0

    for shown, region in zip(regions_on(page), result["regions"], strict=True):
        assert shown["region"].startswith(region["name"])
        assert shown["region"].endswith("rejoined once")
        assert (shown["state"], shown["step"]) == ("finished", "1,000")
        assert float(shown["loss"]) == pytest.approx(region["metrics"]["loss"], rel=1e-3)
        usd = (region["bytes_up"] + region["bytes_down"]) / 2**30 * 0.08
        assert float(shown["egress"][1:]) == pytest.approx(usd, rel=0.06)
        assert shown["round trip"].endswith("s")

    saved = browser.new_page(offline=True)
    saved.goto((tmp_path / result["page"]).as_uri())
    assert regions_on(saved) == regions_on(page)
    assert saved.evaluate(READ_FIGURES)["Loss"]["series"].keys() == {"us", "eu"}


def test_the_page_names_whom_a_round_waits_for_and_says_when_it_is_stale(browser, live_run):
    run = live_run()
    run.run(SLEEPING, "10k", "1M")
    page = browser.new_page()
    page.goto(run.until(lambda: re.search(r"status page: (\S+)", run.output))[1])
    verdict = page.locator(".verdict")
    expect(page.locator("figure", has_text="Speed")).to_be_visible()

    run.send(signal.SIGSTOP, *rank("eu"))
    expect(verdict).to_contain_text(re.compile(r"Waiting for region eu to offer round \d+"))

    # With the launcher frozen, nothing restarts the coordinator.
    run.launcher.send_signal(signal.SIGSTOP)
    assert run.send(signal.SIGKILL, "coordinator") == 1
    expect(verdict).to_contain_text("Stale")
    before = page.evaluate(READ_FIGURES)["Speed"]["series"]["us"]
    run.send(signal.SIGCONT)
    expect(verdict).to_contain_text("the coordinator was lost, and restarted")
    after = page.evaluate(READ_FIGURES)["Speed"]["series"]["us"]
    assert after[0]["x"] == pytest.approx(before[0]["x"], abs=0.5)


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    """A finished run in which every weight of region i grows by i + 1 in a step."""
    place = tmp_path_factory.mktemp("toy")
    file = write_run_file(place, settings="sync = {every = 10, fragments = 1, overlap = 0}")
    farsync("run", file, "--set", f"name={MARKUP}", "--dir", place / "run", "--", TOY_TRAINER)
    return place / "run"


def test_a_saved_page_keeps_text_as_text_and_has_the_true_drift(browser, toy, tmp_path):
    page = open_saved(browser, toy, tmp_path / "page.html")
    assert page.inner_text("h1") == MARKUP
    assert page.inner_text(".verdict strong") == "Finished"
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 4)
    assert page.locator("option").all_inner_texts() == ["<script>", "=region"]
    assert page.evaluate(READ_FIGURES)["<script>"]["axes"][1] == "<script>"
    page.select_option("select", "=region")
    assert page.evaluate(READ_FIGURES)["=region"]["series"]["r1"][-1]["y"] == 1

    lines = map(json.loads, (toy / "events.jsonl").read_text().splitlines())
    first = next(line for line in lines if line["kind"] == "drift")
    assert first["from_anchor"] == pytest.approx({"r0": 10, "r1": 20}, rel=0.01)
    assert first["from_others"] == pytest.approx({"r0": 10, "r1": 10}, rel=0.02)

    page.set_viewport_size({"width": 400, "height": 800})
    page.wait_for_function("() => document.documentElement.scrollWidth <= 400")


def test_the_verdict_names_each_trouble(browser, toy, tmp_path):
    page = open_saved(browser, toy, tmp_path / "page.html")
    live = {"name": "eu", "state": "live", "metrics": {"loss": 2}, "utilization": 0.99}
    well = {"state": "running", "round_age": 30, "round_interval": 10, "warnings": []}
    fault = {"time": 950, "fault": True, "text": "it fell"}
    cases = [
        ({}, {}, [fault | {"time": 10}], "Healthy", []),
        ({}, {"state": "drained"}, [], "Healthy", []),
        ({}, {}, [fault], "Needs a look", ["it fell"]),
        ({}, {"utilization": 0.5}, [], "Needs a look", ["eu waits for rounds 50%"]),
        ({}, {"state": "dropped", "reason": "silent"}, [], "Needs a look", ["dropped: silent"]),
        ({"warnings": ["same data"]}, {}, [], "Needs a look", ["Same data"]),
        ({}, {"metrics": {"loss": None}}, [], "Unhealthy", ["eu is not finite"]),
        ({"round_age": 60}, {}, [], "Unhealthy", ["No round for 60 s"]),
        ({"round_age": 500, "round_interval": 0}, {}, [], "Healthy", []),
        ({"round_age": 900, "round_interval": 0}, {}, [], "Unhealthy", ["No round for 15 min."]),
        ({"stuck": True}, {}, [], "Stuck", ["loop"]),
        ({"state": "failed", "reason": "disk full"}, {}, [], "Failed", ["Disk full"]),
    ]
    for run, region, notes, title, lines in cases:
        given = [well | run | {"regions": [live | region]}, {"now": 1000, "notes": notes}, None]
        verdict = page.evaluate("given => verdictOn(...given)", given)
        assert verdict["title"] == title, given
        assert all(part in line for part, line in zip(lines, verdict["lines"], strict=True))


def test_a_simulation_has_a_page_too(browser, tmp_path):
    run = write_run_file(tmp_path, settings=MODEL)
    result = farsync_json("sim", run, "--steps", 300, "--dir", tmp_path / "sim")
    page = open_saved(browser, tmp_path / "sim", tmp_path / "page.html")
    assert "SIMULATED" in page.inner_text("header")
    assert [region["step"] for region in regions_on(page)] == ["300", "300"]
    shown = float(re.search(r"Utilization\n([\d.]+)%", page.inner_text(".tiles"))[1])
    assert shown == pytest.approx(100 * result["utilization"], abs=2)


@pytest.mark.parametrize(
    ("target", "output", "cause"),
    [
        (".", "page.html", "not a run's directory"),
        ("missing", "page.html", "not a run's directory"),
        ("127.0.0.1:1", "page.html", "takes a run's directory"),
        (None, "events.jsonl", "must end in .html"),
        (None, "missing/page.html", "cannot write"),
    ],
)
def test_a_page_that_cannot_be_saved_is_refused(toy, tmp_path, target, output, cause):
    assert cause in farsync("status", target or toy, "--html", output, cwd=tmp_path, status=2).err
    assert list(tmp_path.iterdir()) == []
