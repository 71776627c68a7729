"""The object that `attach` returns: a rank's part in the run, from joining to finishing."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import SupportsFloat, TypedDict

from torch import Tensor, nn
from torch.amp.grad_scaler import GradScaler
from torch.distributed.tensor import DTensor
from torch.optim import Optimizer

from farsync import _c, _cuda, _optimizers, _parallel
from farsync._agent import Agent
from farsync._errors import Error, whole_number
from farsync._gradients import Averager
from farsync._place import Place
from farsync._state import State
from farsync._watch import Watch

# The slower checks run after these of a process's steps, and then once in each period.
_EARLY_AUDITS = frozenset({1, 4, 32, 256})
_AUDIT_PERIOD = 1024


class Stats(TypedDict):
    """A rank's figures, all numbers, ready for a logger."""

    round: int
    digest: int
    bytes_sent: int
    bytes_received: int
    seconds_in_flight: float
    seconds_waited: float
    utilization: float


class Sync(Place):
    """Made by `farsync.attach`."""

    resumed: bool
    """Whether this rank goes on from the step where it stopped, with its random generators."""
    resized: bool
    """Whether the region's state was saved by another number of ranks, so `rank_state` is new."""

    def __init__(
        self,
        agent: Agent,
        model: nn.Module,
        optimizers: Sequence[Optimizer],
        watch: Watch,
        state: State,
        averager: Averager | None,
        *,
        auto_step: bool,
        scaler: GradScaler | None,
        samples_per_step: int | None,
        total_steps: int | None,
    ) -> None:
        super().__init__(agent)
        self._model, self._watch, self._averager = model, watch, averager
        self._samples_per_step, self._total_steps = samples_per_step, total_steps
        self._counting = optimizers[-1] if auto_step else None
        self._counts_skipped = scaler is not None
        self._readings = _cuda.Readings()
        self._in_anchor = False
        self.resumed, self.resized = state.resumed, state.resized
        self._schedules = state.schedules
        self._steps_made = 0
        self._step = self._previous_step = self._first_step = self._within_total(agent.step())
        # The step that stopped the script raised before the rest of its loop could ask.
        self._every_is_owed = self.resumed
        self._previous_step -= self.resumed
        for optimizer in optimizers:
            before = functools.partial(self._before_step, optimizer)
            _optimizers.StepHooks(optimizer, before, functools.partial(self._after_step, optimizer))
        if scaler is not None and self._counting is not None:
            _optimizers.on_skipped_step(
                scaler, self._counting, lambda: self._steps_made, self._on_skip
            )
        agent.before_exit = self._finish_if_loop_is_over
        self._follow_step()

    @property
    def step(self) -> int:
        """How many steps of the run are over."""
        return self._step

    @property
    def finished(self) -> bool:
        return self._agent.finished

    def every(self, n: int) -> bool:
        """Whether the last step reached a multiple of `n`, or passed one."""
        n = whole_number("n", n, 1)
        self._every_is_owed = False
        return self._step // n > self._previous_step // n

    def steps(self, end: int | None = None) -> Iterator[int]:
        """The run's step before each pass of a loop, up to `end` or `total_steps`."""
        if end is None and self._total_steps is None:
            raise Error("steps() has no end: give it one, or attach with `total_steps`")
        last = whole_number("end", self._total_steps or 0 if end is None else end, 0)
        while self._step < last and not self.finished:
            yield self._step

    def drain(self) -> None:
        """Asks the region to hand in its work and leave: a step soon raises `farsync.Stopped`."""
        self._agent.drain()

    def advance(self, samples: int | None = None) -> None:
        """Collective. With `auto_step=False`, says that a step of `samples` is over."""
        if self._counting is not None:
            raise Error(
                "the optimizer's step() already counts steps, so advance() would count each twice: "
                "attach with auto_step=False"
            )
        if self._is_spare_step:
            return self._pass_spare_step()
        self._expect_training("advance()")
        self._advance(None if samples is None else whole_number("samples", samples, 0))

    def finish(self) -> None:
        """Collective. Waits for every region, and leaves the final anchor in the model."""
        if self.finished:
            return
        self._expect_training("finish()")
        with self._agent.together:
            if self._counting is not None:
                self._watch.before_first_step()
            self._watch.follow()
            self._report_readings(wait=True)
            self._agent.finish()
        self._watch.stop()
        if self._averager is not None:
            self._averager.remove()

    @contextlib.contextmanager
    def anchor(self) -> Iterator[None]:
        """Collective. Puts the anchor in the model, and the region's own weights back after."""
        if self._in_anchor or self.finished:
            yield
            return
        with self._agent.together:
            self._watch.follow()
            self._agent.call("enter_anchor")
        # Leaving restores the weights, so a script may load others meanwhile. Alone, it does not.
        self._in_anchor, self._watch.load_guard.armed = True, self._agent.alone
        try:
            yield
        finally:
            self._in_anchor, self._watch.load_guard.armed = False, True
            with self._agent.together:
                self._watch.follow()
                self._agent.call("leave_anchor")

    @contextlib.contextmanager
    def no_sync(self) -> Iterator[None]:
        """Backward passes in here only accumulate, whether the agent, DDP or FSDP2 averages."""
        with contextlib.ExitStack() as stack:
            if self._averager is not None:
                stack.callback(setattr, self._averager, "enabled", self._averager.enabled)
                self._averager.enabled = False
            else:
                stack.enter_context(_parallel.no_sync(self._model))
            yield

    def report(self, **metrics: SupportsFloat) -> None:
        """Sets metrics, such as `loss=`. The run shows those of each region's rank 0.

        Unlike `.item()`, giving a tensor on a GPU does not wait for it.
        """
        for name, value in metrics.items():
            if isinstance(value, DTensor):
                value = value.full_tensor()
            if isinstance(value, Tensor) and value.is_cuda and value.numel() == 1:
                self._readings.start(name, value)
                continue
            try:
                number = float(value.detach() if isinstance(value, Tensor) else value)
            except (TypeError, ValueError, RuntimeError) as error:
                raise Error(f"the metric `{name}` is not one number: {error}") from None
            self._agent.call("report", _c.text(name), number)
        self._report_readings()

    def stats(self) -> Stats:
        """This rank's figures as of the last round that it adopted."""
        self._agent.call("get_stats", found := _c.Stats())
        return Stats(
            round=found.round,
            digest=found.digest,
            bytes_sent=found.bytes_sent,
            bytes_received=found.bytes_received,
            seconds_in_flight=found.seconds_in_flight,
            seconds_waited=found.seconds_waited,
            utilization=found.utilization,
        )

    def _report_readings(self, wait: bool = False) -> None:
        for name, number in self._readings.arrived(wait):
            self._agent.call("report", _c.text(name), number)

    def _expect_training(self, action: str) -> None:
        if self._in_anchor:
            raise Error(f"{action} was called inside sync.anchor(): leave that block first")
        if self.finished:
            raise Error(
                f"{action} was called after the run finished at step {self._step}: end the loop "
                "there, or raise `total_steps`"
            )

    def _within_total(self, step: int) -> int:
        return min(step, self._total_steps or step)

    @property
    def _steps_left_in_range(self) -> int | None:
        """Of `for _ in range(sync.step, total_steps)`, which does not hear of jumps."""
        if self._total_steps is None:
            return None
        return self._total_steps - self._first_step - self._steps_made

    def _finish_if_loop_is_over(self) -> None:
        if self._steps_left_in_range == 0:  # The run's step has stood still.
            self.finish()

    @property
    def _is_spare_step(self) -> bool:
        """Whether the run's step has jumped to its end, ahead of such a loop."""
        at_the_end = self._agent.finished and self._step == self._total_steps
        return at_the_end and (self._steps_left_in_range or 0) > 0

    def _before_step(self, optimizer: Optimizer) -> None:
        for schedule in self._schedules:
            schedule.before_update()
        if self._is_spare_step:
            optimizer.zero_grad()  # With no gradients, it leaves the anchor as it is.
            return
        if self._in_anchor or self._agent.finished:
            # Alone and after finish(), nobody else is concerned: a notebook may train on.
            if self._in_anchor or not self._agent.alone or self._step == self._total_steps:
                self._expect_training("optimizer.step()")
            return
        with self._agent.together:
            self._watch.before_first_step()
            if self._averager is not None:
                self._averager.settle()

    def _after_step(self, optimizer: Optimizer, has_closure: bool) -> None:
        if self._agent.finished:
            if optimizer is self._counting and self._is_spare_step:
                self._pass_spare_step()
            return
        if has_closure and self._averager is not None:
            with self._agent.together:
                self._averager.settle(may_catch_up=False)
        # Asking whether a step was skipped waits for the GPU, so it is put last.
        if optimizer is self._counting and (
            self._counts_skipped or not _optimizers.was_skipped(optimizer)
        ):
            self._advance(None)

    def _on_skip(self) -> None:
        if not self.finished:
            for schedule in self._schedules:
                schedule.before_update()
            with self._agent.together:
                self._watch.before_first_step()
            self._advance(None)

    def _count_step(self) -> None:
        self._steps_made += 1
        for schedule in self._schedules:
            schedule.count_step()

    def _pass_spare_step(self) -> None:
        self._count_step()
        self._previous_step = self._step
        self._follow_step()

    def _advance(self, samples: int | None) -> None:
        if samples is None:
            samples = self._samples_per_step or _c.SAMPLES_UNKNOWN
        self._count_step()
        with self._agent.together:
            self._watch.after_step()
            if self._readings.pending:
                self._report_readings()
            if self._steps_made in _EARLY_AUDITS or self._steps_made % _AUDIT_PERIOD == 0:
                self._watch.audit(self.rank_count)
            elif self._agent.is_due():
                self._watch.follow()
            step = self._within_total(self._agent.advance(samples))
        self._previous_step, self._step = self._step - self._every_is_owed, step
        self._every_is_owed = False
        self._follow_step()

    def _follow_step(self) -> None:
        for schedule in self._schedules:
            schedule.follow(self._step)
        if self._step == self._total_steps:
            self.finish()
            for schedule in self._schedules if self._is_spare_step else ():
                schedule.hold()
