"""Runs the GPT example undisturbed, with its coordinator killed, and stopped and resumed.

    PYTHONPATH=python:tests/support python tests/python/faults/check_gpt.py [STEPS] [SEED]

It prints each run's digest, and fails unless they are the same.
"""

import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from programs import FARSYNC, ROOT, farsync, wait_until

EXAMPLE = ROOT / "examples/gpt"


def start(directory, steps):
    command = [FARSYNC, "run", EXAMPLE / "run.toml", "--json", "--dir", directory, "--"]
    command += [sys.executable, EXAMPLE / "train.py", directory.parent / "text", f"--steps={steps}"]
    with directory.with_suffix(".log").open("a") as log:
        return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log)


def wait_for_step(run, directory, step):
    def is_there():
        assert run.poll() is None, directory.with_suffix(".log").read_text()
        time.sleep(0.2)
        status = subprocess.run([FARSYNC, "status", "--json", directory], capture_output=True)
        return status.returncode == 0 and json.loads(status.stdout)["step"] >= step

    wait_until(is_there, timeout=600)


def kill_coordinator(run):
    def find():
        for children in Path(f"/proc/{run.pid}/task").glob("*/children"):
            for pid in children.read_text().split():
                if b"\0coordinator\0" in Path(f"/proc/{pid}/cmdline").read_bytes():
                    return int(pid)

    os.kill(wait_until(find), signal.SIGKILL)


def result_of(run, directory):
    out, _ = run.communicate(timeout=600)
    assert run.returncode == 0, directory.with_suffix(".log").read_text()
    return json.loads(out)


def digests(directory, steps, kills=(), stops=()):
    run, stopped_at = start(directory, steps), []
    try:
        for step in kills:
            wait_for_step(run, directory, step)
            time.sleep(random.uniform(0, 0.3))
            kill_coordinator(run)
        for step in stops:
            wait_for_step(run, directory, step)
            farsync("stop", directory)
            stopped = result_of(run, directory)
            assert stopped["state"] == "stopped"
            stopped_at.append(stopped["steps"])
            run = start(directory, steps)
        found = {region["digest"] for region in result_of(run, directory)["regions"]}
    finally:
        run.send_signal(signal.SIGINT)
    print(
        f"{' '.join(found)}: killed after steps {list(kills)}, stopped at {stopped_at}", flush=True
    )
    return found


def main(steps=600, seed=0):
    random.seed(seed)
    with tempfile.TemporaryDirectory() as name:
        home = Path(name)
        (home / "text").write_text("".join(f"{n} times {n} is {n * n}.\n" for n in range(2000)))
        found = digests(home / "calm", steps)
        found |= digests(
            home / "killed", steps, kills=sorted(random.sample(range(1, steps * 3 // 4), 5))
        )
        found |= digests(
            home / "stopped",
            steps,
            stops=[random.randrange(steps // 4) + n * steps // 3 + 1 for n in (0, 1)],
        )
    sys.exit(len(found) != 1)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
