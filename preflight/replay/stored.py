"""A run on disk, with the requests that its failures rest on."""

import contextlib
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from pydantic import ValidationError

from ..config.cases import Expectation
from ..config.secrets import Redactor
from ..evidence.codes import depth_of
from ..evidence.document import Finding
from ..evidence.run import Observation, Result, Run, Sample, check_of
from ..grade.rule import PLANTED_NUMBER
from ..routers.proof import ROUTE_CHECK
from ..wire import untrusted
from ..wire.exchange import Exchange
from ..wire.protocols import PROTOCOLS
from ..wire.reply import Problem, Reply
from .grading import MISS, Faults, Probe

# These say no more than that the answer was not the expected one.
_MISSES = {
    *("wrong-answer", "needle-missed", "tool-not-called", "tool-call-wrong", "case-failed"),
    *("schema-ignored", "schema-violated", "form-changes-answer"),
}


@dataclass(frozen=True, eq=False)
class StoredRequest:
    observation: Observation
    sample: Sample | None
    probe: Probe
    reply: Reply
    faults: Faults

    @property
    def id(self) -> int:
        return self.observation.id


@dataclass(frozen=True, eq=False)
class StoredFailure:
    result: Result
    finding: Finding
    # The fault by which one reply shows it. None where it takes the check to see it.
    sign: str | None
    # The requests that showed the sign; with no sign, the one that the finding cites first.
    requests: list[StoredRequest]
    controls: list[StoredRequest]
    # Sending these again tests all that the finding says.
    stands_alone: bool


class StoredRun:
    """What one serve did in a run."""

    def __init__(self, run: Run, folder: Path | None, replica: str | None = None) -> None:
        self.run = run
        self.folder = folder
        self.replica = replica

    @cached_property
    def failures(self) -> list[StoredFailure]:
        """Causes first, and the deepest first among them."""
        causes = [cause.finding.code for cause in self.run.causes]
        found = [
            self._failure(result, each)
            for result in self.run.results
            for each in result.findings
            if each.verdict != "pass"
        ]
        return sorted(found, key=lambda f: (f.finding.code not in causes, depth_of(f.finding)))

    @cached_property
    def requests(self) -> dict[int, StoredRequest]:
        """Those that are on disk, and went to the model."""
        samples = {sample.request: sample for sample in self.run.samples}
        by_id = {sample.id: sample for sample in self.run.samples}
        found = {}
        for seen in self.run.observations:
            # A check's second run has no samples of its own, and the same planted values.
            sample = by_id.get(seen.sample or "") if seen.alone else samples.get(seen.id)
            if (body := self._bodies.get(seen.id)) and seen.api in PROTOCOLS:
                found[seen.id] = self._request(seen, sample, Probe(body, str(seen.api)))
        return found

    def was_planted(self, value: str) -> bool:
        return value in self._numbers or value in self._tool_names

    def load_around(self, requests: list[StoredRequest]) -> list[StoredRequest]:
        """All that were in flight together with any of these, as they were sent."""
        load = [
            each
            for each in self.requests.values()
            if each in requests
            or (
                any(_overlap(each, other) for other in requests)
                and not (each.reply.failure and each.reply.failure.code == "abandoned")
            )
        ]
        return sorted(load, key=lambda each: each.observation.timings.start_s)

    def failed_alone(self, failure: StoredFailure) -> bool:
        """The run itself showed that this failure needs no load."""
        return any(
            each.observation.alone
            and each.observation.check == failure.result.name
            and failure.sign in each.faults
            for each in self.requests.values()
        )

    @cached_property
    def _bodies(self) -> dict[int, untrusted.Json]:
        # Those of the route went to the router, and say nothing when they are sent to the serve.
        sent = (each for each in self.run.observations if check_of(each.check) != ROUTE_CHECK)
        return {e.id: untrusted.as_dict(untrusted.parse(self._kept(e.request_file))) for e in sent}

    @cached_property
    def _numbers(self) -> set[str]:
        return set(PLANTED_NUMBER.findall(untrusted.dumps([*self._bodies.values()])))

    @cached_property
    def _tool_names(self) -> set[str]:
        return {
            name
            for seen in self.run.observations
            if seen.api in PROTOCOLS and (body := self._bodies.get(seen.id))
            for name in PROTOCOLS[str(seen.api)].request(body).tool_names
        }

    def _kept(self, name: str | None) -> bytes:
        """Evidence may come from elsewhere, so a name in it opens nothing outside its folder."""
        with contextlib.suppress(OSError, ValueError):
            if self.folder and name:
                path = (self.folder / name).resolve()
                if path.parent == self.folder.resolve() / "requests" and path.is_file():
                    return path.read_bytes()
        return b""

    def _request(self, seen: Observation, sample: Sample | None, probe: Probe) -> StoredRequest:
        reply = Reply(probe.body, api=probe.api)
        reply.asked = PROTOCOLS[probe.api].request(probe.body)
        exchange = Exchange(reply, None, Redactor([]))
        exchange.begin(seen.status or 200, {})
        exchange.feed(self._kept(seen.reply_file), 0)
        exchange.close()
        reply.status = seen.status
        if seen.error:
            reply.failure = Problem(*seen.error.partition(": ")[::2])

        expected = None
        with contextlib.suppress(ValidationError):
            expected = Expectation.model_validate(sample.expectation if sample else {})
        findings = self.run.findings()
        charged = {f.code for f in findings if f.verdict != "pass" and seen.id in f.requests}
        ours = check_of(seen.check) != "cases"
        probe = replace(probe, expected=expected, charged=frozenset(charged), ours=ours)
        faults = probe.faults(reply, self.was_planted)
        waivers = untrusted.as_dict(self.run.tier_settings.get("waive"))
        waived = {key.removeprefix(f"{check_of(seen.check)}/") for key in waivers}
        probe = replace(probe, excused=frozenset({*faults, *waived} - charged))
        return StoredRequest(seen, sample, probe, reply, faults)

    def _failure(self, result: Result, found: Finding) -> StoredFailure:
        cited = [self.requests[each] for each in found.requests if each in self.requests]
        first = [each for each in cited if each.id == found.requests[0]]
        sign = None
        if any(found.code in each.faults for each in cited):
            sign = found.code
        elif first and MISS in first[0].faults:
            sign = MISS
        showing = [each for each in cited if sign in each.faults] if sign else first
        stands_alone = (
            found.verdict == "fail"
            and (sign == found.code or (sign == MISS and found.code in _MISSES))
            and len(showing) == len(found.requests)
            and all(each.probe.expected for each in showing)
        )
        bodies = [each.probe.body for each in showing]
        controls = [e for e in cited if e.probe.body not in bodies and e.reply.ok and not e.faults]
        return StoredFailure(result, found, sign, showing, controls, stands_alone)


def most_at_once(load: list[StoredRequest]) -> int:
    times = [each.observation.timings for each in load]
    return max(1, *(sum(o.start_s <= t.start_s < o.end_s for o in times) for t in times))


def _overlap(one: StoredRequest, other: StoredRequest) -> bool:
    first, second = one.observation.timings, other.observation.timings
    return first.start_s < second.end_s and second.start_s < first.end_s
