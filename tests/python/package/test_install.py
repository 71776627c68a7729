"""`pip install` of the last commit, used from outside the checkout. It compiles everything."""

import json
import os
import subprocess
import sys
import tempfile
import venv

import pytest

from programs import ROOT

pytestmark = pytest.mark.package


def run(*command, cwd, status=0, **env):
    done = subprocess.run(command, cwd=cwd, env=os.environ | env, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr if status else done.stdout


def build_wheel(home, *options, status=0):
    # pip clones into a new folder each time. Relative paths let ccache see past that.
    pip = [home / "bin/pip", "wheel", "--no-deps", "--config-settings=build-dir=build"]
    clone, base = f"git+{ROOT.as_uri()}", tempfile.gettempdir()
    return run(*pip, *options, clone, cwd=home, status=status, CCACHE_BASEDIR=base)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A virtual environment with the package, and without PyTorch."""
    home = tmp_path_factory.mktemp("home")
    venv.create(home, with_pip=True)
    build_wheel(home)
    run(home / "bin/pip", "install", *home.glob("*.whl"), cwd=home)
    return home


@pytest.fixture(scope="module")
def package(home):
    (package,) = home.glob("lib/python3*/site-packages/farsync")
    return package


def test_the_wheel_suits_any_python_and_has_the_programs_version(home):
    (wheel,) = home.glob("*.whl")
    version = run(home / "bin/farsync", "--version", cwd=home).split()[1]
    assert wheel.name == f"farsync-{version}-py3-none-linux_{os.uname().machine}.whl"


def test_the_package_uses_its_own_library(home, package):
    script = "import farsync._files as f, farsync; print(f.library(), farsync.place().region_count)"
    out = run(home / "bin/python", "-c", script, cwd=home)
    assert out.split() == [str(package / "lib/libfarsync.so"), "1"]


def test_the_demo_runs_on_the_packages_library(home, package):
    linked = run("ldd", package / "bin/farsync-demo-trainer", cwd=home)
    assert f"libfarsync.so => {package}/bin/../lib/libfarsync.so" in linked
    result = json.loads(run(home / "bin/farsync", "demo", "--steps", "40", "--json", cwd=home))
    assert result["steps"] == 40
    assert len({region["digest"] for region in result["regions"]}) == 1


def test_a_type_checker_sees_the_hints(home):
    script = "import farsync; reveal_type(farsync.load_anchor('run').step)"
    mypy = [sys.executable, "-m", "mypy", "--python-executable", home / "bin/python"]
    assert 'int"' in run(*mypy, "-c", script, cwd=home)


def test_a_c_trainer_has_its_header(package):
    header = "include/farsync.h"
    assert (package / header).read_text() == (ROOT / "region_agent" / header).read_text()


def test_a_missing_build_dependency_names_the_packages(home):
    hide_highway = "--config-settings=cmake.define.CMAKE_DISABLE_FIND_PACKAGE_hwy=ON"
    output = build_wheel(home, hide_highway, status=1)
    assert "apt-get install g++" in output
    assert "libhwy-dev" in output
