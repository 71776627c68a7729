"""One agent of the C API, with Python's ways of failing: exceptions, signals and exiting."""

import atexit
import collections
import contextlib
import ctypes
import itertools
import os
import sys
from collections.abc import Callable, Generator
from types import TracebackType

from farsync import _c, _hooks, _sigterm
from farsync._errors import Error, Stopped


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
        self.before_exit: Callable[[], None] = lambda: None
        self._library = _c.library()
        self._process = os.getpid()
        self._handle = ctypes.c_void_p()
        self._over = False  # It has failed or stopped.
        self._interrupt: BaseException | None = None
        self._hook_error: Exception | None = None
        self._sigterm = _sigterm.Drain(self.drain)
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

    def join(self, keeper: _hooks.Keeper, total_steps: int) -> None:
        self._hooks = _hooks.hooks_of(keeper, self._on_hook_error)
        self.call("set_hooks", self._hooks)
        self.call("join", total_steps)
        if not self.alone:
            self._sigterm.install()

    def advance(self, samples: int) -> int:
        """Returns the run's step."""
        self._check(self._library.farsync_advance(self._handle, samples))
        return self.step()

    def drain(self) -> None:
        self._library.farsync_drain(self._handle)

    def finish(self) -> None:
        self.call("finish")
        self.finished = True
        self._sigterm.remove()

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
        """Fails the region, with this as the cause that the other ranks and the user see."""
        self._end()
        self._library.farsync_fail(self._handle, _hooks.reason_of(error))

    def _end(self) -> None:
        self._over = True
        self._sigterm.remove()

    def _check(self, status: int) -> None:
        cause, self._hook_error = self._hook_error, None
        if status == _c.Status.OK and self._interrupt is None:
            return
        if status != _c.Status.BAD_INPUT:
            self._end()
        if interrupt := self._interrupt:
            self._interrupt = None
            raise interrupt
        reason = self._library.farsync_last_error().decode(errors="replace")
        raise (Stopped if status == _c.Status.STOPPED else Error)(reason) from cause

    def _on_hook_error(self, error: BaseException) -> None:
        """The library decides what a hook's failure means, but Ctrl-C and exits end the call."""
        if isinstance(error, Exception):
            self._hook_error = error
        else:
            self._interrupt = error

    def _run_signal_handlers(self) -> Generator[int, None, None]:
        """Resumed by the library while it waits. Yields whether a handler has raised.

        A function would not do: a pending signal is handled as it is entered, before any `try`, and
        ctypes discards what a callback raises. A generator resumes inside its `try`.
        """
        try:
            for _ in itertools.count():
                yield ctypes.pythonapi.PyErr_CheckSignals() or self._interrupt is not None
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
        try:
            if not self._over:
                self.before_exit()
        except (Error, Stopped) as ending:
            print(f"farsync: {ending}", file=sys.stderr)
        if self.joined and not self.finished and not self._over:
            error = Error("the script ended without sync.finish(): call it after the last step")
            print(f"farsync: {error}", file=sys.stderr)
            self.fail(error)
        while self._works:
            with contextlib.suppress(Error, Stopped):
                self.wait()
        handle, self._handle = self._handle, ctypes.c_void_p()
        self._library.farsync_close(handle)
