"""What the benchmarks share: starting ranks, and timing two steps against each other."""

import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch


def run_as_region(
    main: Callable[[], None], ranks: int, device: str = "cpu", every: int = 10**9
) -> None:
    """Calls `main` in each rank of one region. By default no round falls due."""
    if os.environ.get("FARSYNC_COORDINATOR"):
        return main()
    with tempfile.TemporaryDirectory() as directory:
        file = Path(directory) / "run.toml"
        region = f'name = "here"\nranks_per_node = {ranks}\ndevice = "{device}"\n'
        file.write_text(f"sync.every = {every}\n[[region]]\n{region}")
        run = ["run", str(file), "--dir", f"{directory}/run", "--", sys.executable, *sys.argv]
        environment = os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
        sys.exit(subprocess.call([sys.executable, "-m", "farsync", *run], env=environment))


def time_in_turns(
    steps: dict[str, Callable[[], None]],
    turns: int,
    before: Callable[[], object],
    rehearse: bool = False,
) -> dict[str, list[float]]:
    """Each step's seconds in each turn. The order rotates, and `before` is not timed.

    With `rehearse`, each timed step follows an untimed one of its own kind, as in training. Else it
    pays for the page faults that its neighbour's use of the heap leaves behind.
    """
    names = list(steps)
    seconds: dict[str, list[float]] = {name: [] for name in names}
    for turn in range(-3, turns):
        for name in names[turn % len(names) :] + names[: turn % len(names)]:
            if rehearse:
                steps[name]()
            before()
            start = time.perf_counter()
            steps[name]()
            if turn >= 0:
                seconds[name].append(time.perf_counter() - start)
    return seconds


class Stopwatch:
    """Times stretches of work. On a GPU they are its current stream's, and nothing waits for it."""

    def __init__(self, device: torch.device) -> None:
        self._on_gpu = device.type == "cuda"
        self._laps: list[tuple[Any, Any]] = []

    @contextlib.contextmanager
    def lap(self) -> Iterator[None]:
        start = self._mark()
        yield
        self._laps.append((start, self._mark()))

    def seconds(self) -> list[float]:
        if not self._on_gpu:
            return [end - start for start, end in self._laps]
        torch.cuda.synchronize()
        return [start.elapsed_time(end) / 1e3 for start, end in self._laps]

    def _mark(self) -> object:
        if not self._on_gpu:
            return time.perf_counter()
        event = torch.cuda.Event(enable_timing=True)  # type: ignore[no-untyped-call]
        return torch.cuda.current_stream().record_event(event)


def spread(values: list[float], scale: float = 1) -> str:
    low, middle, high = (scale * each for each in statistics.quantiles(values, n=4))
    return f"{middle:.3g} (quartiles {low:.3g} to {high:.3g})"
