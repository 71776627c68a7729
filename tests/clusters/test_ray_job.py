"""A RayJob's entrypoint on a real Ray cluster, submitted through a shell as KubeRay does it."""

import os
import subprocess
import sys

import pytest

from live_run import SLEEPING, LiveRun, digest_of
from manifests import AWKWARD_COMMAND, dry_run, one
from programs import farsync
from ray_cluster import PATIENCE, RayCluster

pytestmark = pytest.mark.clusters


def test_arguments_reach_the_trainer_unchanged(tmp_path):
    name, keys, seen = "Europe_West4." + "x" * 50, tmp_path / "keys", tmp_path / "arguments"
    trainer = ["bash", "-c", f'printf "%s\\0" "$@" >{seen}; exec {SLEEPING} 1k 10', "bash"]
    region = {name: f'state_dir = "{tmp_path / "state"}"\nenv.STEP_TIME = "1ms"'}
    with LiveRun(tmp_path / "run", **region) as run, RayCluster(head_cpus=1) as cluster:
        farsync("credentials", run.file, keys)
        options = "--dir", run.directory, "--credentials", keys / "coordinator"
        run.launcher = run.start("coordinator", run.file, *options)
        address = f"--set=coordinator.address={run.address}"
        job = one(dry_run(run.file, address, command=trainer + AWKWARD_COMMAND), "RayJob", name)
        mounted = "/etc/farsync/credentials", str(keys / "regions" / name)
        entrypoint = job["spec"]["entrypoint"].replace(*mounted)

        ray = f"{sys.executable} -m ray.scripts.scripts"
        line = f"{ray} job submit --address {cluster.url} -- {entrypoint}"
        subprocess.run(["bash", "-c", line], env=cluster.env, check=True, timeout=2 * PATIENCE)
        assert digest_of(run.finish())
    wanted = [word.replace("{region}", name) for word in AWKWARD_COMMAND]
    assert os.fsdecode(seen.read_bytes()).split("\0") == [*wanted, ""]
