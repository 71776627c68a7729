"""One step is counted for each step of the last optimizer, however it is called."""

import pytest
import torch
from small_models import (
    OFTEN,
    PLAIN,
    assert_close,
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
from torch.optim.lr_scheduler import StepLR

import farsync
from ranks import run_alone, run_ranks


class Child(torch.optim.SGD):
    def step(self, closure=None):
        return super().step(closure)


class Wrapper:
    def __init__(self, optimizer):
        self.optimizer = optimizer
        self.step, self.zero_grad = optimizer.step, optimizer.zero_grad


def groups(model):
    return torch.optim.AdamW([{"params": each.parameters()} for each in (model[0], model[2])])


def subclass(model):
    sgd(model)  # PyTorch hooks a class's step() once it has an instance.
    return Child(model.parameters(), lr=0.1)


def scheduled(model):
    return StepLR(subclass(model), 1).optimizer


def many_evaluations(model):
    return torch.optim.LBFGS(model.parameters(), max_iter=3)


def wrapped(model):
    return Wrapper(sgd(model))


@pytest.mark.parametrize("make", [groups, subclass, scheduled, many_evaluations, wrapped])
def test_each_step_counts_once(make):
    def script():
        model = mlp()
        optimizer = make(model)
        sync = farsync.attach(model, optimizer)
        scheduler = StepLR(getattr(optimizer, "optimizer", optimizer), 1)

        def closure():
            optimizer.zero_grad()
            (loss := loss_of(model, batch(0))).backward()
            return loss

        with pytest.raises(ZeroDivisionError):
            optimizer.step(lambda: 1 / 0)
        counts = []
        for _ in range(3):
            optimizer.step(closure)
            if make is not wrapped:
                scheduler.step()  # It warns, which is an error here, if it missed the step.
            counts.append(sync.step)
        return counts

    assert run_alone(script) == [1, 2, 3]


@pytest.mark.filterwarnings("ignore")
def test_a_compiled_step_counts_once():
    def script():
        model = mlp()
        optimizer = subclass(model)
        sync = farsync.attach(model, optimizer)
        step = torch.compile(optimizer.step, backend="eager")
        for _ in range(3):
            loss_of(model, batch(0)).backward()
            step()
        return sync.step

    assert run_alone(script) == 3


def train_scaled(fused, give_scaler, overflows):
    model = mlp()
    optimizer = torch.optim.AdamW(model.parameters(), fused=fused)
    scaler = torch.amp.GradScaler("cpu", init_scale=16)
    sync = farsync.attach(model, optimizer, scaler=scaler if give_scaler else None)
    counts = []
    for step in range(7):
        with torch.autocast("cpu", torch.float16):
            loss = loss_of(model, own_batch(sync, step))
        scaler.scale(loss * (torch.inf if overflows(sync, step) else 1)).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        counts.append(sync.step)
    sync.finish()
    return counts, weights(model)


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize(
    ("give_scaler", "expected"), [(True, [1, 2, 3, 4, 5, 6, 7]), (False, [0, 0, 0, 1, 2, 2, 3])]
)
def test_steps_that_a_scaler_skips_in_one_rank_of_one_region(
    tmp_path, fused, give_scaler, expected
):
    def overflows(place, step):
        return place.rank == 1 and step in (0, 1, 2, 5)

    run = run_ranks(lambda: train_scaled(fused, give_scaler, overflows), tmp_path, (2, 1), OFTEN)
    counts, models = zip(*run.everyone, strict=True)
    assert counts == (expected, expected, [1, 2, 3, 4, 5, 6, 7])
    assert_same(exported(run), *models)


def test_several_models_and_optimizers_train_as_they_do_alone(tmp_path):
    def rank():
        maker, critic = torch.nn.Linear(6, 6), mlp()
        torch.nn.init.eye_(maker.weight), torch.nn.init.zeros_(maker.bias)
        optimizers = [sgd(critic), sgd(maker)]
        sync = farsync.attach([maker, critic], optimizers)
        for step in range(5):
            inputs = own_batch(sync, step)
            critic.requires_grad_(True)
            loss_of(critic, maker(inputs).detach()).backward()
            optimizers[0].step()
            assert sync.step == step
            critic.requires_grad_(False)
            critic(maker(inputs)).mean().backward()
            optimizers[1].step()
            maker.zero_grad(), critic.zero_grad()
        sync.finish()
        return weights(torch.nn.ModuleList([maker, critic]))

    run = run_ranks(rank, tmp_path, [2], PLAIN)
    assert_close(run_alone(rank), exported(run), *run.everyone)


def test_regions_that_stop_at_different_steps_finish_with_one_anchor(tmp_path):
    def rank():
        total = 5 + 6 * farsync.place().region_index
        model, optimizer, sync = attached(total_steps=total)
        train(model, optimizer, sync, total)
        final = weights(model)  # The last step has finished the run.
        assert sync.finished
        with pytest.raises(farsync.Error, match=f"finished at step {total}"):
            optimizer.step()
        sync.finish()
        return final

    run = run_ranks(rank, tmp_path, (1, 1), OFTEN)
    assert_same(exported(run), *run.everyone)


@pytest.mark.parametrize("by_hand", [False, True])
def test_samples_weigh_a_regions_offers(tmp_path, by_hand):
    def rank():
        index = farsync.place().region_index
        model = torch.nn.ParameterList([torch.zeros(1)])
        optimizer, samples = sgd(model, lr=1), [1, 3][index]
        options = {"auto_step": False} if by_hand else {"samples_per_step": samples}
        sync = farsync.attach(model, optimizer, **options)
        (model[0] * [4, -4][index]).backward()
        optimizer.step()
        if by_hand:
            assert sync.step == 0
            sync.advance(samples=samples)
        sync.finish()
        return model[0].item()

    settings = 'sync = { every = 1, codec = "fp32" }\nouter = { lr = 1, momentum = 0 }'
    assert run_ranks(rank, tmp_path, (1, 1), settings).everyone == [2, 2]


def test_every_is_true_once_in_each_n_steps():
    def script():
        model, optimizer, sync = attached()
        assert (sync.every(3), sync.resumed, sync.resized) == (False, False, False)
        steps = []
        train(model, optimizer, sync, 10, lambda: sync.every(3) and steps.append(sync.step))
        return steps

    assert run_alone(script) == [3, 6, 9]


def test_the_anchor_is_lent_to_the_model_and_training_is_undisturbed(tmp_path):
    def rank(evaluates):
        model, optimizer, sync = attached()
        train(model, optimizer, sync, 6)
        own, anchor = weights(model), None
        if evaluates:
            with torch.autocast("cpu"):
                before = model(batch(0))
                with sync.anchor():
                    anchor = weights(model)
                    assert not torch.equal(model(batch(0)), before)  # Autocast keeps its casts.
                    model.load_state_dict(mlp(seed=5).state_dict())
                    with pytest.raises(farsync.Error, match=r"inside sync\.anchor"):
                        optimizer.step()
            assert_same(own, weights(model))
        train(model, optimizer, sync, 9)
        sync.report(loss=loss_of(model, batch(0)) * 0 + 2, **{"évaluation/top 1": 1})
        sync.finish()
        return weights(model), anchor, sync.stats()

    run = run_ranks(lambda: rank(True), tmp_path, (2, 1), OFTEN)
    finals, anchors, stats = zip(*run.everyone, strict=True)
    assert_same(*anchors)
    assert_same(run_ranks(lambda: rank(False), tmp_path, (2, 1), OFTEN).everyone[0][0], *finals)
    assert run.summary["regions"][1]["metrics"] == {"loss": 2, "évaluation/top 1": 1}
    assert stats[2]["round"] == run.summary["rounds"]
    assert min(stats[2]["bytes_sent"], stats[2]["bytes_received"]) > 0


@pytest.mark.parametrize("uses_seed", [False, True])
def test_regions_that_seed_their_data_alike_are_warned(tmp_path, uses_seed):
    def rank():
        model, optimizer, sync = attached()
        torch.manual_seed(sync.seed(7) if uses_seed else 7 + sync.rank)
        for _ in range(8):
            loss_of(model, torch.randn(4, 6)).backward()
            optimizer.step()
            optimizer.zero_grad()
        sync.finish()

    log = run_ranks(rank, tmp_path, (1, 1), OFTEN).log
    assert ("seed()" in log and "data_shard()" in log) != uses_seed
