"""The portable check, packed and then run as on a machine with no GPU."""

import json
import os
import re
import runpy
import subprocess
import sys
import time

import pytest

from programs import ROOT

GLIBC = re.compile(r"/(lib(c|m|dl|rt|pthread)\.so|ld-linux)[^/]*$")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    packed = tmp_path_factory.mktemp("portable") / "packed"
    subprocess.run([sys.executable, ROOT / "portable/pack.py", packed], check=True)
    return packed.rename(packed.with_name("moved elsewhere"))


def accept(folder, directory, *arguments, **env):
    env |= {"PATH": os.environ["PATH"], "PYTHON": sys.executable, "CUDA_VISIBLE_DEVICES": ""}
    command = [folder / "accept", *arguments]
    return subprocess.run(command, cwd=directory, env=env, capture_output=True, text=True)


def results(directory):
    report = json.loads((directory / "accept-results/results.json").read_text())
    assert report["version"] == 1
    return report["verdict"], {part["name"]: part for part in report["parts"]}


def test_its_cpu_half_runs_with_no_library_but_libcs(folder, tmp_path):
    assert sum(path.stat().st_size for path in folder.rglob("*")) < 50e6
    only = ("--only", "cpu-demo", "test-nccl_results", "bench-gpu", "gpt")
    done = accept(folder, tmp_path, *only, LD_DEBUG="files", LD_DEBUG_OUTPUT=tmp_path / "loaded")
    assert done.returncode == 3, done.stdout + done.stderr
    assert "1 passed, 0 failed, 3 skipped" in done.stdout
    assert "NOT accepted" in done.stdout
    verdict, parts = results(tmp_path)
    assert verdict == "incomplete"
    assert parts["cpu-demo"]["figures"][0]["value"] == 1
    assert "there is no GPU" in parts["test-nccl_results"]["reason"]

    logs = [path.read_text() for path in tmp_path.glob("loaded.*")]
    ours = "".join(log for log in logs if f"initialize program: {folder}/build" in log)
    loaded = {os.path.realpath(path) for path in re.findall(r"calling init: (.*)", ours)}
    assert {path for path in loaded if not path.startswith(str(folder))} == set(
        filter(GLIBC.search, loaded)
    )
    assert str(folder / "build/lib/ucx/libuct_cma.so.0") in loaded

    assert accept(folder, tmp_path, "--only", "gpt").returncode == 3
    assert "cpu-demo" in (tmp_path / "accept-results/results-1.json").read_text()


def test_it_refuses_bad_arguments_and_spares_what_is_there(folder, tmp_path):
    (tmp_path / "notes").write_text("mine")
    assert "there is no part 'gtp'" in accept(folder, tmp_path, "--only", "gtp").stderr
    assert "holds other things" in accept(folder, tmp_path, "--out", ".").stderr
    again = subprocess.run([sys.executable, ROOT / "portable/pack.py", tmp_path], stderr=-1)
    assert b"is in the way" in again.stderr
    assert os.listdir(tmp_path) == ["notes"]


@pytest.mark.parametrize(
    ("script", "state", "note"),
    [
        ("echo 'RACECHECK SUMMARY: 0 hazards'; echo 'test cases: 2 | 2 passed'", "passed", ""),
        ("echo 'ERROR SUMMARY: 2 errors'; echo 'test cases: 2 | 2 passed'", "failed", "MISSED"),
        ("echo 'ERROR SUMMARY: 0 errors'; echo 'test cases: 0 | 0 passed'", "failed", "MISSED"),
        ("true", "failed", "its output cannot be read"),
        ("echo 'Device not supported'; exit 9", "failed", "exit status 9: Device not supported"),
        ("sleep 60", "failed", "it did not end in"),
    ],
)
def test_a_part_passes_only_on_evidence(tmp_path, monkeypatch, script, state, note):
    monkeypatch.syspath_prepend(ROOT / "portable")
    check, parts = (runpy.run_path(ROOT / f"portable/{name}.py") for name in ("accept", "parts"))
    limit = 0.2 if "sleep" in script else 60
    part = parts["Part"]("part", ["sh", "-c", script], parts["judge_sanitizer"], limit=limit)
    machine = parts["Machine"](None, "", None, None, None, False)
    result = check["Runner"](machine, tmp_path, time.monotonic() + 60).run(part)
    assert result.state == state
    assert note in check["table"]([result])
