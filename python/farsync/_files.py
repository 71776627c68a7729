"""Where the compiled parts are: inside an installed package, or in a checkout's build folder."""

import ctypes
import functools
import subprocess
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent

_SYSTEM_LIBRARIES = (
    "What pip compiles uses the shared libraries of the machine that compiled it. Compile it here, "
    "or install a wheel from `./run wheel`, which brings its own."
)


def library() -> Path:
    """The shared library that implements farsync.h. Raises OSError unless it can be loaded."""
    path = _find("lib/libfarsync.so")
    try:
        ctypes.CDLL(str(path))
    except OSError as error:
        raise OSError(f"{path} cannot be loaded: {error}\n{_SYSTEM_LIBRARIES}") from None
    return path


@functools.cache
def program() -> Path:
    """The `farsync` program. Raises OSError unless it can start."""
    path = _find("bin/farsync")
    trial = subprocess.run([path, "--version"], capture_output=True, text=True)
    if trial.returncode != 0:
        raise OSError(f"{trial.stderr}{_SYSTEM_LIBRARIES}")
    return path


def _find(name: str) -> Path:
    checkout = _PACKAGE.parents[1]
    # The portable check has a checkout's layout, with no sources.
    marks = (checkout / "CMakeLists.txt", checkout / "portable")
    if _PACKAGE.parent.name == "python" and any(mark.exists() for mark in marks):
        path, remedy = checkout / "build" / name, f"Build it with `{checkout / 'run'} build`."
    else:
        path, remedy = _PACKAGE / name, "Install the farsync package again."
    if not path.exists():
        raise FileNotFoundError(f"{path} is missing. {remedy}")
    return path
