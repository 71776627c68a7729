"""Real fp32 runs, against torchft's own DiLoCo class with the same settings."""

import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import pytest
import torch

import farsync
from ranks import run_alone, run_ranks

from .toy import flat, loss, toy

with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # Of OpenTelemetry.
    from torchft.local_sgd import DiLoCo

TOLERANCE = 1e-5
REGIONS = 2
STEPS = 24
WIDTHS = (16, 16, 16, 16)  # A block in each layer, so that three fragments are the three layers.


class ThreadManager:
    """Stands in for torchft's Manager, which always listens on every interface.

    Each replica is a thread, and none fails.
    """

    _use_async_quorum = False

    def __init__(self, replica, tensors, barrier):
        self.replica, self.tensors, self.barrier = replica, tensors, barrier
        self.commits = 0
        self.start_quorum = self.register_state_dict_fn = Mock()
        self.allow_state_dict_read = self.disallow_state_dict_read = Mock()

    def allreduce(self, tensor, should_quantize):
        self.tensors[self.replica] = tensor.clone()
        self.barrier.wait()
        tensor.copy_(sum(self.tensors) / len(self.tensors))
        self.barrier.wait()
        return Mock()

    def should_commit(self):
        self.commits += 1
        return True

    def current_step(self):
        return self.commits


def train(model, optimizer, region):
    for step in range(STEPS):
        loss(model, region, 0, step).backward()
        optimizer.step()
        optimizer.zero_grad()
    return flat(model.state_dict())


def with_torchft(every, fragments, overlap, mix):
    tensors, barrier = [None] * REGIONS, threading.Barrier(REGIONS, timeout=60)
    toys = [toy(*WIDTHS) for _ in range(REGIONS)]

    def replica(index):
        model, optimizer = toys[index]
        parts = {1: [model], 3: [model.body, model.head, model.stem]}[fragments]
        with DiLoCo(
            ThreadManager(index, tensors, barrier),
            parts,
            optimizer,
            [torch.optim.SGD(p.parameters(), lr=0.7, momentum=0.9, nesterov=True) for p in parts],
            sync_every=every,
            fragment_sync_delay=overlap,
            fragment_update_alpha=mix,
        ):
            return train(model, optimizer, index)

    with ThreadPoolExecutor(REGIONS) as threads:
        return torch.stack(list(threads.map(replica, range(REGIONS))))


def difference(directory, every, fragments, overlap, mix, idle_steps):
    """The largest between the two, in any region's weights after the last step."""

    def region():
        model, optimizer = toy(*WIDTHS)
        sync = farsync.attach(model, optimizer)
        for _ in range(idle_steps):
            optimizer.step()  # With no gradients, this only counts.
        weights = train(model, optimizer, sync.region_index)
        sync.finish()
        return weights

    settings = f"""
        outer = {{ lr = 0.7, momentum = 0.9 }}
        [sync]
        every = {every}
        fragments = {fragments}
        overlap = {overlap}
        mix = {mix}
        codec = "fp32"
    """
    ours = torch.stack(run_ranks(region, directory, (1,) * REGIONS, settings).everyone)
    theirs = run_alone(lambda: with_torchft(every, fragments, overlap, mix))
    return (ours - theirs).abs().max().item()


# torchft sends `overlap` steps before the due step, where farsync adopts that many after it.
@pytest.mark.parametrize(
    ("every", "fragments", "overlap", "mix"),
    [(4, 1, 0, 0), (6, 3, 0, 0), (6, 3, 0, 0.5), (5, 1, 2, 0.5), (9, 3, 1, 0), (9, 3, 2, 0.25)],
)
def test_the_weights_match_after_as_many_idle_steps_as_the_overlap(
    tmp_path, record_property, every, fragments, overlap, mix
):
    largest = difference(tmp_path, every, fragments, overlap, mix, idle_steps=overlap)
    record_property("difference", largest)
    assert largest < TOLERANCE


def test_they_differ_without_those_steps(tmp_path):
    assert difference(tmp_path, 9, 3, 2, 0.25, idle_steps=0) > 100 * TOLERANCE
