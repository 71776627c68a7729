"""What farsync raises."""

import operator
from typing import SupportsIndex


class Error(RuntimeError):
    """A call was refused, or the run cannot go on. The message gives the cause."""

    __module__ = "farsync"


class Stopped(SystemExit):
    """The run was stopped or the region drained, and all is saved. Uncaught, it exits with 0."""

    __module__ = "farsync"

    def __init__(self, reason: str = "") -> None:
        super().__init__(reason)
        self.code = 0


def whole_number(name: str, value: SupportsIndex | float, least: int, most: int = 2**40) -> int:
    """An argument as an int. ctypes would wrap one that is out of range, in silence."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)  # People write 1e5.
    if isinstance(value, SupportsIndex) and not isinstance(value, bool):
        number = operator.index(value)
        if least <= number <= most:
            return number
    raise Error(f"`{name}` is {value!r}: give a whole number from {least} to {most}")
