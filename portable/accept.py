"""Checks that farsync works on this machine's GPU, and is as fast as it should be.

The exit status is 0 if the machine is accepted, 1 if a part failed or missed a target, and 3 if
none did but some were not run, as on a machine with no GPU.
"""

import argparse
import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field
from pathlib import Path

from parts import ROOT, Figure, Machine, Part, all_parts

TOTAL_SECONDS = 465  # With the last part's end, under eight minutes.
GRACE_SECONDS = 5
PROBE_SECONDS = 60
STATUSES = {"accepted": 0, "failed": 1, "incomplete": 3}

FIND_GPU = """
import ctypes
try:
    cuda, name = ctypes.CDLL("libcuda.so.1"), ctypes.create_string_buffer(256)
except OSError:
    exit("libcuda.so.1 cannot be loaded")
if error := cuda.cuInit(0) or cuda.cuDeviceGetName(name, 255, 0):
    exit(f"the NVIDIA driver gives error {error}")
print(name.value.decode())
"""
FIND_TORCH = "from importlib.metadata import version; print(version('torch'))"
FIND_NCCL = "import nvidia.nccl; print(nvidia.nccl.__path__[0] + '/lib')"


@dataclass
class Result:
    name: str
    state: str = "skipped"
    reason: str = ""
    seconds: float = 0
    figures: list[Figure] = field(default_factory=list)


def probe(code: str) -> tuple[str | None, str]:
    """What it prints, or else why not. It has a process of its own, since a driver can hang."""
    try:
        done = subprocess.run(
            [sys.executable, "-c", code], capture_output=True, text=True, timeout=PROBE_SECONDS
        )
    except subprocess.TimeoutExpired:
        return None, f"no answer in {PROBE_SECONDS} s"
    return done.stdout.strip() or None, last_line(done.stderr)


def last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2][-200:]


def survey(rehearsal: bool) -> Machine:
    gpu, why_no_gpu = probe(FIND_GPU)
    sanitizer = shutil.which("compute-sanitizer", path=f"{os.getenv('PATH')}:/usr/local/cuda/bin")
    return Machine(gpu, why_no_gpu, probe(FIND_TORCH)[0], probe(FIND_NCCL)[0], sanitizer, rehearsal)


class Runner:
    def __init__(self, machine: Machine, out: Path, deadline: float) -> None:
        self._out, self._deadline = out, deadline
        self._running: set[int] = set()
        self._environment = os.environ | {
            "PYTHONPATH": f"{ROOT / 'python'}:{ROOT / 'tests/support'}",
            "PYTHONDONTWRITEBYTECODE": "1",
            "FARSYNC_REQUIRE_GPU": "1",
        }
        if machine.nccl:  # For the tests that have no PyTorch to load it.
            folders = [machine.nccl, os.getenv("LD_LIBRARY_PATH")]
            self._environment["LD_LIBRARY_PATH"] = ":".join(filter(None, folders))

    def run(self, part: Part) -> Result:
        start = time.monotonic()
        if part.obstacle or start >= self._deadline:
            return Result(part.name, reason=part.obstacle or "there was no time left")
        folder = self._out / part.name
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        result = Result(part.name, "failed")
        result.reason = self._execute(part, folder, min(part.limit, self._deadline - start))
        if not result.reason:
            try:
                result.figures = part.judge(folder)
            except (OSError, LookupError, ValueError) as error:
                result.reason = f"its output cannot be read: {error!r}"
        if result.figures and all(figure.met for figure in result.figures):
            result.state = "passed"
        result.seconds = round(time.monotonic() - start, 1)
        print(f"{part.name} {result.state} in {result.seconds} s", file=sys.stderr, flush=True)
        for run in folder.glob("run/"):  # A run's log can have gigabytes.
            shutil.rmtree(run, ignore_errors=True)
        return result

    def _execute(self, part: Part, folder: Path, limit: float) -> str:
        """Why it failed, if it did."""
        for name, text in part.files.items():
            (folder / name).write_text(text)
        with open(folder / "stdout", "w") as out, open(folder / "stderr", "w") as err:
            try:
                process = subprocess.Popen(
                    list(map(str, part.command)),
                    cwd=folder,
                    env=self._environment,
                    stdin=subprocess.DEVNULL,
                    stdout=out,
                    stderr=err,
                    start_new_session=True,
                )
            except OSError as error:
                return f"it cannot start: {error}"
        self._running.add(process.pid)
        try:
            if process.wait(limit) == 0:
                return ""
            said = ((folder / name).read_text(errors="replace") for name in ("stdout", "stderr"))
            return f"exit status {process.returncode}: {last_line(''.join(said))}"
        except subprocess.TimeoutExpired:
            signal_group(process.pid, signal.SIGTERM)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(GRACE_SECONDS)
            return f"it did not end in {limit:.0f} s"
        finally:
            signal_group(process.pid, signal.SIGKILL)
            self._running.discard(process.pid)

    def interrupt(self, *_: object) -> None:
        """What has been found so far is still shown and written."""
        self._deadline = 0
        for group in list(self._running):
            signal_group(group, signal.SIGTERM)


