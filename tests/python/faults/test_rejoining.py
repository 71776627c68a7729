"""Regions that come late, fail, go wrong or leave, while the others train."""

import datetime
import fcntl
import multiprocessing
import os
import signal
import time

import pytest
import torch
import torch.distributed as dist
from faults import Gate, assert_ended_by, crash, run_with_late_region, undisturbed
from small_models import (
    OFTEN,
    assert_same,
    attached,
    batch,
    loss_of,
    mlp,
    own_batch,
    train,
    weights,
)
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.optim import lr_scheduler

import farsync
from farsync._schedules import Schedule
from programs import wait_until
from ranks import LiveRun, run_alone, run_ranks

pytestmark = pytest.mark.filterwarnings("ignore:::torch.distributed")


def scheduled(at, total=24, follows_jumps=True):
    model = mlp()
    optimizer = torch.optim.AdamW(model.parameters())
    scheduler = lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=total)
    sync = farsync.attach(model, optimizer, total_steps=total, state={"lr": scheduler}, seed=1)
    record = {
        "state": len(optimizer.state),
        "resumed": sync.resumed,
        "drawn": torch.rand(()).item(),
    }
    rates, tenths = {}, []
    for _ in sync.steps() if follows_jumps else range(sync.step, total):
        at(step := sync.step)
        rates[step] = optimizer.param_groups[0]["lr"]
        loss_of(model, torch.randn(4, 6)).backward()
        optimizer.step()
        optimizer.zero_grad()
        scheduler.step()
        tenths += [sync.step] * sync.every(10)
    return record | {"rates": rates, "tenths": tenths, "weights": weights(model)}


def test_a_late_region_with_a_blank_optimizer_has_the_runs_step_and_learning_rate(tmp_path):
    early, *late = run_with_late_region(scheduled, tmp_path, OFTEN, 5, 11, ranks=2)
    for rank in late:
        first, second, *_ = rank["rates"]
        assert (first, rank["state"], rank["resumed"]) == (4, 0, False)
        assert second > 10
        assert rank["rates"] == {step: early["rates"][step] for step in (4, *range(second, 24))}
        assert rank["tenths"] == [second, 20]
        assert_same(early["weights"], rank["weights"])


def test_a_loop_over_a_range_ends_on_the_anchor_though_the_step_has_jumped(tmp_path):
    early, late = run_with_late_region(lambda at: scheduled(at, 12, False), tmp_path, OFTEN, 5, 11)
    assert list(late["rates"]) == [4, 12]
    assert_same(early["weights"], late["weights"])


def test_a_region_that_fails_has_its_optimizer_back_and_sees_other_data(tmp_path):
    def script(at):
        return scheduled(lambda step: at(step) or draws.write_text(repr(torch.initial_seed())))

    draws = tmp_path / "seed"
    with LiveRun(tmp_path, [1], OFTEN + "\ncheckpoint.every = 4") as run:
        assert_ended_by("OSError", run.start(lambda: script(lambda s: s == 11 and crash(s))))
        first_seed = draws.read_text()
        (again,) = run.start(lambda: script(undisturbed)).results()
        run.ended()
    assert draws.read_text() != first_seed
    assert (again["state"], again["resumed"]) == (4, False)
    rates = run_alone(lambda: scheduled(undisturbed))["rates"]
    assert again["rates"] == {step: rates[step] for step in range(10, 24)}
    assert "blank optimizer" not in run.log


@pytest.mark.parametrize("after", [True, False], ids=["in the hook", "after the scheduler"])
def test_a_scheduler_follows_a_step_that_jumps_and_stands_still(after):
    def script():
        optimizer = torch.optim.SGD(mlp().parameters(), lr=1)
        scheduler = lr_scheduler.ExponentialLR(optimizer, 0.5)
        schedule, rates = Schedule(scheduler), []
        for step in [1, 5, 5, 5, 6, 7, 7, 9, 10, 11]:
            schedule.before_update()
            rates.append(optimizer.param_groups[0]["lr"])
            optimizer.step()
            after or scheduler.step()
            schedule.count_step()
            schedule.follow(step)
            after and scheduler.step()
        return rates

    # Once the script has had its turn, that turn can no longer be taken back.
    steps = [0, 1, 5, 5, 5, 6, 7, 7, 9, 10] if after else [0, 1, 5, 6, 6, 6, 7, 8, 9, 10]
    assert run_alone(script) == [0.5**step for step in steps]


def test_in_elastic_mode_the_learning_rate_is_that_of_the_runs_step(tmp_path):
    def rank():
        slow = farsync.place().region_index == 1
        model = mlp()
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
        scheduler = lr_scheduler.LambdaLR(optimizer, lambda step: step + 1)
        sync = farsync.attach(model, optimizer, total_steps=30, state={"lr": scheduler})
        steps = []
        for _ in range(30):  # The script ends before the run's step has.
            time.sleep(0.02 * slow)
            steps.append(step := sync.step)
            loss_of(model, own_batch(sync, step)).backward()
            optimizer.step()
            assert sync.finished or sync.step > step + 1 or scheduler.last_epoch == step
            optimizer.zero_grad()
            scheduler.step()
        return steps

    run = run_ranks(rank, tmp_path, (1, 1), 'sync = { every = 4, mode = "elastic", quorum = 2 }')
    assert len(set(run.everyone[0])) < 30, "the quick region's step never stood still"


