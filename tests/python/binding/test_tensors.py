"""Each kind of tensor is synchronised as it should be, and the export is the state_dict()."""

import copy
import io
import os

import pytest
import torch
from small_models import (
    OFTEN,
    PLAIN,
    assert_close,
    assert_raised,
    assert_same,
    attached,
    batch,
    exported,
    loss_of,
    mlp,
    own_batch,
    sgd,
    train,
    weights,
)
from torch import nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

import farsync
from ranks import in_child, run_alone, run_ranks


def trained(model, steps=7, **options):
    _, optimizer, sync = attached(model, **options)
    train(model, optimizer, sync, steps)
    sync.finish()
    return weights(model)


class Odd(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.odd = nn.ParameterDict(
            {
                "empty": torch.randn(0, 3),
                "scalar": torch.randn(()),
                "single": torch.randn(1),
                "prime": torch.randn(1009),
                "transposed": torch.randn(5, 7).t(),
                "with gaps": torch.randn(9, 10)[::2, 1::3],
                "channels_last": torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last),
            }
        )
        self.module = nn.utils.parametrizations.weight_norm(nn.Linear(6, 2))  # No wrapper's.

    def forward(self, inputs):
        return self.module(inputs) + sum(each.sin().sum() for each in self.odd.values()) / 100


def test_odd_shapes_and_strides_train_as_without_farsync(tmp_path):
    def without_farsync():
        optimizer = sgd(model := Odd())
        for step in range(7):
            loss_of(model, batch(0, step)).backward()
            optimizer.step()
            optimizer.zero_grad()
        return weights(model)

    run = run_ranks(lambda: trained(Odd()), tmp_path, [3], PLAIN)
    assert_close(run_alone(without_farsync), exported(run), *run.everyone)


@pytest.mark.parametrize("by_data", [False, True])
def test_tied_weights_are_sent_once_and_stay_tied(tmp_path, by_data):
    def tied():
        model = nn.Sequential(nn.Linear(6, 6, bias=False), nn.Linear(6, 6, bias=False), mlp())
        if by_data:
            model[1].weight.data = model[0].weight.data
        else:
            model[1].weight = model[0].weight
        return model

    def rank():
        result = trained(model := tied())
        assert model[0].weight.data_ptr() == model[1].weight.data_ptr()
        return result

    run = run_ranks(rank, tmp_path, (2, 1), OFTEN)
    assert run.summary["parameters"] == 36 + 92
    (loaded := tied()).load_state_dict(exported(run))
    assert_same(weights(loaded), *run.everyone)


def on_a_frozen_base(seed):
    base = mlp(seed, width=20_000).requires_grad_(False)
    return nn.Sequential(base, nn.Linear(2, 2))


def test_a_frozen_base_is_in_no_round_even_as_part_of_an_ema(tmp_path):
    def rank():
        model = on_a_frozen_base(0)
        return trained(model, average={"ema": copy.deepcopy(model)})

    run = run_ranks(rank, tmp_path, (1, 1), OFTEN)
    assert run.summary["regions"][1]["bytes_up"] < 50_000  # The base has 720,000.
    assert_same(exported(run), *run.everyone)
    on_a_frozen_base(1).load_state_dict(exported(run, "--part", "ema"))


@pytest.mark.parametrize(
    ("make", "phrase"),
    [
        (on_a_frozen_base, "frozen tensor `0.0.bias` has other values"),
        (lambda region: mlp(width=10 + region), "`0.bias` has the shape"),
    ],
)
def test_regions_with_different_models_are_refused_by_name(tmp_path, make, phrase):
    def rank():
        wrong = os.environ["FARSYNC_REGION"] == "r1" and in_child(lambda: trained(make(1)))
        trained(make(0), steps=0)  # The run has waited for the right one.
        return [wrong]

    assert_raised(run_ranks(rank, tmp_path, timeout=30).everyone[1][0], phrase)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_short_weights_have_an_fp32_anchor_and_their_rounding_is_not_training(tmp_path, dtype):
    def rank(steps):
        model, optimizer, sync = attached(mlp().to(dtype))
        for step in range(steps):
            if step < 4:
                loss_of(model, own_batch(sync, step).to(dtype)).backward()
            optimizer.step()
            optimizer.zero_grad()
        sync.finish()
        return weights(model)

    runs = [run_ranks(lambda n=n: rank(n), tmp_path, (2, 1), PLAIN) for n in (40, 60)]
    anchor = exported(runs[0])
    rounded = {name: value.to(dtype) for name, value in anchor.items()}
    assert not torch.equal(anchor["0.weight"], rounded["0.weight"].float())
    assert_same(rounded, *runs[0].everyone)
    assert_same(anchor, exported(runs[1]))


