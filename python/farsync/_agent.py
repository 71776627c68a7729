"""One agent of the C API, with Python's ways of failing: exceptions, signals and exiting."""

import atexit
import collections
import contextlib
import ctypes
import itertools
import os
import sys
import traceback
from collections.abc import Callable, Generator
from types import TracebackType

from farsync import _c
from farsync._errors import Error

_MAX_REASON = 2000


class _Together:
    """Encloses work that the other ranks wait for: if it raises, they are told.

    It is entered in every step, where `contextlib`'s generators would cost more than the work.
    """

    def __init__(self, fail: Callable[[BaseException], None]) -> None:
        self._fail = fail

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        if error is not None:
            self._fail(error)


class Agent:
    """Open from its making until the interpreter exits. It knows nothing of PyTorch."""

    def __init__(self, rank: int = 0, rank_count: int = 0) -> None:
        self.alone = not os.environ.get("FARSYNC_COORDINATOR")
        self.joined = self.finished = False
        self.together = _Together(self.fail)
        self._library = _c.library()
        self._process = os.getpid()
        self._handle = ctypes.c_void_p()
        self._failed = False
        self._interrupt: BaseException | None = None
        # Each collective in the background, oldest first, with the owner of its memory.
        self._works: collections.deque[tuple[ctypes.c_void_p, object]] = collections.deque()

        signals = self._run_signal_handlers()
        next(signals)
        interrupted = _c.Interrupted(signals.send)
        self._options = _c.Options(rank=rank, rank_count=rank_count, interrupted=interrupted)
        self._check(self._library.farsync_open(self._options, self._handle))
        if not self.alone:
            self._excepthook, sys.excepthook = sys.excepthook, self._on_uncaught
            atexit.register(self._close)

    def call(self, function: str, *arguments: object) -> None:
        """Calls `farsync_FUNCTION` on this agent, and raises what goes wrong."""
        self._check(getattr(self._library, f"farsync_{function}")(self._handle, *arguments))

    def advance(self, samples: int) -> int:
        """Returns the run's step."""
        if status := self._library.farsync_advance(self._handle, samples):
            self._check(status)
        return self.step()

    def step(self) -> int:
        return int(self._library.farsync_step(self._handle))

    def is_due(self) -> bool:
        return bool(self._library.farsync_is_due(self._handle))

    def start_all_reduce(self, values: _c.Buffer, reduction: _c.Reduction, owner: object) -> None:
        """Keeps `owner`, and so the values' memory, alive until `wait`."""
        work = ctypes.c_void_p()
        self._works.append((work, owner))
        self.call("all_reduce", values, reduction, work)

    def wait(self) -> None:
        """Waits for every collective that was started."""
        while self._works:
            work, _owner = self._works.popleft()
            if work:
                self._check(self._library.farsync_wait(work))

    def fail(self, error: BaseException) -> None:
        """Ends the run, with this as the cause that the other ranks and the user see."""
        self._failed = True
        text = "".join(traceback.format_exception_only(error)).strip()
        reason = (str(error) if isinstance(error, Error) else text)[:_MAX_REASON]
        self._library.farsync_fail(self._handle, reason.encode(errors="backslashreplace"))

    def _check(self, status: int) -> None:
        if status == _c.Status.OK:
            return
        self._failed |= status != _c.Status.BAD_INPUT
        interrupt, self._interrupt = self._interrupt, None
        raise interrupt or Error(self._library.farsync_last_error().decode(errors="replace"))

    def _run_signal_handlers(self) -> Generator[int, None, None]:
        """Resumed by the library while it waits. Yields whether a handler has raised.

        A function would not do: a pending signal is handled as it is entered, before any `try`, and
        ctypes discards what a callback raises. A generator resumes inside its `try`.
        """
        try:
            for _ in itertools.count():
                yield ctypes.pythonapi.PyErr_CheckSignals()
        except GeneratorExit:
            raise
        except BaseException as error:
            self._interrupt = error
        yield from (1 for _ in itertools.count())

    def _on_uncaught(
        self, kind: type[BaseException], error: BaseException, trace: TracebackType | None
    ) -> None:
        self._excepthook(kind, error, trace)
        if not self.finished:
            self.fail(error)

    def _close(self) -> None:
        if os.getpid() != self._process:
            return
        if self.joined and not self.finished and not self._failed:
            error = Error("the script ended without sync.finish(): call it after the last step")
            print(f"farsync: {error}", file=sys.stderr)
            self.fail(error)
        while self._works:
            with contextlib.suppress(Error):
                self.wait()
        handle, self._handle = self._handle, ctypes.c_void_p()
        self._library.farsync_close(handle)
