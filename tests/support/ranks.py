"""Running a function as every rank of a run, without paying for an import of torch in each.

    def train():                      # any function or closure; it asks farsync.place() who it is
        ...
        return model.state_dict()     # anything that pickles

    run = run_ranks(train, tmp_path, ranks=(2, 1), settings="sync.every = 4")
    run.results[region][rank], run.summary["regions"], run.log, run.directory

Ranks are forks of the test's process. So that they start clean, that process must not call
farsync.place() or attach(), nor run a backward pass: do those in `run_alone`.
"""

import atexit
import contextlib
import json
import os
import pickle
import re
import signal
import socket
import sys
import tempfile
import time
import traceback
import warnings
from dataclasses import dataclass
from pathlib import Path

import torch
import torch._dynamo  # Optimizers import it on first use, which takes seconds.

from programs import start, write_run_file

torch.set_num_threads(1)

ENVIRONMENT = {"UCX_NET_DEVICES": "lo", "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}


@dataclass
class Raised:
    """The result of a rank that raised an exception, or died."""

    type: str
    message: str
    traceback: str = ""


@dataclass
class Run:
    results: list  # By region, then by rank.
    summary: dict | None  # The coordinator's --json, if the run finished.
    log: str  # The coordinator's standard error.
    directory: Path

    @property
    def everyone(self):
        return [result for region in self.results for result in region]


def run_ranks(function, directory, ranks=(1, 1), settings="", fails=False, timeout=120):
    """Runs `function()` in each rank of the regions r0, r1..., beside a coordinator.

    Every rank and the run must succeed, or with `fails` the run must fail.
    """
    home = Path(tempfile.mkdtemp(dir=directory))
    coordinator = start("coordinator", write_run_file(home, ranks, settings), "--json",
                        "--dir", home / "run")  # fmt: skip
    try:
        log = ""
        while not (address := re.search(r"listening on (\S+),", log)):
            log += (line := coordinator.stderr.readline())
            assert line, log
        environments = [
            environment | {"FARSYNC_COORDINATOR": address[1], "FARSYNC_REGION": f"r{index}"}
            for index, count in enumerate(ranks)
            for environment in _torchrun_environments(count)
        ]
        results = _fork_all(function, environments, timeout)
        if not fails:
            _assert_none_raised(results)
        out, err = coordinator.communicate(timeout=timeout)
    finally:
        coordinator.kill()
        coordinator.communicate()
    assert (coordinator.returncode != 0) == fails, log + err
    remaining = iter(results)
    by_region = [[next(remaining) for _ in range(count)] for count in ranks]
    return Run(by_region, None if fails else json.loads(out), log + err, home / "run")


def run_alone(function, ranks=None, fails=False, timeout=120):
    """Returns `function()`, run with no coordinator; with `ranks`, a list, as under torchrun."""
    results = _fork_all(function, _torchrun_environments(ranks) if ranks else [{}], timeout)
    if not fails:
        _assert_none_raised(results)
    return results if ranks else results[0]


def in_child(function, timeout=60):
    """For a rank that has not met farsync yet: the result of a first try, in a fork of it."""
    return _fork_all(function, [{}], timeout)[0]


def _assert_none_raised(results):
    raised = [each for each in results if isinstance(each, Raised)]
    assert not raised, "\n".join(each.traceback or each.message for each in raised)


def _torchrun_environments(count):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    shared = {"WORLD_SIZE": count, "LOCAL_WORLD_SIZE": count, "GROUP_RANK": 0}
    shared |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "TORCHELASTIC_RUN_ID": "test"}
    return [shared | {"RANK": rank, "LOCAL_RANK": rank} for rank in range(count)]


def _fork_all(function, environments, timeout):
    with contextlib.ExitStack() as stack:
        files = [stack.enter_context(tempfile.TemporaryFile()) for _ in environments]
        running = {_fork(function, *each) for each in zip(environments, files, strict=True)}
        deadline = time.monotonic() + timeout
        try:
            while running := {pid for pid in running if os.waitpid(pid, os.WNOHANG)[0] == 0}:
                assert time.monotonic() < deadline, f"it hung: {[_read(file) for file in files]}"
                time.sleep(0.005)
        finally:
            for pid in running:
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)
        return [_read(file) for file in files]


def _read(file):
    file.seek(0)
    data = file.read()
    return pickle.loads(data) if data else Raised("Died", "the rank left no result")


def _fork(function, environment, file):
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        if pid := os.fork():
            return pid
    try:
        # The child ends as an interpreter does, with sys.excepthook and then its own exit handlers.
        atexit._clear()
        # After a fork PyTorch remakes its thread pool on first use. Left to its autograd threads,
        # that is a race which aborts the process.
        torch.set_num_threads(1)
        os.environ.update({name: str(value) for name, value in (ENVIRONMENT | environment).items()})
        try:
            result = pickle.dumps(function())
        except BaseException as error:
            result = pickle.dumps(Raised(type(error).__name__, str(error), traceback.format_exc()))
            if not isinstance(error, SystemExit):
                sys.excepthook(*sys.exc_info())
        file.write(result)
        file.flush()
        atexit._run_exitfuncs()
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        os._exit(0)