def test_buffers_are_averaged_but_integer_and_non_finite_ones_are_left_alone(tmp_path):
    def rank():
        index = farsync.place().region_index
        model = nn.Sequential(nn.BatchNorm1d(6), mlp())
        model.register_buffer("count", torch.tensor(index))
        model.register_buffer("flags", torch.tensor([index == 0]))
        model.register_buffer("mask", torch.tensor([-torch.inf, index]))
        model.register_buffer("huge", torch.tensor([torch.finfo().min, 0]))
        model.register_buffer("table", torch.arange(3, dtype=torch.float64) / 7)
        model.register_buffer("cache", torch.ones(index + 1, dtype=torch.cfloat), persistent=False)
        model.register_buffer("level", torch.zeros(2))
        _, optimizer, sync = attached(model)
        train(model, optimizer, sync, 1)
        model.level += torch.tensor([1e-3, 1e3]) * (1 + 2 * index)
        sync.finish()
        return weights(model)

    run = run_ranks(rank, tmp_path, (2, 1), "sync.every = 4")
    first, second, other = run.everyone
    assert_same(first, second)
    assert_same(exported(run), first | {"0.num_batches_tracked": torch.tensor(0)})
    alone = {"count": torch.tensor(1), "flags": torch.tensor([False])}
    assert_same(other, first | alone | {"mask": torch.tensor([-torch.inf, 1])})
    torch.testing.assert_close(first["level"], torch.tensor([2e-3, 2e3]), rtol=1e-6, atol=0)


@pytest.mark.parametrize("form", ["module", "AveragedModel", "dict", "inside the model"])
def test_an_ema_is_averaged_and_exported(tmp_path, form):
    def rank():
        model = mlp(seed=farsync.place().region_index)
        ema = copy.deepcopy(model).requires_grad_(False)
        if form == "AveragedModel":
            ema = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(0.5))
        elif form == "dict":
            ema = ema.state_dict()
        whole = nn.ModuleList([model, ema]) if form == "inside the model" else model
        optimizer = sgd(model)
        sync = farsync.attach(whole, optimizer, average={"ema": ema})

        def update():
            if form == "AveragedModel":
                return ema.update_parameters(model)
            for name, value in model.state_dict().items():
                if form == "dict":
                    ema[name] = (ema[name] + value) / 2
                else:
                    ema.get_parameter(name).lerp_(value, 0.5)

        train(model, optimizer, sync, 7, update)
        sync.finish()
        return ema if form == "dict" else weights(getattr(ema, "module", ema))

    run = run_ranks(rank, tmp_path, (1, 1), OFTEN)
    if form == "inside the model":
        export = {name[2:]: value for name, value in exported(run).items() if name[0] == "1"}
    else:
        export = exported(run, "--part", "ema")
    assert_same(export, *run.everyone)
    assert not torch.equal(export["0.weight"], mlp()[0].weight)


@pytest.mark.parametrize(
    "exclude",
    [lambda m: ["2"], lambda m: "2.*", lambda m: [m[2]], lambda m: m[2].parameters()],
    ids=["prefix", "pattern", "module", "tensors"],
)
def test_an_excluded_tensor_is_its_regions_own(tmp_path, exclude):
    def rank():
        return trained(model := mlp(), exclude=exclude(model))

    run = run_ranks(rank, tmp_path, (2, 1), OFTEN)
    first, second, other = run.everyone
    assert_same(first, second)
    assert [name for name in first if torch.equal(first[name], other[name])] == [
        "0.weight",
        "0.bias",
    ]
    assert_same(exported(run)["2.weight"], mlp()[2].weight.detach())


def test_a_copy_of_an_attached_model_is_free_of_farsync():
    def script():
        model, _, _ = attached()
        copy.deepcopy(model).load_state_dict(mlp().state_dict())
        torch.save(model, file := io.BytesIO())
        return file.getvalue()

    saved = run_alone(script)
    assert b"farsync" not in saved
    torch.load(io.BytesIO(saved), weights_only=False).load_state_dict(mlp().state_dict())
