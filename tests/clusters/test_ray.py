"""`launch --on ray` on two real Ray clusters, with mutual TLS."""

import json
import os
import re
import signal
import socket
import subprocess
import sys

import pytest

import programs
from live_run import SLEEPING, digest_of
from programs import ROOT, farsync, farsync_json
from ray_cluster import PATIENCE, TOKEN, RayCluster

pytestmark = pytest.mark.clusters

ODD_ARGUMENTS = ["a b", "", "it's", '"so"', "$HOME", "$(HOME)", "`id`", "#1", "a,b%20\\", "é\n;*"]


@pytest.fixture(scope="module")
def clusters():
    """Region us has one machine, and eu a head with no CPUs, a bad node and two good ones."""
    with RayCluster(head_cpus=1) as us, RayCluster() as eu:
        eu.bad = eu.add_node(open_files=1000)
        eu.add_node(), eu.add_node()
        yield us, eu


class Run:
    def __init__(self, place, us, eu):
        self.place, self.us, self.eu = place, us, eu
        self.file, self.directory, self.end = place / "run.toml", place / "launch", place / "end"
        self.file.write_text(f"""
            name = "{self.place.name}"
            sync = {{ every = 10, overlap = 2 }}
            [[region]]
            name = "us"
            cluster = "{self.us.url}"
            state_dir = "{self.place}/us"
            env = {{ STEP_TIME = "100ms", END_FILE = "{self.end}" }}
            [[region]]
            name = "eu"
            cluster = "{self.eu.url}"
            nodes = 2
            state_dir = "{self.place}/eu"
            env = {{ STEP_TIME = "100ms", END_FILE = "{self.end}" }}
        """)

    def launch(self, *command, directory=None, **options):
        where = ["--on", "ray", "--dir", directory or self.directory]
        command = command or (SLEEPING, 1000, 1_000_000)
        return farsync("launch", self.file, *where, "--", *command, timeout=PATIENCE, **options)

    def status(self):
        status = farsync_json("status", self.directory, timeout=PATIENCE)
        return status | {"regions": {region["name"]: region for region in status["regions"]}}

    def log(self, *region):
        return farsync("logs", self.directory, *region).out

    def jobs(self):
        jobs = self.us.jobs() | self.eu.jobs()
        own = f"farsync.{self.place.name}."
        return {name.split(".")[-1]: job for name, job in jobs.items() if name.startswith(own)}

    def until(self, condition):
        try:
            return programs.wait_until(condition, PATIENCE, period=0.5)
        except AssertionError as error:
            logs = [self.log()[-3000:], self.log("us")[-3000:], self.log("eu")[-6000:]]
            raise AssertionError("\n\n".join([str(error), *logs])) from None

    def await_training(self, eu_ranks=2):
        """Both regions are live, and have made some rounds since."""

        def round_if_live():
            status = self.status()
            stand = [(region["state"], region["ranks"]) for region in status["regions"].values()]
            return stand == [("live", 1), ("live", eu_ranks)] and status["round"]

        first = self.until(round_if_live)
        self.until(lambda: round_if_live() >= first + 4)

    def await_jobs(self, **expected):
        def states():
            return {name: job["status"] for name, job in self.jobs().items()}

        self.until(lambda: all(states()[name] not in ("PENDING", "RUNNING") for name in expected))
        assert {name: states()[name] for name in expected} == expected, self.log("eu")

    def await_end(self):
        self.await_jobs(coordinator="SUCCEEDED", us="SUCCEEDED", eu="SUCCEEDED")
        return self.status()

    def working_nodes(self):
        return [node for node in self.eu.nodes if node.pids("FARSYNC_REGION=eu")]


