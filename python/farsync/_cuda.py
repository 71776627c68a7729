"""What a model on a GPU needs: its streams in order, and a host that does not wait for it."""

import collections
from collections.abc import Iterator

import torch
from torch import Tensor

from farsync._errors import Error

_SLOTS = 256


def current_stream(device: torch.device) -> int | None:
    """As the C API takes it."""
    return int(torch.cuda.current_stream(device).cuda_stream) if device.type == "cuda" else None


def check_not_capturing(what: str, remedy: str) -> None:
    if torch.cuda.is_current_stream_capturing():
        raise Error(
            f"{what} is being captured in a CUDA graph, whose replays farsync would not hear of: "
            + remedy
        )


class Streams:
    """The streams that one backward pass has used. Each layer's is that of its forward pass."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._used: set[torch.cuda.Stream] = set()

    def note(self) -> None:
        if self._device.type == "cuda":
            self._used.add(torch.cuda.current_stream(self._device))

    def join(self) -> None:
        """Makes the current stream wait for the others. Most often there are none."""
        if self._device.type == "cuda":
            current = torch.cuda.current_stream(self._device)
            self._used.add(current)
            for stream in self._used - {current}:
                current.wait_stream(stream)

    def clear(self) -> None:
        self._used.clear()


class Readings:
    """Numbers on their way from a GPU, by name, in the order asked for."""

    def __init__(self) -> None:
        self.pending: collections.deque[tuple[str, Tensor, torch.cuda.Event]] = collections.deque()
        self._free: list[Tensor] = []

    def start(self, name: str, value: Tensor) -> None:
        if not self._free:  # Pinning memory is slow, so it is done seldom.
            room = torch.empty(_SLOTS, dtype=torch.float64, device="cpu", pin_memory=True)
            self._free = list(room.unbind())
        slot = self._free.pop().copy_(value.detach().reshape(()).double(), non_blocking=True)
        self.pending.append((name, slot, torch.cuda.current_stream(value.device).record_event()))

    def arrived(self, wait: bool) -> Iterator[tuple[str, float]]:
        while self.pending and (wait or self.pending[0][2].query()):  # type: ignore[no-untyped-call]
            name, slot, event = self.pending.popleft()
            event.synchronize()
            self._free.append(slot)
            yield name, float(slot)
