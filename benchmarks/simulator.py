"""Holds `sim` and `tune` against real runs, a published table and the clock.

python benchmarks/simulator.py [runs] [timed] [tuned] [table] [goodput] [speed]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
BIN = ROOT / "build" / "bin"
LARGE = ROOT / "sims" / "scenarios" / "10k-gpus.toml"
PARAMETERS = 1_000_000
STEP = "20ms"

# The steps; every, fragments, overlap and codec; the link; and any further keys.
OUTAGE = "event.0.kind=outage event.0.region=eu event.0.at=1s event.0.duration=1s"
SPIKES = "event.0.kind=spike event.0.at=1s event.0.duration=1s event.0.repeat=2s event.0.rtt=400ms"
SLOW = "event.0.kind=slow event.0.at=1s event.0.duration=2s event.0.bandwidth=5Mbit/s"
BOTH = "sync.quorum=2"
ELASTIC = "sync.mode=elastic region.eu.step_time=40ms region.eu.env.STEP_TIME=40ms"
LONG_OUTAGE = "sync.timeout=1s failures.restart=0.2s " + OUTAGE.replace(
    "duration=1s", "duration=2s"
)
RUNS = [
    (50, "10 1 0 int4", "100ms 10Mbit/s", ""),
    (60, "10 2 0 fp32", "20ms 200Mbit/s", ""),
    (100, "20 1 0 int8", "150ms 50Mbit/s", ""),
    (100, "12 3 0 bf16", "26ms 300Mbit/s", ""),
    (150, "50 1 0 int4", "100ms 50Mbit/s", ""),
    (200, "100 1 0 int4", "26ms 200Mbit/s", ""),
    (60, "6 3 2 int4", "100ms 10Mbit/s", ""),
    (100, "12 4 8 int8", "50ms 15Mbit/s", ""),
    (120, "15 3 3 int4", "200ms 100Mbit/s", ""),
    (150, "30 3 3 int4", "100ms 50Mbit/s", ""),
    (150, "30 3 8 int4", "100ms 30Mbit/s", ""),
    (200, "50 5 12 int4", "100ms 50Mbit/s", ""),
    (120, "20 2 2 int4", "26ms 100Mbit/s", "region.eu.rtt=150ms region.ranks_per_node=2"),
    (120, "20 2 5 int4", "50ms 100Mbit/s", "region.eu.step_time=30ms region.eu.env.STEP_TIME=30ms"),
    (120, "20 2 2 int4", "50ms 100Mbit/s", "wan.jitter=40ms"),
    (150, "20 2 5 int4", "50ms 100Mbit/s", OUTAGE),
    (150, "20 2 5 int4", "50ms 100Mbit/s", SPIKES),
    (150, "20 2 5 int4", "50ms 100Mbit/s", SLOW),
    (200, "20 2 0 int4", "50ms 100Mbit/s", ELASTIC),
    (60, "4 2 0 int4", "300ms 20Mbit/s", ELASTIC),
]

# Streaming DiLoCo (arXiv 2501.18512), table 4: the Gbit/s that give each utilization, for 10B
# parameters and 0.8 s a step. The paper leaves out the rest. Here it is 2 replicas and bf16.
UTILIZATIONS = [0.5, 0.8, 0.9, 0.95, 0.99]
TABLE = {
    "every step": ("100 1 0 bf16", [104.8, 222.3, 222.3, 268.3, 471.5]),
    "DiLoCo": ("100 1 0 bf16", [1.7, 7.5, 16.0, 33.9, 104.8]),
    "16 fragments, overlap 1": ("100 16 1 bf16", [1.7, 3.6, 5.2, 6.2, 7.5]),
    "the same at 4 bits": ("100 16 1 int4", [0.4, 0.9, 1.4, 1.4, 1.7]),
}


def farsync(command: str, *arguments: object, keys: str = "") -> Any:
    overrides = [word for key in keys.split() for word in ("--set", key)]
    line = [str(BIN / "farsync"), command, "--json", *overrides, *map(str, arguments)]
    done = subprocess.run(line, capture_output=True, text=True)
    if done.returncode != 0:
        sys.exit(done.stderr)
    return json.loads(done.stdout)


def keys_of(sync: str, link: str) -> str:
    names = [
        "sync.every",
        "sync.fragments",
        "sync.overlap",
        "sync.codec",
        "wan.rtt",
        "wan.bandwidth",
    ]
    return " ".join(map("=".join, zip(names, f"{sync} {link}".split(), strict=True)))


class Bench:
    """Two regions, and a new directory for each real run."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.file = directory / "run.toml"
        region = '[[region]]\nname = "{}"\nenv.STEP_TIME = "{}"\n'
        model = f'[model]\nparameters = {PARAMETERS}\nstep_time = "{STEP}"\n'
        machine = f"[coordinator]\ncores = {len(os.sched_getaffinity(0))}\n"
        regions = region.format("us", STEP) + region.format("eu", STEP)
        self.file.write_text(model + machine + regions)

    def run(self, steps: int, keys: str) -> Any:
        trainer = ["--", BIN / "farsync-sleeping-trainer", PARAMETERS, steps]
        return farsync("run", self.file, "--dir", self.new_directory(), *trainer, keys=keys)

    def demo(self, steps: int, keys: str) -> Any:
        where = ["--dir", self.new_directory()]
        return farsync("demo", "--ranks", 1, "--steps", steps, *where, keys=keys)

    def sim(self, steps: int, keys: str, *arguments: object) -> Any:
        return farsync("sim", self.file, "--steps", steps, *arguments, keys=keys)

    def new_directory(self) -> str:
        return tempfile.mkdtemp(dir=self.directory)