@pytest.fixture
def run(clusters, tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_AUTH_TOKEN", TOKEN)
    run = Run(tmp_path, *clusters)
    yield run
    farsync("remove", run.directory, "--disks", timeout=PATIENCE)
    assert run.jobs() == {}
    assert not (run.us.home / "farsync" / tmp_path.name).exists()
    for node in run.us.nodes + run.eu.nodes:
        assert node.pids(f"FARSYNC_RAY_NODE={node.address}") + node.pids("--listen") == []


def test_a_run_from_its_launch_to_its_export(run, tmp_path):
    record = 'printf "%s\\0" "$@" > "$FARSYNC_STATE_DIR-$RANK.arguments"; exec "$0" 1000 1000000'
    command = ["sh", "-c", record, SLEEPING, *ODD_ARGUMENTS]
    run.launch(*command)
    run.await_training()
    for rank in ("us-0", "eu-0", "eu-1"):
        assert (tmp_path / f"{rank}.arguments").read_text().split("\0")[:-1] == ODD_ARGUMENTS

    assert re.search(rf"node {run.eu.bad.address} is left out: .*file-limits", run.log("eu"))
    assert run.working_nodes() == run.eu.nodes[2:]
    for node in run.working_nodes():
        (rank,) = node.pids("FARSYNC_REGION=eu")
        assert os.getpriority(os.PRIO_PROCESS, rank) == os.getpriority(os.PRIO_PROCESS, 0)

    jobs = run.jobs()
    assert run.launch(*command).err.count("is unchanged") == 3
    refusal = run.launch(*command, directory=tmp_path / "other", status=2)
    assert "launched from another directory" in refusal.err
    assert run.jobs() == jobs

    # A cluster has only the keys of what runs on it, and shows none.
    def keys(folder):
        return {file.read_text() for file in folder.rglob("tls.key")}

    own = run.directory / "credentials"
    assert keys(run.eu.home) >= keys(own / "regions/eu")
    assert keys(run.eu.home) & keys(own) == keys(own / "regions/eu")
    assert all(file.stat().st_mode & 0o077 == 0 for file in run.eu.home.rglob("tls.key"))
    shown = json.dumps(jobs) + run.log() + run.log("us") + run.log("eu")
    assert not any(key.splitlines()[1] in shown for key in keys(own))

    (coordinator,) = run.us.head.pids("--listen")
    os.kill(coordinator, signal.SIGKILL)
    run.until(lambda: run.log().count("listening on") == 2)
    run.await_training()
    assert [region["rejoins"] for region in run.status()["regions"].values()] == [0, 0]
    assert farsync_json("export", run.directory, tmp_path / "live.safetensors")["step"] > 0

    farsync("stop", run.directory)
    assert run.status()["state"] == "stopped"
    stopped = run.await_end()

    assert f"from step {stopped['step']}" in run.launch(*command).err
    follower = programs.start("logs", run.directory, "eu", "--follow")
    run.await_training()
    run.end.touch()
    assert digest_of(run.await_end()) != stopped["digest"]
    assert programs.finish(follower).out == run.log("eu")
    assert "loaded step" in follower.out
    assert "has finished" in run.launch(*command, status=2).err

    far, near = tmp_path / "far.safetensors", tmp_path / "near.safetensors"
    farsync("export", run.directory, far, timeout=PATIENCE)
    farsync("export", run.us.home / "farsync" / tmp_path.name, near)
    assert far.read_bytes() == near.read_bytes()
    programs.wait_until(lambda: not list(run.us.home.rglob("*.safetensors")), period=0.5)
    assert "ema" in farsync("export", run.directory, far, "--part", "ema", status=2).err


def test_the_drain_hook_hands_in_a_nodes_work_and_on_the_head_a_regions(run):
    def drain(node, *options):
        command = [sys.executable, "-m", "farsync.ray", "drain", *options]
        subprocess.run(command, env=node.env, check=True, timeout=PATIENCE)

    run.launch()
    run.await_training()
    node = run.working_nodes()[0]
    drain(node, "--address", node.address)
    assert node not in run.working_nodes()
    assert "region eu has handed in its work" in run.log()
    run.await_training(eu_ranks=1)
    assert f"node {node.address} has left" in run.log("eu")

    drain(run.eu.head)  # Here both clusters are on one machine, which is about to go.
    assert run.working_nodes() == []
    run.await_jobs(us="FAILED", eu="FAILED")
    assert run.log().count("region eu has handed in its work") >= 2


def test_launching_an_edited_file_replaces_jobs_and_moves_regions(run):
    run.launch()
    run.await_training()
    swapped = {run.us.url: run.eu.url, run.eu.url: run.us.url, "nodes = 2": "nodes = 1"}
    text = re.sub("|".join(swapped), lambda found: swapped[found[0]], run.file.read_text())
    run.file.write_text(f'coordinator.cluster = "{run.us.url}"\n{text}')

    run.launch()
    run.await_training(eu_ranks=1)
    assert run.log().count("listening on") == 2
    assert run.working_nodes() == []
    assert run.us.head.pids("FARSYNC_REGION=eu") != []
    assert run.us.head.pids("FARSYNC_REGION=us") == []
    run.end.touch()
    digest_of(run.await_end())


def test_a_launch_that_fails_halfway_says_so_and_a_failing_trainer_fails_its_job(run):
    assert "set RAY_AUTH_TOKEN" in run.launch(status=1, env={"RAY_AUTH_TOKEN": ""}).err
    with socket.create_server(("0.0.0.0", 7000)):
        error = run.launch(status=1).err
    assert "in use" in error
    assert "Jobs exist for the coordinator." in error
    assert f"farsync remove {run.directory}" in error
    assert list(run.jobs()) == ["coordinator"]

    run.launch("sh", "-c", "echo no data here; exit 3")
    run.await_jobs(us="FAILED", eu="FAILED")
    assert "no data here" in run.log("eu").splitlines()[-1]


# The example as it is, but with slow steps while a file exists, so that it outlasts the faults.
SLOWLY = """
import os, runpy, sys, time
from torch.optim.optimizer import register_optimizer_step_pre_hook
_, brake, *sys.argv = sys.argv
register_optimizer_step_pre_hook(lambda *_: time.sleep(0.5 * os.path.exists(brake)))
sys.path.insert(0, os.path.dirname(sys.argv[0]))
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def test_the_gpt_example_outlives_a_node_and_takes_in_its_replacement(run, tmp_path):
    text, brake = tmp_path / "book.txt", tmp_path / "brake"
    text.write_text("".join(f"{n} times {n} is {n * n}.\n" for n in range(500)))
    brake.touch()
    example = [ROOT / "examples/gpt/train.py", text, "--steps", 1000, "--batch", 2]
    run.launch("python", "-c", SLOWLY, brake, *example)
    run.await_training()

    victim = run.working_nodes()[0]
    victim.kill()
    run.await_training(eu_ranks=1)
    run.until(lambda: f"node {victim.address} is lost" in run.log("eu"))

    replacement = run.eu.add_node()
    run.await_training(eu_ranks=2)
    assert replacement in run.working_nodes()

    brake.unlink()
    status = run.await_end()
    digest_of(status)
    assert [region["rejoins"] for region in status["regions"].values()] == [0, 2]
    losses = re.findall(r"held-out loss: (\S+)", run.log("us") + run.log("eu"))
    assert len(losses) == 3
    assert len(set(losses)) == 1
    assert float(losses[0]) < 2  # It starts at 5.5.
