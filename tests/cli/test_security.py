"""Mutual TLS through the real programs."""

import json
import socket
import ssl
import subprocess
from pathlib import Path

import pytest

from live_run import SLEEPING, digest_of
from programs import farsync, farsync_json, finish, start, write_run_file


def start_run(run, credentials):
    """The coordinator, and a node for each region. They train until the file `end` appears."""
    run.launcher = run.start(
        "coordinator",
        run.file,
        "--dir",
        run.directory,
        "--credentials",
        credentials / "coordinator",
    )
    return [
        run.start(
            *("node", "--coordinator", run.address, "--region", region),
            *("--credentials", credentials / "regions" / region, "--", SLEEPING, 1000, "1M"),
            END_FILE=str(run.file.with_name("end")),
        )
        for region in ("us", "eu")
    ]


def end(run, nodes):
    run.file.with_name("end").touch()
    assert [node.wait(30) for node in nodes] == [0, 0], run.output
    return digest_of(run.finish())


def bring_own(home, holder, uri, days=30):
    """As docs/security.md says to, with an RSA authority that farsync did not make."""

    def openssl(line):
        subprocess.run(["openssl", *line.split()], cwd=home, check=True, capture_output=True)

    (home / holder).mkdir(parents=True)
    if not (home / "ca.crt").exists():
        openssl("req -x509 -newkey rsa:2048 -noenc -subj /CN=ours -keyout ca.key -out ca.crt")
    openssl(
        f"req -newkey ed25519 -noenc -subj /CN=anyone -addext subjectAltName={uri}"
        f" -keyout {holder}/tls.key -out request"
    )
    openssl(
        "x509 -req -in request -CA ca.crt -CAkey ca.key -copy_extensions copy"
        f" -days {days} -out {holder}/tls.crt"
    )
    (home / holder / "ca.crt").write_bytes((home / "ca.crt").read_bytes())


@pytest.fixture
def own(tmp_path):
    home = tmp_path / "own"
    for holder in ("coordinator", "operator", "reader", "regions/us", "regions/eu"):
        bring_own(home, holder, "URI:farsync://" + holder.replace("regions", "region"))
    return home


def test_the_wrong_credentials_are_refused_and_the_run_goes_on(live_run, own, tmp_path):
    run = live_run()
    bring_own(own, "expired", "URI:farsync://reader", days=-1)
    bring_own(own, "web", "DNS:example.com")
    bring_own(own, "two", "URI:farsync://reader,URI:farsync://operator")
    farsync("credentials", run.file, tmp_path / "other")
    nodes = start_run(run, own)
    run.await_rounds()

    node = ["node", "--coordinator", run.address, "--region", "eu"]
    cases = [
        (["status", run.address], "", 1, "no certificate was shown"),
        (["status", run.address], tmp_path / "other/reader", 1, "another run's credentials"),
        (["status", run.address], own / "expired", 1, "expired on 20"),
        (["status", run.address], own / "web", 1, 'need the URI "farsync://reader"'),
        (["stop", run.address], own / "two", 2, 'need the URI "farsync://operator"'),
        (["export", run.address, tmp_path / "x.safetensors"], own / "regions/eu", 1, "a reader's"),
        ([*node, "--", SLEEPING, 1000, 10], own / "regions/us", 1, 'cannot act as region "eu"'),
        (["stop", run.directory], own / "reader", 2, "`stop`, `drain` and `set` take the operator"),
        (["drain", run.address, "eu"], own / "regions/us", 2, "take the operator's"),
    ]
    for arguments, credentials, status, cause in cases:
        env = {"FARSYNC_CREDENTIALS": str(credentials)}
        assert cause in farsync(*arguments, env=env, status=status).err
        run.await_output(cause)
    assert not (tmp_path / "x.safetensors").exists()

    run.await_rounds(2)
    status = farsync_json("status", run.address, "--credentials", own / "reader")
    assert [region["state"] for region in status["regions"]] == ["live", "live"]
    farsync("export", run.address, tmp_path / "x.safetensors", "--credentials", own / "reader")
    run.ask("set", "sync.every=9", "--credentials", own / "operator")
    end(run, nodes)


def test_a_run_outlives_its_coordinator_and_shows_no_key(live_run, tmp_path):
    run, home = live_run(), tmp_path / "credentials"
    made = farsync("credentials", run.file, home)
    assert farsync_json("credentials", run.file, home)["made"] == []
    nodes = start_run(run, home)
    run.await_rounds()
    address = run.address
    run.launcher.kill()
    run.launcher.wait()
    run.launcher = run.start(
        *("coordinator", run.file, "--dir", run.directory, "--listen", address),
        FARSYNC_CREDENTIALS=str(home / "coordinator"),
    )
    run.await_rounds(3)

    seen = [made.out.encode(), made.err.encode()]
    for pid in run.pids():
        seen += [Path(f"/proc/{pid}/{part}").read_bytes() for part in ("cmdline", "environ")]
    end(run, nodes)
    seen += [file.read_bytes() for file in run.file.parent.rglob("*") if file.is_file()]
    keys = [key.read_bytes().splitlines()[2] for key in home.rglob("*.key")]
    assert len(keys) == 6
    assert not any(key in text for key in keys for text in seen)


def test_strays_get_a_line_and_cannot_hide_a_refusal(live_run, own):
    run = live_run()
    nodes = start_run(run, own)
    host, port = run.address.split(":")

    def knock(greeting=b"", tls=None):
        with socket.create_connection((host, port)) as stream:
            if tls:
                with pytest.raises(ssl.SSLError), tls.wrap_socket(stream) as wrapped:
                    wrapped.recv(1)
            elif greeting:
                stream.sendall(greeting)
                assert stream.recv(1)

    for number in range(200):
        knock()
        knock(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")
        knock(b"%03d" % number * 8)
    browser = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    browser.check_hostname, browser.verify_mode = False, ssl.CERT_NONE
    for _ in range(20):
        knock(tls=browser)
    browser.load_cert_chain(own / "operator/tls.crt", own / "operator/tls.key")
    browser.maximum_version = ssl.TLSVersion.TLSv1_2
    knock(tls=browser)

    run.await_rounds(2)
    end(run, nodes)
    lines = [line for line in run.output.splitlines() if "refused a connection" in line]
    assert [line.split(f"{host}: ")[1] for line in lines] == [
        "not a farsync frame: it starts with the bytes 47 45 54 20",
        "it has shown no certificate",
        "it does not speak TLS 1.3",
    ]


def test_a_member_does_not_take_another_for_the_coordinator(own):
    impostor = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    impostor.load_cert_chain(own / "regions/us/tls.crt", own / "regions/us/tls.key")
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"127.0.0.1:{server.getsockname()[1]}"
        asking = start("status", address, "--credentials", own / "operator")
        with server.accept()[0] as stream, pytest.raises(ssl.SSLError):
            impostor.wrap_socket(stream, server_side=True)
        assert 'no coordinator: its certificate is that of region "us"' in finish(asking, 1).err


def test_a_local_run_does_not_use_the_credentials_of_the_users_shell(own, tmp_path):
    env = {"FARSYNC_CREDENTIALS": str(own / "operator"), "STEP_TIME": "1ms"}
    arguments = write_run_file(tmp_path), "--json", "--dir", tmp_path / "run", "--", SLEEPING, 10, 5
    assert json.loads(farsync("run", *arguments, env=env).out)["steps"] == 5
