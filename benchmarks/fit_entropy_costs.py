"""Fits the table in compression/rules/entropy.h, and shows how other distributions fare under it.

    python benchmarks/fit_entropy_costs.py

A bin's cost is how much longer its levels' codes are than zero's, if values follow Student's t.
The allowance is then set so that Gaussian blocks come out at the budget.
"""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]

BUDGETS = [0.25, 0.375, 0.5, 0.75, 1, 1.5, 2, 2.5, 3, 4]
BLOCK, BLOCKS = 256, 1200
SCALE_BITS = 4.5  # Once packed, a scale takes from 3 bits, among blocks that are alike, to 7.
UNITS_IN_BIT = 12
STEPS = 60


def entropy(levels: Floats) -> float:
    shares = np.unique(levels, return_counts=True)[1] / levels.size
    return float(-(shares * np.log2(shares)).sum())


def keys_of(values: Floats) -> Ints:
    return np.abs(values).astype(np.float32).view(np.int32).astype(np.int64) >> 20


def value_of(keys: Ints) -> Floats:
    return (keys << 20).astype(np.int32).view(np.float32).astype(np.float64)


def bins_of(grades: Ints) -> Ints:
    return np.array((grades.clip(min=0) + 3) // 4, np.int64)


def costs_for(bits: float, values: Floats) -> Ints:
    """Of each bin, at the step that gives `values` so many bits of entropy."""
    low, high = 1e-3, 1e2
    for _ in range(18):
        step = (low * high) ** 0.5
        low, high = (step, high) if entropy(np.rint(values / step)) > bits else (low, step)
    levels = np.rint(np.abs(values) / step).astype(np.int64)
    counts = np.bincount(levels)
    lengths = np.log2(counts[0] / counts[levels]) + (levels > 0)
    bins = bins_of(np.floor(8 * np.log2(2 * np.abs(values) / step)).astype(np.int64) + 1)
    costs = [0.0]
    for each in range(1, 16):
        seen = lengths[bins == each]
        costs.append(seen.mean() if seen.size > 20 else costs[-1] + 1.5)
    return np.array(np.rint(UNITS_IN_BIT * np.maximum.accumulate(costs)).clip(max=255), np.int64)


class Blocks:
    """The rule itself, on many blocks at once."""

    def __init__(self, values: Floats, costs: Ints) -> None:
        self.values = values
        self.dither = np.arange(BLOCKS)[:, None] % 8 * costs[1] // 8
        keys = keys_of(values)
        self.base = keys.max(axis=1, keepdims=True) - STEPS
        by_step = [costs[bins_of(keys - self.base - j)].sum(axis=1) for j in range(STEPS)]
        self.costs = np.stack(by_step, axis=1)

    def bits(self, allowance: int) -> float:
        nearest = np.abs(self.costs - allowance - self.dither).argmin(axis=1, keepdims=True)
        return (
            entropy(np.rint(self.values / value_of(self.base + nearest + 9))) + SCALE_BITS / BLOCK
        )


def main() -> None:
    random = np.random.default_rng(1)
    shape = (BLOCKS, BLOCK)
    scales = 2 ** random.uniform(0, 1, (BLOCKS, 1))
    samples = {
        "Gaussian": random.normal(size=shape),
        "Laplace": random.laplace(size=shape),
        "t(3)": random.standard_t(3, shape),
        "uneven rows": random.normal(size=shape)
        * np.exp(0.7 * random.normal(size=(BLOCKS, 4))).repeat(BLOCK // 4, axis=1),
    }
    model = random.standard_t(6, 200_000)
    for bits in BUDGETS:
        costs = costs_for(bits - SCALE_BITS / BLOCK, model)
        blocks = {name: Blocks(scales * values, costs) for name, values in samples.items()}
        low, high = 0, 1 << 13
        while high - low > 1:
            middle = (low + high) // 2
            over = blocks["Gaussian"].bits(middle) > bits
            low, high = (low, middle) if over else (middle, high)
        misses = ", ".join(f"{name} {b.bits(low) / bits - 1:+.1%}" for name, b in blocks.items())
        print(f"{{{round(bits * BLOCK)}, {low}, {{{', '.join(map(str, costs))}}}}},  // {misses}")


if __name__ == "__main__":
    main()
