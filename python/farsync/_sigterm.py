"""SIGTERM, with which a scheduler asks for its machine back."""

import os
import signal
import threading
from collections.abc import Callable


class Drain:
    """Handles SIGTERM from `install` to `remove`, unless the script has a handler of its own."""

    def __init__(self, drain: Callable[[], None]) -> None:
        self._drain = drain

    def __call__(self, *_: object) -> None:
        self._drain()

    def install(self) -> None:
        if _may_set_handlers() and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
            signal.signal(signal.SIGTERM, self)
            os.register_at_fork(after_in_child=self.remove)  # A pool ends its workers with it.

    def remove(self) -> None:
        if _may_set_handlers() and signal.getsignal(signal.SIGTERM) is self:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _may_set_handlers() -> bool:
    return threading.current_thread() is threading.main_thread()
