"""Stops and late starts at chosen steps, so that no test depends on who is quicker.

A `script` here is a rank's function. It takes `at`, and calls `at(step)` before each step that it
makes, with the run's step.
"""

from programs import wait_until
from ranks import LiveRun, Raised


class Gate:
    """Holds ranks at one place in their script until the test lets them go on."""

    def __init__(self, run, name="gate"):
        self._reached, self._open = run.home / f"{name}-reached", run.home / f"{name}-open"

    def hold(self):
        self._reached.touch()
        wait_until(self._open.exists)

    def at(self, step):
        return lambda now: now == step and self.hold()

    def wait(self):
        wait_until(self._reached.exists)

    def open(self):
        self._open.touch()


def undisturbed(_):
    pass


def crash(_):
    raise OSError("the machine is gone")


def assert_ended_by(kind, region):
    results = region.results(may_raise=True)
    for result in results:
        assert isinstance(result, Raised), f"it ran to its end, with no {kind}"
        assert result.type == kind, result.traceback
    return results


def stop(run, script, step):
    """Starts the regions, and stops them on the first update that is made after `step`."""
    gate, asked = Gate(run, f"stop-{step}"), run.log.count("asked to stop")
    regions = run.start_all(lambda: script(gate.at(step)))
    gate.wait()
    run.ask_to_stop()
    wait_until(lambda: run.log.count("asked to stop") > asked)
    gate.open()
    for region in regions:
        assert_ended_by("Stopped", region)
    assert run.ended()["state"] == "stopped"


def run_with_stops(script, directory, ranks, settings, steps, resumed_on=None):
    """Returns every rank's result from the end of a run that was stopped after each of `steps`."""
    with LiveRun(directory, ranks, settings) as run:
        for step in steps:
            stop(run, script, step)
            run.start_coordinator()
        regions = [
            run.start(lambda: script(undisturbed), index, count)
            for index, count in enumerate(resumed_on or ranks)
        ]
        results = [result for region in regions for result in region.results()]
        assert run.ended()["state"] == "finished"
    return results


def run_with_late_region(script, directory, settings, joins, first_step_ends, ranks=1):
    """Returns every rank's result. Region r1 fails at once, and starts again when r0 is at `joins`.

    Its first step lasts until r0 is at `first_step_ends`, so its step then jumps.
    """
    with LiveRun(directory, (1, ranks), settings) as run:
        before, during, first = (Gate(run, name) for name in ("before", "during", "first"))
        early = run.start(
            lambda: script(lambda now: before.at(joins)(now) or during.at(first_step_ends)(now))
        )
        run.start(lambda: script(crash), 1).results(may_raise=True)
        before.wait()
        late = run.start(lambda: script(lambda _: first.hold()), 1)
        first.wait(), before.open()
        during.wait(), first.open()
        wait_until(lambda: "is live again" in run.log)
        during.open()
        results = early.results() + late.results()
        assert run.ended()["state"] == "finished"
    return results
