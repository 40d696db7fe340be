"""Run one check once, and turn any outcome into a result."""

import asyncio
import inspect
import traceback
from pathlib import Path
from time import perf_counter

from ..errors import innermost
from ..evidence.run import Result
from ..wire.reply import Problem
from .asker import Asker
from .plan import PlannedCheck
from .scorecard import Scorecard
from .serve import Serve, SkipCheck
from .session import Session


class Attempt:
    def __init__(self, session: Session, step: PlannedCheck, *, alone: bool = False) -> None:
        self.step = step
        self.scorecard = Scorecard(session, step.name, alone=alone)
        self._serve = Serve(Asker(session, self.scorecard, alone=alone), self.scorecard)
        self._began = perf_counter()
        self._ended: float | None = None
        self._skipped: str | None = None

    @property
    def supports(self) -> dict[str, str]:
        """Return the features, labelled by API in the same way as the check's name."""
        api = self.step.name.removeprefix(self.step.check.name)
        return {f"{feature}{api}": str(status) for feature, status in self._serve.supports.items()}

    @property
    def has_ended(self) -> bool:
        return self._ended is not None

    async def run(self) -> None:
        serve, step = self._serve, self.step
        try:
            with self.scorecard.scope:
                await step.check.function(serve, *filter(None, [step.options]))
        except asyncio.CancelledError as error:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            self._explain(error)  # It awaited a task of its own that was cancelled.
        except (Exception, SystemExit) as error:
            self._explain(innermost(error))
        else:
            if not self.scorecard.has_graded:
                serve.report("nothing-checked", "the check ended without calling serve.expect")
        self._ended = perf_counter()

    def result(self, cut_short_by: Problem | None = None) -> Result:
        serve, findings = self._serve, self.scorecard.findings
        if not self.has_ended:
            cancelled = Problem("plugin-crashed", f"the check {self.step.name!r} was cancelled")
            serve.report(*(cut_short_by or cancelled))
        seconds = (self._ended or perf_counter()) - self._began
        clean = findings.is_clean
        detail = serve.detail or (self.scorecard.summary if clean else "")
        try:
            result = findings.result(self.step.name, detail, seconds, serve.metrics)
        except (ValueError, TypeError, AttributeError):
            serve.report("plugin-crashed", "its detail is not text, or its metrics are not JSON")
            result = findings.result(self.step.name, "", seconds, {})
        if self._skipped and result.passed:
            result.status, result.detail = "skipped", self._skipped
        return result

    def _explain(self, error: BaseException) -> None:
        serve, name = self._serve, self.step.check.name
        frames = traceback.extract_tb(error.__traceback__)
        code = getattr(inspect.unwrap(self.step.check.function), "__code__", None)
        # Point to the check's own line, which its author can fix, and not to a library's.
        own = [
            stack_frame
            for stack_frame in frames
            if code and stack_frame.filename == code.co_filename
        ]
        frame = (own or frames)[-1]
        place = f"{Path(frame.filename).name}:{frame.lineno}"
        if isinstance(error, SkipCheck) and self.step.asked_by_name:
            serve.report("not-applicable", str(error))
        elif isinstance(error, SkipCheck):
            self._skipped = str(error)
        elif isinstance(error, AssertionError):
            serve.report("assertion-failed", f"{place}: {str(error) or frames[-1].line}")
        else:
            crash = f"{type(error).__name__}: {error}"
            serve.report("plugin-crashed", f"the check {name!r} crashed at {place}: {crash}")
