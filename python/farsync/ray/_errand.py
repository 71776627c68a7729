"""Short tasks on the head node, for a run whose coordinator is not there to answer.

The launcher reads the answer in the job's log (launch/ray/errand.h).
"""

import json
import shutil
import signal
import subprocess
import sys
import time
import uuid
from pathlib import Path

from farsync import _files
from farsync.ray._jobs import Errand

_PICKUP = 600.0  # For how long an export waits for its download to begin.


def run(job: Errand) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    directory = Path(job.dir).expanduser().absolute()
    if job.task == "status":
        _answer(**_farsync("status", directory, *job.options))
    elif job.task == "export":
        _export(directory, job.options)
    else:
        if directory.exists():
            shutil.rmtree(directory)
        _answer(status=0, out="", err="")


def _export(directory: Path, options: list[str]) -> None:
    # Ray's dashboard serves the directory that this job's log is in.
    file = Path("/proc/self/fd/1").resolve().with_name(f"farsync-{uuid.uuid4().hex}.safetensors")
    try:
        outcome = _farsync("export", directory, file, "--json", *options)
        if not file.exists():
            return _answer(**outcome)
        _answer(**outcome, file=file.name, bytes=file.stat().st_size)
        time.sleep(_PICKUP)  # The launcher stops this job when it has the file.
    finally:
        for leftover in file.parent.glob(f"*{file.name}*"):
            leftover.unlink()


def _farsync(*arguments: str | Path) -> dict[str, object]:
    done = subprocess.run([_files.program(), *arguments], capture_output=True, errors="replace")
    return {"status": done.returncode, "out": done.stdout, "err": done.stderr}


def _answer(**fields: object) -> None:
    print(f"farsync-answer: {json.dumps(fields)}", flush=True)
