"""What one check has made of its replies: a score for each sample, and findings."""

import logging

import anyio

from ..config.cases import Expectation
from ..evidence.codes import Effect
from ..evidence.document import Finding, verdict_of
from ..evidence.run import Sample
from ..wire.reply import Reply
from ..wire.untrusted import excerpt
from .findings import Findings
from .session import Session
from .waivers import reasons_by_code

log = logging.getLogger(__name__)


class Scorecard:
    def __init__(self, session: Session, check: str, *, alone: bool) -> None:
        target = session.target
        self.check = check
        waivers = reasons_by_code(target.tier, check, target.api)
        self.findings = Findings(target.engine.name, waivers, target.client.redact, target.api)
        # This names the part of the check that was not run because the serve has users.
        self.left_out: str | None = None
        self.has_graded = False
        self.summary = ""
        # The check runs inside this cancel scope.
        self.scope = anyio.CancelScope()
        self._alone = alone
        self._recorder = session.recorder
        self._redact = target.client.redact
        self._samples: dict[Reply, Sample] = {}

    def grade(
        self,
        reply: Reply,
        expected: str,
        *,
        held: bool,
        expectation: Expectation | None = None,
        case: str | None = None,
    ) -> None:
        """Record a grade. A reply that is graded several times must pass every time."""
        self.has_graded = True
        if (sample := self._sample_of(reply)) is None:
            return
        if expected and (expected := excerpt(self._redact(expected), 300)) not in sample.expected:
            sample.expected.append(expected)
        if expectation:
            told = expectation.model_dump(mode="json", exclude_defaults=True)
            sample.expectation |= self._redact.tree(told)
        sample.case = self._redact(case) if case else sample.case
        if not held:
            sample.score = "fail"

    def report(
        self,
        code: str,
        message: str,
        *replies: Reply | None,
        effect: Effect | None = None,
        fix: str | None = None,
        about: str = "",
        trigger: str | None = None,
    ) -> Finding:
        self.has_graded = True
        requests = self._recorder.ids(*replies)
        found = self.findings.add(
            code, message, requests, effect=effect, fix=fix, about=about, trigger=trigger
        )
        log.debug("%s: %s %s: %s", self.check, found.label, code, self._redact(message))
        # The first reply is the one that shows it, and any others are its controls.
        if replies and replies[0] and found.verdict != "pass":
            self._sample_of(replies[0])
        if self._alone and found.verdict == "fail":
            self.scope.cancel()  # The failure also occurs alone, which is all that we asked.
        return found

    def is_clean(self, reply: Reply) -> bool:
        return verdict_of(self._findings_on(reply)) == "pass"

    def blames_the_serve(self, *replies: Reply | None) -> bool:
        return verdict_of(self._findings_on(*replies)) == "fail"

    def samples(self) -> list[Sample]:
        """Return the samples in request order. A finding takes precedence over an expectation."""
        scored = []
        for reply, sample in self._samples.items():
            found = self._findings_on(reply)
            score = sample.score if verdict_of(found) == "pass" else verdict_of(found)
            codes = list(dict.fromkeys(finding.code for finding in found))
            scored.append(sample.model_copy(update={"score": score, "codes": codes}))
        return sorted(scored, key=lambda sample: sample.request)

    def _findings_on(self, *replies: Reply | None) -> list[Finding]:
        return self.findings.citing(self._recorder.ids(*replies))

    def _sample_of(self, reply: Reply) -> Sample | None:
        source = self._recorder.source_of(reply)
        if reply not in self._samples and source and source.id:
            [request] = self._recorder.ids(reply)
            seen = str(reply) if reply.api or reply.failure else excerpt(reply.raw)
            self._samples[reply] = Sample(
                id=source.id, check=self.check, request=request, seen=seen, score="pass"
            )
        return self._samples.get(reply)
