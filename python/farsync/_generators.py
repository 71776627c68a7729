"""The global random generators: Python's, PyTorch's, its GPU's, and NumPy's if that is loaded."""

import contextlib
import random
import sys
from collections.abc import Iterator
from typing import Any

import torch


def seed(value: int) -> None:
    random.seed(value)
    torch.manual_seed(value)
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed(value % 2**32)


def capture(gpu: torch.device | None = None) -> dict[str, Any]:
    states = {"python": random.getstate(), "torch": torch.get_rng_state()}
    if numpy := sys.modules.get("numpy"):
        states["numpy"] = numpy.random.get_state(legacy=False)
    if gpu is not None:
        states["cuda"] = torch.cuda.get_rng_state(gpu)
    return states


def restore(states: dict[str, Any], gpu: torch.device | None = None) -> None:
    random.setstate(states["python"])
    torch.set_rng_state(states["torch"])
    if "numpy" in states:
        sys.modules["numpy"].random.set_state(states["numpy"])
    if "cuda" in states and gpu is not None:
        torch.cuda.set_rng_state(states["cuda"], gpu)


@contextlib.contextmanager
def undisturbed() -> Iterator[None]:
    """What is drawn on the host in here is drawn again afterwards."""
    states = capture()
    try:
        yield
    finally:
        restore(states)
