"""Packs the portable check: a folder that runs on any Linux whose glibc is at least this one's.

It has a checkout's layout, so tests and benchmarks run in it as they do here. Every program finds
its libraries by a path relative to itself, which leaves PyTorch's own alone.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / "build"
MAX_BYTES = 50_000_000

PROGRAMS = ("bin/farsync", "bin/farsync-demo-trainer", "lib/libfarsync.so")
CPU_TESTS = ("tests/bin/compression_test",)
SOURCES = (
    "benchmarks/*.py",
    "docs/gpus.md",
    "examples/gpt/*.*",
    "portable/accept.py",
    "portable/parts.py",
    "python/farsync/*.py",
    "tests/gpu/test_binding.py",
    "tests/support/*.py",
)
LAUNCHER = '#!/bin/sh\nexec "${PYTHON:-python3}" "$(dirname "$0")/portable/accept.py" "$@"\n'

# These belong with the machine's own loader.
GLIBC = re.compile(r"lib(c|m|dl|rt|pthread|mvec)\.so|ld-linux")


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def gpu_tests() -> dict[str, list[str]]:
    """The command of each test with ctest's label `gpu`, with its program's path in the build."""
    listing = json.loads(
        output_of("ctest", "--test-dir", BUILD, "--show-only=json-v1", "-L", "gpu")
    )
    if unbuilt := [test["name"] for test in listing["tests"] if "command" not in test]:
        raise FileNotFoundError(f"these tests are not built: {', '.join(unbuilt)}")
    return {
        test["name"]: [f"tests/bin/{Path(test['command'][0]).name}", *test["command"][1:]]
        for test in listing["tests"]
        # Without the toolkit, a shell stands in for the kernels' tests.
        if test["command"][0].endswith("_test")
    }


def ucx_files() -> dict[str, Path]:
    """UCX is loaded at run time, and looks for its modules in `ucx/` beside itself."""
    folder = Path(output_of("pkg-config", "--variable=libdir", "ucx").strip())
    modules = {f"lib/ucx/{path.name}": path for path in folder.glob("ucx/*.so.0")}
    return {"lib/libucp.so.0": folder / "libucp.so.0", **modules}


def with_libraries(files: dict[str, Path]) -> dict[str, Path]:
    needed = re.findall(r"(\S+) => (/.*) \(0x", output_of("ldd", *files.values()))
    packed = {Path(name).name for name in files}
    extra = {name: Path(path) for name, path in needed if name not in packed}
    return files | {f"lib/{name}": path for name, path in extra.items() if not GLIBC.match(name)}


def copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, target)


def fill(folder: Path) -> None:
    tests = gpu_tests()
    own = [*PROGRAMS, *CPU_TESTS, *(command[0] for command in tests.values())]
    for name, source in with_libraries({each: BUILD / each for each in own} | ucx_files()).items():
        copy(source, target := folder / "build" / name)
        libraries = os.path.relpath(folder / "build/lib", target.parent)
        path = f"$ORIGIN/{libraries}:$ORIGIN/{libraries}/ucx"
        output_of("patchelf", "--force-rpath", "--set-rpath", path, target)
    if all("nccl" in name for name in tests):
        print("CUDA is not built in, so this folder can accept no GPU.", file=sys.stderr)
    for pattern in SOURCES:
        for source in ROOT.glob(pattern):
            copy(source, folder / source.relative_to(ROOT))
    (folder / "portable/gpu_tests.json").write_text(json.dumps(tests, indent=2))
    (folder / "accept").write_text(LAUNCHER)
    (folder / "accept").chmod(0o755)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./run pack", description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", default=BUILD / "portable")
    folder = parser.parse_args().folder
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        if folder != BUILD / "portable":  # Any other may hold a machine's results, or anything.
            parser.error(f"{folder} is in the way: name a new or empty folder")
        shutil.rmtree(folder)

    try:
        fill(folder)
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"cannot pack {folder}: {error}")
    size = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
    if size > MAX_BYTES:
        sys.exit(f"{folder} has {size / 1e6:.1f} MB, and the limit is {MAX_BYTES / 1e6:.0f}")
    print(f"{folder} has {size / 1e6:.1f} MB. Copy it to the machine, and there run its `accept`.")


if __name__ == "__main__":
    main()