@pytest.mark.parametrize("kind", ["fused", "fsdp2", "adagrad"])
def test_a_region_that_has_gone_to_nan_is_reset_and_trains_on(tmp_path, kind):
    def rank():
        model, place = mlp(), farsync.place()
        if kind == "fsdp2" and place.region_index == 1:
            dist.init_process_group("gloo")
            fully_shard(model, mesh=init_device_mesh("cpu", (2,)))
        optimizer = torch.optim.AdamW(model.parameters(), fused=kind == "fused")
        if kind == "adagrad":
            optimizer = torch.optim.Adagrad(model.parameters(), initial_accumulator_value=0.1)
        sync = farsync.attach(model, optimizer, total_steps=16, samples_per_step=12)
        losses = []
        for step in sync.steps():
            loss = loss_of(model, own_batch(sync, step))
            (loss * (torch.nan if (place.region_index, step) == (1, 5) else 1)).backward()
            optimizer.step()
            optimizer.zero_grad()
            losses.append(loss.isfinite().item())
        return losses, int(next(iter(optimizer.state.values()))["step"]), weights(model)

    healthy, reset, _ = (run := run_ranks(rank, tmp_path, (1, 2), OFTEN)).everyone
    assert healthy[:2] == ([True] * 16, 16)
    assert reset[:2] == ([True] * 6 + [False] + [True] * 9, 9), run.log
    assert_same(healthy[2], reset[2])


def test_ranks_wait_on_the_host_for_longer_than_pytorchs_timeout(tmp_path):
    def rank(at):
        dist.init_process_group("gloo")
        model = mlp()
        brief = dist.new_group(timeout=datetime.timedelta(seconds=1))
        wrapped, optimizer, sync = attached(
            torch.nn.parallel.DistributedDataParallel(model, process_group=brief)
        )
        train(wrapped, optimizer, sync, 12, lambda: at(sync.step))
        sync.finish()
        return weights(model)

    with LiveRun(tmp_path, [2], OFTEN) as run:
        gate = Gate(run)
        region = run.start(lambda: rank(lambda step: step == 4 and (gate.hold(), dist.barrier())))
        gate.wait()
        run.coordinator.kill(), run.coordinator.wait()
        gate.open()
        time.sleep(1.5)
        run.start_coordinator()
        found = region.results()
    assert_same(*run_ranks(lambda: rank(undisturbed), tmp_path, [2], OFTEN).everyone, *found)


def test_sigterm_to_one_rank_drains_its_region_and_still_ends_a_forked_worker(tmp_path):
    def rank():
        model, optimizer, sync = attached(samples_per_step=12)
        if sync.rank == 1:
            worker = multiprocessing.get_context("fork").Process(
                target=signal.raise_signal, args=[15]
            )
            worker.start(), worker.join()
            assert worker.exitcode == -signal.SIGTERM
            os.kill(os.getpid(), signal.SIGTERM)
        with pytest.raises(farsync.Stopped, match="drained") as stopped:
            train(model, optimizer, sync, 1000)
        assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
        return stopped.value.code, weights(model)

    with LiveRun(tmp_path, [2], OFTEN) as run:
        assert [code for code, _ in run.start(rank).results()] == [0, 0]
        assert "handed in its work" in run.log
        assert list(run.home.glob("r0/state-*/trainer/region.pt"))
        assert not torch.equal(farsync.load_anchor(run.directory)["0.bias"], mlp()[0].bias)


def test_a_script_keeps_its_own_handler_and_stopped_gets_through_autograd(tmp_path):
    def rank():
        signal.signal(signal.SIGTERM, handler := lambda *_: sync.drain())
        model, optimizer, sync = attached()
        assert signal.getsignal(signal.SIGTERM) is handler
        model[0].weight.register_post_accumulate_grad_hook(lambda _: optimizer.step())
        signal.raise_signal(signal.SIGTERM)
        try:
            for step in range(100):
                loss_of(model, batch(step)).backward()
        finally:
            sync.finish()

    with LiveRun(tmp_path, [1], OFTEN) as run:
        assert_ended_by("Stopped", run.start(rank))


class Failing:
    def __init__(self, fail):
        self.state_dict = self.load_state_dict = fail


def test_a_save_that_fails_in_one_rank_is_a_warning_that_names_the_cause(tmp_path):
    def rank():
        dist.init_process_group("gloo")
        loader = Failing(lambda: {"position": 1 / (1 - dist.get_rank())})
        wrapped = torch.nn.parallel.DistributedDataParallel(mlp())
        model, optimizer, sync = attached(wrapped, rank_state={"loader": loader})
        train(model, optimizer, sync, 8)
        sync.finish()

    with LiveRun(tmp_path, [2], OFTEN + "\ncheckpoint.every = 4") as run:
        run.start(rank).results()
        run.ended()
    assert "cannot save its state: in rank 1: ZeroDivisionError" in run.log
    assert not list(run.home.glob("r0/*"))


@pytest.mark.parametrize("when", ["in the hook", "before the hook"])
def test_ctrl_c_around_a_save_is_raised_and_leaves_no_state(tmp_path, when):
    def rank():
        state = {"pressed": Failing(lambda: signal.raise_signal(signal.SIGINT))}
        model, optimizer, sync = attached(state=state if when == "in the hook" else None)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        if when == "before the hook":
            # The library writes its own part first, and this makes that raise a signal.
            signal.signal(signal.SIGIO, signal.default_int_handler)
            os.makedirs(directory := os.environ["FARSYNC_STATE_DIR"], exist_ok=True)
            fcntl.fcntl(os.open(directory, os.O_RDONLY), fcntl.F_NOTIFY, fcntl.DN_CREATE)
        train(model, optimizer, sync, 8)

    with LiveRun(tmp_path, [1], OFTEN + "\ncheckpoint.every = 4") as run:
        assert_ended_by("KeyboardInterrupt", run.start(rank))
        wait_until(lambda: "KeyboardInterrupt" in run.log)
    assert not list(run.home.glob("r0/*"))
