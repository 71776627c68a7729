"""The binding's bookkeeping of streams, with stand-ins for PyTorch's."""

from types import SimpleNamespace

import pytest
import torch

from farsync import _c, _cuda, _memory


class Stream:
    def __init__(self, handle):
        self.cuda_stream, self.waited_for, self.events = handle, [], []

    def wait_stream(self, other):
        self.waited_for.append(other.cuda_stream)

    def record_event(self):
        event = SimpleNamespace(reached=False)
        event.query = lambda: event.reached
        event.synchronize = lambda: setattr(event, "reached", True)
        self.events.append(event)
        return event


@pytest.fixture
def gpu(monkeypatch):
    gpu = SimpleNamespace(stream=Stream(11), device=torch.device("cuda", 3))
    monkeypatch.setattr(torch.cuda, "current_stream", lambda _device: gpu.stream)
    return gpu


def test_a_buffer_has_its_gpu_and_the_current_stream(gpu):
    tensor = SimpleNamespace(is_cuda=True, device=gpu.device, dtype=torch.bfloat16)
    tensor.data_ptr, tensor.numel = lambda: 4096, lambda: 5
    found = _memory.buffer_of(tensor)
    assert (found.device, found.device_index, found.stream) == (_c.Device.CUDA, 3, 11)


def test_a_stream_waits_for_the_others_of_its_own_pass_only(gpu):
    streams, first = _cuda.Streams(gpu.device), gpu.stream
    streams.note()
    streams.join()
    gpu.stream = Stream(12)
    streams.join()
    streams.clear()
    streams.join()
    assert (first.waited_for, gpu.stream.waited_for) == ([], [11])


def test_readings_arrive_in_order_and_are_not_waited_for(gpu, monkeypatch):
    empty = torch.empty
    monkeypatch.setattr(torch, "empty", lambda *size, pin_memory, **rest: empty(*size, **rest))
    readings = _cuda.Readings()
    for number in range(600):
        readings.start("loss", torch.tensor([[number]], dtype=torch.float16, requires_grad=True))
    gpu.stream.events[0].reached = gpu.stream.events[2].reached = True
    assert list(readings.arrived(wait=False)) == [("loss", 0)]
    readings.start("loss", torch.tensor(600))
    assert [number for _, number in readings.arrived(wait=True)] == list(range(1, 601))


def test_capturing_a_graph_is_refused_with_the_remedy(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: True)
    with pytest.raises(_cuda.Error, match=r"the step is being captured.*: do this"):
        _cuda.check_not_capturing("the step", "do this")
