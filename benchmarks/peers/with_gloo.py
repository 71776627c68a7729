"""gloo's all-reduce of fp32, which is what torchft uses on CPUs.

As it comes, it has one connection and few bytes in flight. So it is also measured with the tensor
in parts that go at once, each on a connection and a thread of its own.
"""

import os
from functools import partial
from typing import Any

import task
import torch
import torch.distributed as dist


def connect(setting: str, parts: int) -> Any:
    gloo: Any = dist.ProcessGroupGloo
    options = gloo._Options()
    options._devices = [gloo.create_device(interface=task.DEVICE) for _ in range(parts)]
    options._threads = max(parts, 2)
    store: Any = dist.FileStore(str(task.DIRECTORY / setting), 2)  # type: ignore[attr-defined]
    return gloo(store, task.RANK, 2, options)


def all_reduce(group: Any, parts: tuple[torch.Tensor, ...]) -> None:
    for work in [group.allreduce([part]) for part in parts]:
        work.wait()


def measure(name: str, setting: str, parts: int) -> None:
    group = connect(setting, parts)
    for values in task.VALUES:
        call = partial(all_reduce, group, torch.zeros(values).chunk(parts))
        task.measure(name, setting, values, call)


if task.ON_LOOPBACK:
    measure("gloo", "whole", 1)
    measure("gloo", "2 parts", 2)
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, cores[task.RANK :: 2] or cores)
    measure("gloo", "bound to cores", 1)
else:
    measure("gloo fp32", "whole", 1)
    for count in (16, 32, 64):
        measure("gloo fp32 in parts", f"{count} parts", count)
