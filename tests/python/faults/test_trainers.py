"""Transformers' Trainer and Lightning, when they resume and when they join late."""

import gc
import signal
import time

import lightning.pytorch as pl
import pytest
import torch
from faults import assert_ended_by, run_with_late_region, run_with_stops, undisturbed
from recorder import Recorder, Stream, sample
from small_models import OFTEN
from torch.optim import lr_scheduler
from torch.utils.data import DataLoader
from transformers import Trainer, TrainingArguments

import farsync
import farsync.lightning
import farsync.transformers
from ranks import LiveRun, run_ranks

pytestmark = pytest.mark.filterwarnings("ignore")  # Theirs, about loaders and deprecations.

STEPS = 22


def data(kind):
    """In one of two regions, six steps of two batches of two."""
    return Stream(48) if kind == "stream" else [sample(n) for n in range(48)]


class Noting(Recorder):
    """By the trainer's step: the learning rate, and the samples of its last batch."""

    def __init__(self, at, progress):
        torch.manual_seed(0)
        super().__init__()
        self._at, self._progress, self.notes = at, progress, {}

    def forward(self, numbers):
        step, optimizer = self._progress()
        self._at(step)
        self.notes[step] = optimizer.param_groups[0]["lr"], numbers.tolist()
        return super().forward(numbers)


def with_transformers(at, out, kind):
    gc.freeze()
    model = Noting(at, lambda: (trainer.state.global_step, trainer.optimizer))
    arguments = TrainingArguments(str(out), per_device_train_batch_size=2, max_steps=STEPS,
                                  gradient_accumulation_steps=2, learning_rate=0.05,
                                  disable_tqdm=True, save_strategy="no")  # fmt: skip
    trainer = Trainer(model, arguments, train_dataset=data(kind))
    farsync.transformers.attach(trainer)
    trainer.train()
    return model.notes, model.layer.weight.tolist(), trainer.state.global_step


class Module(pl.LightningModule):
    def __init__(self, at):
        super().__init__()
        self.net = Noting(at, lambda: (self.global_step, self.trainer.optimizers[0]))

    def training_step(self, batch):
        return self.net(**batch)["loss"]

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters(), lr=0.0625)
        by_step = {"scheduler": lr_scheduler.ExponentialLR(optimizer, 0.9), "interval": "step"}
        return [optimizer], [by_step, lr_scheduler.ExponentialLR(optimizer, 0.5)]


def with_lightning(at, out, kind):
    module = Module(at)
    trainer = pl.Trainer(default_root_dir=out, max_steps=STEPS, accumulate_grad_batches=2,
                         enable_progress_bar=False, enable_model_summary=False)  # fmt: skip
    farsync.lightning.attach(trainer)
    trainer.fit(module, DataLoader(data(kind), 2, shuffle=kind == "shuffled"))
    return module.net.notes, module.net.layer.weight.tolist(), trainer.global_step


@pytest.mark.parametrize(("kind", "ranks"), [("shuffled", (2, 1)), ("stream", (1, 1))])
@pytest.mark.parametrize("trainer", [with_transformers, with_lightning])
def test_a_stopped_trainer_resumes_with_the_same_bits(tmp_path, trainer, kind, ranks):
    def script(at):
        return trainer(at, tmp_path / "out", kind)

    # They stop at steps 6 and 14: at the end of an epoch, and inside one.
    settings = "sync = { every = 4, fragments = 2, overlap = 0 }"
    calm = run_with_stops(script, tmp_path, ranks, settings, [])
    resumed = run_with_stops(script, tmp_path, ranks, settings, [5, 13])
    for (notes, *end), (found, *found_end) in zip(calm, resumed, strict=True):
        assert found == {step: notes[step] for step in range(14, STEPS)}
        assert found_end == end


@pytest.mark.parametrize("kind", ["listed", "stream"])
@pytest.mark.parametrize("trainer", [with_transformers, with_lightning])
def test_a_late_trainer_has_the_runs_step_learning_rate_and_place_in_the_data(
    tmp_path, trainer, kind
):
    def script(at):
        return trainer(at, tmp_path / "out", kind)

    _, (notes, *_) = run_with_stops(script, tmp_path, (1, 1), OFTEN, [])
    (_, *end), (found, *found_end) = run_with_late_region(script, tmp_path, OFTEN, 9, 13)
    first, *rest = found
    assert (first, rest[-1], found_end) == (8, STEPS - 1, end)
    assert rest[0] > 12
    # Lightning makes the last step of the epoch that the jump leaves.
    for step in [first, *rest[trainer is with_lightning and kind == "listed" :]]:
        assert found[step] == (pytest.approx(notes[step][0]), notes[step][1])


@pytest.mark.parametrize("trainer", [with_transformers, with_lightning])
def test_a_trainer_whose_step_stands_still_trains_to_the_end(tmp_path, trainer):
    def rank():
        pause = 0.02 * farsync.place().region_index
        return trainer(lambda _: time.sleep(pause), tmp_path / "out", "listed")

    settings = 'sync = { every = 4, mode = "elastic", quorum = 2 }'
    (notes, weights, _), (_, others, _) = run_ranks(rank, tmp_path, (1, 1), settings).everyone
    assert max(notes) == STEPS - 1
    assert weights == others


def test_sigterm_drains_a_region_under_lightning(tmp_path):
    def rank():
        at = undisturbed if farsync.place().rank else lambda _: signal.raise_signal(signal.SIGTERM)
        with_lightning(at, tmp_path / "out", "listed")

    with LiveRun(tmp_path, [2], OFTEN) as run:
        assert_ended_by("Stopped", run.start(rank))
        assert "handed in its work" in run.log
