"""Whole runs of the demo, at a small size."""

import json
import math

import pytest
from safetensors.numpy import load_file

from programs import farsync, farsync_json


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    directory = tmp_path_factory.mktemp("a run's $directory")
    process = farsync("demo", "--json", "--steps", 150, "--dir", directory)
    return directory, json.loads(process.out)


def test_the_demo_learns_and_ends_with_one_anchor(demo):
    _, result = demo
    assert result["loss"] < 2.6 < math.log(60)
    assert len(result["sample"]) > 100
    assert (result["steps"], result["rounds"]) == (150, 17)
    assert [region["digest"] for region in result["regions"]] == [result["digest"]] * 2
    assert 0 < result["utilization"] <= 1
    assert result["warnings"] == []
    # The first anchor goes up once, and each round's third goes up and down in two regions.
    bits = (result["wan_bytes"] - 4 * result["parameters"]) * 8
    assert 2.5 < bits / (result["parameters"] / 3 * 17 * 4) < 3.7


def test_status_and_export_read_the_directory(demo, tmp_path):
    directory, result = demo
    status = farsync_json("status", directory)
    assert (status["state"], status["round"], status["step"]) == ("finished", 17, 150)
    assert [(r["name"], r["state"], r["ranks"]) for r in status["regions"]] == [
        ("us", "finished", 2),
        ("eu", "finished", 2),
    ]
    assert result["digest"] in farsync("status", directory).out

    last, earlier = tmp_path / "last.safetensors", tmp_path / "earlier.safetensors"
    farsync("export", directory, last)
    assert farsync_json("export", directory, earlier, "--step", 45)["step"] == 40
    tensors = load_file(last)
    assert sum(tensor.size for tensor in tensors.values()) == result["parameters"]
    assert all((load_file(earlier)[name] != tensors[name]).any() for name in tensors)


def test_a_finished_run_is_left_as_it_is(demo):
    directory, result = demo
    logs = {log: log.read_bytes() for log in directory.glob("*.log")}
    again = farsync("demo", "--json", "--steps", 150, "--dir", directory)
    assert "has finished already" in again.err
    assert json.loads(again.out) == result
    assert "seed is fixed" in farsync("demo", "--seed", 1, "--dir", directory, status=2).err
    assert {log: log.read_bytes() for log in directory.glob("*.log")} == logs != {}


def test_the_same_seed_gives_the_same_bits_whatever_the_link(tmp_path):
    def digests(*arguments):
        size = ["--regions", 3, "--ranks", 3, "--steps", 45]
        result = farsync_json("demo", *size, *arguments, cwd=tmp_path)
        return {region["digest"] for region in result["regions"]}

    near = digests("--seed", 1, "--set", "wan.rtt=1ms")
    assert len(near) == 1
    assert digests("--seed", 1, "--set", "wan.rtt=270ms", "--set", "wan.bandwidth=5Mbit/s") == near
    assert digests("--seed", 2, "--set", "wan.rtt=1ms") != near


@pytest.mark.parametrize(("baseline", "ranks"), [("solo", 2), ("every-step", 4)])
def test_a_baseline_is_one_region(tmp_path, baseline, ranks):
    text = tmp_path / "my text.txt"
    text.write_text("the quick brown fox jumps over the lazy dog\n" * 500)
    arguments = ["--baseline", baseline, "--steps", 60, "--text", text.name]
    result = farsync_json("demo", *arguments, cwd=tmp_path)
    assert [region["ranks"] for region in result["regions"]] == [ranks]
    assert "brown" in result["sample"]
