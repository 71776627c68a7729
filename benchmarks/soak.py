"""Kills, freezes and cuts the processes of one run at random, and checks what it promises.

python benchmarks/soak.py [--faults 200] [--seed 0]
"""

import argparse
import collections
import contextlib
import random
import signal
import socket
import subprocess
import tempfile
import threading
import time
from pathlib import Path

from live_run import SLEEPING, LiveRun, digest_of, rank, send

TIMEOUT = 1.0
SETTINGS = f"""
sync = {{every = 12, timeout = "{TIMEOUT}s", feedback = 0.5}}
checkpoint.every = 100
failures = {{attempts = 1000, set_aside = "2s"}}
"""
REGIONS = {"us": "nodes = 2", "eu": "ranks_per_node = 2", "asia": ""}


class Link:
    """A relay to the coordinator, whose connections can be broken or silenced."""

    def __init__(self, far_end: str) -> None:
        host, port = far_end.split(":")
        self._far_end = (host, int(port))
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self._sockets: set[socket.socket] = set()
        self.passing = threading.Event()
        self.passing.set()
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self) -> None:
        for each in list(self._sockets):
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def _accept(self) -> None:
        while near := self._listener.accept()[0]:
            with contextlib.suppress(OSError):
                far = socket.create_connection(self._far_end)
                for ends in (near, far), (far, near):
                    ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._pump, args=ends, daemon=True).start()
                continue
            near.close()

    def _pump(self, source: socket.socket, sink: socket.socket) -> None:
        self._sockets.add(source)
        with contextlib.suppress(OSError):
            while (data := source.recv(1 << 16)) and self.passing.wait():
                sink.sendall(data)
        self.passing.wait()
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_WR)
        self._sockets.discard(source)


class Soak:
    """It plays the scheduler too, which starts whatever has been killed."""

    def __init__(self, run: LiveRun, seed: int) -> None:
        self.run, self.chance = run, random.Random(seed)
        self.address = "127.0.0.1:0"
        self.start_coordinator()
        self.address = run.address
        self.links = {name: Link(self.address) for name in REGIONS}
        self.nodes = [(name, self.start_node(name)) for name in ("us", *REGIONS)]
        self.stored = 0

    def start_coordinator(self) -> None:
        run = self.run
        run.launcher = run.start(
            "coordinator", run.file, "--dir", run.directory, "--listen", self.address
        )

    def start_node(self, name: str) -> subprocess.Popen[bytes]:
        node = ["node", "--coordinator", self.links[name].address, "--region", name, "--"]
        end = self.run.file.with_name("end")
        return self.run.start(*node, SLEEPING, "20k", "1B", STEP_TIME="20ms", END_FILE=str(end))

    def strike(self) -> str:
        """Returns once the fault is over, and has not waited for the run to recover."""
        chance, run = self.chance, self.run
        index = chance.randrange(len(self.nodes))
        region, node = self.nodes[index]
        ranks = run.pids(*rank(region))
        victims = {
            "a rank": chance.sample(ranks, min(len(ranks), 1)),
            "a node": [node.pid],
            "a region": ranks + run.pids("node", region),
            "the coordinator": [run.launcher.pid],
        }
        how = chance.choice(["kill", "freeze", "cut"])
        duration = chance.uniform(0, 2 * TIMEOUT)
        if how == "cut":
            link = self.links[region]
            if chance.random() < 0.5:
                link.cut()
                return "cut with a reset"
            link.passing.clear()
            time.sleep(duration)
            link.passing.set()
            return "cut silently"

        victim = chance.choice([name for name, pids in victims.items() if pids])
        if how == "freeze":
            send(victims[victim], signal.SIGSTOP)
            time.sleep(duration)
            send(victims[victim], signal.SIGCONT)
        else:
            send(victims[victim], signal.SIGKILL)
            self.restart(victims[victim])
        return f"{how} {victim}"

    def restart(self, killed: list[int]) -> None:
        if self.run.launcher.pid in killed:
            self.run.launcher.wait()
            self.start_coordinator()
        for index, (name, node) in enumerate(self.nodes):
            if node.pid in killed:
                node.wait()
                self.nodes[index] = (name, self.start_node(name))

    def progresses(self, everyone: bool) -> bool:
        """Whether a further round is stored. None may be lost, and nobody may have given up."""
        for process in [self.run.launcher, *(node for _, node in self.nodes)]:
            assert process.poll() is None, f"{process.args!r} exited:\n{self.run.output[-5000:]}"
        status = self.run.status()
        before, self.stored = self.stored, status["round"]
        assert self.stored >= before, (
            f"round {before} was stored, and now the last is {self.stored}"
        )
        whole = [(each["state"], each["ranks"]) for each in status["regions"].values()] == [
            ("live", ranks) for ranks in (2, 2, 1)
        ]
        return self.stored > before and (whole or not everyone)

    def await_progress(self, everyone: bool = False) -> None:
        self.progresses(everyone)
        self.run.until(lambda: self.progresses(everyone), period=0.1)

    def levels(self) -> str:
        def megabytes(*words: str) -> float:
            texts = [Path(f"/proc/{pid}/status").read_text() for pid in self.run.pids(*words)]
            return max(int(text.split("VmRSS:")[1].split()[0]) for text in texts) / 1e3

        stored = 0
        for file in self.run.file.parent.glob("*/**/*"):
            with contextlib.suppress(OSError):
                stored += file.stat().st_size * (file.name != "events.jsonl")
        events = (self.run.directory / "events.jsonl").stat().st_size
        return (
            f"round {self.stored}; MB in memory: coordinator {megabytes('coordinator'):.1f}, "
            f"node {megabytes('node'):.1f}, rank {megabytes('RANK=0'):.1f}; "
            f"on disk: {stored / 1e6:.2f}, and {events / 1e6:.2f} of events"
        )


def soak(place: Path, faults: int, seed: int) -> None:
    regions = {name: f'{keys}\nstate_dir = "{place / name}"' for name, keys in REGIONS.items()}
    with LiveRun(place, SETTINGS, **regions) as run:
        began, soak = time.monotonic(), Soak(run, seed)
        run.await_rounds()
        counts: collections.Counter[str] = collections.Counter()
        for number in range(1, faults + 1):
            counts[soak.strike()] += 1
            if soak.chance.random() < 0.7:  # Or the next one comes in the midst of the recovery.
                soak.await_progress()
            if number % 20 == 0 or number == faults:
                soak.await_progress(everyone=True)
                print(f"{number} faults: {soak.levels()}", flush=True)

        run.file.with_name("end").touch()
        assert [node.wait(30) for _, node in soak.nodes] == [0] * len(soak.nodes)
        status = run.finish()
        # An export replays the log, and checks each round's digest.
        assert run.ask("export", place / "model.safetensors")["round"] == status["round"]
        print(", ".join(f"{what}: {count}" for what, count in sorted(counts.items())))
        rejoins = sum(region["rejoins"] for region in status["regions"].values())
        print(f"{status['round']} rounds and {rejoins} rejoins in {time.monotonic() - began:.0f} s")
        print(f"every region ended with the digest {digest_of(status)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0, help="chooses the faults, not their timing")
    parser.add_argument("--dir", type=Path, help="a new directory in which to keep the run")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        soak((arguments.dir or Path(directory)).absolute(), arguments.faults, arguments.seed)
