"""How a model is spread over its region's ranks, and so who averages its gradients."""

import contextlib
from collections.abc import Callable, Iterator
from typing import TypeVar, cast

import torch
from torch import Tensor, nn
from torch.distributed._composable.replicate import DDP as Replicated
from torch.distributed.fsdp import FSDPModule, FullyShardedDataParallel
from torch.distributed.tensor import DTensor
from torch.nn.parallel import DistributedDataParallel

from farsync import _memory
from farsync._errors import Error
from farsync._place import Place, torch_rank

_Hook = TypeVar("_Hook", bound=Callable[..., object])


def never_compiled(hook: _Hook) -> _Hook:
    """Keeps torch.compile from tracing a hook, which has to run in every call."""
    return cast(_Hook, torch.compiler.disable(hook))  # type: ignore[no-untyped-call]


def check_wrappers(model: nn.Module) -> None:
    if any(isinstance(module, FullyShardedDataParallel) for module in model.modules()):
        raise Error(
            "the model uses FullyShardedDataParallel (FSDP1), whose flat parameters hide which "
            "values a rank holds: shard it with torch.distributed.fsdp.fully_shard (FSDP2)"
        )


def check_ranks(place: Place) -> None:
    if (theirs := torch_rank()) and theirs != (place.rank, place.rank_count):
        raise Error(
            f"this is rank {theirs[0]} of {theirs[1]} to torch.distributed, and rank {place.rank} "
            f"of {place.rank_count} in region {place.region}: let init_process_group() take RANK "
            "and WORLD_SIZE from the environment, and set `ranks_per_node` in the run file"
        )


def sharded_modules(model: nn.Module) -> list[FSDPModule]:
    return [module for module in model.modules() if isinstance(module, FSDPModule)]


def agent_averages(model: nn.Module, gradients: str | None) -> bool:
    """Whether averaging gradients falls to the agent, given what the script asked for."""
    if gradients not in (None, "agent", "external"):
        raise Error(f'`gradients` is {gradients!r}: give "agent" or "external"')
    trained = {name: p for name, p in model.named_parameters() if p.requires_grad}
    averaged = set(map(id, _averaged_by_torch(model)))
    if gradients == "agent":
        for name, parameter in trained.items():
            if id(parameter) in averaged or isinstance(parameter, DTensor):
                raise Error(
                    f'`gradients` is "agent", but `{name}` is under DDP or is a DTensor, whose '
                    'gradient is PyTorch\'s to average: give gradients="external"'
                )
    if gradients is not None:
        return gradients == "agent"
    if torch_rank() is None:
        return True
    for name, parameter in trained.items():
        if id(parameter) not in averaged:
            raise Error(
                f"torch.distributed is initialised, but neither DDP nor FSDP2 holds `{name}`, so "
                "it is unclear who averages its gradient: attach the wrapped model, or give "
                'gradients="external" if your script or DTensor does, or gradients="agent"'
            )
    return False


def _averaged_by_torch(model: nn.Module) -> Iterator[Tensor]:
    for module in model.modules():
        if isinstance(module, DistributedDataParallel | Replicated):
            yield from module.parameters()
        elif isinstance(module, FSDPModule):
            yield from (p for p in module.parameters() if isinstance(p, DTensor))


def check_agent_can_average(model: nn.Module) -> None:
    names = {str(p.device): name for name, p in model.named_parameters() if p.requires_grad}
    if len(names) > 1:
        raise Error(
            " and ".join(f"`{name}` is on {device}" for device, name in names.items())
            + ", and the agent averages gradients on one device: move the whole model there"
        )
    for name, parameter in model.named_parameters():
        if parameter.requires_grad and _memory.obstacle(parameter):
            raise Error(
                f"`{name}` is excluded, but is trained, and the agent cannot average a gradient of "
                "its type: freeze it, or wrap the model in DDP"
            )
    for name, module in model.named_modules():
        sparse = isinstance(module, nn.Embedding | nn.EmbeddingBag) and module.sparse
        if sparse and any(parameter.requires_grad for parameter in module.parameters()):
            raise Error(
                f"`{name or 'the model'}` has sparse gradients, which the agent cannot average: "
                "make it with sparse=False, or wrap the model in DDP"
            )


@contextlib.contextmanager
def no_sync(model: nn.Module) -> Iterator[None]:
    """Keeps DDP and FSDP2 from averaging gradients."""
    with contextlib.ExitStack() as stack:
        for module in model.modules():
            if isinstance(module, DistributedDataParallel):
                stack.enter_context(module.no_sync())
            elif isinstance(module, FSDPModule):
                module.set_requires_gradient_sync(False, recurse=False)
                stack.callback(module.set_requires_gradient_sync, True, recurse=False)
            elif isinstance(module, Replicated):
                module.set_requires_gradient_sync(False)
                stack.callback(module.set_requires_gradient_sync, True)
        yield
