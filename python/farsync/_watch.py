"""Noticing what a script does to its tensors after attaching, and following or refusing it.

The library holds bare addresses, and uses them only in a step with a round due, in `anchor()` and
in `finish()`. So `follow` runs before those, and the steps between pay for none of it.
"""

import operator
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from farsync import _cuda, _memory, _optimizers, _parallel
from farsync._agent import Agent
from farsync._c import Kind, Reduction
from farsync._errors import Error
from farsync._inventory import Entry

_LOAD_FIRST = (
    "the change would be offered to the other regions as if it were training. Load or initialise "
    "weights before farsync.attach(); the first region's become everyone's"
)
_requires_grad = operator.attrgetter("requires_grad")


class _LoadGuard:
    """A hook that refuses load_state_dict()."""

    def __init__(self) -> None:
        self.armed = True

    def __call__(
        self, module: nn.Module, state: dict[str, object], prefix: str, *_: object
    ) -> None:
        if self.armed and any(prefix + name in state for name in module._parameters):
            raise Error(
                f"load_state_dict() was called between attach() and finish(): {_LOAD_FIRST}"
            )

    def __reduce__(self) -> tuple[object, ...]:
        # A copy or pickle of the model is not attached, and must load without farsync. It gets a
        # built-in that takes any arguments and does nothing.
        return getattr, ("", "format")


