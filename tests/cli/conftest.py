import contextlib
import itertools
import shutil

import pytest
from playwright.sync_api import sync_playwright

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


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))
