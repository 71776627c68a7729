"""Running the `farsync` program under a process that Ray may kill at any time."""

import ctypes
import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from farsync.ray._jobs import locate

_PR_SET_PDEATHSIG = 1


def spawn(
    command: Sequence[str | Path],
    env: dict[str, str] | None = None,
    stdout: IO[bytes] | None = None,
    stderr: int | None = None,
) -> subprocess.Popen[bytes]:
    """The child gets SIGTERM when the calling thread dies, so that it still leaves in order."""
    prctl = ctypes.CDLL(None).prctl

    def prepare() -> None:
        prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)
        signal.pthread_sigmask(signal.SIG_SETMASK, [])  # Ray blocks SIGINT in its workers.

    return subprocess.Popen(
        command,
        env=os.environ | (env or {}),
        stdin=subprocess.DEVNULL,
        stdout=stdout,
        stderr=stderr,
        start_new_session=True,
        preexec_fn=prepare,
    )


@contextmanager
def security(credentials: str | None) -> Iterator[list[str]]:
    """The program's options for these credentials.

    It takes only a private key file, which a mounted Secret may not be. Those are copied.
    """
    if credentials is None:
        yield ["--insecure"]
        return
    folder = locate(credentials)
    if (folder / "tls.key").stat().st_mode & 0o077 == 0:
        yield ["--credentials", str(folder)]
        return
    with tempfile.TemporaryDirectory(prefix="farsync-") as copy:
        for name in ("ca.crt", "tls.crt", "tls.key"):
            shutil.copyfile(folder / name, Path(copy, name)).chmod(0o600)
        yield ["--credentials", copy]


def describe(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    return f"was killed by signal {-status} ({signal.strsignal(-status)})"
