"""A run that is stopped and resumed goes on as if it had not been."""

import itertools
import random
import runpy
import sys

import numpy
import pytest
import torch
import torch.distributed as dist
from faults import Gate, assert_ended_by, run_with_stops, stop, undisturbed
from small_models import OFTEN, assert_same, batch, loss_of, mlp, own_batch, weights
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.optim import lr_scheduler
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils import _pytree

import farsync
from programs import ROOT
from ranks import LiveRun, run_alone

pytestmark = pytest.mark.filterwarnings("ignore:::torch.distributed")

STEPS = 16


class Count:
    def __init__(self):
        self.value = numpy.int64(0)

    def state_dict(self):
        return {"value": self.value}

    def load_state_dict(self, state):
        self.value = state["value"]


class Everything(nn.Module):
    """Each part of it has a different way of coming back wrong."""

    def __init__(self):
        super().__init__()
        self.body, self.norm = mlp(), nn.BatchNorm1d(6, momentum=None)
        self.own, self.unused = nn.Linear(6, 6), nn.Linear(1, 1)
        self.register_buffer("drift", torch.zeros(6), persistent=False)

    def forward(self, inputs):
        self.drift = self.drift + 0.01 * inputs.mean(0)
        return self.body(nn.functional.dropout(self.norm(self.own(inputs + self.drift)), 0.2))


def with_everything(at):
    torch.manual_seed(0)
    model, batches, seen = Everything(), Count(), Count()
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    warm, cool = (
        lr_scheduler.LinearLR(optimizer, 0.1, 1, 3),
        lr_scheduler.ExponentialLR(optimizer, 0.9),
    )
    scheduler = lr_scheduler.SequentialLR(optimizer, [warm, cool], [3])
    by_epoch = lr_scheduler.ExponentialLR(optimizer, 0.5)
    scaler = torch.amp.GradScaler("cpu", init_scale=4, growth_interval=1)
    state = {
        "lr": scheduler,
        "by epoch": by_epoch,
        "seen": seen,
        "all": nn.ModuleList([model.body]),
    }
    sync = farsync.attach(model, optimizer, scaler=scaler, total_steps=STEPS, seed=7, state=state,
                          rank_state={"loader": batches}, exclude=["own"])  # fmt: skip
    for step in sync.steps():
        at(step)
        batches.value += 1 + sync.rank
        noise = torch.rand(()) + random.random() + numpy.random.rand()
        scaler.scale(loss_of(model, batch(int(batches.value)) + noise)).backward()
        seen.value += 12
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        scheduler.step()
        if step == 9:
            by_epoch.step()
    ends = weights(model), optimizer.state_dict()["state"], scaler.get_scale(), int(seen.value)
    return (*ends, optimizer.param_groups[0]["lr"]), sync.resumed, sync.resized


def test_a_stopped_run_resumes_with_the_same_bits(tmp_path):
    settings = "sync = { every = 4, fragments = 2, overlap = 3, feedback = 0.5 }"
    calm = run_with_stops(with_everything, tmp_path, (2, 1), settings, [])
    resumed = run_with_stops(with_everything, tmp_path, (2, 1), settings, [1, 7])
    for (expected, *flags), (found, *flags_after) in zip(calm, resumed, strict=True):
        assert_same(expected, found)
        assert (flags, flags_after) == ([False, False], [True, False])


def one_cycle(at, order):
    model = mlp()
    optimizer = torch.optim.SGD(model.parameters(), momentum=0.9)
    scheduler = lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=STEPS + 1)
    by_hand = "advance" in order
    sync = farsync.attach(model, optimizer, state={"lr": scheduler}, auto_step=not by_hand)
    actions = {"optimizer": optimizer.step, "scheduler": scheduler.step, "advance": sync.advance}
    rates, fifths = {}, []
    for step in sync.steps(STEPS):
        at(step)
        loss_of(model, own_batch(sync, step)).backward()
        for action in order:
            rates[step] = (
                optimizer.param_groups[0]["lr"] if action == "optimizer" else rates.get(step)
            )
            actions[action]()
        optimizer.zero_grad()
        fifths += [sync.step] * sync.every(5)
    sync.finish()
    return rates, fifths


