"""Runs the sweep behind docs/tuning.md, and saves its plots there. It resumes if it is run again.

It needs what `./run test` installs: build/venv/bin/python benchmarks/tuning_plots.py
"""

import argparse
import shutil
import subprocess
from pathlib import Path

from playwright.sync_api import sync_playwright

ROOT = Path(__file__).resolve().parents[1]
PLOTS = {
    "loss-by-interval": "Held-out loss against interval",
    "utilization-by-interval": "Utilization against interval",
    "loss-by-bytes": "Held-out loss against bytes",
    "loss-by-time": "Training loss against time",
}


def save_plots(report: Path) -> None:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1280, "height": 900})
        page.goto(report.resolve().as_uri())
        for name, title in PLOTS.items():
            figure = page.locator("figure", has_text=title)
            figure.screenshot(path=ROOT / "docs" / "tuning" / f"{name}.png")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dir", type=Path, default=Path("runs/tuning"))
    directory = parser.parse_args().dir
    grid = ["--grid", "sync.every=1,3,10,30,100,300", "--seeds", "2"]
    run_file = ROOT / "benchmarks" / "tuning.toml"
    subprocess.run([ROOT / "run", "sweep", run_file, *grid, "--dir", directory], check=True)
    save_plots(directory / "report.html")


if __name__ == "__main__":
    main()
