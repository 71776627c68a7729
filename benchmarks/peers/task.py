"""What `farsync bench` asks of a peer, and the timing that the peers share."""

import itertools
import os
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

RANK = int(os.environ["RANK"])
FIRST_HOST = os.environ["MASTER_ADDR"]
DEVICE = os.environ["BENCH_DEVICE"]
DIRECTORY = Path(os.environ["BENCH_DIRECTORY"])
VALUES = [int(word) for word in os.environ["BENCH_VALUES"].split()]
ROUNDS = int(os.environ["BENCH_ROUNDS"])
IDLE = float(os.environ["BENCH_IDLE"])
ON_LOOPBACK = DEVICE == "lo"

WARM_SECONDS = 4


def warm_up(title: str, all_reduce: Callable[[], object]) -> None:
    """As long as the benchmark's own. Rank 0 says which call is the last before it makes it."""
    last = DIRECTORY / title
    start = time.monotonic()
    for calls in itertools.count(1):
        now = time.monotonic()
        if RANK == 0 and calls > 1 and (now - start) * calls / (calls - 1) > WARM_SECONDS:
            last.write_text(str(calls))
        all_reduce()
        if last.exists() and last.read_text() == str(calls):
            return


def measure(name: str, setting: str, values: int, all_reduce: Callable[[], object]) -> None:
    """Records the median time. Of several settings under one name, the benchmark keeps the best."""
    if ON_LOOPBACK:
        calls = min(max((8 << 20) // values, 1), 500)
    else:
        calls = 1
        warm_up(f"{name}, {setting}", all_reduce)

    times = []
    for _ in range(ROUNDS):
        if ON_LOOPBACK:
            all_reduce()  # It brings the ranks into step.
        else:
            time.sleep(IDLE)
        start = time.perf_counter()
        for _ in range(calls):
            all_reduce()
        times.append((time.perf_counter() - start) / calls)

    if RANK == 0:
        seconds = statistics.median(times)
        if not ON_LOOPBACK:
            print(f"{name}, {setting}: {seconds:.3f} s", file=sys.stderr)
        with (DIRECTORY / "results").open("a") as results:
            print(values, seconds, name, file=results)
