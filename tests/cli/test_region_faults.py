"""Ranks, nodes and links fail, regions come late or are slow, and the run goes on."""

import re
import signal

import pytest

from live_run import SLEEPING, digest_of, rank
from programs import farsync, farsync_json

ENDLESS = (SLEEPING, 5000, "1M")


def contributors(run):
    """The regions that have offered something in the next few rounds."""
    run.await_rounds(6)
    uploads = [upload for entry in run.events("exchange")[-3:] for upload in entry["uploads"]]
    return {upload["region"] for upload in uploads if upload["bytes"] > 0}


def stop(run):
    run.ask("stop")
    return run.finish()


def test_a_dead_ranks_node_is_set_aside_and_then_taken_in_again(live_run):
    settings = 'checkpoint.every = 12\nfailures.set_aside = "1s"'
    run = live_run(settings, us="", eu="nodes = 2\nranks_per_node = 2")
    run.run(*ENDLESS)
    run.await_rounds(12)
    assert run.send(signal.SIGKILL, *rank("eu", 3)) == 1

    run.await_output("region eu with 2 ranks is live again")
    assert "rank 3 of region eu was killed by SIGKILL" in run.output
    assert "node 1 of region eu, at 127.0.0.1, is set aside for 1 s" in run.output
    assert re.search(r"\[eu/1\] loaded step \d+, saved by 4 ranks", run.output)
    assert re.search(r"after [\d.]+ s: .* to start its ranks, .* to load its state", run.output)
    # With a timeout of a minute, only being told can have ended the others with a word.
    assert all(re.search(rf"\[eu/{peer}\] .*rank 3", run.output) for peer in range(3))

    run.await_output("region eu with 4 ranks is live", times=2)
    assert contributors(run) == {"us", "eu"}
    status = stop(run)
    assert status["warnings"] == []
    assert (status["regions"]["us"]["rejoins"], status["regions"]["eu"]["rejoins"]) == (0, 2)
    assert "eu has rejoined 2 times" in farsync("status", run.directory).out


def test_a_killed_region_comes_back_and_a_blank_optimizer_is_a_warning(live_run):
    run = live_run("sync.quorum = 2")
    run.run(*ENDLESS, NO_HOOKS="1")
    run.await_rounds(3)
    assert run.send(signal.SIGKILL, "node", "eu") == 1
    run.await_output("region eu with 1 rank is live again")
    assert re.search(r"after [3-9]\.\d s: 3\.\d s to be sure of the loss", run.output)
    assert "a node supervisor of region eu was killed by SIGKILL, and is started" in run.output
    assert contributors(run) == {"us", "eu"}
    assert any("eu: it starts with a blank optimizer" in each for each in stop(run)["warnings"])


@pytest.mark.parametrize("quorum", [1, 2])
def test_a_crash_loop_ends_with_the_cause_and_the_last_output(live_run, tmp_path, quorum):
    run = live_run(f"sync.quorum = {quorum}")
    script = f'[ -e "{tmp_path}/broken" ] && echo "out of memory" && exit 3; exec "$@"'
    run.run("sh", "-c", script, "sh", *ENDLESS)
    run.await_rounds(3)
    (tmp_path / "broken").touch()
    run.send(signal.SIGKILL, *rank("eu"))
    cause = (
        "region eu has failed 3 times in a row, the last time because rank 0 of region eu exited "
        'with status 3, and its last output was "out of memory"'
    )
    if quorum == 2:
        assert cause in run.finish(status=1)["reason"]
        assert cause in run.output.splitlines()[-1]
    else:
        run.await_output(cause)
        assert contributors(run) == {"us"}
        assert cause in stop(run)["warnings"]


def test_a_resumed_run_does_not_wait_for_a_region_that_has_given_up(live_run):
    run = live_run()
    run.run(*ENDLESS)
    run.await_rounds()
    stop(run)
    run.run("sh", "-c", '[ {region} = us ] && exec "$@"', "sh", *ENDLESS)
    assert contributors(run) == {"us"}
    assert "failed 3 times in a row" in stop(run)["regions"]["eu"]["reason"]


def test_a_frozen_region_is_dropped_and_started_again(live_run):
    run = live_run('sync.timeout = "1s"')
    run.run(*ENDLESS)
    run.await_rounds(3)
    run.send(signal.SIGSTOP, *rank("eu"))
    run.await_output("lost rank 0 of region eu: nothing reached the coordinator for 1 s")
    run.await_output("region eu with 1 rank is live again")
    assert contributors(run) == {"us", "eu"}
    stop(run)


def test_a_run_finishes_without_a_region_that_never_thaws(live_run):
    run = live_run('sync.timeout = "1s"')
    run.run(SLEEPING, 5000, 100)
    run.await_rounds()
    run.send(signal.SIGSTOP, "node", "eu")
    run.send(signal.SIGSTOP, *rank("eu"))
    status = run.finish()
    assert [region["state"] for region in status["regions"].values()] == ["finished", "dropped"]
    assert "eu was dropped: " in run.output


@pytest.mark.parametrize(("duration", "rejoins"), [("300ms", 0), ("1600ms", 1)])
def test_an_outage_drops_a_region_only_if_it_outlasts_the_timeout(live_run, duration, rejoins):
    outage = f'{{kind = "outage", region = "eu", at = "100ms", duration = "{duration}"}}'
    run = live_run(f'sync.timeout = "1s"\nevent = [{outage}]')
    run.run(*ENDLESS)
    run.await_output("region eu with 1 rank is live", times=1 + rejoins)
    run.await_rounds(20)
    assert contributors(run) == {"us", "eu"}
    regions = stop(run)["regions"]
    assert regions["eu"]["rejoins"] == rejoins
    assert run.events("progress")[-1]["waited"] > 0.2


def test_a_region_that_is_added_to_the_run_file_joins_at_the_runs_step(live_run):
    run = live_run()
    run.run(SLEEPING, 5000, 200, STEP_TIME="10ms")
    run.await_rounds(20)
    before = run.file.read_text()
    run.add_region("asia", "rnks = 2")
    run.await_output("cannot take in the edited run file")
    run.file.write_text(before)
    run.add_region("asia", "ranks_per_node = 2")
    status = run.finish()
    assert list(status["regions"]) == ["us", "eu", "asia"]
    digest_of(status)

    # Its steps took as long as anyone's, though it made fewer.
    recorded = farsync_json("tune", run.file, "--from", run.directory, "--steps", 100)["recorded"]
    assert float(re.search(r"asia: steps of ([\d.]+) ms", str(recorded))[1]) >= 10


def test_in_elastic_mode_a_fast_region_does_not_wait_for_a_slow_one(live_run):
    settings = 'sync.mode = "elastic"\nsync.fragments = 1'
    run = live_run(settings, us="", eu='env.STEP_TIME = "20ms"')
    run.run(SLEEPING, 5000, 200, STEP_TIME="10ms")
    digest_of(run.finish())
    made = {entry["region"]: entry["steps_made"] for entry in run.events("progress")}
    assert made["eu"] < 0.7 * made["us"]
    uploads = [upload for entry in run.events("exchange") for upload in entry["uploads"]]
    assert sum(upload["region"] == "eu" and upload["bytes"] > 0 for upload in uploads) > 5
