"""What the integrations with Transformers and Lightning have in common."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypedDict

import torch

import farsync
from farsync._inventory import Averaged, Excluded
from farsync._shares import Share
from farsync._state import Stateful


class Options(TypedDict, total=False):
    """The options of `farsync.attach` that a trainer does not settle by itself."""

    average: Mapping[str, Averaged]
    exclude: Iterable[Excluded]
    state: Mapping[str, Stateful]
    rank_state: Mapping[str, Stateful]
    samples_per_step: int


@dataclass
class Kept:
    """Two functions as something to save. It is restored as it was, and never advanced."""

    state_dict: Callable[[], Any]
    load_state_dict: Callable[[Any], Any]


class Attachment:
    """A trainer's part in a run.

    `sync` is what `farsync.attach` returned. It is None until training begins, and stays None in a
    script that trains alone.
    """

    def __init__(self, options: Options) -> None:
        if unknown := sorted(options.keys() - Options.__optional_keys__):
            raise TypeError(
                f"attach() has no option {unknown[0]!r}: it takes shard_data, "
                + ", ".join(sorted(Options.__optional_keys__))
            )
        self.sync: farsync.Sync | None = None
        self._options = options

    def _join(
        self,
        model: torch.nn.Module,
        optimizer: Any,
        total_steps: int | None,
        state: Mapping[str, Any],
    ) -> farsync.Sync:
        """`state` is the trainer's own, of which the script may have named some too."""
        options = self._options.copy()
        named = options.get("state") or {}
        if isinstance(named, Mapping):
            ours = {f"trainer.{name}": item for name, item in state.items() if item is not None}
            theirs = {k: v for k, v in named.items() if all(v is not o for o in ours.values())}
            options["state"] = ours | theirs
        # The trainer wraps a region of several ranks in DDP, and says itself when a step is over.
        self.sync = farsync.attach(
            model,
            optimizer,
            gradients="external",
            auto_step=False,
            total_steps=total_steps,
            **options,
        )
        return self.sync

    def _advance(self, samples: int) -> None:
        assert self.sync is not None
        for schedule in self.sync._schedules:
            schedule.end_turn()
        self.sync.advance(samples=self._options.get("samples_per_step") or samples)

    def _finish(self) -> None:
        if self.sync:
            self.sync.finish()

    @property
    def _finished(self) -> bool:
        return self.sync is not None and self.sync.finished


def is_alone() -> bool:
    return not os.environ.get("FARSYNC_COORDINATOR")


def region_share() -> Share:
    place = farsync.place()
    return Share(place.region_index, place.region_count)


def region_directory(directory: str | os.PathLike[str]) -> str:
    """`directory`/REGION, unless the user has already ended it so. It may be a URL."""
    region = farsync.place().region
    directory = os.fspath(directory)
    if os.path.basename(directory.rstrip("/")) == region:
        return directory
    return os.path.join(directory, region)


def refuse_any(*cases: tuple[object, str]) -> None:
    """Raises the first reason whose condition holds."""
    for condition, reason in cases:
        if condition:
            raise farsync.Error(reason)


ATTACHED_TWICE = "this trainer is already attached: call attach() once"
TRAINS_ONCE = "this trainer has trained before, and a run trains once: start a new run"
NO_RESUMING = (
    "a trainer's checkpoint holds one region's weights and step, not the run's: leave out {}. The "
    "same --dir resumes a run, and a new run can load those weights before training"
)
NO_SHARDED_MODELS = (
    "{} is not supported by this integration, which needs the whole model in every rank: use DDP, "
    "or write the loop yourself with FSDP2 and farsync.attach()"
)
NO_MASTER_COPIES = (
    "DeepSpeed keeps its own copy of the weights, which would undo every update from the other "
    "regions: use DDP, or write the loop yourself with FSDP2 and farsync.attach()"
)
