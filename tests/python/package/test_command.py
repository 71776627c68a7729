"""The package's command, and what it says when a part is missing. Nothing here compiles."""

import re
import shutil
import subprocess
import sys

import pytest

from programs import BUILD, ROOT

COMMAND = ["-m", "farsync", "--version"]
PLACE = ["-c", "import farsync; farsync.place()"]


def python(*arguments, cwd=None):
    return subprocess.run([sys.executable, *arguments], cwd=cwd, capture_output=True, text=True)


@pytest.fixture
def package(tmp_path):
    """Laid out as pip installs it."""
    package = shutil.copytree(ROOT / "python/farsync", tmp_path / "farsync")
    for name in ("bin/farsync", "lib/libfarsync.so"):
        (package / name).parent.mkdir()
        shutil.copy(BUILD / name, package / name)
    return package


def test_the_command_passes_on_its_arguments_and_exit_status():
    done = python("-m", "farsync", "check", "no such.toml")
    assert done.returncode == 2
    assert "no such.toml" in done.stderr


@pytest.mark.parametrize(("name", "use"), [("bin/farsync", COMMAND), ("lib/libfarsync.so", PLACE)])
def test_a_missing_part_is_named_with_the_remedy(package, name, use):
    assert python(*use, cwd=package.parent).returncode == 0

    file = package / name
    file.write_bytes(file.read_bytes().replace(b"libhwy.so.", b"libhwz.so."))
    done = python(*use, cwd=package.parent)
    assert done.returncode == 1
    assert re.search(r"libhwz\.so.*`./run wheel`", done.stderr, re.DOTALL)

    file.unlink()
    assert f"{name} is missing. Install" in python(*use, cwd=package.parent).stderr
