"""Ranks that plain torchrun starts, with no supervisor, as docs/clusters.md describes."""

import os
import socket
import subprocess
import sys

from live_run import SLEEPING, digest_of


def test_two_regions_under_torchrun_finish_with_one_digest(live_run):
    run = live_run(us="ranks_per_node = 2", eu="ranks_per_node = 2")
    run.launcher = run.start(
        "coordinator", run.file, "--dir", run.directory, "--listen", "127.0.0.1:0"
    )
    launchers = []
    for region in ("us", "eu"):
        with socket.create_server(("127.0.0.1", 0)) as spare:
            port = spare.getsockname()[1]
        command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
        command += ["--master-addr=127.0.0.1", f"--master-port={port}", "--no-python"]
        env = {"FARSYNC_COORDINATOR": run.address, "FARSYNC_REGION": region, "STEP_TIME": "1ms"}
        env |= {"UCX_NET_DEVICES": "lo", "FARSYNC_STATE_DIR": str(run.file.parent / region)}
        launchers.append(subprocess.Popen([*command, SLEEPING, "1000", "60"], env=os.environ | env))
    try:
        assert [launcher.wait(120) for launcher in launchers] == [0, 0], run.output
    finally:
        for launcher in launchers:
            launcher.terminate()
            launcher.wait()
    status = run.finish()
    digest_of(status)
    assert [(region["ranks"], region["step"]) for region in status["regions"].values()] == [
        (2, 60),
        (2, 60),
    ]
