"""Each way to install farsync, used from outside the checkout.

The installed tree is in the default suite. The wheel takes tools from PyPI, and `pip install` of
the last commit compiles everything again, so those have the marker `package`.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

import pytest

from programs import BUILD, ROOT

package = pytest.mark.package
EXAMPLE = ROOT / "examples/c"
VERSION = re.search(r"VERSION (\S+) LANG", (ROOT / "CMakeLists.txt").read_text())[1]

# What the manylinux policy lets a wheel take from the system, as far as farsync has a use for it.
MANYLINUX = re.compile(r"/(lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+|z)\.so|ld-linux)[^/]*$")


def run(*command, cwd, status=0, **env):
    outside = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=cwd, env=outside | env, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr if status else done.stdout


def pip_install_commit(home, *options, status=0):
    # pip clones into a new folder each time. With relative paths, and the compiler and the flags of
    # the checkout's own build, ccache can see past that.
    cache = dict(re.findall(r"^(\w+):\w+=(.*)", (BUILD / "CMakeCache.txt").read_text(), re.M))
    settings = ["build-dir=build", f"cmake.define.FARSYNC_WERROR={cache['FARSYNC_WERROR']}"]
    pip = [home / "bin/pip", "install", *(f"--config-settings={s}" for s in [*settings, *options])]
    env = {"CCACHE_BASEDIR": tempfile.gettempdir(), "CXX": cache["CMAKE_CXX_COMPILER"]}
    return run(*pip, f"git+{ROOT.as_uri()}", cwd=home, status=status, **env)


# ---- Each of these is a folder with bin/farsync. No virtual environment here has PyTorch.


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("tree") / "prefix"
    run("cmake", "--install", BUILD, "--prefix", prefix, cwd=prefix.parent)
    return prefix.rename(prefix.with_name("moved"))


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    venv.create(home := tmp_path_factory.mktemp("wheel"), with_pip=True)
    made = run(sys.executable, ROOT / "packaging/make_wheel.py", home, cwd=home)
    run(home / "bin/pip", "install", made.strip(), cwd=home)
    return home


@pytest.fixture(scope="module")
def commit(tmp_path_factory):
    venv.create(home := tmp_path_factory.mktemp("commit"), with_pip=True)
    pip_install_commit(home)
    return home


BY_PIP = [pytest.param(name, marks=package) for name in ("wheel", "commit")]


@pytest.fixture(params=["tree", *BY_PIP])
def home(request):
    return request.getfixturevalue(request.param)


def prefix_in(home):
    return next(home.glob("lib/python3*/site-packages/farsync"), home)


def run_demo(home, cwd, **env):
    result = json.loads(run(home / "bin/farsync", "demo", "--steps=12", "--json", cwd=cwd, **env))
    assert result["steps"] == 12
    assert len({region["digest"] for region in result["regions"]}) == 1


def libraries_loaded(use):
    """By any process that `use` starts, when it is called with variables to set."""
    with tempfile.TemporaryDirectory() as logs:
        use(LD_DEBUG="files", LD_DEBUG_OUTPUT=f"{logs}/log")
        text = "".join(path.read_text() for path in Path(logs).iterdir())
    return {os.path.realpath(path) for path in re.findall(r"calling init: (.*)", text)}


def test_the_demo_runs_on_its_own_library(home, tmp_path):
    assert run(home / "bin/farsync", "--version", cwd=tmp_path) == f"farsync {VERSION}\n"
    loaded = libraries_loaded(lambda **env: run_demo(home, tmp_path, **env))
    assert [path for path in loaded if "libfarsync" in path] == [
        str(prefix_in(home) / "lib/libfarsync.so")
    ]


def configure_c_project(home, folder, version, status=0):
    (folder / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.22)
        project(trainer C)
        find_package(farsync {version} REQUIRED)
        add_executable(train "{EXAMPLE}/train.c")
        target_link_libraries(train PRIVATE farsync::farsync)
    """)
    cmake = ["cmake", "-G", "Ninja", ".", f"-DCMAKE_PREFIX_PATH={prefix_in(home)}"]
    return run(*cmake, cwd=folder, status=status)


