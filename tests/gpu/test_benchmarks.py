"""The benchmarks that are for a GPU, on a CPU and small."""

import runpy

import pytest
import torch
from torch import nn

import farsync
from programs import ROOT
from ranks import run_ranks


@pytest.fixture
def benchmark_named(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return lambda name: runpy.run_path(ROOT / "benchmarks" / name)


def test_pytorchs_operations_do_the_same_work_as_ours(benchmark_named, tmp_path):
    ops = benchmark_named("against_torch_ops.py")
    generator = torch.Generator().manual_seed(0)
    first, delta = torch.randn(2, 4096, generator=generator)
    delta[:256] = 0

    def script():
        model = nn.ParameterList([first.clone()])
        sync = farsync.attach(model, [], auto_step=False)
        model[0].data += delta
        sync.advance()
        mixed = model[0].detach().clone()
        sync.finish()
        return mixed, model[0].detach(), sync.stats()["digest"]

    # With these, the update is the offer.
    settings = "sync = { every = 1, overlap = 0 }\nouter = { lr = 1, momentum = 0 }"
    ((mixed, final, digest),) = run_ranks(script, tmp_path, (1,), settings).everyone

    weights, anchor, keys = first + delta, first.clone(), ops["keys_for"](4096, "cpu")
    found = ops["adopt"](weights, anchor, *ops["offer"](weights, anchor), keys)
    assert torch.equal(anchor, final)
    assert int(found) % 2**64 == digest
    torch.testing.assert_close(weights, mixed)
    assert all(each > 0 for each in ops["time_torch"](torch.device("cpu"), 4096).values())
    assert all(each > 0 for each in ops["time_farsync"](torch.device("cpu"), 4096).values())


def test_the_cost_of_rounds_is_measured_over_whole_rounds(benchmark_named, tmp_path):
    cost = benchmark_named("round_cost.py")
    with torch.device("meta"):
        assert sum(p.numel() for p in cost["GPT"](cost["Size"]()).parameters()) // 10**6 == 124

    def script():
        return cost["measure"](torch.device("cpu"), cost["Size"](16, 4, 64, 1, 1, 1), periods=1)

    (found,) = run_ranks(script, tmp_path, (1,)).everyone
    assert found["rounds"] == 3
    assert 0 < found["share"] < 1
