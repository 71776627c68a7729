"""Reading a run's anchor from outside the run."""

from __future__ import annotations

import json
import os
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import farsync
from farsync import _files

if TYPE_CHECKING:
    import torch
    from torch import Tensor


class Anchor(Mapping[str, "Tensor"]):
    """A read-only state dict: a copy of the anchor after `round`, which was due at `step`."""

    def __init__(self, tensors: Mapping[str, Tensor], step: int, round: int) -> None:
        self._tensors = tensors
        self.step = step
        self.round = round

    def __getitem__(self, name: str) -> Tensor:
        return self._tensors[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._tensors)

    def __len__(self) -> int:
        return len(self._tensors)

    def __repr__(self) -> str:
        return f"<Anchor of {len(self)} tensors at step {self.step}, round {self.round}>"


def load_anchor(
    run: str | os.PathLike[str],
    *,
    part: str | None = None,
    step: int | None = None,
    device: str | torch.device = "cpu",
) -> Anchor:
    """The newest anchor of a run, live or ended, on `device` and ready for `load_state_dict`.

    `run` is the run's directory, or its coordinator's HOST:PORT. `part` names a module of
    `average=` to read instead of the model. `step` asks for the last anchor at or before that
    step, which only a directory has. The model passes through a file in $TMPDIR.
    """
    from safetensors.torch import load_file  # This imports torch.

    target = os.fspath(run)
    if target.startswith("-"):  # The program would take it for an option.
        target = os.path.abspath(target)
    options = ["--part", part] if part else []
    options += ["--step", str(step)] if step is not None else []

    with tempfile.TemporaryDirectory(prefix="farsync-") as directory:
        file = Path(directory, "anchor.safetensors")
        export = subprocess.run(
            [_files.program(), "export", "--json", target, file, *options], capture_output=True
        )
        if export.returncode < 0:
            raise farsync.Error(f"`farsync export` was ended by signal {-export.returncode}")
        result = json.loads(export.stdout)
        if export.returncode != 0:
            raise farsync.Error(result["error"])
        return Anchor(load_file(file, str(device)), result["step"], result["round"])
