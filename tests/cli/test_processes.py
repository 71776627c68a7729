"""How `run`, `node` and `coordinator` start, watch and end real processes."""

import json
import os
import signal
import socket
import subprocess

import pytest

from programs import (
    BUILD,
    FARSYNC,
    ROOT,
    farsync,
    farsync_json,
    finish,
    start,
    wait_until,
    write_run_file,
)

TRAINER = BUILD / "bin" / "farsync-demo-trainer"


@pytest.fixture
def long_run(live_run):
    def start_run(script):
        run = live_run(r0="ranks_per_node = 2", r1="ranks_per_node = 2")
        run.run("sh", "-c", f'{script}\nexec "$0" --steps 1000000', TRAINER)
        return run

    return start_run


def test_ranks_learn_their_place_and_their_output_is_labelled(tmp_path):
    path = tmp_path / "run.toml"
    path.write_text(
        '[[region]]\nname = "us"\nnodes = 2\nranks_per_node = 2\nenv = { DATA = "a b;$c" }\n'
        '[[region]]\nname = "eu"\n'
    )
    script = """echo "$RANK/$WORLD_SIZE $LOCAL_RANK/$LOCAL_WORLD_SIZE $GROUP_RANK $DATA $1 $2"
        printf '1%%\\r99%%\\r\\n%s' "$FARSYNC_STATE_DIR" >&2
        exec "$0" --steps 5 --result /dev/null"""
    command = ["sh", "-c", script, TRAINER, "{region}/{region}", '[x,"y"] --json']
    process = farsync("run", path, "--dir", tmp_path / "d", "--", *command)
    assert sorted(line for line in process.out.splitlines() if line.startswith("[")) == [
        '[eu/0] 0/1 0/1 0  eu/eu [x,"y"] --json',
        '[us/0] 0/4 0/2 0 a b;$c us/us [x,"y"] --json',
        '[us/1] 1/4 1/2 0 a b;$c us/us [x,"y"] --json',
        '[us/2] 2/4 0/2 1 a b;$c us/us [x,"y"] --json',
        '[us/3] 3/4 1/2 1 a b;$c us/us [x,"y"] --json',
    ]
    assert "[eu/0] 99%\n" in process.err
    assert f"[eu/0] {tmp_path}/d/state/eu\n" in process.err


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ('[ "$FARSYNC_REGION$RANK" = r11 ] && exit 3', "rank 1 of region r1 exited with status 3"),
        ('[ "$FARSYNC_REGION" = r1 ] && exit 0', "exited with status 0 before the run finished"),
        (
            '[ "$FARSYNC_REGION" = r1 ] && exec "$0" --text "$0"',
            "in region r1 and",  # Another text has another vocabulary.
        ),
    ],
)
def test_a_trainer_that_does_not_join_ends_the_run_with_the_cause(long_run, script, cause):
    run = long_run(script)
    assert cause in run.finish(status=1)["reason"]
    assert cause in run.output.splitlines()[-1]


def test_ctrl_c_leaves_no_process_behind(long_run):
    run = long_run("trap '' TERM INT; setsid sleep 600 & sleep 600 &")
    run.await_rounds()
    run.launcher.send_signal(signal.SIGINT)
    run.finish(status=1)
    assert "ended by SIGINT" in run.output.splitlines()[-1]


def test_killing_run_itself_leaves_no_process_behind(long_run):
    run = long_run("sleep 600 &")
    run.await_rounds()
    run.launcher.kill()
    wait_until(lambda: run.pids() == [])


def test_ranks_started_by_hand_before_their_coordinator(tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        host, port = probe.getsockname()
    address = f"{host}:{port}"

    def start_rank(region):
        env = os.environ | {"FARSYNC_COORDINATOR": address, "FARSYNC_REGION": region}
        pipe = subprocess.PIPE
        arguments = [TRAINER, "--steps", "40", "--result", os.devnull]
        return subprocess.Popen(arguments, env=env, stdout=pipe, stderr=pipe, text=True)

    first = start_rank("r0")
    assert "waiting up to 10 min for the coordinator" in first.stderr.readline()
    directory = tmp_path / "d"
    arguments = ["coordinator", write_run_file(tmp_path), "--dir", directory, "--json"]
    coordinator = start(*arguments, "--listen", address)
    wait_until((directory / "coordinator.address").exists)
    wait_until(lambda: farsync_json("status", address)["reason"] == "waiting for region r1 to join")

    assert "another coordinator is running" in farsync(*arguments, status=2).err
    assert 'no region "mars"' in finish(start_rank("mars"), status=1).err
    with socket.create_connection((host, port)) as browser:
        browser.sendall(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert b"not a farsync frame" in browser.recv(1000)
    wait_until(lambda: farsync_json("status", address)["parameters"])

    finish(start_rank("r1"))
    finish(first)
    assert json.loads(finish(coordinator).out)["steps"] == 40
    assert "cannot reach the coordinator" in farsync("status", address, status=1).err


def test_run_behaves_in_a_shell(tmp_path):
    write_run_file(tmp_path)
    script = """
        trainer='kill -HUP $(cat pid); exec "$0" --steps 2'
        sh -c 'echo $$ > pid; sleep 60 > /dev/null 2>&1 & echo $! > bystander; exec nohup "$@"' \\
            sh "$0" run run.toml -- sh -c "$trainer" "$1"
        kill $(cat bystander)
        "$0" run run.toml -- "$1" --steps 2 | true
    """
    shell = ["bash", "-eo", "pipefail", "-c", script, FARSYNC, TRAINER]
    result = subprocess.run(shell, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert result.returncode == 0, result.stderr


def start_coordinator(directory, ranks):
    process = start("coordinator", write_run_file(directory, ranks), "--dir", directory)
    wait_until((directory / "coordinator.address").exists)
    return process, (directory / "coordinator.address").read_text().strip()


def test_a_node_gives_the_address_that_reaches_the_coordinator_or_the_one_set(tmp_path):
    coordinator, address = start_coordinator(tmp_path, (1, 1))
    node = ["node", "--coordinator", address, "--region"]
    script = 'echo $MASTER_ADDR; exec "$0" --steps 2 --result /dev/null'
    plain = start(*node, "r0", "--", "sh", "-c", script, TRAINER)
    told = start(*node, "r1", "--host", "127.0.0.9", "--", "sh", "-c", script, TRAINER)
    assert finish(plain).out == "[r0/0] 127.0.0.1\n"
    assert finish(told).out == "[r1/0] 127.0.0.9\n"
    finish(coordinator)


def test_a_coordinator_that_ends_while_ranks_connect_leaves_none_waiting(tmp_path):
    coordinator, address = start_coordinator(tmp_path, (1,))
    farsync("status", address)
    coordinator.send_signal(signal.SIGSTOP)
    host, port = address.split(":")
    hello = (ROOT / "tests/golden/wire-v1.bin").read_bytes()[:41]
    peers = [socket.create_connection((host, int(port))) for _ in range(6)]
    for peer in peers:
        peer.sendall(hello)
    coordinator.terminate()
    coordinator.send_signal(signal.SIGCONT)
    assert "ended by SIGTERM" in finish(coordinator, status=1, timeout=20).err
    for peer in peers:
        peer.close()
