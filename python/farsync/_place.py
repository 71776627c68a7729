"""Where this process stands in the run, which a script may ask before it has a model."""

from __future__ import annotations

import ctypes
import functools
import os
import sys
from typing import TYPE_CHECKING

from farsync import _c
from farsync._agent import Agent
from farsync._errors import Error, whole_number

if TYPE_CHECKING:
    from torch.distributed import ProcessGroup
    from torch.distributed.device_mesh import DeviceMesh


class Place:
    """A rank's region, its number there, and its own share of the randomness and the data."""

    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        agent.call("get_place", found := _c.Place())
        self.region: str = found.region.decode()
        self.region_index: int = found.region_index
        self.region_count: int = found.region_count
        self.rank: int = found.rank
        self.rank_count: int = found.rank_count

    @property
    def is_main(self) -> bool:
        """True in one rank of the whole run: the first of the first region."""
        return self.region_index == 0 and self.rank == 0

    def seed(self, base: int, group: ProcessGroup | DeviceMesh | None = None) -> int:
        """A seed below 2**63 that differs in every region, and in every rank of `group`.

        `group` is this rank's data-parallel group: by default, the whole region.
        """
        seed = ctypes.c_uint64()
        base = whole_number("base", base, -(2**63), 2**64 - 1)
        self._agent.call("seed", base, self._data_rank(group)[0], seed)
        return seed.value

    def data_shard(self, group: ProcessGroup | DeviceMesh | None = None) -> tuple[int, int]:
        """`(index, count)`: this rank should train on `samples[index::count]`."""
        index, count = ctypes.c_int64(), ctypes.c_int64()
        self._agent.call("data_shard", *self._data_rank(group), index, count)
        return index.value, count.value

    def _data_rank(self, group: ProcessGroup | DeviceMesh | None) -> tuple[int, int]:
        if group is None:
            return self.rank, self.rank_count
        from torch.distributed import ProcessGroup
        from torch.distributed.device_mesh import DeviceMesh

        if isinstance(group, DeviceMesh) and group.ndim == 1:
            return group.get_local_rank(), group.size()
        if isinstance(group, ProcessGroup):
            return group.rank(), group.size()
        raise Error(
            f"`group` is {group!r}: give this rank's data-parallel process group, or that one "
            'dimension of the mesh, as in mesh["dp"]'
        )

    def __repr__(self) -> str:
        return f"<farsync: rank {self.rank} of {self.rank_count} in region {self.region}>"

    def __reduce__(self) -> tuple[object, ...]:
        # A data loader's spawned worker has its rank's environment, and so finds the same place.
        return place, ()


def place() -> Place:
    """This rank's place. The first call waits for the coordinator, if the environment names one."""
    return Place(open_agent())


def open_agent() -> Agent:
    """A process is one rank of a run, with one agent. Alone, it may train many models."""
    if os.environ.get("FARSYNC_COORDINATOR"):
        return _agent_of_the_run()
    return Agent(*torch_rank() or ())


@functools.cache
def _agent_of_the_run() -> Agent:
    return Agent() if "RANK" in os.environ else Agent(*torch_rank() or ())


def torch_rank() -> tuple[int, int] | None:
    """The rank and the rank count of torch.distributed, if the script has initialised it."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return None
