"""How `run` and `node` find GPUs and hand them out, on a machine that a mock driver makes up."""

import os
import re

import pytest

from programs import BUILD, farsync, write_run_file

H100, H200 = "NVIDIA H100 80GB HBM3", "NVIDIA H200"
TRAINER = BUILD / "bin" / "farsync-demo-trainer"


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    def run(script, gpus, devices, ranks, status, **env):
        env |= {"LD_LIBRARY_PATH": str(BUILD / "tests" / "mocks"), "MOCK_GPUS": ",".join(gpus)}
        arguments = (
            write_run_file(tmp_path, ranks, "", devices),
            "--",
            "sh",
            "-c",
            script,
            TRAINER,
        )
        return farsync("run", *arguments, status=status, cwd=tmp_path, env=env)

    return run


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        ({}, ("1,2", "0")),
        ({"CUDA_VISIBLE_DEVICES": "3,GPU-2,0,9,1"}, ("3,GPU-2", "0")),
    ],
    ids=["all", "those that the user lets it see"],
)
def test_ranks_see_their_own_nodes_gpus(run, env, expected):
    # Each ends the run once all have spoken.
    script = """echo "sees <${CUDA_VISIBLE_DEVICES-all}>"; touch said-$FARSYNC_REGION-$RANK
        until [ $(ls said-* | wc -l) = 4 ]; do sleep 0.02; done; exit 3"""
    out = run(script, (H200, H100, H100, H100), ("h100", "h200", "cpu"), (2, 1, 1), 1, **env).out
    seen = dict(re.findall(r"\[(\S+)\] sees <(.*)>", out))
    assert seen == {"r0/0": expected[0], "r0/1": expected[0], "r1/0": expected[1], "r2/0": ""}


@pytest.mark.parametrize(
    ("gpus", "env", "cause"),
    [
        ((), {}, "no GPU, since the NVIDIA driver says: no CUDA-capable device is detected"),
        ((H100,), {"CUDA_VISIBLE_DEVICES": ""}, 'with CUDA_VISIBLE_DEVICES="" the NVIDIA driver'),
        ((H200,), {}, 'has 1 x NVIDIA H200: set device = "h200"'),
    ],
)
def test_a_machine_without_the_gpus_is_refused_and_left_clean(run, tmp_path, gpus, env, cause):
    assert cause in run("true", gpus, ("h100",), (1,), 2, **env).err
    assert os.listdir(tmp_path) == ["run.toml"]


def test_a_machine_with_no_driver_is_refused(tmp_path):
    arguments = (write_run_file(tmp_path), "--set", "region.device=h100", "--", "true")
    refusal = farsync("run", *arguments, status=2, cwd=tmp_path, env={"CUDA_VISIBLE_DEVICES": ""})
    assert "region r0 wants h100 devices, and this machine has no GPU" in refusal.err


def test_a_script_that_misses_its_hidden_gpu_is_given_the_remedy(run):
    lines = run("exit 1", (H100,), ("cpu",), (1,), 1).err.splitlines()
    for line in lines[0], lines[-1]:
        assert 'to train on GPUs, set device = "h100" in its [[region]]' in line


def test_ranks_that_keep_a_gpu_regions_model_on_the_cpu_are_refused(run):
    error = run('exec "$0" --steps 1', (H100, H100), ("h100",), (2,), 1).err.splitlines()[-1]
    assert 'region r0 has device = "h100", but ranks 0-1 train on the CPU' in error
