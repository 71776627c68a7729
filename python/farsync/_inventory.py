"""Which tensors a script has, what they are called, and how each is synchronised."""

import contextlib
import fnmatch
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn
from torch._dynamo import OptimizedModule
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import ActivationWrapper
from torch.distributed.tensor import DTensor
from torch.optim.swa_utils import AveragedModel

from farsync import _c, _memory
from farsync._c import Kind
from farsync._errors import Error

Averaged: TypeAlias = nn.Module | Mapping[str, Tensor] | Sequence[Tensor]
Excluded: TypeAlias = str | Tensor | nn.Module

# Where a script keeps a tensor: a dict or a list, and the key there.
Slot: TypeAlias = tuple[Any, str | int]

_WRAPPERS = {
    nn.parallel.DistributedDataParallel: "module",
    nn.DataParallel: "module",
    AveragedModel: "module",
    OptimizedModule: "_orig_mod",
    ActivationWrapper: "_checkpoint_wrapped_module",
}


@dataclass(eq=False)
class Entry:
    """One tensor of the run. A tied one has several names."""

    tensor: Tensor
    part: str
    kind: Kind = Kind.LOCAL
    names: list[str] = field(default_factory=list)
    slots: list[Slot] = field(default_factory=list)

    @property
    def label(self) -> str:
        return f"{self.part}.{self.names[0]}" if self.part else self.names[0]

    @property
    def is_synchronised(self) -> bool:
        return self.kind < Kind.FROZEN

    def tensors(self) -> list[Tensor]:
        """What its slots hold now, less those that have been emptied."""
        found = []
        for holder, key in self.slots:
            with contextlib.suppress(LookupError):
                found.append(holder[key])
        return [each for each in found if isinstance(each, Tensor)]

    def describe(self) -> _c.Tensor:
        return _memory.describe(self.tensor, self.names, self.part, self.kind)


def take_inventory(
    model: nn.Module, average: Mapping[str, Averaged], exclude: Sequence[Excluded]
) -> list[Entry]:
    """Every tensor of the model's state_dict() and of the averaged parts, each once."""
    found: dict[object, Entry] = {}
    for part, source in {"": model, **average}.items():
        for name, tensor, slots, is_buffer in _tensors_of(source, part):
            entry = found.setdefault(_identity(tensor), Entry(tensor, part))
            if entry.part == part:
                entry.names.append(name)
            elif entry.kind == Kind.TRAINED:
                raise Error(
                    f"`average={{{part!r}: ...}}` holds the model's own `{entry.label}`, which is "
                    "trained: give it a copy"
                )
            entry.slots += slots
            if slots:
                entry.kind = min(entry.kind, _kind_of(tensor, part, is_buffer))

    entries = list(found.values())
    _leave_copies_of_frozen_alone(entries)
    excluded = {entry for item in exclude for entry in _matching(entries, item)}
    for entry in excluded:
        entry.kind = Kind.LOCAL
    for entry in entries:
        if entry not in excluded:
            _check(entry)
    return [entry for entry in entries if not _memory.obstacle(entry.tensor)]


def unlisted_buffers(model: nn.Module) -> dict[str, Tensor]:
    """The non-persistent ones, which are unknown to the run."""
    return {
        _plain_name(model, f"{prefix}.{key}" if prefix else key): tensor
        for prefix, module in model.named_modules()
        for key in sorted(module._non_persistent_buffers_set)
        if (tensor := module._buffers.get(key)) is not None and not _memory.obstacle(tensor)
    }


def _check(entry: Entry) -> None:
    if obstacle := _memory.obstacle(entry.tensor):
        raise Error(f"`{entry.label}` {obstacle}")
    if entry.is_synchronised and entry.tensor.dtype not in _memory.SYNCHRONISED_TYPES:
        raise Error(
            f"`{entry.label}` is {entry.tensor.dtype}, and only float32, bfloat16 and float16 can "
            "be synchronised: convert it with .float(), or name it in `exclude=`"
        )


def _identity(tensor: Tensor) -> object:
    """Equal for tied tensors, including two that were tied by `a.data = b.data`."""
    if isinstance(tensor, DTensor) or _memory.obstacle(tensor) or not tensor.numel():
        return id(tensor)
    return tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()


def _kind_of(tensor: Tensor, part: str, is_buffer: bool) -> Kind:
    if not part and tensor.requires_grad and tensor.is_leaf:
        return Kind.TRAINED
    if not part and not is_buffer:
        return Kind.FROZEN
    if not tensor.is_floating_point() or _memory.obstacle(tensor):
        return Kind.LOCAL
    if not is_buffer:
        return Kind.AVERAGED
    whole = tensor.full_tensor() if isinstance(tensor, DTensor) else tensor
    if not whole.isfinite().all():
        return Kind.LOCAL
    # An fp64 buffer is most often a table of constants. As a frozen one, it is refused if it moves.
    return Kind.FROZEN if tensor.dtype == torch.float64 else Kind.BUFFER


