"""Follows a run of the GPT example from outside, and prints the held-out loss of its anchor."""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import farsync
from gpt import GPT, Text


def status_of(run: str) -> Any:
    command = [sys.executable, "-m", "farsync", "status", "--json", run]
    done = subprocess.run(command, stdout=subprocess.PIPE)
    if done.returncode != 0:  # It has said why.
        sys.exit(done.returncode)
    return json.loads(done.stdout)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("run", help="the run's directory")
parser.add_argument("text", type=Path)
parser.add_argument("--pause", type=float, default=5, help="seconds between two looks")
args = parser.parse_args()

text = Text(args.text)
model = GPT().eval()
evaluated = 0
while True:
    # The status comes first, so that the anchor read after "finished" is the last one.
    status = status_of(args.run)
    if status["round"] > evaluated:
        anchor = farsync.load_anchor(args.run)
        model.load_state_dict(anchor)
        print(f"step {anchor.step}: held-out loss {text.held_out_loss(model):.6f}", flush=True)
        evaluated = anchor.round
    if status["state"] in ("finished", "stopped"):
        break
    if status["state"] == "failed":
        sys.exit(f"the run failed: {status['reason']}")
    time.sleep(args.pause)
