"""How long the status page of a two-week run takes to save, to serve after a restart, and to load.

    build/venv/bin/python benchmarks/status_page.py [--duration 14d] [--screenshot FILE.png]

The event log is that of `sim` on 8 regions. A simulation trains nothing, so the entries that a
real run would add are made up: 8 metrics in each report, and the drift in each round.
"""

import argparse
import contextlib
import json
import math
import random
import re
import shutil
import socket
import subprocess
import tempfile
import time
import urllib.request
from pathlib import Path

from playwright.sync_api import Browser, sync_playwright

from live_run import BIN, LiveRun

SCENARIO = Path(__file__).resolve().parents[1] / "sims" / "scenarios" / "10k-gpus.toml"
METRICS = ["loss", "lr", "grad_norm", "accuracy", "z_loss", "tokens", "memory", "eval_loss"]


def farsync(*arguments: object) -> float:
    """Returns the seconds that it took."""
    start = time.monotonic()
    subprocess.run([BIN / "farsync", *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)
    return time.monotonic() - start


def add_training(simulated: Path, log: Path) -> None:
    noise = random.Random(0)

    def decaying(seconds: float) -> float:
        return (2 + 9 / math.sqrt(1 + seconds / 3600)) * noise.gauss(1, 0.01)

    with simulated.open() as lines, log.open("w") as out:
        for entry in map(json.loads, lines):
            entries, now = [entry], entry["time"]
            if entry["kind"] == "progress":
                entry["metrics"] = {name: decaying(now) for name in METRICS}
            elif entry["kind"] == "exchange":
                drift = {key: entry[key] for key in ("time", "round", "fragment")}
                for key, scale in ("from_anchor", 1e-4), ("from_others", 1.3e-4):
                    drift[key] = {u["region"]: scale * decaying(now) for u in entry["uploads"]}
                entries.append(drift | {"kind": "drift"})
            out.writelines(json.dumps(each, separators=(",", ":")) + "\n" for each in entries)


def seconds_to_draw(browser: Browser, url: str, screenshot: Path | None = None) -> float:
    page = browser.new_page()
    start = time.monotonic()
    page.goto(url)
    page.evaluate("new Promise((painted) => requestAnimationFrame(() => setTimeout(painted)))")
    seconds = time.monotonic() - start
    assert page.evaluate("Object.keys(Chart.instances).length") == 8
    if screenshot:
        page.screenshot(path=screenshot, full_page=True)
    page.close()
    return seconds


def succeeds(url: str) -> bool:
    with contextlib.suppress(OSError), urllib.request.urlopen(url, timeout=5):
        return True
    return False


def serve(browser: Browser, run: LiveRun) -> None:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    start = time.monotonic()
    process = run.start("coordinator", SCENARIO, "--dir", run.directory, "--metrics", address)
    run.until(lambda: succeeds(f"http://{address}/healthz"))
    print(f"a restarted coordinator is alive after {time.monotonic() - start:.2f} s")
    run.until(lambda: succeeds(f"http://{address}/readyz"))
    print(f"it has read the log, and is ready, after {time.monotonic() - start:.2f} s")
    url = re.findall(r"status page: (\S+)", run.output)[0]
    print(f"its page loads in {seconds_to_draw(browser, url):.2f} s")
    peak = re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())[0]
    print(f"its peak memory is {int(peak) / 1e3:.0f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--duration", default="14d")
    parser.add_argument("--screenshot", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, LiveRun(Path(name)) as run:
        simulation, saved = Path(name) / "sim", Path(name) / "page.html"
        farsync("sim", SCENARIO, "--duration", arguments.duration, "--dir", simulation)
        run.directory.mkdir()
        log = run.directory / "events.jsonl"
        add_training(simulation / "events.jsonl", log)
        print(f"the event log has {log.stat().st_size / 1e6:.1f} MB")

        seconds = farsync("status", run.directory, "--html", saved)
        print(f"its page, of {saved.stat().st_size / 1e6:.2f} MB, is saved in {seconds:.2f} s")
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
            seconds = seconds_to_draw(browser, saved.as_uri(), arguments.screenshot)
            print(f"that loads in {seconds:.2f} s")
            serve(browser, run)


if __name__ == "__main__":
    main()
