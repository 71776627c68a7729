"""What idle and half-open connections cost a run under TLS.

python benchmarks/strays.py [CONNECTIONS...]
"""

import contextlib
import itertools
import resource
import socket
import ssl
import sys
import tempfile
import time
from pathlib import Path

from live_run import SLEEPING, LiveRun, digest_of

WAVES, HOLD = 3, 8.0


def client_hello() -> bytes:
    context, outgoing = ssl.create_default_context(), ssl.MemoryBIO()
    with contextlib.suppress(ssl.SSLWantReadError):
        context.wrap_bio(ssl.MemoryBIO(), outgoing, server_hostname="coordinator").do_handshake()
    return outgoing.read()


def memory(pid: int, field: str) -> float:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def longest_gap(run: LiveRun, first: int) -> float:
    """Between two rounds, from that one on. Each step waits for its round."""
    times = [round_["merged"] for round_ in run.events("exchange")[first:]]
    return float(max(later - earlier for earlier, later in itertools.pairwise(times)))


def main(place: Path, counts: list[int]) -> None:
    settings = "sync = { every = 1, fragments = 1, overlap = 0 }"
    for count in counts:
        with LiveRun(place / str(count), settings, us="", eu="") as run:
            keys, end = place / "credentials", run.file.with_name("end")
            run.start("credentials", run.file, keys).wait()
            run.launcher = run.start(
                *("coordinator", run.file, "--dir", run.directory),
                FARSYNC_CREDENTIALS=str(keys / "coordinator"),
            )
            nodes = [
                run.start(
                    *("node", "--coordinator", run.address, "--region", region),
                    *("--credentials", keys / "regions" / region, "--", SLEEPING, "1M", "1M"),
                    STEP_TIME="100ms",
                    END_FILE=str(end),
                )
                for region in ("us", "eu")
            ]
            run.await_rounds(50)
            first, quiet = len(run.events("exchange")) - 1, longest_gap(run, 5)
            print(f"with none: rounds at most {quiet:.3f} s apart,", end=" ")
            print(f"{memory(run.launcher.pid, 'VmHWM'):.0f} MiB at the peak")

            # Silent; stopped within the first record; and stopped within the handshake.
            hello = client_hello()
            host, port = run.address.split(":")
            for wave in range(1, WAVES + 1):
                with contextlib.ExitStack() as held:
                    for greeting in itertools.islice(
                        itertools.cycle([b"", hello[:9], hello]), count
                    ):
                        stream = held.enter_context(socket.create_connection((host, int(port))))
                        with contextlib.suppress(ConnectionError):
                            stream.sendall(greeting)
                    time.sleep(HOLD)
                print(f"{count} connections, wave {wave}:", end=" ")
                print(
                    f"{longest_gap(run, first):.3f} s, {memory(run.launcher.pid, 'VmHWM'):.0f} MiB"
                )
            end.touch()
            for node in nodes:
                node.wait()
            digest_of(run.finish())
            print(f"lines about them in the log: {run.output.count('refused a connection')}\n")


if __name__ == "__main__":
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with tempfile.TemporaryDirectory() as directory:
        main(Path(directory), [int(word) for word in sys.argv[1:]] or [1000, 10_000])
