"""Memory that large gradients return to in every step.

`zero_grad()` gives gradients back to the system, so the next pass pays a page fault for every 4 KiB
of them: more than it costs to average them. A new gradient that is moved home at once leaves its
warm memory to the next one. Moving allocates nothing, since even a small block that stayed behind
would keep glibc from reusing that memory. Homes are on huge pages, for fast copies between ranks.
"""

import contextlib
import mmap
import sys
from collections.abc import Mapping

import torch
from torch import Tensor

_ALIGNMENT = 64


class Homes:
    def __init__(self, gradients: Mapping[int, tuple[torch.Size, torch.dtype]]) -> None:
        """Makes a home for each key. It takes no memory until it is used."""
        total = sum(shape.numel() * dtype.itemsize for shape, dtype in gradients.values())
        memory = mmap.mmap(-1, total + _ALIGNMENT * (len(gradients) + 1), flags=mmap.MAP_PRIVATE)
        with contextlib.suppress(OSError):  # Not every kernel has them.
            memory.madvise(mmap.MADV_HUGEPAGE)
        self._homes: dict[int, Tensor] = {}
        offset = 0
        for key, (shape, dtype) in gradients.items():
            flat = torch.frombuffer(memory, dtype=dtype, count=shape.numel(), offset=offset)
            offset += -(-flat.nbytes // _ALIGNMENT) * _ALIGNMENT
            self._homes[key] = flat.view(shape).detach()
            del flat
        self._when_vacant = {key: self._occupancy(key) for key in self._homes}

    def move_in(self, key: int, parameter: Tensor) -> None:
        """Moves a new gradient home, unless the script still holds the one that was there."""
        gradient = parameter.grad
        if key not in self._homes or gradient is None or gradient.requires_grad:
            return
        if gradient.is_contiguous() and self._occupancy(key) == self._when_vacant[key]:
            parameter.grad = self._homes[key].copy_(gradient)

    def _occupancy(self, key: int) -> tuple[int, ...]:
        """Who refers to a home or to its memory, and whether it is still the same tensor."""
        home = self._homes[key]
        views = torch._C._storage_Use_Count(home.untyped_storage()._cdata)
        return sys.getrefcount(home), home._use_count(), views, home.data_ptr(), home.requires_grad
