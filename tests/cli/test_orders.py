"""`drain`, `set`, `rewind`, and a run file that is edited before a resume."""

import re
import signal

import pytest
from safetensors.numpy import load_file

from live_run import SLEEPING, digest_of, rank

ENDLESS = (SLEEPING, 5000, "1M")

# With these, the anchor's first weight counts the steps that have reached it.
PLAIN = 'sync.codec = "fp32"\nsync.mix = 1\nouter.lr = 1\nouter.momentum = 0'


def steps_in_anchor(run, *more):
    file = run.directory / "anchor.safetensors"
    run.ask("export", file, *more)
    return load_file(file)["weights"][0]


@pytest.mark.parametrize("how", ["drain", "node", "rank"])
def test_a_region_that_is_taken_out_loses_no_samples(live_run, tmp_path, how):
    run = live_run(PLAIN, us='env.SAMPLES = "0"', eu="ranks_per_node = 2")
    script = f'[ -e "{tmp_path}/taken" ] && exec sleep 600; exec "$@"'
    run.run("sh", "-c", script, "sh", *ENDLESS)
    run.await_rounds(5)
    (tmp_path / "taken").touch()
    if how == "drain":
        assert 'no region "mars"' in run.ask("drain", "mars", status=2)["error"]
        assert run.ask("drain", "eu")["answer"] == "region eu is drained: it handed in its work"
    else:
        assert run.send(signal.SIGTERM, *(["node", "eu"] if how == "node" else rank("eu", 1))) == 1

    left = run.until(lambda: re.search(r"has been drained at step (\d+)", run.output))
    run.await_rounds(3)
    assert steps_in_anchor(run) == int(left[1])
    run.ask("stop")
    assert run.finish()["regions"]["eu"]["state"] == "drained"
    assert "warning" not in run.output


def latest_rounds(run):
    """Their codec, and the steps that a turn of the three fragments takes."""
    run.await_rounds(8)
    first, *_, last = run.events("exchange")[-4:]
    return last["codec"], last["step"] - first["step"]


def test_set_changes_a_live_run_and_holds_across_a_resume(live_run):
    run = live_run()
    run.run(*ENDLESS)
    for setting, cause in [
        ("sync.evry=9", 'did you mean "every"'),
        ("sync.every=soon", "soon"),
        ("sync.every=2", "fragments"),
        ("sync.fragments=2", "a live run can change only [outer], and every"),
        ("sync.codec", "KEY=VALUE"),
    ]:
        run.await_rounds()
        assert cause in run.ask("set", setting, status=2)["error"]
    assert latest_rounds(run) == ("int4", 6)
    assert "from round" in run.ask("set", "sync.every=9", "sync.codec=int8")["answer"]
    assert latest_rounds(run) == ("int8", 9)
    run.ask("stop")
    run.finish()
    assert "is not running" in run.ask("set", "outer.lr=0.5", status=2)["error"]

    run.run(*ENDLESS)
    assert latest_rounds(run) == ("int8", 9)


def test_a_resumed_run_follows_its_edited_file_or_says_why_it_cannot(live_run):
    run = live_run()
    run.run(*ENDLESS)
    run.await_rounds()
    run.ask("stop")
    run.finish()
    before = run.file.read_text()
    for edited, cause in [
        ("sync.fragments = 2\n" + before, "sync.fragments is fixed for a run: it was 3"),
        (before.replace('"us"', '"usa"'), "region us was number 1 in the run file"),
    ]:
        run.file.write_text(edited)
        run.run(*ENDLESS)
        assert run.finish(status=2)["state"] == "stopped"
        assert cause in run.output

    run.file.write_text(before.replace("every = 6", "every = 12") + "ranks_per_node = 2\n")
    run.run(*ENDLESS)
    run.await_output("region eu with 2 ranks is live")
    assert latest_rounds(run) == ("int4", 12)


def test_a_run_goes_back_to_an_anchor_that_it_has_kept(live_run):
    run = live_run(PLAIN + "\ncheckpoint = { every = 12, keep = 2, keep_every = 48 }")
    run.run(SLEEPING, 5000, 90)
    run.finish()
    kept = run.ask("rewind")["anchors"]
    assert kept[0] == {"step": 48, "round": 24, "milestone": True}
    assert "the oldest anchor that is kept" in run.ask("rewind", "--step", 20, status=2)["error"]
    assert (steps_in_anchor(run, "--step", 50), steps_in_anchor(run)) == (44, 90)

    assert run.ask("rewind", "--step", 50)["step"] == 48
    assert (run.status()["step"], steps_in_anchor(run)) == (48, 44)
    run.run(SLEEPING, 5000, 70)
    status = run.finish()
    digest_of(status)
    assert (status["step"], steps_in_anchor(run)) == (70, 44 + 22)


def test_regions_keep_their_optimizers_of_a_milestone(live_run):
    run = live_run("checkpoint = { every = 6, keep = 1, keep_every = 50 }")
    run.run(SLEEPING, 5000, 90)
    run.finish()
    assert run.ask("rewind", "--step", 55)["step"] == 50
    run.run(SLEEPING, 5000, 70)
    assert run.finish()["warnings"] == []
    assert run.output.count("loaded step 53") == 2
