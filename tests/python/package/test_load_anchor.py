"""`farsync.load_anchor`, on runs of the demo."""

import re

import pytest
import torch
from safetensors.torch import load_file

import programs
from farsync import Error, load_anchor

DEMO = ["demo", "--ranks", 1, "--set", "wan.rtt=0"]


def same(a, b):
    return a.keys() == b.keys() and all(torch.equal(a[name], b[name]) for name in a)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Round r is due at step 10r, and two more rounds finish the run."""
    directory = tmp_path_factory.mktemp("load") / "-a run"
    programs.farsync(*DEMO, "--steps", 40, "--dir", directory)
    return directory


def test_it_is_the_export(run, tmp_path):
    exported = programs.farsync_json("export", run, tmp_path / "model.safetensors")
    anchor = load_anchor(run)
    assert same(anchor, load_file(exported["file"]))
    assert (anchor.step, anchor.round) == (40, exported["round"])


@pytest.mark.parametrize(("asked", "step", "round"), [(0, 0, 0), (10, 10, 1), (29, 20, 2)])
def test_a_step_gives_the_last_anchor_up_to_it(run, asked, step, round):
    anchor = load_anchor(run, step=asked)
    assert (anchor.step, anchor.round) == (step, round)
    assert not same(anchor, load_anchor(run))


def test_it_is_read_only_and_leaves_no_file(run, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    anchor = load_anchor(run)
    assert not any(tmp_path.iterdir())
    name = next(iter(anchor))
    with pytest.raises(TypeError):
        anchor[name] = None
    anchor[name].fill_(7)
    assert not same(anchor, load_anchor(run))


def test_a_directory_may_start_with_a_dash(run, monkeypatch):
    monkeypatch.chdir(run.parent)
    assert load_anchor(run.name).step == 40


def test_a_live_coordinator_serves_what_its_directory_holds(tmp_path):
    demo = programs.start(*DEMO, "--steps", 10**6, "--dir", tmp_path / "run")
    try:
        address = next(m[1] for line in demo.stderr if (m := re.search(r"on (127\S+),", line)))
        status = ("status", address)
        programs.wait_until(lambda: programs.farsync_json(*status)["round"] > 1, timeout=120)
        anchor = load_anchor(address)
        assert anchor.round > 0
        assert same(anchor, load_anchor(tmp_path / "run", step=anchor.step))
    finally:
        demo.terminate()
        demo.communicate()


@pytest.mark.parametrize(
    ("folder", "options", "message"),
    [
        ("missing", {}, "missing is not a run's directory"),
        (".", {"part": "ema"}, 'no part "ema"'),
        (".", {"step": -1}, "step.*-1"),
        (".", {"step": 1.5}, r"step.*1\.5"),
    ],
)
def test_bad_input_is_refused_with_its_cause(run, folder, options, message):
    with pytest.raises(Error, match=message):
        load_anchor(run / folder, **options)
