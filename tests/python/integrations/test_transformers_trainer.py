"""farsync.transformers.attach, on the real Trainer."""

import copy
import gc

import pytest
import torch
from recorder import Recorder, Stream, as_lists, check_disjoint, check_run, refusal, sample
from safetensors.torch import load_file
from torch.utils.data import DataLoader
from transformers import EarlyStoppingCallback, Trainer, TrainerCallback, TrainingArguments

import farsync
import farsync.transformers
from ranks import run_alone, run_ranks

pytestmark = pytest.mark.filterwarnings("ignore:.*pin_memory")

SETTINGS = "sync.every = 3"


def make_trainer(out, data=48, kind=Trainer, **arguments):
    gc.freeze()  # The Trainer collects garbage, which in a fork would copy the whole heap.
    torch.manual_seed(0)
    defaults = {"per_device_train_batch_size": 2, "learning_rate": 0.05, "disable_tqdm": True}
    return kind(
        Recorder().watch(),
        TrainingArguments(str(out), **defaults | arguments),
        train_dataset=[sample(n) for n in range(data)] if isinstance(data, int) else data,
        eval_dataset=[sample(n) for n in range(4)],
    )


def train(trainer, *callbacks, **options):
    farsync.transformers.attach(trainer, **options)
    for callback in callbacks:
        trainer.add_callback(callback)
    trainer.train()
    trainer.save_model()
    return trainer.model.result(trainer.state.global_step)


def check_saved(out, regions, anchor):
    assert sorted(path.name for path in out.iterdir()) == [f"r{n}" for n in range(len(regions))]
    for index, region in enumerate(regions):
        for place in ("", f"checkpoint-{region[0].steps}"):
            assert as_lists(load_file(out / f"r{index}" / place / "model.safetensors")) == anchor


@pytest.mark.parametrize("use_cpu", [False, True])
def test_an_epoch_is_one_pass_by_all_regions_together(tmp_path, use_cpu):
    def rank():
        arguments = {"num_train_epochs": 2, "gradient_accumulation_steps": 4, "use_cpu": use_cpu}
        return train(make_trainer(tmp_path / "out", save_strategy="epoch", **arguments))

    regions, anchor = check_run(run_ranks(rank, tmp_path, (2, 1), SETTINGS))
    (first, second), (other,) = regions
    assert check_disjoint(regions) == set(range(48))
    assert sorted(first.seen[:12] + second.seen[:12] + other.seen[:24]) == list(range(48))
    assert other.seen[:24] != other.seen[24:], "each epoch has its own order"
    assert first.samples == [16, 8, 16, 8]
    assert other.samples == [8] * 6
    assert other.reports[0] == {"loss": pytest.approx(sum(other.losses[:4]) / 4)}
    check_saved(tmp_path / "out", regions, anchor)


@pytest.mark.parametrize(
    ("arguments", "samples"),
    [
        ({}, 4),
        ({"accelerator_config": {"dispatch_batches": False}}, 4),
        ({"accelerator_config": {"split_batches": True}}, 2),
        ({"dataloader_num_workers": 2}, 4),
    ],
    ids=["dispatched", "read by each rank", "split batches", "workers"],
)
def test_a_stream_is_split(tmp_path, arguments, samples):
    def rank():
        return train(make_trainer(tmp_path / "out", Stream(1000), max_steps=7, **arguments))

    regions, anchor = check_run(run_ranks(rank, tmp_path, (2, 1), SETTINGS))
    assert len(check_disjoint(regions)) == 7 * (samples + 2)
    assert [region[0].samples for region in regions] == [[samples] * 7, [2] * 7]
    check_saved(tmp_path / "out", regions, anchor)


def test_regions_with_shares_of_unequal_length_finish_together(tmp_path):
    def rank():
        arguments = {"num_train_epochs": 1, "eval_strategy": "epoch"}
        return train(make_trainer(tmp_path / "out", 19, **arguments))

    regions, anchor = check_run(run_ranks(rank, tmp_path, (1, 1, 1), SETTINGS))
    assert check_disjoint(regions) == set(range(19))
    assert sorted(rank.steps for (rank,) in regions) == [3, 3, 4]
    for (rank,) in regions:
        assert rank.evaluated == [anchor["layer.weight"]]
        assert rank.reports[-1].keys() == {"eval_loss"}
    check_saved(tmp_path / "out", regions, anchor)


@pytest.mark.parametrize(
    "event", ["on_step_begin", "on_step_end", "on_log", "on_evaluate", "on_save", "on_epoch_end"]
)
def test_a_region_that_stops_early_saves_the_anchor(tmp_path, event):
    def stop(self, args, state, control, **_):
        if farsync.place().region_index == 1 and state.global_step >= 4:
            control.should_training_stop = True

    def rank():
        every = {"save_steps": 2, "logging_steps": 2, "eval_steps": 2, "eval_strategy": "steps"}
        trainer = make_trainer(tmp_path / "out", 16, max_steps=9, **every)
        return train(trainer, type("Stop", (TrainerCallback,), {event: stop}))

    regions, anchor = check_run(run_ranks(rank, tmp_path, (1, 1), SETTINGS))
    assert [rank.steps for (rank,) in regions] == [9, 5 if event == "on_step_begin" else 4]
    check_saved(tmp_path / "out", regions, anchor)