def runs(bench: Bench) -> bool:
    """Utilization is predicted from the run file alone, and bytes from one other run."""
    recorded = {
        codec: bench.run(40, keys_of(f"8 2 1 {codec}", "10ms 500Mbit/s"))["dir"]
        for codec in {sync.split()[-1] for _, sync, _, _ in RUNS}
    }
    print(f"{'sync':14}{'link':17}{'real':>6}{'sim':>7}{'error':>8}{'bytes':>8}")
    misses, byte_misses = [], []
    for steps, sync, link, more in RUNS:
        keys = f"{keys_of(sync, link)} {more}"
        real, predicted = bench.run(steps, keys), bench.sim(steps, keys)["utilization"]
        traffic = bench.sim(steps, keys, "--from", recorded[sync.split()[-1]])["wan_bytes"]
        misses.append(predicted - real["utilization"])
        byte_misses.append(traffic / real["wan_bytes"] - 1)
        print(
            f"{sync:14}{link:17}{real['utilization']:6.3f}{predicted:7.3f}{misses[-1]:+8.3f}"
            f"{byte_misses[-1]:+8.1%}  {more.split(' ')[0]}",
            flush=True,
        )

    # A real model's deltas are not Gaussian, and its tensors are padded.
    link = "20ms 100Mbit/s"
    first, keys = bench.demo(100, keys_of("30 3 3 int4", link)), keys_of("10 2 3 int4", link)
    traffic = bench.sim(300, keys, "--from", first["dir"])["wan_bytes"]
    byte_misses.append(traffic / bench.demo(300, keys)["wan_bytes"] - 1)
    print(f"{'the demo, from a run with other settings':52}{byte_misses[-1]:+8.1%}")

    worst, worst_bytes = max(map(abs, misses)), max(map(abs, byte_misses))
    print(f"at worst: utilization {worst:.3f} (target 0.05), bytes {worst_bytes:.1%} (target 5%)")
    return bool(worst <= 0.05 and worst_bytes <= 0.05)


def timed(bench: Bench) -> bool:
    """The whole run's time, where utilization does not show it."""
    met = True
    for name, steps, sync, link, more in [
        ("a region is dropped", 400, "20 2 5 int4", "50ms 100Mbit/s", LONG_OUTAGE),
        ("and it is in the quorum", 400, "20 2 5 int4", "50ms 100Mbit/s", f"{LONG_OUTAGE} {BOTH}"),
        ("elastic", 400, "20 2 0 int4", "50ms 100Mbit/s", ELASTIC),
        ("with a quorum of both", 200, "20 2 0 int4", "50ms 100Mbit/s", f"{ELASTIC} {BOTH}"),
        ("on too slow a link", 100, "4 2 0 int4", "300ms 20Mbit/s", ELASTIC),
    ]:
        keys = f"{keys_of(sync, link)} {more}"
        real, predicted = bench.run(steps, keys)["seconds"], bench.sim(steps, keys)["seconds"]
        print(f"{name:24} real {real:5.2f} s  sim {predicted:5.2f} s", flush=True)
        met &= abs(predicted / real - 1) <= 0.1
    return met


