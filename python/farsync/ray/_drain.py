"""For a machine that is about to go, such as a pod in its preStop hook.

A scheduler's SIGTERM goes to Ray, which would end the supervisor with no time to hand in its work.
"""

import contextlib
import os
import signal
import time
from pathlib import Path

MARK = "FARSYNC_RAY_NODE"  # In a supervisor's environment: the address of its Ray node.


def drain(address: str | None) -> int:
    """Sends SIGTERM to supervisors and regions' drivers, waits for them, and counts them."""
    processes = [path for path in Path("/proc").glob("[0-9]*") if _must_leave(path, address)]
    for process in processes:
        with contextlib.suppress(ProcessLookupError):
            os.kill(int(process.name), signal.SIGTERM)
    while any(_must_leave(process, address) for process in processes):
        time.sleep(0.1)
    return len(processes)


def _must_leave(process: Path, address: str | None) -> bool:
    def strings(name: str) -> list[str]:
        return os.fsdecode((process / name).read_bytes()).split("\0")

    try:
        # A host sees its containers' processes, and those with their own network are other nodes.
        if (process / "ns/net").readlink() != Path("/proc/self/ns/net").readlink():
            return False
        match strings("cmdline")[1:]:
            case ["-m", "farsync.ray", _, "region", *_]:
                return address is None
            case ["node", *_]:
                variables = dict(text.partition("=")[::2] for text in strings("environ"))
                return MARK in variables and address in (None, variables[MARK])
    except OSError:
        pass  # It has exited, or is another user's.
    return False
