"""What a script does to its model after attaching is followed or refused, never missed."""

import copy

import pytest
import torch
from small_models import (
    OFTEN,
    assert_close,
    assert_raised,
    assert_same,
    attached,
    mlp,
    train,
    weights,
)
from torch import nn

import farsync
from ranks import run_alone, run_ranks


def with_extras():
    model = nn.Sequential(nn.BatchNorm1d(6), nn.Linear(6, 6), nn.Linear(6, 6), *mlp())
    model[2].weight = model[1].weight
    model[0].weight.requires_grad_(False)
    return model


def new_data(model, abandoned):
    for parameter in model.parameters():
        abandoned.append(parameter.data)
        parameter.data = parameter.data.clone()


def new_strides(model, abandoned):
    abandoned.append(model[3].weight.data)
    model[3].weight.data = model[3].weight.data.t().clone(memory_format=torch.contiguous_format).t()


def new_buffer(model, abandoned):
    abandoned.append(model[0].running_var)
    model[0].running_var = model[0].running_var.clone()


def there_and_back(model, abandoned):
    model.to(torch.float64).to(torch.float32)


def shared_memory(model, abandoned):
    model.share_memory()


def train_changing(change):
    torch.manual_seed(0)
    model, optimizer, sync = attached(with_extras())
    abandoned = []

    def after_step():
        change(model, abandoned)
        for tensor in abandoned:
            tensor.fill_(7)

    train(model, optimizer, sync, 7, after_step)
    with sync.anchor():
        after_step()
    after_step()
    sync.finish()
    assert all((tensor == 7).all() for tensor in abandoned)
    return weights(model)


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    directory = tmp_path_factory.mktemp("undisturbed")
    return run_ranks(lambda: train_changing(lambda *_: None), directory, (1, 1), OFTEN).everyone[0]


@pytest.mark.parametrize("move", [new_data, new_strides, new_buffer, there_and_back, shared_memory])
def test_a_tensor_that_moves_is_followed_and_its_old_memory_left_alone(tmp_path, undisturbed, move):
    run = run_ranks(lambda: train_changing(move), tmp_path, (1, 1), OFTEN)
    assert_close(undisturbed, *run.everyone)


CHANGES = {
    "unfrozen": (lambda m: m.requires_grad_(), "`0.weight` was frozen on attaching"),
    "converted": (lambda m: m[3].half(), "`3.weight` changed from cpu torch.float32"),
    "resized": (lambda m: m[0].running_var.resize_(9), "[6] to cpu torch.float32 [9]"),
    "freed": (lambda m: m[3].weight.untyped_storage().resize_(0), "its memory freed"),
    "removed": (lambda m: delattr(m[3], "bias"), "`3.bias` was replaced or removed"),
    "replaced": (
        lambda m: setattr(m[3], "bias", nn.Parameter(m[3].bias.clone())),
        "`3.bias` was replaced or removed",
    ),
    "tied": (lambda m: setattr(m[1].bias, "data", m[2].bias.data), "have come to share memory"),
    "new layer": (lambda m: m.__setitem__(3, copy.deepcopy(m[3])), "`3.weight` was added"),
    "frozen but written": (lambda m: m[0].weight.data.mul_(0.99), "`0.weight` has changed"),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_that_cannot_be_followed_fails_the_run_by_name(tmp_path, name):
    change, phrase = CHANGES[name]

    def rank():
        model, optimizer, sync = attached(with_extras())
        train(model, optimizer, sync, 3)
        change(model)
        optimizer.step()
        return "a round used the tensors"

    run = run_ranks(rank, tmp_path, [1], OFTEN, fails=True)
    assert_raised(run.everyone[0], phrase)
    assert phrase in run.log


def test_a_change_just_before_finishing_is_refused_too(tmp_path):
    def rank():
        model, optimizer, sync = attached()
        train(model, optimizer, sync, 3)
        model[2] = nn.Linear(10, 2)
        sync.finish()

    assert_raised(run_ranks(rank, tmp_path, [1], fails=True).everyone[0], "`2.weight` was added")


def test_load_state_dict_after_attaching_is_refused_and_changes_nothing():
    def script():
        model, optimizer, sync = attached()
        for module, state in [(model, mlp(1)), (model[2], mlp(1)[2])]:
            with pytest.raises(farsync.Error, match=r"before farsync.attach\(\)"):
                module.load_state_dict(state.state_dict())
        assert_same(weights(mlp()), weights(model))
        train(model, optimizer, sync, 2)
        sync.finish()
        model.load_state_dict(mlp(1).state_dict())

    run_alone(script)


def test_a_checkpoint_copied_in_after_attaching_is_not_offered(tmp_path):
    def rank():
        model, optimizer, sync = attached()
        for own, saved in zip(model.parameters(), mlp(1).parameters(), strict=True):
            own.data.copy_(saved)
        train(model, optimizer, sync, 1)

    run = run_ranks(rank, tmp_path, [1], "sync.every = 1", fails=True)
    assert_raised(run.everyone[0], "`0.weight` and most other weights", "before farsync.attach()")


def test_a_script_may_constrain_its_weights_between_steps():
    def script():
        model, optimizer, sync = attached()
        model[0].weight.data.clamp_(-0.1, 0.1)
        train(model, optimizer, sync, 5, lambda: [p.data.mul_(0.9) for p in model.parameters()])
        return sync.step

    assert run_alone(script) == 5
