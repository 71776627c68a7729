"""A model that records what it trains on, and the checks that hold for every trainer."""

import itertools
from dataclasses import dataclass, field
from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch.utils.data import IterableDataset, get_worker_info

import farsync
from ranks import run_ranks


def sample(number):
    return {"numbers": torch.tensor(number)}


class Stream(IterableDataset):
    """The samples from `first` to `end`, split among the loader's workers."""

    def __init__(self, end, first=0):
        self.first, self.end = first, end

    def __iter__(self):
        worker = get_worker_info()
        offset, stride = (worker.id, worker.num_workers) if worker else (0, 1)
        return map(sample, range(self.first + offset, self.end, stride))


@dataclass
class Record:
    """What one rank did."""

    seen: list = field(default_factory=list)
    noise: list = field(default_factory=list)  # One draw from dropout's generator for each batch.
    weights: list = field(default_factory=list)  # Before each batch.
    losses: list = field(default_factory=list)
    samples: list = field(default_factory=list)  # As given to each advance().
    reports: list = field(default_factory=list)
    evaluated: list = field(default_factory=list)  # The weights in each evaluation batch.
    final: dict | None = None
    steps: int = 0


class Recorder(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(3, 2)
        self.record = Record()

    def forward(self, numbers, return_loss=True):
        inputs = torch.sin(numbers[:, None] * torch.tensor([1.0, 2.0, 3.0]))
        loss = (nn.functional.dropout(self.layer(inputs), 0.1, self.training) - 1).square().mean()
        weights = self.layer.weight.tolist()
        if self.training:
            self.record.seen += numbers.tolist()
            self.record.noise.append(torch.rand(()).item())
            self.record.weights.append(weights)
            self.record.losses.append(loss.item())
        else:
            self.record.evaluated.append(weights)
        return {"loss": loss}

    def watch(self):
        """Call it in a rank: it records what the integration tells the run."""
        advance, report = farsync.Sync.advance, farsync.Sync.report

        def recorded_advance(sync, samples):
            self.record.samples.append(samples)
            advance(sync, samples)

        def recorded_report(sync, **metrics):
            self.record.reports.append({name: float(value) for name, value in metrics.items()})
            report(sync, **metrics)

        farsync.Sync.advance, farsync.Sync.report = recorded_advance, recorded_report
        return self

    def result(self, steps):
        self.record.final = as_lists(self.state_dict())
        self.record.steps = steps
        return vars(self.record)


def check_run(run, prefix=""):
    """Checks what holds after any run. Returns the records by region and rank, and the anchor."""
    regions = [[SimpleNamespace(**result) for result in region] for region in run.results]
    everyone = list(itertools.chain(*regions))
    anchor = as_lists(farsync.load_anchor(run.directory))
    for rank in everyone:
        assert {prefix + name: value for name, value in rank.final.items()} == anchor
        assert rank.final["layer.weight"] != rank.weights[0]
        assert len(rank.samples) == rank.steps
    for one, other in itertools.combinations(everyone, 2):
        assert not set(one.noise) & set(other.noise), "two ranks have the same dropout"
    for first, *others in regions:
        assert all(other.weights == first.weights for other in others), "ranks trained alone"
    return regions, anchor


def check_disjoint(regions):
    """No sample is in two regions. Returns all that were seen."""
    seen = [{number for rank in region for number in rank.seen} for region in regions]
    assert sum(map(len, seen)) == len(set.union(*seen))
    return set.union(*seen)


def as_lists(state):
    return {name: tensor.tolist() for name, tensor in state.items()}


def refusal(function, directory, ranks=(1,)):
    """The reason for which `function` is refused in every rank, before that rank has joined."""

    def rank():
        with pytest.raises(farsync.Error) as refused:
            function()
        # The coordinator waits for the region until it has joined and finished.
        farsync.attach(nn.Linear(1, 1), [], gradients="external", auto_step=False).finish()
        return str(refused.value)

    (reason,) = set(run_ranks(rank, directory, ranks).everyone)
    return reason
