"""The coordinator's driver. Ray runs it on the head node, so its address and its disk stay put."""

import time
from pathlib import Path

from farsync import _files
from farsync.ray._child import describe, security, spawn
from farsync.ray._jobs import CoordinatorJob, locate

MAX_DEATHS = 10  # In a row, each after a short life.
_SHORT_LIFE = 60.0


def run(job: CoordinatorJob, program: Path | None = None) -> str | None:
    """Returns why the run failed, if it did. A coordinator that exits has halted its regions."""
    with security(job.credentials) as options:
        command = [str(program or _files.program()), "coordinator", str(locate(job.run_file))]
        command += [f"--dir={Path(job.dir).expanduser()}", "--listen", job.listen, *options]
        deaths = 0
        while True:
            started = time.monotonic()
            status = spawn(command).wait()
            news = f"the coordinator {describe(status)}"
            if status >= 0:
                return news if status else None
            deaths = deaths + 1 if time.monotonic() - started < _SHORT_LIFE else 1
            if deaths == MAX_DEATHS:
                return f"{news}, {deaths} times in a row"
            print(f"{news}, and is started again", flush=True)
