"""What faults cost a run of real processes.

python benchmarks/faults.py [digest] [waits] [join] [elastic]
"""

import argparse
import json
import random
import signal
import statistics
import tempfile
import time
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any

from live_run import SLEEPING, LiveRun, digest_of, rank


def start_demo(run: LiveRun, steps: int, *more: object) -> None:
    run.launcher = run.start("demo", "--dir", run.directory, "--steps", steps, *more)


def digest(place: Path) -> None:
    """The demo, undisturbed; with its coordinator killed at random moments; stopped and resumed."""
    steps, chance = 600, random.Random(0)
    with LiveRun(place / "undisturbed") as run:
        start_demo(run, steps)
        print(f"undisturbed: {digest_of(run.finish(timeout=300))}")

    with LiveRun(place / "killed") as run:
        start_demo(run, steps, "--set", "checkpoint.every=50")
        run.await_rounds()
        kills = 0
        while run.status()["step"] < 0.9 * steps:
            time.sleep(chance.uniform(0.3, 1.5))
            kills += run.send(signal.SIGKILL, "coordinator")
        print(f"{kills} kills of the coordinator: {digest_of(run.finish(timeout=300))}")

    with LiveRun(place / "stopped") as run:
        stops = []
        for _ in range(5):
            start_demo(run, steps)
            run.await_rounds(chance.randint(1, 7))
            run.ask("stop")
            stops.append(run.finish()["step"])
        start_demo(run, steps)
        print(f"stopped at steps {stops}: {digest_of(run.finish(timeout=300))}")


def wait_of(adoption: Any) -> float:
    return float(max(adoption["adopting"] - adoption["needed"], 0))


def waits(place: Path) -> None:
    """All that one of the other regions waits, from a fault until its victim has trained again."""
    timeout = 5
    settings = f'sync.timeout = "{timeout}s"\nsync.overlap = 8\nwan.rtt = "100ms"'
    two = "ranks_per_node = 2"
    faults = {
        "a rank killed": (signal.SIGKILL, rank("asia", 1)),
        "a region killed": (signal.SIGKILL, ["node", "asia"]),
        f"a region frozen, with a timeout of {timeout} s": (signal.SIGSTOP, rank("asia")),
    }
    with LiveRun(place, settings, us=two, eu=two, asia=two) as run:
        run.run(SLEEPING, "100k", "1M", STEP_TIME="20ms")
        run.await_rounds(5)
        for name, (number, victims) in faults.items():
            seconds = []
            for _ in range(3):
                first, back = len(run.events("adoption")), run.output.count("is live again")
                run.send(number, *victims)
                run.await_output("is live again", back + 1)
                run.await_rounds(8)
                since = run.events("adoption")[first:]
                seconds.append(
                    max(sum(wait_of(a) for a in since if a["region"] == r) for r in ("us", "eu"))
                )
            print(f"{name}: the others waited {', '.join(f'{each:.2f}' for each in seconds)} s")


def join(place: Path) -> None:
    """Two regions train 100M parameters, and a third joins: without snapshots, and with."""

    def describe(run: LiveRun, title: str, began: int, ended: int) -> None:
        rounds = run.events("exchange")[began - 1 : ended]
        numbers = {each["round"] for each in rounds[1:]}
        own = [a for a in run.events("adoption") if a["round"] in numbers and a["region"] != "asia"]
        flights = [each["arrived"] - each["offering"] for each in own]
        gaps = [b["merged"] - a["merged"] for a, b in pairwise(rounds)]
        print(
            f"  {title}: {len(numbers)} rounds, at most {max(gaps):.2f} s apart; offer to update "
            f"{statistics.median(flights):.2f} s, at most {max(flights):.2f}; "
            f"longest wait {1e3 * max(map(wait_of, own)):.1f} ms"
        )

    for title, every in ("no snapshots", '"1h"'), ("a snapshot every 6 steps", "6"):
        settings = f"sync.every = 6\nsync.overlap = 2\ncheckpoint = {{every = {every}, keep = 1}}"
        with LiveRun(place / title, settings, us="", eu="") as run:
            run.run(SLEEPING, "100M", "1M", STEP_TIME="1s")
            run.await_rounds(9, timeout=120)
            before = len(run.events("exchange"))
            run.add_region("asia", 'bandwidth = "500Mbit/s"\nrtt = "100ms"')
            run.await_output("region asia with 1 rank is live", timeout=120)
            run.await_rounds(3)
            after = len(run.events("exchange"))
            run.await_rounds(3)
            print(title)
            describe(run, "before", 3, before)
            describe(run, "during the join, and its first offers", before, after)


def elastic(place: Path) -> None:
    """The demo with two regions, and with a third whose steps take twice as long."""
    keys = ["sync.mode=elastic", "region.env.STEP_MS=20"]
    losses: dict[int, list[float]] = {2: [], 3: []}
    for seed in range(8):
        for regions, more in (2, []), (3, ["region.asia.env.STEP_MS=40"]):
            with LiveRun(place / f"{seed}-{regions}") as run:
                sets = [word for key in keys + more for word in ("--set", key)]
                start_demo(run, 3000, "--seed", seed, "--ranks", 1, "--regions", regions, *sets)
                status = run.finish(timeout=600)
                digest_of(status)
                loss = json.loads((run.directory / "demo-result.json").read_text())["loss"]
                losses[regions].append(loss)
                last = {each["region"]: each for each in run.events("progress")}
                each_region = [
                    f"{name} {region['utilization']:.3f} in {last[name]['steps_made']} steps"
                    for name, region in status["regions"].items()
                ]
                print(f"seed {seed}: loss {loss:.4f}; utilization {', '.join(each_region)}")
    changes = [three - two for two, three in zip(losses[2], losses[3], strict=True)]
    error = statistics.stdev(changes) / len(changes) ** 0.5
    print(
        f"mean loss {statistics.mean(losses[2]):.4f}, and {statistics.mean(losses[3]):.4f} with "
        f"the slow region: {statistics.mean(changes):+.4f}, with a standard error of {error:.4f}"
    )


PARTS: dict[str, Callable[[Path], None]] = {
    part.__name__: part for part in (digest, waits, join, elastic)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="by default all")
    names = parser.parse_args().parts or list(PARTS)
    if unknown := set(names) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()}, only {', '.join(PARTS)}")
    for name in names:
        print(f"\n{PARTS[name].__doc__}", flush=True)
        with tempfile.TemporaryDirectory() as directory:
            PARTS[name](Path(directory))
