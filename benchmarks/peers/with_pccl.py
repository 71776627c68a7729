"""PCCL's all-reduce, in fp32 and in 8 bits, with the tensor in parts that go at once.

PCCL_SETTINGS, such as "4x4 8x8", gives the numbers of connections and parts to try, and
PCCL_BITS the types.
"""

import importlib.util  # noqa: F401 (PCCL uses it without importing it)
import os
import sys
import time
from functools import partial
from typing import Any

import numpy as np
import task

sys.modules["torch"] = None  # type: ignore[assignment]  # It would load it for nothing.
import pccl  # type: ignore[import-not-found]  # noqa: E402

SETTINGS = os.environ.get("PCCL_SETTINGS", "2x2 4x4 4x8 8x8 8x16").split()
TYPES = {
    "8": (pccl.DataType.UINT8, pccl.QuantizationAlgorithm.MIN_MAX),
    "32": (pccl.DataType.FLOAT, pccl.QuantizationAlgorithm.NONE),
}
FIRST_PORT = 40_000


def connect(port: int, connections: int) -> Any:
    communicator = pccl.Communicator(f"{task.FIRST_HOST}:{port}", 0, connections)
    communicator.connect(n_attempts=30)
    while communicator.get_attribute(pccl.Attribute.GLOBAL_WORLD_SIZE) < 2:
        time.sleep(0.1)
        communicator.update_topology()
    return communicator


def describe(part: Any, result: Any, tag: int, bits: str) -> Any:
    operand = pccl.ReduceOperandDescriptor(pccl.DataType.FLOAT, pccl.DistributionHint.NORMAL)
    quantisation = pccl.QuantizationOptions(*TYPES[bits])
    reduction = pccl.ReduceDescriptor(part.size, pccl.ReduceOp.AVG, tag, operand, quantisation)
    return pccl.ReduceOpDescriptor.from_numpy(part, result, reduction)


if task.ON_LOOPBACK:
    sys.exit("PCCL listens on every address, so it is only for `bench wan`")
(values,) = task.VALUES
deltas = np.random.default_rng(task.RANK).standard_normal(values, np.float32)
means = np.empty_like(deltas)
alive = []  # Closing any of these waits for the other rank.
for port, setting in enumerate(SETTINGS, FIRST_PORT):
    connections, parts = map(int, setting.split("x"))
    if task.RANK == 0:
        alive.append(pccl.MasterNode(f"0.0.0.0:{port}"))
        alive[-1].run()
    alive.append(connect(port, connections))
    for bits in os.environ.get("PCCL_BITS", "8 32").split():
        pairs = zip(np.array_split(deltas, parts), np.array_split(means, parts), strict=True)
        reductions = [describe(*pair, tag, bits) for tag, pair in enumerate(pairs)]
        call = partial(alive[-1].all_reduce_multiple_with_retry, reductions, max_in_flight=parts)
        name = "PCCL fp32" if bits == "32" else "PCCL 8-bit"
        task.measure(name, f"{connections} connections and {parts} parts", values, call)
time.sleep(1)  # The other rank may still need the master.
os._exit(0)
