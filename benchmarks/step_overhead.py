"""The time that attaching adds to a step with no round due: 500 tensors, external gradients.

    python benchmarks/step_overhead.py [--frozen 250] [--turns 1100]

Two equal models take turns, and one is attached. With external gradients farsync acts only inside
optimizer.step(), so that is what is timed, around an update that does nothing: the real update's
jitter would hide the difference. A real forward pass, backward pass and update come before each, so
that the caches are as cold as in training.
"""

import argparse
import statistics

import torch
from pairs import run_as_region, spread, time_in_turns
from torch import nn

import farsync

TENSORS = 500


class Idle(torch.optim.Optimizer):
    def step(self) -> None:  # type: ignore[override]
        pass


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frozen", type=int, default=0, help="how many of the tensors are frozen")
    parser.add_argument("--turns", type=int, default=1100, help="1,024 reach the periodic audit")
    arguments = parser.parse_args()

    plain, attached, busy = (
        nn.Sequential(*(nn.Linear(32, 32) for _ in range(TENSORS // 2))) for _ in range(3)
    )
    for parameter in list(attached.parameters())[: arguments.frozen]:
        parameter.requires_grad_(False)
    optimizers = {
        "plain": Idle(plain.parameters(), {}),
        "attached": Idle(attached.parameters(), {}),
    }
    sync = farsync.attach(attached, optimizers["attached"], gradients="external")
    update = torch.optim.SGD(busy.parameters())

    def rest_of_the_step() -> None:
        busy(torch.ones(8, 32)).sum().backward()
        update.step()
        update.zero_grad()

    steps = {name: optimizer.step for name, optimizer in optimizers.items()}
    seconds = time_in_turns(dict(steps), arguments.turns, rest_of_the_step)
    sync.finish()

    added = [a - p for a, p in zip(seconds["attached"], seconds["plain"], strict=True)]
    print(f"added to a step: median {spread(added, 1e6)} us")
    for name, value in {"median": statistics.median(added), "mean": statistics.mean(added)}.items():
        print(f"share of a 10 ms step, by the {name}: {value / 0.010:.2%}")


if __name__ == "__main__":
    run_as_region(main, ranks=1)
