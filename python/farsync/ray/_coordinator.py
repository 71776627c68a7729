"""The coordinator's driver. Ray runs it on the head node, so its address and its disk stay put."""

import time
from pathlib import Path

from farsync import Error, _files
from farsync.ray._child import describe, security, spawn
from farsync.ray._jobs import CoordinatorJob, locate

MAX_DEATHS = 10  # In a row, each after a short life.
_SHORT_LIFE = 60.0


def run(job: CoordinatorJob, program: Path | None = None) -> int:
    """Returns its exit status. One that exits by itself has said why, and halted its regions."""
    with security(job.credentials) as options:
        command = [str(program or _files.program()), "coordinator", str(locate(job.run_file))]
        command += [f"--dir={Path(job.dir).expanduser()}", "--listen", job.listen, *options]
        deaths = 0
        while True:
            started = time.monotonic()
            status = spawn(command).wait()
            if status >= 0:
                return status
            news = f"the coordinator {describe(status)}"
            deaths = deaths + 1 if time.monotonic() - started < _SHORT_LIFE else 1
            if deaths == MAX_DEATHS:
                raise Error(f"{news}, {deaths} times in a row")
            print(f"{news}, and is started again", flush=True)