class Watch:
    def __init__(
        self,
        agent: Agent,
        model: nn.Module,
        averaged: Sequence[nn.Module],
        optimizers: Sequence[Optimizer],
        entries: Sequence[Entry],
        given: Sequence[object],
    ) -> None:
        """Made before joining, which `start` follows. `given` are the optimizers as wrapped."""
        self._given = given
        self._agent, self._model, self._optimizers = agent, model, optimizers
        self._sharded = [m for each in (model, *averaged) for m in _parallel.sharded_modules(each)]
        self._trained = [entry for entry in entries if entry.kind == Kind.TRAINED]
        self._frozen = [entry for entry in entries if entry.kind == Kind.FROZEN]
        self._without_gradients = {
            entry.label: entry.tensor
            for entry in entries
            if not (entry.is_synchronised or entry.part or entry.tensor.requires_grad)
        }
        self._addresses = {e: _address(e.tensor) for e in entries if e.is_synchronised}
        self._gpu = next((each.device for each in map(_held, entries) if each.is_cuda), None)
        self._forms = {entry: _form(entry.tensor) for entry in self._addresses}
        # Holding the tensors keeps their ids from being used again.
        self._known = {id(each): each for each in (*model.parameters(), *model.buffers())}
        self.load_guard = _LoadGuard()
        self._samples: dict[Entry, Tensor] = {}
        self._untouched = True
        self._check_optimizers(moved=lambda _: False)

    def start(self) -> None:
        self._samples = {e: _memory.sample(e.tensor) for e in self._trained + self._frozen}
        guarded = {id(holder) for entry in self._samples for holder, _ in entry.slots}
        self._hooks = [
            module.register_load_state_dict_pre_hook(self.load_guard)  # type: ignore[no-untyped-call]
            for module in self._model.modules()
            if id(module._parameters) in guarded
        ]

    def stop(self) -> None:
        for hook in self._hooks:
            hook.remove()

    def after_step(self) -> None:
        """Cheap enough for every step."""
        self._untouched = False
        if self._gpu is not None:
            _cuda.check_not_capturing(
                "the step", "attach with auto_step=False, and call sync.advance() after each replay"
            )
        if any(map(_requires_grad, self._without_gradients.values())):
            name = next(name for name, t in self._without_gradients.items() if t.requires_grad)
            raise Error(
                f"`{name}` was frozen on attaching and now requires a gradient, but it is in no "
                "round: attach with it unfrozen, and freeze it afterwards until its time comes"
            )

    def before_first_step(self) -> None:
        """Catches a checkpoint that was copied in without load_state_dict()."""
        if not self._untouched:
            return
        self._untouched = False
        self.follow()
        # A few weights may change rightly, as an embedding with `max_norm` does.
        varied = [entry for entry in self._trained if self._samples[entry].any()]
        changed = [entry for entry in varied if self._has_changed(entry)]
        if 2 * len(changed) > len(varied):
            raise Error(
                f"`{changed[0].label}` and most other weights changed after attaching, and not in "
                f"a step() of an attached optimizer: {_LOAD_FIRST}"
            )

    def drop_copies(self) -> None:
        """Discards what PyTorch keeps of the weights: unsharded copies and autocast's casts."""
        for module in self._sharded:
            module.reshard()
        torch.clear_autocast_cache()

    def follow(self) -> None:
        """Gives the library the address of every tensor that has moved, and the current stream."""
        self.drop_copies()
        if self._gpu is not None:
            self._agent.call("set_stream", _cuda.current_stream(self._gpu))
        moved = False
        for entry, address in self._addresses.items():
            entry.tensor = self._current(entry)
            if (now := _address(entry.tensor)) != address:
                if obstacle := _memory.obstacle(entry.tensor):
                    raise Error(f"`{entry.label}` {obstacle}")
                self._agent.call("move_tensor", entry.describe())
                self._addresses[entry], moved = now, True
        if moved:
            self._check_apart()
        for name, parameter in self._model.named_parameters():
            if parameter.requires_grad and id(parameter) not in self._known:
                raise Error(
                    f"`{name}` was added or replaced after attaching, so it is in no round: build "
                    "the whole model before farsync.attach()"
                )

    def _current(self, entry: Entry) -> Tensor:
        tensors = entry.tensors()
        for tensor in tensors or [entry.tensor]:
            if len(tensors) < len(entry.slots) or (
                entry.kind == Kind.TRAINED and id(tensor) not in self._known
            ):
                problem = "was replaced or removed"
            elif _form(tensor) != self._forms[entry]:
                was, now = (" ".join(map(str, f)) for f in (self._forms[entry], _form(tensor)))
                problem = f"changed from {was} to {now}"
            elif tensor is not tensors[0] and _address(tensor) != _address(tensors[0]):
                problem = "was untied"
            else:
                continue
            raise Error(
                f"`{entry.label}` {problem} after attaching: convert, shard and edit the model "
                "before farsync.attach(), or name the tensor in `exclude=`"
            )
        return tensors[0]

    def _check_apart(self) -> None:
        owners: dict[int, Entry] = {}
        for entry, (data, *_) in self._addresses.items():
            if _memory.local(entry.tensor).numel() and owners.setdefault(data, entry) is not entry:
                raise Error(
                    f"`{owners[data].label}` and `{entry.label}` have come to share memory since "
                    "attaching: tie them before farsync.attach(), or copy values with copy_()"
                )

    def audit(self, rank_count: int) -> None:
        """Collective. The slower checks, for now and then."""
        self.follow()
        for entry in self._frozen:
            entry.tensor = next(iter(entry.tensors()), entry.tensor)
            if not _memory.obstacle(entry.tensor) and self._has_changed(entry):
                raise Error(
                    f"`{entry.label}` has changed since attaching, but it is in no round, being "
                    "frozen or a float64 buffer: name an EMA copy in `average=`, convert a buffer "
                    "to float32, or name it in `exclude=`"
                )
        self._check_optimizers(moved=self._has_changed)
        if rank_count > 1 and not self._agent.alone:
            self._check_replicas()

    def _has_changed(self, entry: Entry) -> bool:
        return not torch.equal(_memory.sample(entry.tensor), self._samples[entry])

    def _check_optimizers(self, moved: Callable[[Entry], bool]) -> None:
        _optimizers.check_parameters(self._optimizers, set(self._known))
        for optimizer in self._given:
            _optimizers.check_no_master_copy(optimizer, self._trained, moved)

    def _check_replicas(self) -> None:
        """Ranks that each hold all of a weight must have moved it alike, but for rounding."""
        whole = [e for e in self._trained if _memory.local(e.tensor) is e.tensor]
        whole.sort(key=lambda entry: min(entry.names))
        if not whole:
            return
        moves = [_memory.sample(entry.tensor) - self._samples[entry] for entry in whole]
        extremes = torch.stack([own := torch.cat(moves), -own])
        self._agent.call("all_reduce", _memory.buffer_of(extremes), Reduction.MAX, None)
        spread = extremes.sum(0)
        if spread.norm() > 0.1 * extremes.abs().amax(0).norm():
            by_entry = [each.norm() for each in spread.split_with_sizes(list(map(len, moves)))]
            worst = whole[int(torch.stack(by_entry).argmax())]
            raise Error(
                f"the region's ranks have trained `{worst.label}` to different values, so they do "
                "not step with the same gradients: call the DDP wrapper and not the model inside "
                'it, or give gradients="agent"'
            )


def _held(entry: Entry) -> Tensor:
    return _memory.local(entry.tensor)


def _address(tensor: Tensor) -> tuple[int, tuple[int, ...], int]:
    held = _memory.local(tensor)
    return held.data_ptr(), held.stride(), held.untyped_storage().nbytes()


def _form(tensor: Tensor) -> tuple[object, ...]:
    held = _memory.local(tensor)
    sharding = () if held is tensor else (tensor.placements,)  # type: ignore[attr-defined]
    return held.device, held.dtype, list(held.shape), *sharding
