"""Where the compiled parts are: inside an installed package, or in a checkout's build folder."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent


def library() -> Path:
    """The shared library that implements farsync.h."""
    return _find("lib/libfarsync.so")


def program() -> Path:
    """The `farsync` program."""
    return _find("bin/farsync")


def _find(name: str) -> Path:
    checkout = _PACKAGE.parents[1]
    if _PACKAGE.parent.name == "python" and (checkout / "CMakeLists.txt").exists():
        path, remedy = checkout / "build" / name, f"Build it with `{checkout / 'run'} build`."
    else:
        path, remedy = _PACKAGE / name, "Install the farsync package again."
    if not path.exists():
        raise FileNotFoundError(f"{path} is missing. {remedy}")
    return path
