"""A 2-rank step with the agent averaging gradients, against DDP on gloo: 25M parameters.

    python benchmarks/against_ddp.py [--model mlp|transformer] [--turns 12]

The same two processes train equal models in turns. DDP runs in several settings, and the
comparison is with the fastest. The batch is small, so that averaging is much of a step.
"""

import argparse
import statistics
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from pairs import run_as_region, spread, time_in_turns
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import farsync

WIDTH = 512


def mlp() -> nn.Module:
    return nn.Sequential(*(nn.Linear(WIDTH, WIDTH) for _ in range(96)))


def transformer() -> nn.Module:
    layers = (nn.TransformerEncoderLayer(WIDTH, 8, dropout=0, norm_first=True) for _ in range(8))
    return nn.Sequential(*layers)


def trainer(
    model: nn.Module, set_to_none: bool = True
) -> tuple[torch.optim.Optimizer, Callable[[], None]]:
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-6, fused=True)
    inputs = torch.randn(8, WIDTH)

    def step() -> None:
        model(inputs).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad(set_to_none)

    return optimizer, step


def main() -> None:
    models = {"mlp": mlp, "transformer": transformer}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=models, default="transformer")
    parser.add_argument("--turns", type=int, default=12)
    arguments = parser.parse_args()
    make = models[arguments.model]
    torch.set_flush_denormal(True)  # A deep MLP's gradients vanish, and denormals are slow.

    dist.init_process_group("gloo")
    optimizer, step = trainer(model := make())
    sync = farsync.attach(model, optimizer, gradients="agent")
    steps = {"agent": step, "no averaging": trainer(make())[1]}
    best: dict[str, Any] = {"gradient_as_bucket_view": True, "static_graph": True}
    for megabytes in (5, 25, 100):
        for set_to_none in (True, False):
            ddp = DistributedDataParallel(make(), bucket_cap_mb=megabytes, **best)
            name = f"DDP, {megabytes} MB buckets, set_to_none={set_to_none}"
            steps[name] = trainer(ddp, set_to_none)[1]
    seconds = time_in_turns(steps, arguments.turns, dist.barrier, rehearse=True)
    sync.finish()
    dist.destroy_process_group()

    if sync.is_main:
        print(f"{sum(p.numel() for p in model.parameters()):,} parameters; a step's median in ms")
        for name, values in seconds.items():
            print(f"  {name:<40}{spread(values, 1e3)}")
        rival = min((v for k, v in seconds.items() if k.startswith("DDP")), key=statistics.median)
        ratios = [ours / theirs for ours, theirs in zip(seconds["agent"], rival, strict=True)]
        print(f"agent / fastest DDP: {spread(ratios)}")


if __name__ == "__main__":
    run_as_region(main, ranks=2)
