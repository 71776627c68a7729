"""What the portable check runs, and how it judges each part."""

import json
import math
import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
FARSYNC = ROOT / "build/bin/farsync"

# A part that is not timed runs beside the others, so each may have most of the time that is left.
UNTIMED_SECONDS = 280


@dataclass(frozen=True)
class Machine:
    gpu: str | None
    why_no_gpu: str
    torch: str | None
    nccl: str | None  # The folder of PyTorch's.
    sanitizer: str | None
    rehearsal: bool


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    target: str
    met: bool

    def __str__(self) -> str:
        return (
            f"{self.name}: {self.value:.4g} (target: {self.target}{'' if self.met else ', MISSED'})"
        )


def at_least(name: str, value: float, target: float) -> Figure:
    return Figure(name, value, f"at least {target:g}", value >= target)


def under(name: str, value: float, target: float) -> Figure:
    return Figure(name, value, f"under {target:g}", value < target)


def exactly(name: str, value: float, target: float) -> Figure:
    return Figure(name, value, f"{target:g}", value == target)


@dataclass(frozen=True)
class Part:
    """A command, run in a folder of its own, which then also holds its `stdout` and `stderr`."""

    name: str
    command: Sequence[object]
    judge: Callable[[Path], list[Figure]]
    obstacle: str = ""  # Why it must be skipped.
    limit: float = UNTIMED_SECONDS
    is_timed: bool = False
    files: dict[str, str] = field(default_factory=dict)


def all_parts(machine: Machine) -> list[Part]:
    no_gpu = "" if machine.gpu else f"there is no GPU: {machine.why_no_gpu}"
    no_torch = "" if machine.torch else f"{sys.executable} has no PyTorch"
    no_sanitizer = "" if machine.sanitizer else "compute-sanitizer is not in PATH"
    tests = {
        name: [ROOT / "build" / program, *arguments]
        for name, (program, *arguments) in json_in(ROOT / "portable/gpu_tests.json").items()
    }
    kernel_tests = {name: command for name, command in tests.items() if "nccl" not in name}
    bench = [FARSYNC, "bench", "gpu", "--json", "--values", "1B"]
    simd = [ROOT / "build/tests/bin/compression_test", "--source-file=*simd_test.cpp"]
    demo = [FARSYNC, "demo", "--json", "--dir", "run", "--steps", "60", "--set", "wan.rtt=1ms"]

    return [
        Part("bench-gpu", bench, judge_bench, no_gpu, limit=40, is_timed=True),
        *(Part(f"test-{name}", command, judge_cases, no_gpu) for name, command in tests.items()),
        *(
            Part(
                f"{tool}-{name}",
                [machine.sanitizer or "", "--tool", tool, "--error-exitcode", "1", *command],
                judge_sanitizer,
                no_gpu or no_sanitizer,
            )
            for tool in ("racecheck", "memcheck")
            for name, command in kernel_tests.items()
        ),
        *torch_parts(machine.rehearsal, no_torch or ("" if machine.rehearsal else no_gpu)),
        Part("cpu-kernels", simd, judge_cases),
        Part("cpu-demo", demo, judge_digests),
        gpt_run("cpu-gpt", ("cpu", "cpu"), no_torch),
    ]


def torch_parts(rehearsal: bool, obstacle: str) -> list[Part]:
    device = "cpu" if rehearsal else "cuda"

    def benchmark(script: str, *small: str) -> list[str | Path]:
        options = ["--device", device, "--json", "figures.json", *(small if rehearsal else ())]
        return [sys.executable, ROOT / "benchmarks" / script, *options]

    # A rehearsal shows that the figures can be had. Their targets are for a GPU.
    def judge_ops(folder: Path) -> list[Figure]:
        ratio = json_in(folder / "figures.json")["times_slower"]["both"]
        return [at_least("PyTorch's time over ours", ratio, 0 if rehearsal else 5)]

    def judge_rounds(folder: Path) -> list[Figure]:
        share = json_in(folder / "figures.json")["share"]
        return [under("% of the stream in rounds", 100 * share, 100 if rehearsal else 1)]

    ops = benchmark("against_torch_ops.py", "--values", "1000000")
    rounds = benchmark("round_cost.py", "--small")
    binding = [sys.executable, ROOT / "tests/gpu/test_binding.py", "-v", f"On{device.title()}"]
    return [
        Part("torch-operations", ops, judge_ops, obstacle, limit=60, is_timed=True),
        Part("round-cost", rounds, judge_rounds, obstacle, limit=90, is_timed=True),
        Part("test-binding", binding, judge_unittest, obstacle),
        gpt_run("gpt", (device, device), obstacle),
        gpt_run("cpu-beside-gpu", ("cpu", device), obstacle),
    ]


def gpt_run(name: str, devices: tuple[str, str], obstacle: str) -> Part:
    """The example with its own run file, but for one rank a region, so that one GPU will do."""
    example = ROOT / "examples/gpt"
    settings = ["region.ranks_per_node=1"] + [
        f"region.{region}.device={device}"
        for region, device in zip(("us-central1", "europe-west4"), devices, strict=True)
    ]
    run = [FARSYNC, "run", example / "run.toml", "--json", "--dir", "run"]
    script = [sys.executable, example / "train.py", "text", "--steps", "100"]
    command = [*run, *(f"--set={setting}" for setting in settings), "--", *script]
    text = "".join(f"{n} times {n} is {n * n}.\n" for n in range(500))
    return Part(name, command, judge_gpt, obstacle, files={"text": text})


def json_in(path: Path) -> Any:
    return json.loads(path.read_text())


def numbers(pattern: str, path: Path) -> list[float]:
    found = re.findall(pattern, path.read_text(errors="replace"))
    if not found:
        raise ValueError(f"{path.name} has no {pattern}")
    return list(map(float, found))


def judge_bench(folder: Path) -> list[Figure]:
    row = json_in(folder / "stdout")["codecs"]["int4"]
    return [
        at_least(f"{work}, % of a copy's bandwidth", 100 * row[f"{work}_ratio"], 80)
        for work in ("offer", "adopt", "offer_bf16", "adopt_bf16")
    ]


def judge_cases(folder: Path) -> list[Figure]:
    passed = numbers(r"test cases: *\d+ \| *(\d+) passed", folder / "stdout")[-1]
    return [at_least("cases passed", passed, 1)]


def judge_unittest(folder: Path) -> list[Figure]:
    """A case is skipped if the machine lacks the trainer that it is about."""
    verdicts = re.findall(r"(?m)^OK(?: \(skipped=(\d+)\))?$", (folder / "stderr").read_text())
    ran, skipped = numbers(r"Ran (\d+) test", folder / "stderr")[-1], int(verdicts[-1] or 0)
    return [at_least(f"cases passed, beside {skipped} skipped", ran - skipped, 1)]


def judge_sanitizer(folder: Path) -> list[Figure]:
    findings = numbers(r"(?:ERROR|RACECHECK) SUMMARY: (\d+)", folder / "stdout")
    return [exactly("findings", sum(findings), 0), *judge_cases(folder)]


def judge_digests(folder: Path) -> list[Figure]:
    digests = {int(region["digest"], 16) for region in json_in(folder / "stdout")["regions"]}
    return [exactly("digests among the regions", len(digests), 1)]


def judge_gpt(folder: Path) -> list[Figure]:
    """It must halve an untrained model's loss."""
    losses = numbers(r"held-out loss: (\S+)", folder / "stderr")
    loss = math.inf if any(map(math.isnan, losses)) else max(losses)
    return [*judge_digests(folder), under("held-out loss", loss, round(math.log(256) / 2, 2))]