def test_early_stopping_works_without_loading_the_best_model(tmp_path):
    def rank():
        every = {"eval_steps": 2, "save_steps": 2, "eval_strategy": "steps"}
        trainer = make_trainer(tmp_path / "out", metric_for_best_model="loss", **every)
        return train(trainer, EarlyStoppingCallback(early_stopping_threshold=100))

    regions, anchor = check_run(run_ranks(rank, tmp_path, (2, 1), SETTINGS))
    assert [region[0].steps for region in regions] == [4, 4]
    check_saved(tmp_path / "out", regions, anchor)


def test_a_step_that_the_loss_scaler_skips_in_one_region_counts(tmp_path):
    class Overflow(TrainerCallback):
        def on_pre_optimizer_step(self, args, state, control, model, **_):
            if farsync.place().region_index == 1 and state.global_step == 2:
                model.layer.weight.grad.fill_(torch.inf)

    def rank():
        trainer = make_trainer(tmp_path / "out", max_steps=6, max_grad_norm=0)
        trainer.accelerator.scaler = torch.amp.GradScaler("cpu")
        return train(trainer, Overflow)

    regions, _ = check_run(run_ranks(rank, tmp_path, (1, 1), "sync.every = 30"))
    (healthy,), (skipping,) = regions
    assert skipping.weights[2] == skipping.weights[3]
    assert healthy.weights[2] != healthy.weights[3]
    assert healthy.steps == skipping.steps == 6


def test_options_reach_the_run_and_regions_may_bring_their_own_data(tmp_path):
    def rank():
        place = farsync.place()
        data = [sample(100 * place.region_index + n) for n in range(8)]
        trainer = make_trainer(tmp_path / "out" / place.region, data, num_train_epochs=1)
        ema = copy.deepcopy(trainer.model.layer).requires_grad_(False)
        ema.bias.zero_()
        attached = farsync.transformers.attach(
            trainer, shard_data=False, average={"ema": ema}, exclude=["*.bias"], samples_per_step=7
        )

        class Nudge(TrainerCallback):
            def on_step_begin(self, *_, **__):
                ema.weight += place.region_index

        trainer.add_callback(Nudge)
        trainer.train()
        return trainer.model.result(attached.sync.step) | {"ema": ema.weight.tolist()}

    first, second = run_ranks(rank, tmp_path, (1, 1), SETTINGS).everyone
    assert sorted(second["seen"]) == list(range(100, 108))
    assert first["samples"] == [7] * first["steps"] == [7] * 4
    assert first["ema"] == second["ema"]
    assert first["final"]["layer.weight"] == second["final"]["layer.weight"]
    assert first["final"]["layer.bias"] != second["final"]["layer.bias"]
    assert (tmp_path / "out" / "r1" / "checkpoint-4").is_dir()


def test_alone_the_line_changes_nothing(tmp_path):
    def script(attached):
        arguments = {"eval_strategy": "epoch", "save_strategy": "epoch", "num_train_epochs": 2}
        trainer = make_trainer(tmp_path / str(attached), load_best_model_at_end=True, **arguments)
        if attached:
            with pytest.raises(TypeError, match="no option 'exlude'"):
                farsync.transformers.attach(trainer, exlude=[])
            assert farsync.transformers.attach(trainer).sync is None
        trainer.train()
        files = sorted(path.name for path in (tmp_path / str(attached)).iterdir())
        return trainer.model.result(trainer.state.global_step), files

    assert run_alone(lambda: script(True)) == run_alone(lambda: script(False))


class OwnLoader(Trainer):
    def get_train_dataloader(self):
        return DataLoader([sample(n) for n in range(24)])


class ScheduleFree(torch.optim.SGD):
    def eval(self):
        pass


def changed(**attributes):
    """For settings whose own checks need a GPU, a hub or another package."""

    def script(out):
        trainer = make_trainer(out)
        for name, value in attributes.items():
            setattr(trainer.args if hasattr(trainer.args, name) else trainer, name, value)
        train(trainer)

    return script


def resume(out):
    trainer = make_trainer(out, max_steps=1)
    trainer.train()
    trainer = make_trainer(out, max_steps=2)
    farsync.transformers.attach(trainer)
    trainer.train(resume_from_checkpoint=str(out / "checkpoint-1"))


def attach_twice(out):
    farsync.transformers.attach(trainer := make_trainer(out))
    train(trainer)


REFUSALS = {
    "DeepSpeed keeps its own copy": changed(is_deepspeed_enabled=True),
    "FSDP is not supported": changed(is_fsdp_enabled=True),
    "load_best_model_at_end would replace": changed(load_best_model_at_end=True),
    "auto_find_batch_size starts training again": changed(auto_find_batch_size=True),
    "with push_to_hub": changed(push_to_hub=True),
    "no train_dataset to split": changed(train_dataset=None),
    "ScheduleFree swaps the weights": changed(optimizer_cls_and_kwargs=(ScheduleFree, {})),
    "OwnLoader.get_train_dataloader() does not": lambda out: train(
        make_trainer(out, kind=OwnLoader)
    ),
    "leave out resume_from_checkpoint": resume,
    "already attached": attach_twice,
}


@pytest.mark.parametrize("reason", REFUSALS)
def test_refused(tmp_path, reason):
    assert reason in refusal(lambda: REFUSALS[reason](tmp_path / "out"), tmp_path)


def test_training_again_is_refused(tmp_path):
    def rank():
        train(trainer := make_trainer(tmp_path / "out", max_steps=2))
        with pytest.raises(farsync.Error, match="a run trains once"):
            trainer.train()

    run_ranks(rank, tmp_path, (1,))