@pytest.mark.filterwarnings("ignore:Detected call of")
@pytest.mark.parametrize(
    "order",
    [
        ("optimizer", "scheduler"),
        ("scheduler", "optimizer"),
        ("optimizer", "scheduler", "advance"),
        ("optimizer", "advance", "scheduler"),
    ],
    ids="-".join,
)
def test_the_learning_rate_is_that_of_an_undisturbed_run(tmp_path, order):
    rates, _ = run_alone(lambda: one_cycle(undisturbed, order))
    ((found, fifths),) = run_with_stops(lambda at: one_cycle(at, order), tmp_path, [1], OFTEN, [3])
    assert found == {step: rates[step] for step in range(5, STEPS)}
    assert fifths == [6, 10, 15], "step 5 ended in Stopped, before the script could ask"


def test_a_run_that_was_stopped_at_its_last_step_finishes_on_attaching(tmp_path):
    def script(at):
        model = mlp()
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        sync = farsync.attach(model, optimizer, total_steps=5)
        start = sync.step
        for step in range(start, 5):
            at(step)
            loss_of(model, batch(step)).backward()
            optimizer.step()
        return start, sync.finished

    assert run_with_stops(script, tmp_path, [1], OFTEN, [3]) == [(5, True)]


def spread(model, way):
    """Returns what to call, its optimizer, and the data-parallel group."""
    ranks, group = farsync.place().rank_count, None
    if way != "plain":
        dist.init_process_group("gloo")
    if way == "fsdp2":
        for module in (model[0], model):
            fully_shard(module, mesh=init_device_mesh("cpu", (ranks,)))
    elif way == "tensor parallel":
        mesh = init_device_mesh("cpu", (1, ranks), mesh_dim_names=("dp", "tp"))
        parallelize_module(model, mesh["tp"], {"0": ColwiseParallel(), "2": RowwiseParallel()})
        group = mesh["dp"]
    elif way != "plain":
        model = nn.parallel.DistributedDataParallel(model)
    if way == "zero":
        return model, ZeroRedundancyOptimizer(model.parameters(), torch.optim.Adam, lr=0.01), group
    return model, torch.optim.Adam(model.parameters(), lr=0.01, foreach=False), group


def whole_state(optimizer):
    """Of the parameters that this rank steps, by their shapes."""
    state = getattr(optimizer, "optim", optimizer).state
    whole = _pytree.tree_map(
        lambda value: (value.full_tensor() if hasattr(value, "full_tensor") else value).clone(),
        list(state.values()),
    )
    return {str(each["exp_avg"].shape): each for each in whole}


@pytest.mark.parametrize(
    ("way", "before", "after"),
    [("fsdp2", 3, 2), ("tensor parallel", 2, 1), ("ddp", 2, 2), ("zero", 2, 3), ("plain", 2, 3)],
)
def test_an_optimizer_comes_back_on_any_number_of_ranks(tmp_path, way, before, after):
    def script(at):
        model, optimizer, group = spread(mlp(), way)
        loader, gradients = Count(), None if group is None else "external"
        sync = farsync.attach(model, optimizer, rank_state={"loader": loader}, gradients=gradients)
        on_attaching = whole_state(optimizer), int(loader.value), sync.resumed, sync.resized
        index, count = sync.data_shard(group)
        try:
            for step in sync.steps(8):
                at(step)
                loader.value += 1
                loss_of(model, batch(step)[index::count]).backward()
                optimizer.step()
                optimizer.zero_grad()
        except farsync.Stopped:
            torch.save(whole_state(optimizer), tmp_path / f"expected{sync.rank}.pt")
            raise
        sync.finish()
        return on_attaching

    results = run_with_stops(script, tmp_path, [before], OFTEN, [3], resumed_on=[after])
    found = {shape: each for state, *_ in results for shape, each in state.items()}
    assert len(found) == 4
    parts = [torch.load(tmp_path / f"expected{rank}.pt") for rank in range(before)]
    assert_same({shape: each for part in parts for shape, each in part.items()}, found)
    for _, *rest in results:
        assert rest == ([5, True, False] if before == after else [0, False, True])


