"""The benchmarks that start processes, at tiny sizes. These check what is counted, not speeds."""

import json
import signal
import subprocess

import pytest

from programs import farsync, finish, start, wait_until

SMALL_WAN = ["wan", "--values=200k", "--rounds=1", "--set=wan.rtt=4ms"]
PEER = 'for n in $BENCH_VALUES; do echo "$n 9$RANK a peer" >> "$BENCH_DIRECTORY/results"; done'


def can_make_links():
    probe = ["unshare", "--net", "sh", "-c", ": < /dev/net/tun"]
    return subprocess.run(probe, capture_output=True).returncode == 0


needs_root = pytest.mark.skipif(not can_make_links(), reason="it needs root and /dev/net/tun")


def bench(directory, *arguments):
    result = json.loads(farsync("bench", *arguments, "--json", cwd=directory).out)
    assert not list(directory.iterdir())
    return result


def test_collectives_are_set_beside_the_best_of_a_peer(tmp_path):
    rows = bench(tmp_path, "collectives", "--largest=16KiB", "--rounds=1", "--peer", PEER)
    ours, theirs = rows["all_reduce"][::2], rows["all_reduce"][1::2]
    assert [(row["name"], row["bytes"]) for row in ours] == [("farsync", 4096), ("farsync", 16384)]
    for own, other in zip(ours, theirs, strict=True):
        assert (other["name"], other["seconds"]) == ("a peer", 90)
        assert other["ratio"] == pytest.approx(90 / own["seconds"])


@needs_root
def test_a_sync_and_its_floor_cross_the_link(tmp_path):
    result = bench(tmp_path, *SMALL_WAN, "--set=wan.bandwidth=20Mbit/s", "--tls")
    assert 3 < result["bits_per_value_up"] <= 3.6
    bits = 200e3 * (result["bits_per_value_up"] + result["bits_per_value_down"])
    assert result["floor_seconds"] == min(each["seconds"] for each in result["floors"])
    times = result["seconds"], result["floor_seconds"], result["tls"]["seconds"]
    assert min(times) > bits / 20e6 + 0.004


@needs_root
def test_the_cap_holds_a_sync_back_both_ways(tmp_path):
    result = bench(tmp_path, *SMALL_WAN, "--set=sync.codec=fp32", "--set=region.b.cap=40Mbit/s")
    assert result["seconds"] > 2 * 200e3 * 32 / 40e6 - 0.03


@needs_root
def test_a_benchmark_outlives_a_hangup_under_nohup_and_leaves_nothing_once_ended(tmp_path):
    def nohup():
        signal.signal(signal.SIGHUP, signal.SIG_IGN)

    process = start("bench", *SMALL_WAN, "--idle=1h", cwd=tmp_path, preexec_fn=nohup)
    wait_until(lambda: list(tmp_path.glob("*/run")))
    process.send_signal(signal.SIGHUP)
    with pytest.raises(subprocess.TimeoutExpired):
        process.wait(0.5)
    process.terminate()
    finish(process, -signal.SIGTERM)  # A worker that lived on would hold its output open.
    assert not list(tmp_path.iterdir())


def test_scale_counts_the_anchor_and_the_momentum(tmp_path):
    result = bench(tmp_path, "scale", "--parameters=10M", "--ranks=64")
    small, large = result["models"]
    for who, least, most in [("coordinator", 8, 9.5), ("rank", 4, 5)]:
        assert least <= (large[who]["held_bytes"] - small[who]["held_bytes"]) / 9e6 <= most
    assert result["crowd"]["ranks"] == 64


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        ("collectives --largest=1kB", 2, "from 4KiB"),
        ("collectives --largest=4KiB --peer=false", 1, "`false` failed: it exited with status 1"),
        ("collectives --largest=4KiB --peer=true", 1, "wrote nothing"),
        ("wan --values=0", 2, "--values must be from 1"),
        ("wan --set=sync.every=5", 2, "are fixed"),
        ("wan --set=wan.jitter=5ms", 2, "no jitter"),
        ("scale --ranks=12", 2, "a multiple of 8"),
        ("scale --parameters=1000B", 2, "lower --parameters"),
    ],
)
def test_bad_input_is_named(tmp_path, arguments, status, cause):
    assert cause in farsync("bench", *arguments.split(), status=status, cwd=tmp_path).err
    assert not list(tmp_path.iterdir())
