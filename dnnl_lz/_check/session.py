"""Running cases on a device, so that whatever goes wrong in one costs only itself."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from .. import ze
from .._reference import Array, Estimate, WrongResult
from .._reference.estimate import quiet, store, wide
from ..engine import Engine
from ..primitives import Primitive, build
from .cases import Case
from .trial import Step, Trial


@dataclass(frozen=True)
class Outcome:
    """`error` is that of the worst output, if any could be read. `failure` is None for a pass."""

    error: float | None = None
    failure: str | None = None


@dataclass(frozen=True)
class Pass:
    """The forward or the backward pass of a case. It has no `primitive` if planning failed."""

    case: Case
    is_backward: bool
    primitive: Primitive | None
    run: Callable[[], Outcome]


class Session:
    """Runs `cases` on `engine`, or on another for the same device once that has been lost."""

    def __init__(self, engine: Engine, cases: Sequence[Case]) -> None:
        self._engine = engine
        self._cases = cases
        self._is_lost = False

    def compile(self) -> None:
        """Builds all kernels side by side. What fails here fails again in its own pass."""
        planned = [item.primitive for item in self.passes() if item.primitive]
        with contextlib.suppress(Exception):
            build(self._engine, planned)

    def passes(self) -> Iterator[Pass]:
        """Each pass, planned anew. To run one, run those before it first."""
        for case in self._cases:
            try:
                trial = case.set_up(self._engine.target)
            except Exception as error:
                yield Pass(case, False, None, partial(Outcome, failure=_described(error)))
                continue
            outcomes: list[Outcome] = []
            for index, step in enumerate(trial.steps):
                yield Pass(
                    case, index > 0, step.primitive, partial(self._run, trial, step, outcomes)
                )

    def _run(self, trial: Trial, step: Step, earlier: list[Outcome]) -> Outcome:
        # Its reference would start from the same wrong values, and so agree with it.
        if any(outcome.failure for outcome in earlier):
            return Outcome(failure="not run: it takes the results of the forward pass")
        earlier.append(self._attempt(trial, step))
        return earlier[-1]

    def _attempt(self, trial: Trial, step: Step) -> Outcome:
        worst = None
        try:
            if self._is_lost:
                self._engine, self._is_lost = Engine(self._engine.device), False
            build(self._engine, [step.primitive])
            trial.execute(step)
            worst = float(np.max([_error(*pair) for pair in trial.outputs(step).values()]))
            trial.compare(step)
        except Exception as error:
            self._is_lost |= isinstance(error, ze.DeviceLostError)
            return Outcome(worst, _described(error))
        return Outcome(worst, None if np.isfinite(worst) else "an output is NaN or infinite")


@quiet
def _error(result: Array, expected: Estimate) -> float:
    """The largest distance from the answer in the result's type, over the largest answer."""
    answer = wide(store(expected.value, result.dtype))
    return float(np.max(abs(wide(result) - answer)) / (np.max(abs(answer)) or 1))


def _described(error: Exception) -> str:
    return str(error) if isinstance(error, WrongResult) else f"{type(error).__name__}: {error}"
