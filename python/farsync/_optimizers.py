"""Hearing of optimizers' steps, and refusing optimizers that would undo an adoption."""

import functools
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.amp.grad_scaler import GradScaler
from torch.optim import Optimizer

from farsync import _memory
from farsync._errors import Error
from farsync._inventory import Entry
from farsync._parallel import never_compiled

_SEARCH_DEPTH = 5


def hookable(optimizer: object) -> Optimizer:
    """The optimizer itself, or the one inside a wrapper such as Accelerate's."""
    inner = optimizer
    while inner is not None and "_optimizer_step_post_hooks" not in getattr(inner, "__dict__", {}):
        inner = getattr(inner, "optimizer", None)
    if not isinstance(inner, Optimizer):
        raise Error(
            f"`optimizer` is a {type(optimizer).__name__}, whose steps cannot be hooked: give a "
            "torch.optim.Optimizer, or give [] with auto_step=False and call sync.advance()"
        )
    if getattr(inner, "_overlap_with_ddp", False):
        raise Error(
            "the optimizer steps during the backward pass, so a round could meet half a step: make "
            "it with overlap_with_ddp=False"
        )
    return inner


class StepHooks:
    """Calls `before` and `after` once for each step, though `super().step()` runs hooks again.

    `after` is told whether the step had a closure, and so ran its own backward pass.
    """

    def __init__(
        self, optimizer: Optimizer, before: Callable[[], None], after: Callable[[bool], None]
    ) -> None:
        self._before, self._after = before, after
        self._depths: list[int] = []  # Of the stack, in each step() that has not returned.
        optimizer.register_step_pre_hook(never_compiled(self._enter))
        optimizer.register_step_post_hook(never_compiled(self._leave))

    def _enter(self, *_: object) -> None:
        # A step() that raised ran no hook on its way out. It cannot enclose one that is no deeper.
        depth = sum(1 for _ in traceback.walk_stack(sys._getframe()))
        self._depths = [outer for outer in self._depths if outer < depth]
        if not self._depths:
            self._before()
        self._depths.append(depth)

    def _leave(self, _: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._depths.pop()
        if not self._depths:
            self._after(any(map(callable, (*args[1:], *kwargs.values()))))


def was_skipped(optimizer: Optimizer) -> bool:
    """Whether a fused optimizer, which a loss scaler calls even so, did nothing in this step."""
    return bool(getattr(optimizer, "found_inf", False))


def on_skipped_step(
    scaler: GradScaler, counting: Optimizer, step: Callable[[], int], skipped: Callable[[], None]
) -> None:
    """Calls `skipped` after each `scaler.step(counting)` that leaves `step()` as it was."""
    original = scaler.step

    @functools.wraps(original)
    def scaler_step(optimizer: Optimizer, *args: Any, **kwargs: Any) -> float | None:
        before = step()
        result = original(optimizer, *args, **kwargs)
        if step() == before and counting in (optimizer, getattr(optimizer, "optimizer", None)):
            skipped()
        return result

    scaler.step = scaler_step  # type: ignore[method-assign]


def check_parameters(optimizers: Sequence[Optimizer], known: set[int]) -> None:
    """`known` has the id of each of the model's tensors."""
    for optimizer in optimizers:
        for number, group in enumerate(optimizer.param_groups):
            for parameter in group["params"]:
                if id(parameter) not in known:
                    raise Error(
                        f"group {number} of {type(optimizer).__name__} updates a tensor of shape "
                        f"{list(parameter.shape)} that the attached model does not have. If it is "
                        "a master copy, keep the model in float32 and use torch.autocast. "
                        "Otherwise attach its module too, and make the optimizer after sharding"
                    )


def check_no_master_copy(optimizer: object, trained: Sequence[Entry], moved: set[Entry]) -> None:
    """Refuses an optimizer that keeps a copy of a weight: its next step would write that back.

    A copy in the weight's own type may be just a record of where training began, so it counts only
    if it equals a weight that has `moved` since.
    """
    if type(optimizer).__module__.startswith("torch."):
        return
    weights: dict[int, list[tuple[Entry, Tensor]]] = {}
    for entry in trained:
        weight = _memory.local(entry.tensor).detach()
        weights.setdefault(weight.numel(), []).append((entry, weight))
    own = {weight.data_ptr() for alike in weights.values() for _, weight in alike}
    for kept in _tensors_in(optimizer, _SEARCH_DEPTH, set()):
        if _memory.obstacle(kept) or not kept.is_floating_point() or kept.data_ptr() in own:
            continue
        for entry, weight in weights.get(kept.numel(), ()):
            suspect = kept.dtype.itemsize > weight.dtype.itemsize or entry in moved
            # Constants, such as a new bias and new momentum, are equal by chance.
            if suspect and _is_copy(kept, weight) and weight.min() != weight.max():
                raise Error(
                    f"{type(optimizer).__name__} keeps its own {kept.dtype} master copy of "
                    f"`{entry.label}`, which would overwrite what other regions learn: keep the "
                    "model in float32 with torch.autocast, and use an optimizer without one"
                )


def _is_copy(kept: Tensor, weight: Tensor) -> bool:
    if not weight.numel() or kept.shape not in (weight.shape, (weight.numel(),)):
        return False
    # An optimizer may round at random, and so be off by one in the last place.
    rounding = torch.finfo(weight.dtype).eps * (kept.dtype != weight.dtype)
    close = functools.partial(torch.allclose, rtol=rounding, atol=rounding * 1e-4)
    kept = kept.detach().reshape(weight.shape)
    return close(_memory.sample(kept), _memory.sample(weight)) and close(kept.to(weight), weight)


def _tensors_in(value: object, depth: int, seen: set[int]) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield _memory.local(value)
    elif (
        depth and id(value) not in seen and not isinstance(value, nn.Module) and not callable(value)
    ):
        seen.add(id(value))
        if not isinstance(value, Mapping | list | tuple):
            value = getattr(value, "__dict__", {})
        assert isinstance(value, Mapping | list | tuple)
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _tensors_in(item, depth - 1, seen)
