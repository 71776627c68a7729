"""Running the built programs as a user would."""

import json
import os
import subprocess
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build"
FARSYNC = BUILD / "bin" / "farsync"


def start(*arguments, env=None, **options):
    """Starts `farsync ARGUMENTS` with its output captured as text."""
    return subprocess.Popen(
        [FARSYNC, *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | (env or {}),
        **options,
    )


def finish(process, status=0, timeout=120):
    """Waits for a process to exit with that status. Returns it with `out` and `err` set."""
    try:
        process.out, process.err = process.communicate(timeout=timeout)
    except subprocess.TimeoutExpired:
        process.terminate()
        raise AssertionError(f"it hung:\n{process.communicate()[1]}") from None
    assert process.returncode == status, process.out + process.err
    return process


def farsync(*arguments, status=0, timeout=120, **options):
    return finish(start(*arguments, **options), status, timeout)


def farsync_json(command, *arguments, **options):
    return json.loads(farsync(command, "--json", *arguments, **options).out)


def write_run_file(directory, ranks=(1, 1), settings="", devices=()):
    """A run file with a region r0, r1... for each number of ranks, and their devices."""
    regions = [f'[[region]]\nname = "r{i}"\nranks_per_node = {n}\n' for i, n in enumerate(ranks)]
    for i, device in enumerate(devices):
        regions[i] += f'device = "{device}"\n'
    path = Path(directory) / "run.toml"
    path.write_text(settings + "\n" + "".join(regions))
    return path


def wait_until(condition, timeout=30, period=0.02):
    """Returns the first true value of `condition()`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(period)
    return value
