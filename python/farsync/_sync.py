"""The object that `attach` returns: a rank's part in the run, from joining to finishing."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import SupportsFloat, TypedDict

from torch import Tensor, nn
from torch.amp.grad_scaler import GradScaler
from torch.distributed.tensor import DTensor
from torch.optim import Optimizer

from farsync import _c, _optimizers, _parallel
from farsync._agent import Agent
from farsync._errors import Error, whole_number
from farsync._gradients import Averager
from farsync._place import Place
from farsync._watch import Watch

# The slower checks run after these steps, and then after each multiple of the period.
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

    resumed: bool = False
    """Whether this rank's state was restored. This version saves none."""
    resized: bool = False
    """Whether it was restored with another number of ranks."""

    def __init__(
        self,
        agent: Agent,
        model: nn.Module,
        optimizers: Sequence[Optimizer],
        watch: Watch,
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
        self._in_anchor = False
        self._step = self._previous_step = agent.step()
        for optimizer in optimizers:
            after = functools.partial(self._after_step, optimizer)
            _optimizers.StepHooks(optimizer, self._before_step, after)
        if scaler is not None and self._counting is not None:
            _optimizers.on_skipped_step(scaler, self._counting, lambda: self._step, self._on_skip)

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
        return self._step // n > self._previous_step // n

    def advance(self, samples: int | None = None) -> None:
        """Collective. With `auto_step=False`, says that a step of `samples` is over."""
        if self._counting is not None:
            raise Error(
                "the optimizer's step() already counts steps, so advance() would count each twice: "
                "attach with auto_step=False"
            )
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
            self._agent.call("finish")
        self._agent.finished = True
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
        """Sets metrics, such as `loss=`. The run shows those of each region's rank 0."""
        for name, value in metrics.items():
            if isinstance(value, DTensor):
                value = value.full_tensor()
            try:
                number = float(value.detach() if isinstance(value, Tensor) else value)
            except (TypeError, ValueError, RuntimeError) as error:
                raise Error(f"the metric `{name}` is not one number: {error}") from None
            self._agent.call("report", _c.text(name), number)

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

    def _expect_training(self, action: str) -> None:
        if self._in_anchor:
            raise Error(f"{action} was called inside sync.anchor(): leave that block first")
        if self.finished:
            raise Error(
                f"{action} was called after the run finished at step {self._step}: end the loop "
                "there, or raise `total_steps`"
            )

    def _before_step(self) -> None:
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
            return
        if has_closure and self._averager is not None:
            with self._agent.together:
                self._averager.settle(may_catch_up=False)
        if optimizer is self._counting and not _optimizers.was_skipped(optimizer):
            self._advance(None)

    def _on_skip(self) -> None:
        if not self.finished:
            with self._agent.together:
                self._watch.before_first_step()
            self._advance(None)

    def _advance(self, samples: int | None) -> None:
        if samples is None:
            samples = self._samples_per_step or _c.SAMPLES_UNKNOWN
        step = self._step + 1
        with self._agent.together:
            self._watch.after_step()
            if step in _EARLY_AUDITS or step % _AUDIT_PERIOD == 0:
                self._watch.audit(self.rank_count)
            elif self._agent.is_due():
                self._watch.follow()
            self._previous_step, self._step = self._step, self._agent.advance(samples)
        if self._total_steps is not None and self._step >= self._total_steps:
            self.finish()
