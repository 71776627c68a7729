"""Streaming DiLoCo without compression, in plain PyTorch and one process.

It shares nothing with the C++, and follows the algorithm's statement, with its symbols:

    round r carries fragment (r - 1) mod P, and is due after step ceil(r H / P)
    region i, at the due step    offers x = w - g, and n, its samples since its last offer of it
    coordinator                  d = sum(n x) / sum(n);  m = mu m + d;  g += eta (d + mu m)
    region i, tau steps later    w = g + alpha (w - g)
"""

import itertools
import math
from dataclasses import dataclass

import torch

from .toy import BATCH, flat, loss, toy

# Layers of 2, 8 and 2 whole blocks. So for a P that divides 12, the only even fragments are equal
# ones, and most of their cuts fall inside a tensor.
WIDTHS = (16, 32, 64, 8)


@dataclass(frozen=True)
class Recipe:
    H: int
    P: int
    tau: int
    alpha: float
    ranks: tuple[int, ...]
    steps: tuple[int, ...]
    eta: float = 0.7
    mu: float = 0.7


class Region:
    def __init__(self, index, recipe):
        self.index, self.ranks, self.steps = index, recipe.ranks[index], recipe.steps[index]
        self.model, self.optimizer = toy(*WIDTHS)
        self.parameters = [parameter for _, parameter in sorted(self.model.named_parameters())]
        # One row for each fragment, in memory that the parameters share.
        self.w = flat(self.model.state_dict()).view(recipe.P, -1)
        torch.nn.utils.vector_to_parameters(self.w.view(-1), self.parameters)
        self.n = [0] * recipe.P

    def train(self, step):
        losses = [loss(self.model, self.index, rank, step) for rank in range(self.ranks)]
        torch.stack(losses).mean().backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        self.n = [n + BATCH * self.ranks for n in self.n]

    def offer(self, fragment, g):
        n, self.n[fragment] = self.n[fragment], 0
        return n, self.w[fragment] - g[fragment]


def train(recipe):
    """Returns rows: each region's weights after its last step, and then the last anchor."""
    regions = [Region(index, recipe) for index in range(len(recipe.ranks))]
    g = regions[0].w.clone()
    m = torch.zeros_like(g)
    last_weights = {}
    adoptions = {}
    r = 1

    # A region that is done goes on with the rounds, without stepping, until nobody has work left.
    for step in itertools.count(1):
        for region in regions:
            if step <= region.steps:
                region.train(step)

        if step == math.ceil(r * recipe.H / recipe.P):
            f = (r - 1) % recipe.P
            offers = [region.offer(f, g) for region in regions]
            if total := sum(n for n, _ in offers):
                d = sum(n * x for n, x in offers) / total
                m[f] = recipe.mu * m[f] + d
                g[f] += recipe.eta * (d + recipe.mu * m[f])
            adoptions[step + recipe.tau] = f
            r += 1

        if (f := adoptions.pop(step, None)) is not None:
            for region in regions:
                region.w[f] = g[f] + recipe.alpha * (region.w[f] - g[f])

        for region in regions:
            if step == region.steps:
                last_weights[region.index] = region.w.clone()
        if step >= max(recipe.steps) and not any(any(region.n) for region in regions):
            return torch.stack([*(last_weights[each.index] for each in regions), g]).flatten(1)
