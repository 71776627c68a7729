"""The tests that start Ray or Kubernetes do so only where tests/clusters/run puts them."""

import os
import socket
from pathlib import Path

import pytest


def check_isolated():
    """The network has nothing but lo, and Ray has no reason to ask which cloud it is on."""
    if not (
        [name for _, name in socket.if_nameindex()] == ["lo"]
        and (Path.home() / "ray_bootstrap_config.yaml").exists()
        and os.environ.get("RAY_USAGE_STATS_ENABLED") == "0"
    ):
        pytest.fail("this test starts a cluster: run it with tests/clusters/run", pytrace=False)
