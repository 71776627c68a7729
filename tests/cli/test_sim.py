"""`sim` and `tune` as a user meets them, and beside a real run."""

import json

import pytest

from programs import BUILD, ROOT, farsync, farsync_json, write_run_file

SCENARIOS = ROOT / "sims" / "scenarios"
TWO_US = SCENARIOS / "two-us-regions.toml"


@pytest.mark.parametrize("scenario", sorted(SCENARIOS.glob("*.toml")), ids=lambda path: path.stem)
def test_a_scenario_beats_every_step_training(scenario):
    result = farsync_json("sim", scenario, "--duration", "2h")
    assert 7200 <= result["seconds"] < 8000
    assert result["utilization"] > 0.95 > 0.1 > result["every_step"]["utilization"]
    assert 0 < result["egress_usd"] < result["every_step"]["egress_usd"] / 50


def test_sim_names_the_bottleneck():
    text = farsync("sim", TWO_US, "--set", "region.us-east4.bandwidth=100Mbit/s").out
    assert "The bottleneck is the bandwidth of us-east4's link." in text


def test_goodput_stands_beside_that_of_a_job_that_restarts_whole():
    arguments = [
        "sim",
        SCENARIOS / "10k-gpus.toml",
        "--duration",
        "1d",
        "--set",
        "sync.fragments=4",
    ]
    assert "goodput" not in farsync_json(*arguments)
    result = farsync_json(*arguments, "--set", "failures.rate=0.02")
    assert 1 > result["goodput"] > 0.9 > result["whole_restart_goodput"] > 0.5
    assert result["useful"] < result["goodput"]
    assert sum(region["restarts"] for region in result["regions"]) > result["failures"] > 0
    assert "A job that restarts whole" in farsync("sim", TWO_US, "--set", "failures.rate=1").out


def test_the_advice_can_be_pasted(tmp_path):
    run = '[model]\nparameters = "1B"\nstep_time = "1s"\n[wan]\nbandwidth = "200Mbit/s"\n'
    run += '[[region]]\nname = "us-west1"\n[[region]]\nname = "europe-west1"\n'
    file = tmp_path / "run.toml"
    file.write_text(run)
    advice = farsync_json("tune", file, "--goal", "90%")
    assert advice["toml"] in farsync("tune", file, "--goal", "0.9").out
    file.write_text(run + advice["toml"])
    result = farsync_json("sim", file)
    assert result["utilization"] >= 0.9
    assert result == {key: advice[key] for key in result}


def test_a_real_run_predicts_its_own_traffic_and_plays_its_script(tmp_path):
    outage = '[[event]]\nkind = "outage"\nat = "100ms"\nduration = "1s"\n'
    file = write_run_file(tmp_path, settings='sync.every = 6\nwan.rtt = "10ms"\n' + outage)
    trainer = ["--", BUILD / "bin" / "farsync-sleeping-trainer", 100_000, 100]
    real = farsync_json("run", file, "--dir", tmp_path / "run", *trainer, env={"STEP_TIME": "10ms"})
    assert real["seconds"] > 1.9

    predicted = farsync_json("sim", file, "--steps", 100, "--from", tmp_path / "run")
    assert predicted["rounds"] == real["rounds"]
    assert predicted["wan_bytes"] == pytest.approx(real["wan_bytes"], rel=0.05)
    assert farsync_json("tune", file, "--from", tmp_path / "run", "--steps", 100)["recorded"]
    refused = farsync("sim", TWO_US, "--dir", tmp_path / "run", status=2)
    assert "the event log of a real run" in refused.err


def test_a_simulated_run_has_a_timeline(tmp_path):
    for _ in range(2):
        result = farsync_json("sim", TWO_US, "--steps", 60, "--dir", tmp_path)
    entries = [json.loads(line) for line in (tmp_path / "events.jsonl").read_text().splitlines()]
    kinds = [entry["kind"] for entry in entries]
    assert kinds.count("exchange") == result["rounds"]
    assert kinds.count("adoption") == 2 * result["rounds"]
    farsync("trace", tmp_path, tmp_path / "trace.json")
    assert json.loads((tmp_path / "trace.json").read_text())["traceEvents"]


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ("sim --steps 0", "whole number from 1"),
        ("sim --duration 30", "--duration: 30 needs a unit"),
        ("sim --duration 1h --steps 5", "not both"),
        ("sim --exchange mesh", "coordinator,ring"),
        ("sim --from nowhere", "nowhere"),
        ("sim --set region.us-east4.location=lab", "set rtt ="),
        ("tune --goal 95", "--goal: must be above 0 and at most 1"),
        ("tune --budget lots", "--budget:"),
    ],
)
def test_bad_input_is_refused(arguments, reason):
    command, *rest = arguments.split()
    assert reason in farsync(command, TWO_US, *rest, status=2).err