def signal_group(group: int, number: signal.Signals) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(group, number)


def run_all(runner: Runner, parts: list[Part]) -> list[Result]:
    """Timed parts have the machine to themselves, and then the rest share it."""
    results = [runner.run(part) for part in parts if part.is_timed]
    with ThreadPoolExecutor(max(1, len(os.sched_getaffinity(0)) // 2)) as pool:
        return results + list(pool.map(runner.run, [part for part in parts if not part.is_timed]))


def table(results: list[Result]) -> str:
    lines = []
    for result in results:
        notes = [result.reason] if result.reason else list(map(str, result.figures))
        seconds = "" if result.state == "skipped" else f"{result.seconds:.0f} s"
        lines.append(f"{result.name:<22}{result.state:<8}{seconds:>6}  " + f"\n{'':38}".join(notes))
    return "\n".join(lines)


def main() -> None:
    start = time.monotonic()
    parser = argparse.ArgumentParser(prog="accept", description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("accept-results"), help="for the logs")
    parser.add_argument("--only", nargs="+", metavar="PART", help="run just these")
    parser.add_argument("--rehearse", action="store_true", help="run PyTorch's parts on the CPU")
    arguments = parser.parse_args()

    machine = survey(arguments.rehearse)
    parts = all_parts(machine)
    names = [part.name for part in parts]
    if unknown := [name for name in arguments.only or () if name not in names]:
        parser.error(f"there is no part {unknown[0]!r}, only {', '.join(names)}")
    out = arguments.out.resolve()
    try:
        if out.exists() and any(out.iterdir()) and not (out / "results.json").exists():
            parser.error(f"{out} holds other things: give --out a new or empty folder")
        out.mkdir(parents=True, exist_ok=True)
        if (earlier := out / "results.json").exists():
            earlier.rename(out / f"results-{len(list(out.glob('results*.json')))}.json")
        (out / "results.json").write_text("{}")
    except OSError as error:
        parser.error(f"cannot write the results: {error}")

    runner = Runner(machine, out, start + TOTAL_SECONDS)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, runner.interrupt)
    results = run_all(runner, [part for part in parts if part.name in (arguments.only or names)])

    states = [result.state for result in results]
    is_whole = states.count("passed") == len(parts) and not machine.rehearsal
    verdict = "failed" if "failed" in states else "accepted" if is_whole else "incomplete"
    seconds = round(time.monotonic() - start, 1)
    report = {"version": 1, "verdict": verdict, "seconds": seconds, "machine": asdict(machine)}
    report["parts"] = list(map(asdict, results))
    (out / "results.json").write_text(json.dumps(report, indent=2) + "\n")

    counts = ", ".join(f"{states.count(each)} {each}" for each in ("passed", "failed", "skipped"))
    print(f"\n{table(results)}\n\n{machine.gpu or 'No GPU'}: {counts}, in {seconds:.0f} s.")
    if machine.rehearsal:
        print("This was a rehearsal: PyTorch's parts ran on the CPU, with no targets for speed.")
    print(f"The machine is {'' if verdict == 'accepted' else 'NOT '}accepted. See {out}.")
    sys.exit(STATUSES[verdict])


if __name__ == "__main__":
    main()
