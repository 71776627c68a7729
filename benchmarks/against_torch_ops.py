"""The int4 offer and adoption, written in PyTorch's operations, against farsync's kernels.

    python benchmarks/against_torch_ops.py [--device cpu] [--values 1000000000] [--json FILE]

Both do the same work, the digest included, and the tests hold these functions to farsync's bits.
PyTorch gets the easiest case: one flat fp32 tensor, changed in place wherever it can be. farsync's
times are those of `farsync bench gpu`, or on a CPU of `farsync bench codec`, run just before.
"""

import argparse
import json
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import torch
from pairs import Stopwatch
from torch import Tensor

BLOCK = 256
MIX = 0.5
TURNS = 5


def offer(weights: Tensor, anchor: Tensor) -> tuple[Tensor, Tensor]:
    """The codes, and each block's step."""
    delta = (weights - anchor).view(-1, BLOCK)
    largest = torch.linalg.vector_norm(delta, torch.inf, dim=1, keepdim=True)
    step = (largest / 7).view(torch.int32).bitwise_and_(-0x8000).view(torch.float32)
    levels = delta.mul_(step.reciprocal().nan_to_num_(posinf=0)).round_().to(torch.int8)
    low, high = levels.chunk(2, dim=1)
    return (low & 15).bitwise_or_(high << 4), step


def adopt(weights: Tensor, anchor: Tensor, codes: Tensor, step: Tensor, keys: Tensor) -> Tensor:
    """Returns the new anchor's digest, as a signed number."""
    blocks = anchor.view(-1, BLOCK)
    blocks.addcmul_(torch.cat([(codes << 4) >> 4, codes >> 4], dim=1), step)
    weights.lerp_(anchor, 1 - MIX)
    sums = blocks.view(torch.uint32).long().mul_(shifted(keys[:BLOCK], 32) | 1).sum(dim=1)
    return scramble(sums + keys[: len(sums)]).sum()


def keys_for(values: int, device: torch.device) -> Tensor:
    numbers = torch.arange(max(values // BLOCK, BLOCK), device=device)
    return scramble(numbers + signed(0x9E3779B97F4A7C15))


def scramble(x: Tensor) -> Tensor:
    x = (x ^ shifted(x, 30)) * signed(0xBF58476D1CE4E5B9)
    x = (x ^ shifted(x, 27)) * signed(0x94D049BB133111EB)
    return x ^ shifted(x, 31)


def shifted(x: Tensor, bits: int) -> Tensor:
    return (x >> bits) & ((1 << 64 - bits) - 1)


def signed(number: int) -> int:
    return number - (1 << 64)


def best_seconds(device: torch.device, work: Callable[[], object]) -> float:
    stopwatch = Stopwatch(device)
    for _ in range(TURNS + 1):  # The first fills the allocator's cache.
        with stopwatch.lap():
            work()
    return min(stopwatch.seconds())


def time_torch(device: torch.device, values: int) -> dict[str, float]:
    anchor = torch.randn(values, device=device)
    weights = torch.randn_like(anchor).mul_(0.01).add_(anchor)
    codes, step = offer(weights, anchor)
    keys = keys_for(values, device)
    return {
        "offer": best_seconds(device, lambda: offer(weights, anchor)),
        "adopt": best_seconds(device, lambda: adopt(weights, anchor, codes, step, keys)),
    }


def time_farsync(device: torch.device, values: int) -> dict[str, float]:
    name = "gpu" if device.type == "cuda" else "codec"
    command = [sys.executable, "-m", "farsync", "bench", name, "--json", "--values", str(values)]
    done = subprocess.run(command, stdout=subprocess.PIPE)
    if done.returncode != 0:  # It has said why.
        sys.exit(done.returncode)
    row = json.loads(done.stdout)["codecs"]["int4"]
    return {work: 4 * values / (row[work] * 1e9) for work in ("offer", "adopt")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--values", type=int, default=10**9)
    parser.add_argument("--json", type=Path, help="a file for the results")
    arguments = parser.parse_args()
    if arguments.values < BLOCK:
        parser.error(f"--values must be at least {BLOCK}")
    device, values = torch.device(arguments.device), arguments.values // BLOCK * BLOCK

    torch.set_num_threads(1)  # As `bench codec` has.
    ours = time_farsync(device, values)
    theirs = time_torch(device, values)
    for seconds in (ours, theirs):
        seconds["both"] = sum(seconds.values())
    ratios = {work: theirs[work] / ours[work] for work in ours}

    print(f"{values} values on {device}\n\n        farsync, ms  PyTorch, ms  times slower")
    for work, ratio in ratios.items():
        print(f"{work:<6}{1e3 * ours[work]:13.2f}{1e3 * theirs[work]:13.2f}{ratio:14.1f}")
    if arguments.json:
        results = {"values": values, "farsync": ours, "torch": theirs, "times_slower": ratios}
        arguments.json.write_text(json.dumps(results))


if __name__ == "__main__":
    main()