def tuned(bench: Bench) -> bool:
    """The sleeping trainer is tuned from its run file, and the demo from a recorded run."""
    met = True
    for model, goal, rtt, bandwidth in [
        ("sleeping", 0.95, "100ms", "20Mbit/s"),
        ("sleeping", 0.95, "26ms", "200Mbit/s"),
        ("sleeping", 0.8, "200ms", "10Mbit/s"),
        ("demo", 0.95, "100ms", "5Mbit/s"),
    ]:
        keys = f"wan.rtt={rtt} wan.bandwidth={bandwidth}"
        source = ["--from", bench.demo(200, keys)["dir"]] if model == "demo" else []
        advice = farsync("tune", bench.file, "--goal", goal, *source, keys="" if source else keys)
        sync = " ".join(map(str, advice["sync"].values()))
        train = bench.demo if model == "demo" else bench.run
        real = train(500 if source else 300, keys_of(sync, f"{rtt} {bandwidth}"))["utilization"]
        print(
            f"{model:9}{rtt:>6}{bandwidth:>10}  goal {goal:.2f}  advice {sync:14}"
            f"  predicted {advice['utilization']:.3f}  real {real:.3f}",
            flush=True,
        )
        met &= real >= goal - 0.03
    return met


def table(bench: Bench) -> bool:
    """The utilization that `sim --exchange ring` gives at each of the paper's bandwidths."""
    print(f"{'':24}" + "".join(f"{each:7.2f}" for each in UTILIZATIONS))
    rows = {}
    for name, (sync, bandwidths) in TABLE.items():
        row = []
        for bandwidth in bandwidths:
            keys = keys_of(sync, f"0 {bandwidth}Gbit/s")
            keys += " model.parameters=10B model.step_time=0.8s"
            result = bench.sim(10_000, keys, "--exchange", "ring")
            row.append((result["every_step"] if name == "every step" else result)["utilization"])
        print(f"{name:24}" + "".join(f"{each:7.3f}" for each in row))
        rows[name] = row
    worst = max(abs(a - b) for a, b in zip(rows["DiLoCo"], UTILIZATIONS, strict=True))
    print(f"the DiLoCo row, at worst: {worst:.3f} (target 0.05)")
    return bool(worst <= 0.05)


def goodput(_bench: Bench) -> bool:
    """30 days of 10,240 GPUs, whose nodes fail as often as Llama 3's did."""
    met = True
    for keys in ["seed=0", "seed=1", "seed=2", "sync.mode=elastic"]:
        failing = f"{keys} failures.rate=typical failures.restart=10min"
        result = farsync("sim", LARGE, "--duration", "30d", keys=failing)
        print(
            f"{keys:18}{result['failures']:4} failures  goodput {result['goodput']:.4f}"
            f" (target 0.98)  useful {result['useful']:.4f}"
            f"  restarting whole {result['whole_restart_goodput']:.4f}",
            flush=True,
        )
        met &= result["goodput"] >= 0.98
    return met


def speed(_bench: Bench) -> bool:
    met = True
    for command, *arguments in (["sim", "--duration", "30d"], ["tune"]):
        start, cpu = time.perf_counter(), -sum(os.times()[2:4])
        result = farsync(command, LARGE, *arguments)
        seconds, cpu = time.perf_counter() - start, cpu + sum(os.times()[2:4])
        rounds = f", {result['rounds']} rounds" if command == "sim" else ""
        print(f"{command}: {seconds:.1f} s (target 10 s), {cpu:.1f} s of CPU{rounds}")
        met &= seconds < 10
    return met


def main() -> None:
    checks = {check.__name__: check for check in (runs, timed, tuned, table, goodput, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checks", nargs="*", help="by default, all of them")
    names = parser.parse_args().checks or list(checks)
    if unknown := set(names) - set(checks):
        parser.error(f"there is no check {', '.join(unknown)}, only {', '.join(checks)}")
    with tempfile.TemporaryDirectory() as directory:
        missed = [name for name in names if not checks[name](Bench(Path(directory)))]
    sys.exit(f"missed a target: {', '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
