"""The findings of one check, and the result that they add up to."""

from collections import Counter
from collections.abc import Mapping
from typing import get_args

from pydantic import JsonValue

from ..config.secrets import Redactor
from ..evidence.codes import Effect, depth_of, finding, set_trigger
from ..evidence.document import Finding, Verdict, over, verdict_of
from ..evidence.run import Result


class Findings:
    """This keeps one finding per code, with the first message and every request that shows it."""

    def __init__(
        self, engine: str | None, waivers: Mapping[str, str], redact: Redactor, api: str | None
    ) -> None:
        # This is set while the check runs a part that is skipped on a busy serve.
        self.part: str | None = None
        self._api = api
        self._engine = engine
        self._waivers = waivers
        self._redact = redact
        self._by_code: dict[tuple[str, str, Verdict], Finding] = {}
        self._counts = Counter[tuple[str, str, Verdict]]()

    def add(
        self,
        code: str,
        message: str,
        requests: list[int],
        *,
        effect: Effect | None = None,
        fix: str | None = None,
        about: str = "",
        trigger: str | None = None,
    ) -> Finding:
        """The first of `requests` shows the fault. Any others are its controls."""
        # A misspelt "fails" would only warn.
        if effect not in (None, *get_args(Effect)):
            raise ValueError(f"effect {effect!r} is none of {', '.join(get_args(Effect))}")
        new = finding(code, self._redact(message), engine=self._engine, effect=effect, fix=fix)
        if trigger:
            set_trigger(new, self._redact(trigger), fix)
        key = (code, about, new.verdict)
        new.waived, new.api, new.part = self._waivers.get(code), self._api, self.part
        kept = self._by_code.setdefault(key, new)
        if not requests or set(requests) - set(kept.requests):
            self._counts[key] += 1
        added = [request for request in requests if request not in kept.requests]
        kept.requests += added
        kept.controls = [other for other in kept.controls + added if other not in requests[:1]]
        return kept

    def citing(self, requests: list[int]) -> list[Finding]:
        return [
            recorded
            for recorded in self._by_code.values()
            if set(requests) & set(recorded.requests)
        ]

    @property
    def verdict(self) -> Verdict:
        return verdict_of(self._by_code.values())

    @property
    def is_clean(self) -> bool:
        """Return whether there are no findings other than unwaived warnings."""
        return self.verdict == "pass" and not any(
            recorded.waived for recorded in self._by_code.values()
        )

    def result(
        self, name: str, detail: str, seconds: float, metrics: dict[str, JsonValue]
    ) -> Result:
        findings = [
            kept.model_copy(
                update={"message": kept.message + over(self._api) + _more(self._counts[key] - 1)}
            )
            for key, kept in self._by_code.items()
        ]
        findings.sort(key=depth_of)
        if not detail and findings:
            detail = findings[0].message
        return Result(
            name=name,
            api=self._api,
            status=self.verdict,
            detail=self._redact(detail),
            seconds=round(seconds, 3),
            metrics=self._redact.tree(metrics),
            findings=findings,
        )


def _more(count: int) -> str:
    return f" (and {count} more like it)" if count > 0 else ""
