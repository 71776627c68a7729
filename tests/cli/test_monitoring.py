"""The coordinator's two HTTP addresses, the alert rules, and `status --watch`."""

import contextlib
import http.client
import json
import os
import pty
import re
import signal
import socket
import subprocess

import pytest

from live_run import SLEEPING
from programs import BUILD, FARSYNC, ROOT, farsync, finish, start, write_run_file

EXAMPLE = ROOT / "examples" / "monitoring"
ANY_PORT = "127.0.0.1:0"


def promtool(*arguments, **options):
    env = os.environ | {"PATH": f"{BUILD / 'tools'}:{os.environ['PATH']}"}
    done = subprocess.run(
        ["promtool", *arguments], capture_output=True, text=True, env=env, **options
    )
    assert done.returncode == 0, done.stdout + done.stderr


def port_of(run, what):
    return int(run.until(lambda: re.search(rf"{what}: http://127.0.0.1:(\d+)/", run.output))[1])


def ask(port, path, method="GET", body=None, **headers):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=5)) as link:
        link.request(method, path, body, headers)
        response = link.getresponse()
        response.text = response.read().decode()
        return response


def samples_at(port):
    lines = ask(port, "/metrics").text.splitlines()
    pairs = (line.rsplit(" ", 1) for line in lines if not line.startswith("#"))
    return {name: float(value) for name, value in pairs}


@pytest.fixture
def lone(live_run):
    """A coordinator that no region has joined, and the ports of its page and its metrics."""
    run = live_run()
    run.start("coordinator", run.file, "--dir", run.directory, "--metrics", ANY_PORT)
    metrics = port_of(run, "metrics")
    run.until(lambda: ask(metrics, "/readyz").status == 200)
    return run, port_of(run, "status page"), metrics


def test_the_alert_rules_pass_their_own_tests():
    promtool("check", "config", "prometheus.yml", cwd=EXAMPLE)
    promtool("check", "rules", "--lint-fatal", "alerts.yml", cwd=EXAMPLE)
    promtool("test", "rules", "alerts_test.yml", cwd=EXAMPLE)


def test_the_metrics_pass_promtool_and_outlive_a_restart(live_run):
    run = live_run("name = '''a \"b\"\\'''", us="rtt = '1ms'", eu="egress_price = 512")
    line = "run", run.file, "--dir", run.directory, "--metrics", ANY_PORT
    run.launcher = run.start(*line, "--", SLEEPING, "10k", "1M")
    port = port_of(run, "metrics")
    run.until(lambda: samples_at(port).get('farsync_region_steps_total{region="eu"}', 0) > 20)
    run.until(lambda: "round_trip" in ask(port, "/metrics").text)
    text = ask(port, "/metrics").text
    promtool("check", "metrics", input=text)

    # The sleeping trainer reports no metric of its own.
    exported = set(re.findall(r"^farsync_\w+", text, re.MULTILINE)) | {"farsync_region_metric"}
    assert set(re.findall(r"farsync_\w+", (EXAMPLE / "alerts.yml").read_text())) <= exported
    manual = (ROOT / "docs" / "monitoring.md").read_text()
    assert set(re.findall(r"`(farsync_\w+)", manual)) == exported

    before = samples_at(port)
    assert before[r'farsync_run_info{name="a \"b\"\\"}'] == 1
    assert before['farsync_region_state{region="eu",state="live"}'] == 1
    ways = [f'farsync_region_bytes_total{{region="eu",direction="{w}"}}' for w in ("up", "down")]
    dollars = before['farsync_region_egress_dollars_total{region="eu"}']
    assert dollars == pytest.approx(sum(before[way] for way in ways) / 2**21)

    run.send(signal.SIGKILL, "coordinator")
    run.await_output(f"metrics: http://127.0.0.1:{port}/", times=2)
    run.until(lambda: samples_at(port).get("farsync_round", 0) > before["farsync_round"])
    after = samples_at(port)
    assert after["farsync_coordinator_starts_total"] == 2
    assert after["farsync_faults_total"] >= 1


