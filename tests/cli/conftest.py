import contextlib
import itertools

import pytest

from live_run import LiveRun


@pytest.fixture
def live_run(tmp_path):
    """Makes a LiveRun with short rounds, by default of two regions, and ends it afterwards."""
    numbers = itertools.count()
    with contextlib.ExitStack() as stack:

        def make(settings="", **regions):
            place = tmp_path / str(next(numbers))
            regions = regions or {"us": "", "eu": ""}
            return stack.enter_context(LiveRun(place, f"sync.every = 6\n{settings}", **regions))

        yield make
