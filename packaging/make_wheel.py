"""Makes a wheel that needs no system packages, from what has been built. It compiles nothing.

auditwheel copies in the libraries that the programs link, under names of their own, so that they
cannot be mistaken for PyTorch's. UCX is loaded at run time, where auditwheel does not see it.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / "build"
TOOLS = BUILD / "wheel-tools"

# They keep their names, by which UCX finds its modules in `ucx/`. Without this one module, ranks
# of a node copy everything twice. Those for RDMA are left out: they go with the machine's drivers.
UCX = ("libucm.so.0", "libucp.so.0", "libucs.so.0", "libuct.so.0", "ucx/libuct_cma.so.0")


def run(*command: str | Path) -> str:
    env = os.environ | {"PATH": f"{TOOLS / 'bin'}:{os.environ['PATH']}"}
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    if done.returncode != 0:
        raise OSError(f"`{' '.join(map(str, command))}` failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def install_tools() -> None:
    wanted, installed = ROOT / "packaging/requirements.txt", TOOLS / "requirements.txt"
    if not installed.exists() or installed.read_text() != wanted.read_text():
        venv.create(TOOLS, clear=True, with_pip=True)
        run("pip", "install", "-r", wanted)
        shutil.copy(wanted, installed)


def only_entry(folder: Path) -> Path:
    (entry,) = folder.iterdir()
    return entry


def unpack_python_part(scratch: Path) -> Path:
    """The wheel that pip would build, less what CMake puts in it."""
    settings = [f"--config-settings=wheel.{each}" for each in ("cmake=false", "platlib=true")]
    run(
        "pip", "wheel", "--no-deps", "--no-build-isolation", *settings, "-w", scratch / "bare", ROOT
    )
    run("wheel", "unpack", "-d", scratch / "tree", only_entry(scratch / "bare"))
    return only_entry(scratch / "tree")


def add_ucx(lib: Path) -> list[Path]:
    """Returns the files that it copied."""
    folder = Path(run("pkg-config", "--variable=libdir", "ucx").strip())
    (lib / "ucx").mkdir()
    for name in UCX:
        shutil.copy(folder / name, lib / name)
        run("patchelf", "--set-rpath", "$ORIGIN/.." if "/" in name else "$ORIGIN", lib / name)
    # Or it would go on to load the system's modules, which may be of another version.
    (lib.parent / "etc").mkdir()
    (lib.parent / "etc/ucx.conf").write_text("UCX_MODULE_DIR=/dev/null\n")
    return [folder / name for name in UCX]


def add_licences(package: Path, ucx: list[Path]) -> None:
    """Debian's notice for each library that farsync is built from or loads."""
    if not shutil.which("dpkg-query"):
        print("This is not Debian, so the wheel lacks its libraries' licences.", file=sys.stderr)
        return
    linked = run("ldd", *package.glob("bin/*"), package / "lib/libfarsync.so", *ucx)
    names = {Path(path).name for path in re.findall(r"=> (/(?:usr/)?lib\S+)", linked)}
    search = ["dpkg-query", "--search", *(f"*/{name}" for name in names)]
    found = subprocess.run(search, capture_output=True, text=True).stdout
    listed = (ROOT / "packaging/debian-packages.txt").read_text().split()
    built_from = [name for name in listed if name.startswith("lib") or name.endswith("-dev")]
    (package / "licenses").mkdir()
    for owner in re.findall(r"^([^\s:]+):", found, re.MULTILINE) + built_from:
        if (notice := Path("/usr/share/doc", owner, "copyright")).exists():
            shutil.copy(notice, package / "licenses" / owner)


def make_wheel(scratch: Path) -> Path:
    install_tools()
    tree = unpack_python_part(scratch)
    package = tree / "farsync"
    run("cmake", "--install", BUILD, "--strip", "--prefix", package)
    add_licences(package, add_ucx(package / "lib"))
    (scratch / "whole").mkdir()
    run("wheel", "pack", "-d", scratch / "whole", tree)
    run("auditwheel", "repair", "-w", scratch / "repaired", only_entry(scratch / "whole"))
    return only_entry(scratch / "repaired")


def main() -> None:
    parser = argparse.ArgumentParser(prog="./run wheel", description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", default=BUILD / "dist")
    folder = parser.parse_args().folder
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory() as scratch:
            wheel = make_wheel(Path(scratch))
            print(shutil.move(wheel, folder / wheel.name))
    except OSError as error:
        sys.exit(f"cannot make the wheel: {error}")


if __name__ == "__main__":
    main()