class Precise(torch.optim.Optimizer):
    """Its momentum is of a wider type than its weights."""

    def __init__(self, parameters):
        super().__init__(parameters, {})

    @torch.no_grad()
    def step(self):
        for parameter in self.param_groups[0]["params"]:
            state = self.state[parameter]
            state["momentum"] = 0.9 * state.get("momentum", 0) + parameter.grad.float() / 3
            parameter -= 0.1 * state["momentum"]


def test_an_optimizer_keeps_its_types_and_one_that_never_stepped_stays_blank(tmp_path):
    def script(at):
        model = mlp().bfloat16()
        idle, precise = torch.optim.Adam(model[0].parameters()), Precise(model[2].parameters())
        sync = farsync.attach(model, [idle, precise])
        for step in sync.steps(8):
            at(step)
            loss_of(model, batch(step).bfloat16()).backward()
            precise.step()
            model.zero_grad()
        sync.finish()
        return idle.state_dict()["state"], precise.state_dict()["state"]

    runs = [run_with_stops(script, tmp_path, [1], OFTEN, stops) for stops in ([], [3])]
    assert_same(*runs)
    assert runs[1][0][0] == {}


class Secret:
    def state_dict(self):
        return {"object": random.Random(1)}

    def load_state_dict(self, state):
        pass


def test_a_state_that_cannot_be_loaded_says_why_and_is_still_there(tmp_path):
    def script(at, groups=1, allowed=()):
        model = mlp()
        layers = [{"params": each.parameters()} for each in ([model], model[::2])[groups - 1]]
        optimizer = torch.optim.Adam(layers)
        torch.serialization.add_safe_globals(list(allowed))
        sync = farsync.attach(model, optimizer, state={"secret": Secret()})
        for step in sync.steps(8):
            at(step)
            loss_of(model, batch(step)).backward()
            optimizer.step()
        sync.finish()
        return int(optimizer.state[model[0].bias]["step"])

    def refusal(**options):
        (raised,) = assert_ended_by("Error", run.start(lambda: script(undisturbed, **options)))
        return raised.message

    with LiveRun(tmp_path, [1], OFTEN) as run:
        stop(run, script, 3)
        run.start_coordinator()
        assert "random.Random, and loading those could run any code" in refusal()
        allowed = [random.Random]
        assert "groups of [2, 2] parameters, and had groups of [4]" in refusal(
            groups=2, allowed=allowed
        )
        (index,) = run.home.rglob(".metadata")
        good = index.read_bytes()
        index.write_bytes(b"cbuiltins\nprint\n.")
        assert ".metadata is damaged: builtins.print has no place" in refusal(allowed=allowed)
        index.write_bytes(good)
        # Its five steps, and four more from the anchor of step 4.
        assert run.start(lambda: script(undisturbed, allowed=allowed)).results() == [9]


def test_the_gpt_example_ends_alike_after_a_stop_and_a_killed_coordinator(tmp_path):
    """check_gpt.py does this at length, through `farsync run`."""
    text = tmp_path / "book.txt"
    text.write_text("".join(f"{n} times {n} is {n * n}.\n" for n in range(100)))

    def script(at):
        steps = itertools.count()
        register_optimizer_step_pre_hook(lambda *_: at(next(steps)) or None)
        sys.path.insert(0, str(ROOT / "examples/gpt"))
        sys.argv = ["train.py", str(text), "--steps=14", "--batch=2"]
        example = runpy.run_path(str(ROOT / "examples/gpt/train.py"))
        return example["sync"].stats()["digest"]

    settings = "sync = { every = 6, overlap = 3 }"
    with LiveRun(tmp_path, (2, 1), settings) as run:
        stop(run, script, 1)
        run.start_coordinator()
        gate = Gate(run)
        regions = run.start_all(lambda: script(gate.at(3)))
        gate.wait(), gate.open()
        run.coordinator.kill(), run.coordinator.wait()
        run.start_coordinator()
        found = [digest for region in regions for digest in region.results()]
    assert found == run_with_stops(script, tmp_path, (2, 1), settings, [])
