"""Times the whole `topk` encode beside `torch.topk`, on one thread.

    python benchmarks/against_torch_topk.py

farsync's time is that of `farsync bench codec`, run just before: it takes the delta, feeds back the
residual, selects, quantises, keeps the new residual and packs. PyTorch only selects, from
magnitudes that it is given, in rows of whichever length is faster: 256, or SparseLoCo's 4,096.
"""

import argparse
import json
import subprocess
import sys
import time

import torch

ROWS = (256, 4096)
TURNS = 3


def torch_speed(magnitudes: torch.Tensor, row: int, density: float) -> float:
    """In GB a second of the thread's own time, as `bench codec` counts."""
    seconds = []
    for _ in range(TURNS):
        start = time.thread_time()
        torch.topk(magnitudes.view(-1, row), round(density * row), sorted=False)
        seconds.append(time.thread_time() - start)
    return magnitudes.nbytes / min(seconds) / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--values", type=int, default=1 << 26)
    parser.add_argument("--instruction-set", help="for farsync; by default the best")
    arguments = parser.parse_args()
    if arguments.values <= 0 or arguments.values % max(ROWS) != 0:
        parser.error(f"--values must be a positive multiple of {max(ROWS)}")

    command = [sys.executable, "-m", "farsync", "bench", "codec", "--json"]
    command += ["--values", str(arguments.values)]
    if arguments.instruction_set:
        command += ["--instruction-set", arguments.instruction_set]
    done = subprocess.run(command, stdout=subprocess.PIPE)
    if done.returncode != 0:  # It has said why.
        sys.exit(done.returncode)
    results = json.loads(done.stdout)
    ours = results["codecs"]["topk"]

    torch.set_num_threads(1)
    magnitudes = torch.randn(arguments.values).abs_()
    theirs = {row: torch_speed(magnitudes, row, ours["density"]) for row in ROWS}
    print(f"{arguments.values} values at a density of {ours['density']}, in GB of fp32 a second")
    for row, speed in theirs.items():
        print(f"torch.topk in rows of {row}: {speed:.2f}")
    ratio = ours["encode"] / max(theirs.values())
    print(f"farsync on {results['instruction_set']}: {ours['encode']:.2f}, or {ratio:.1f} times")


if __name__ == "__main__":
    main()
