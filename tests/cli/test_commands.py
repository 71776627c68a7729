"""The commands that start no run, and what every command does with bad input."""

import json

import pytest

from programs import farsync, farsync_json, write_run_file


def test_check_prints_the_resolved_settings(tmp_path):
    path = write_run_file(tmp_path, settings='[wan]\nbandwidth = "10 Gbps"')
    settings = farsync_json("check", path, "--set", "sync.every=2", "--set", "wan.rtt=50ms")
    assert settings["sync"]["fragments"] == 2
    assert (settings["wan"]["rtt"], settings["wan"]["bandwidth"]) == (0.05, 1e10)

    printed = tmp_path / "printed.toml"
    printed.write_text(farsync("check", "--set", "sync.every=2", path, "--set", "wan.rtt=50ms").out)
    assert farsync_json("check", printed) == settings


def test_a_wrong_run_file_is_refused_with_its_line_and_the_nearest_key(tmp_path):
    path = write_run_file(tmp_path, settings="[sync]\nevry = 10")
    refusal = farsync("check", path, "--json", status=2)
    assert f"{path}:2" in refusal.err
    assert "every" in json.loads(refusal.out)["error"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("bench", "needs one of these: codec"),
        ("bench codex", "did you mean `codec`"),
        ("demo --step 5", "did you mean --steps"),
        ("run run.toml python train.py", "put `--` before the training command"),
        ("check run.toml --json=no", "json was given"),
        ("stauts x", "did you mean `status`"),
        ("check missing.toml", "missing.toml"),
        ("check run.toml -- ls", "takes nothing after"),
        ("run run.toml", "needs the training command after `--`"),
        ("run run.toml -- no-such-program", "no such program in PATH"),
        ("run run.toml -- ./run.toml", "not executable"),
        ("run run.toml --set region.nodes=1000 -- true", "the limit on one machine"),
        ("run run.toml --dir run.toml/x -- true", "cannot make the directory"),
        ("demo --steps 0", "not a whole number from 1"),
        ("demo --seed -1", "not a whole number from 0"),
        ("demo --baseline none", "--baseline"),
        ("demo --chaos --steps 50", "--chaos needs --steps 1000"),
        ("demo --chaos --baseline solo", "excludes"),
        ("stop .", "not a run's directory"),
        ("rewind . --step 5", "not a run's directory"),
        ("demo --text missing.txt", "missing.txt"),
        ("demo --set sync.codec=int5", "int4"),
        ("coordinator run.toml --listen 7000", "not a HOST:PORT"),
        ("coordinator run.toml --listen 0.0.0.0:0", "--insecure"),
        ("status .", "not a run's directory"),
        ("export . rounds.log", "must end in .safetensors"),
        ("export . nowhere/x.safetensors", "no directory"),
        ("bench codec --values 1T", "1000000000000"),
    ],
)
def test_bad_input_is_refused_and_leaves_nothing(tmp_path, arguments, cause):
    write_run_file(tmp_path)
    refusal = farsync(*arguments.split(), status=2, cwd=tmp_path)
    assert cause in refusal.err
    assert [path.name for path in tmp_path.iterdir()] == ["run.toml"]


def test_bench_measures_every_codec():
    results = json.loads(farsync("bench", "codec", "--values", "300k", "--json").out)
    bits = {name: row["bits_per_value"] for name, row in results["codecs"].items()}
    assert 3 < bits["int4"] < 3.6 < bits["int8"] < bits["bf16"] < bits["fp32"] < 32.1
    assert abs(bits["entropy"] / results["codecs"]["entropy"]["bits"] - 1) < 0.05