def _leave_copies_of_frozen_alone(entries: list[Entry]) -> None:
    """An EMA of a whole model has a copy of its frozen base, which is not worth sending."""
    frozen = {e.names[0]: e.tensor for e in entries if e.kind == Kind.FROZEN and not e.part}
    for entry in entries:
        base = frozen.get(entry.names[0])
        if entry.part and entry.kind == Kind.AVERAGED and base is not None:
            alike = type(base) is type(entry.tensor) and base.shape == entry.tensor.shape
            if alike and torch.equal(base.to(entry.tensor.device), entry.tensor):
                entry.kind = Kind.LOCAL


def _matching(entries: list[Entry], item: Excluded) -> list[Entry]:
    if isinstance(item, str):
        pattern = ".".join(word for word in item.split(".") if word != "_orig_mod")
        matches = [
            entry
            for entry in entries
            for name in entry.names
            for label in [f"{entry.part}.{name}" if entry.part else name]
            if fnmatch.fnmatchcase(label, pattern) or f"{label}.".startswith(f"{pattern}.")
        ]
    elif isinstance(item, Tensor | nn.Module):
        tensors = [item] if isinstance(item, Tensor) else [*item.parameters(), *item.buffers()]
        identities = set(map(_identity, tensors))
        matches = [entry for entry in entries if _identity(entry.tensor) in identities]
    else:
        raise Error(f"`exclude=` holds {item!r}: give names, patterns, tensors or modules")
    if not matches:
        shown = repr(item) if isinstance(item, str) else f"a {type(item).__name__}"
        raise Error(
            f"`exclude=` holds {shown}, which matches no tensor: names are those of the unwrapped "
            f"model's state_dict(), such as {', '.join(entry.label for entry in entries[:3])}"
        )
    return matches


def _tensors_of(source: Averaged, part: str) -> Iterator[tuple[str, Tensor, list[Slot], bool]]:
    """Each name, with its tensor, its slots and whether it is a buffer."""
    if isinstance(source, nn.Module):
        yield from _tensors_of_module(_unwrapped(source))
        return
    keys: Iterable[Any] = ()
    if isinstance(source, Mapping | list | tuple):
        keys = source.keys() if isinstance(source, Mapping) else range(len(source))
    if not keys or not all(isinstance(source[key], Tensor) for key in keys):
        raise Error(
            f"`average={{{part!r}: ...}}` is a {type(source).__name__}: give the module that holds "
            "the copy, or a dict or list of its tensors"
        )
    yield from ((str(key), source[key], [(source, key)], False) for key in keys)


def _tensors_of_module(model: nn.Module) -> Iterator[tuple[str, Tensor, list[Slot], bool]]:
    # state_dict() has the last word on names, since hooks may change them.
    state = {
        _plain_name(model, key): value
        for key, value in model.state_dict(keep_vars=True).items()
        if isinstance(value, Tensor)
    }
    held: dict[int, tuple[str, Tensor, list[Slot], bool]] = {}
    for prefix, module in model.named_modules():
        for holder in (module._parameters, module._buffers):
            for key, tensor in holder.items():
                if tensor is not None and key not in module._non_persistent_buffers_set:
                    name = _plain_name(model, f"{prefix}.{key}" if prefix else key)
                    first = (name, tensor, list[Slot](), holder is module._buffers)
                    held.setdefault(id(tensor), first)[2].append((holder, key))

    listed = set(map(id, state.values()))
    for identity, (name, tensor, slots, is_buffer) in held.items():
        if identity not in listed:
            state.pop(name, None)  # A hook put a copy in its place.
            yield name, tensor, slots, is_buffer
    for name, tensor in state.items():
        _, _, slots, is_buffer = held.get(id(tensor), (name, tensor, [], True))
        yield name, tensor, slots, is_buffer


def _inner_name(module: object) -> str | None:
    return next((name for kind, name in _WRAPPERS.items() if isinstance(module, kind)), None)


def _unwrapped(module: nn.Module) -> nn.Module:
    while name := _inner_name(module):
        module = module.get_submodule(name)
    return module


def _plain_name(model: nn.Module, key: str) -> str:
    """A key of state_dict() as it would be with no wrapper anywhere in the model."""
    words = []
    module: nn.Module | None = model
    for word in key.split("."):
        # Some wrappers drop their own word from state_dict(), and some do not.
        while module is not None and (inner := _inner_name(module)) and word not in module._modules:
            module = module._modules[inner]
        if word != _inner_name(module):
            words.append(word)
        module = module._modules.get(word) if module is not None else None
    return ".".join(words)