def test_each_address_serves_only_its_own_and_changes_nothing(lone):
    _, page, metrics = lone
    for port, paths in (page, ["/metrics", "/../run.toml"]), (metrics, ["/", "/status.json"]):
        assert [ask(port, path).status for path in paths] == [404, 404]
    assert ask(metrics, "/healthz", Host="10.0.0.7:9090").status == 200
    assert ask(page, "/", "POST", "x" * 100_000).status == 405
    assert ask(page, "/", "HEAD").text == ""

    whole = ask(page, "/", Range="bytes=0-9,0-9", **{"Accept-Encoding": "br"})
    assert whole.text.endswith("</html>\n")
    policy = whole.getheader("Content-Security-Policy")
    assert {"default-src 'none'", "frame-ancestors 'none'"} <= set(policy.split("; "))
    assert json.loads(ask(page, "/status.json").text)["state"] == "joining"

    for host in "localhost", "LOCALHOST:9", "127.0.0.1:8080", "[::1]", "[::1]:80":
        assert ask(page, "/status.json", Host=host).status == 200, host
    for host in "", "site.test", f"site.test:{page}", "127.0.0.1.site.test", "localhost.site.test":
        assert {ask(page, path, Host=host).status for path in ("/", "/history.json")} == {403}, host


def test_silent_slow_and_stray_clients_do_not_starve_the_health_check(lone):
    run, _, port = lone
    said = run.output
    with contextlib.ExitStack() as stack:
        for words in [b"", b"GET /healthz HT", b"\x16\x03\x01\0\r\n\r\n", b"x" * 100_000] * 100:
            client = stack.enter_context(socket.create_connection(("127.0.0.1", port)))
            with contextlib.suppress(ConnectionError):
                client.sendall(words)
        assert ask(port, "/healthz").status == 200
        (pid,) = run.pids("coordinator")
        assert len(os.listdir(f"/proc/{pid}/fd")) < 128
    assert run.output.removeprefix(said).count("\n") <= 1  # At most "listening on".


@pytest.mark.parametrize("command", ["coordinator", "run"])
def test_a_wrong_address_is_refused_before_anything_is_made(command, tmp_path):
    def error(*options, status):
        words = command, write_run_file(tmp_path), "--dir", tmp_path / "d", *options
        return farsync(*words, *(["--", "true"] if command == "run" else []), status=status).err

    assert "only on loopback" in error("--page", "0.0.0.0:0", status=2)
    assert "not a HOST:PORT" in error("--metrics", "9090", status=2)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        assert f"cannot listen on {address}" in error("--metrics", address, status=1)
    assert not (tmp_path / "d").exists()


def test_watching_outlives_the_coordinator_and_ends_with_the_run(live_run, tmp_path):
    run = live_run()
    run.run(SLEEPING, "10k", "1M", END_FILE=str(tmp_path / "end"))
    run.await_rounds()
    ours, theirs = pty.openpty()
    line = FARSYNC, "status", "--watch", run.directory
    on_terminal = subprocess.Popen(line, stdout=theirs, stderr=theirs)
    os.close(theirs)
    piped, abandoned = (start("status", "--watch", run.address) for _ in range(2))
    as_json = start("status", "--watch", "--json", run.directory)

    for output in piped.stdout, abandoned.stdout, as_json.stderr:
        assert re.fullmatch(r"step \d+[^\x1b]*\n", output.readline())
    screen = os.read(ours, 1 << 16)
    abandoned.stdout.close()
    assert abandoned.wait(30) == 0
    abandoned.stderr.close()

    run.send(signal.SIGKILL, "coordinator")
    run.await_output("going on from round")
    step = run.status()["step"]
    assert any(
        int(seen) > step for line in piped.stdout for seen in re.findall(r"step (\d+)", line)
    )
    (tmp_path / "end").touch()

    with contextlib.suppress(OSError):  # A terminal's end.
        while more := os.read(ours, 1 << 16):
            screen += more
    os.close(ours)
    assert on_terminal.wait(30) == 0
    assert re.search(rb"\x1b\[\d+A\x1b\[J[^\0]*eu +live[^\0]*eu +finished", screen)
    assert "run: finished" in finish(piped).out
    assert json.loads(finish(as_json).out)["digest"] == run.finish()["digest"]
    assert farsync("status", "--watch", run.directory).out == farsync("status", run.directory).out
