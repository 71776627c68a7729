"""A real run's event log, and its trace."""

import json
from collections import defaultdict
from itertools import pairwise

import pytest

from programs import farsync, farsync_json

RTT = 0.06


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("run")
    link = ["--set", f"wan.rtt={RTT}s", "--set", "sync.overlap=0"]
    result = farsync_json("demo", "--steps", 40, "--ranks", 1, *link, "--dir", directory)
    entries = defaultdict(list)
    for line in (directory / "events.jsonl").read_text().splitlines():
        entry = json.loads(line)
        entries[entry["kind"]].append(entry)
    return directory, result, entries


def test_the_event_log_agrees_with_the_result(run):
    _, result, entries = run
    assert entries["model"][0]["parameters"] == result["parameters"]
    assert len(entries["exchange"]) == result["rounds"]
    assert len(entries["adoption"]) == 2 * result["rounds"]
    for region in result["regions"]:
        last = [each for each in entries["progress"] if each["region"] == region["name"]][-1]
        assert (last["step"], last["metrics"]) == (40, region["metrics"])
        assert 0.9 * region["bytes_up"] < last["bytes_up"] < region["bytes_up"]
        assert 0.9 * region["bytes_down"] < last["bytes_down"] < region["bytes_down"]
        assert RTT <= last["rtt"] < 1
        waits = [
            each["adopting"] - each["needed"]
            for each in entries["adoption"]
            if each["region"] == region["name"] and each["round"] <= 4
        ]
        assert 4 * RTT * 0.9 < sum(waits) < last["waited"]


def test_the_trace_has_every_stage_and_no_slices_that_overlap(run, tmp_path):
    directory, result, _ = run
    assert farsync_json("trace", directory, tmp_path / "t.json")["rounds"] == result["rounds"]
    events = json.loads((tmp_path / "t.json").read_text())["traceEvents"]
    processes = {e["pid"]: e["args"]["name"] for e in events if e["name"] == "process_name"}
    stages, threads = defaultdict(set), defaultdict(list)
    for event in events:
        if event["ph"] == "X":
            stages[processes[event["pid"]]].add(event["name"])
            threads[event["tid"]].append((event["ts"], event["ts"] + event["dur"]))
    assert stages["coordinator"] == {"store", "merge"}
    in_a_region = {"offering", "upload", "download", "waiting", "adopting"}
    assert stages["region us"] == stages["region eu"] == in_a_region
    for slices in threads.values():
        assert all(a[1] <= b[0] for a, b in pairwise(slices))


def test_trace_refuses_what_it_cannot_do(run, tmp_path):
    directory, _, _ = run
    assert "has no events.jsonl" in farsync("trace", tmp_path, tmp_path / "t.json", status=2).err
    assert "must end in .json" in farsync("trace", directory, tmp_path / "t", status=2).err
    assert "cannot write" in farsync("trace", directory, tmp_path / "no/t.json", status=2).err
