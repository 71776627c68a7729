import pytest

from isolation import check_isolated


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """Before any fixture has started a server."""
    if item.get_closest_marker("clusters"):
        check_isolated()