def assert_trains(home, folder):
    out = run(home / "bin/farsync", "run", EXAMPLE / "run.toml", "--", "./train", cwd=folder)
    assert "13.00 14.00 15.00" in out
    assert str(prefix_in(home)) in run("ldd", "train", cwd=folder)


def test_a_c_program_links_through_cmake(home, tmp_path):
    assert f"version: {VERSION}" in configure_c_project(home, tmp_path, "99", status=1)
    configure_c_project(home, tmp_path, VERSION)
    run("ninja", cwd=tmp_path)
    assert_trains(home, tmp_path)


def test_a_c_program_links_through_pkg_config(home, tmp_path):
    where = {"PKG_CONFIG_PATH": str(prefix_in(home) / "lib/pkgconfig")}
    flags = run("pkg-config", "--cflags", "--libs", f"farsync = {VERSION}", cwd=tmp_path, **where)
    run("cc", "-std=c99", EXAMPLE / "train.c", "-o", "train", *flags.split(), cwd=tmp_path)
    assert_trains(home, tmp_path)


@pytest.mark.parametrize("home", BY_PIP, indirect=True)
def test_python_finds_the_library_and_a_type_checker_the_hints(home):
    script = "import farsync._files as f, farsync; print(f.library(), farsync.place().region_count)"
    out = run(home / "bin/python", "-c", script, cwd=home)
    assert out.split() == [str(prefix_in(home) / "lib/libfarsync.so"), "1"]

    script = "import farsync; reveal_type(farsync.load_anchor('run').step)"
    mypy = [sys.executable, "-m", "mypy", "--python-executable", home / "bin/python"]
    assert 'int"' in run(*mypy, "-c", script, cwd=home)


@package
def test_the_wheel_suits_any_python_and_has_its_libraries_licences(wheel):
    (file,) = wheel.glob("*.whl")
    assert re.fullmatch(rf"farsync-{VERSION}-py3-none-manylinux_2_\d+_\w+\.whl", file.name)
    assert {"libssl3", "libucx0"} <= set(os.listdir(prefix_in(wheel) / "licenses"))


@package
def test_the_wheel_loads_nothing_of_the_systems_beyond_manylinux(wheel, tmp_path):
    prefix = prefix_in(wheel)

    def use(**env):
        run_demo(prefix, tmp_path, **env)
        run(prefix / "bin/farsync", "doctor", "--device=cpu", cwd=tmp_path, **env)

    loaded = libraries_loaded(use)
    systems = {path for path in loaded if not path.startswith(str(wheel))}
    assert systems == set(filter(MANYLINUX.search, loaded))
    assert str(prefix / "lib/ucx/libuct_cma.so.0") in loaded


@package
@pytest.mark.parametrize("first", ["import torch", "import farsync; farsync.place()"])
def test_the_wheel_trains_beside_pytorch_whichever_loads_first(wheel, tmp_path, first):
    (tmp_path / "train.py").write_text(f"""{first}
import farsync, torch
model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for _ in farsync.attach(model, optimizer, total_steps=20, seed=1).steps():
    model(torch.randn(4)).square().backward()
    optimizer.step()
    optimizer.zero_grad()
print(farsync.__file__)
""")
    command = ["run", EXAMPLE / "run.toml", "--", sys.executable, "train.py"]
    site = str(prefix_in(wheel).parent)
    out = run(wheel / "bin/farsync", *command, cwd=tmp_path, PYTHONPATH=site)
    assert out.count(f"{site}/farsync/__init__.py") == 3


@package
def test_a_missing_build_dependency_names_the_packages(tmp_path):
    venv.create(tmp_path, with_pip=True)
    hide_highway = "cmake.define.CMAKE_DISABLE_FIND_PACKAGE_hwy=ON"
    assert re.search(
        "apt-get install .* libhwy-dev", pip_install_commit(tmp_path, hide_highway, status=1)
    )
