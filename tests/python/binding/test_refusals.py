"""What cannot be supported is refused with the reason and the remedy, and nothing is lost."""

import copy

import pytest
import torch
from small_models import assert_raised, attached, batch, loss_of, mlp, sgd, train
from torch import nn
from torch._subclasses import FakeTensorMode

import farsync
from ranks import run_alone


def holding(tensor):
    model = mlp()
    model.extra = nn.Parameter(tensor)
    return model


def on_another_device():
    with FakeTensorMode():
        return nn.ParameterDict({"weight": torch.empty(2, device="xpu")})


def overlapping():
    model = mlp()
    model[0].bias.data = model[0].weight.data.view(-1)[5:15]
    return model


MODELS = {
    "xpu": (on_another_device, "`weight` is on xpu", "NVIDIA"),
    "meta": (lambda: nn.Linear(2, 2, device="meta"), "meta device", "materialise"),
    "lazy": (lambda: nn.LazyLinear(2), "not initialised", "forward pass"),
    "fp64": (lambda: mlp().double(), "`0.weight` is torch.float64", ".float()"),
    "complex": (lambda: holding(torch.ones(2, dtype=torch.cfloat)), "`extra`", "exclude="),
    "sparse": (lambda: holding(torch.eye(2).to_sparse()), "`extra` is sparse", "dense"),
    "expanded": (lambda: holding(torch.ones(1).expand(3)), "`extra`", "contiguous"),
    "overlapping": (overlapping, "`0.bias`", "share memory"),
    "all frozen": (lambda: mlp().requires_grad_(False), "nothing to synchronise", "unfreeze"),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_model_that_cannot_be_synchronised(name):
    make, *phrases = MODELS[name]
    assert_raised(run_alone(lambda: attached(make()), fails=True), *phrases)


def test_bad_arguments_are_named_and_leave_the_script_free_to_try_again():
    def script():
        model = mlp()
        optimizer = sgd(model)
        for options, phrase in [
            ({"model": model.parameters()}, "`model` is a generator"),
            ({"model": optimizer, "optimizer": model}, "`model` is a SGD"),
            ({"optimizer": None}, "`optimizer` is a NoneType"),
            ({"optimizer": []}, "no optimizer to count steps"),
            ({"optimizer": sgd(mlp())}, "attach its module too"),
            ({"gradients": "ddp"}, "`gradients` is 'ddp'"),
            ({"scaler": True}, "`scaler` is a bool"),
            ({"samples_per_step": 0}, "`samples_per_step` is 0"),
            ({"samples_per_step": 2**64 + 1}, "`samples_per_step` is 18446744073709551617"),
            ({"total_steps": 1.5}, "`total_steps` is 1.5"),
            ({"total_steps": "10"}, "`total_steps` is '10'"),
            ({"state": optimizer}, "`state` must be a dict"),
            ({"rank_state": {"loader": [1]}}, "load_state_dict"),
            ({"average": copy.deepcopy(model)}, "`average` must be a dict"),
            ({"average": {"ema": 3}}, "is a int"),
            ({"average": {"ema": model}}, "give it a copy"),
            ({"exclude": ["0.wieght"]}, "'0.wieght', which matches no tensor"),
            ({"exclude": [3]}, "names, patterns, tensors or modules"),
        ]:
            with pytest.raises(farsync.Error, match=phrase):
                farsync.attach(**{"model": model, "optimizer": optimizer} | options)

        scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1)
        sync = farsync.attach(model, optimizer, total_steps=1e1, state={"scheduler": scheduler})
        for call, phrase in [
            (sync.advance, "auto_step=False"),
            (lambda: sync.every(0), "`n` is 0"),
            (lambda: sync.seed(0.5), "`base` is 0.5"),
            (lambda: sync.data_shard(2), "`group` is 2"),
            (lambda: sync.report(loss=torch.ones(2)), "`loss` is not one number"),
            (lambda: sync.report(**{"a\0b": 1}), "NUL"),
        ]:
            with pytest.raises(farsync.Error, match=phrase):
                call()
        train(model, optimizer, sync, 10)
        return sync.finished

    assert run_alone(script)


def test_an_unsupported_tensor_may_be_excluded():
    def script():
        model, optimizer, sync = attached(holding(torch.eye(2).to_sparse()), exclude=["extra"])
        train(model, optimizer, sync, 2)
        return sync.step

    assert run_alone(script) == 2


class Masters(torch.optim.Optimizer):
    """Steps on fp32 copies, which it keeps in its state or in an attribute."""

    def __init__(self, model, where):
        super().__init__(model.parameters(), {})
        self.copies = {}
        if where == "attribute":
            self.copies = {p: p.detach().float().clone() for p in model.parameters()}

    @torch.no_grad()
    def step(self):
        for p in self.param_groups[0]["params"]:
            holder, key = (self.copies, p) if self.copies else (self.state[p], "master")
            p.copy_(holder.setdefault(key, p.float().clone()).sub_(p.grad, alpha=0.1))


@pytest.mark.parametrize(
    ("where", "dtype", "attaches"),
    [
        ("groups", torch.bfloat16, False),
        ("attribute", torch.bfloat16, False),
        ("state", torch.bfloat16, True),  # The copies do not exist before the first step.
        ("attribute", torch.float32, True),  # Until then they could be a record of the start.
    ],
)
def test_master_copies_are_refused_before_any_round(where, dtype, attaches):
    def script():
        model = mlp().to(dtype)
        optimizer = (
            sgd(copy.deepcopy(model).float()) if where == "groups" else Masters(model, where)
        )
        try:
            sync = None
            sync = farsync.attach(model, optimizer)
            loss_of(model, batch(0).to(dtype)).backward()
            optimizer.step()
        except farsync.Error as error:
            return str(error), sync and sync.step

    message, step = run_alone(script)
    assert "master copy" in message
    assert "torch.autocast" in message
    assert step == (0 if attaches else None)


def test_an_optimizer_may_remember_where_training_began():
    class Remembers(torch.optim.AdamW):
        def __init__(self, model):
            super().__init__(model.parameters(), lr=0)
            self.start = [each.detach().clone() for each in model.parameters()]

    def script():
        optimizer = Remembers(model := mlp())
        sync = farsync.attach(model, optimizer)
        for rate, until in [(0, 2), (1e-8, 4), (1e-2, 8)]:
            optimizer.param_groups[0]["lr"] = rate
            train(model, optimizer, sync, until)
        return sync.step

    assert run_alone(script) == 8
