"""A gate run on the terminal: causes first, then each check, then the verdict."""

from typing import Protocol

from ..evidence.run import Cause, Identity, Run
from ..wire.untrusted import excerpt
from .terminal import Terminal, status

_DETAIL = 110


class _AboutAServe(Protocol):
    base_url: str
    model: str | None
    serve: Identity
    simulated: bool


def describe_serve(result: _AboutAServe) -> str:
    engine = " ".join(filter(None, [result.serve.engine, result.serve.version]))
    engine = "the simulator" if result.simulated else engine
    place = [*["on", engine] * bool(engine), "at", result.base_url]
    return " ".join([result.model or "the serve", *place])


def side_notes(run: Run) -> list[Cause]:
    """Warnings and waived findings, each code once, with the checks that saw it."""
    notes: dict[str, Cause] = {}
    for result in run.results:
        for finding in (each for each in result.findings if each.verdict == "pass"):
            note = notes.setdefault(finding.code, Cause(finding=finding, checks=[]))
            note.add(result.name, finding)
    return list(notes.values())


def show_run(terminal: Terminal, run: Run) -> None:
    terminal.line(
        status(run.verdict), " ", (run.tier, "bold"), f": {describe_serve(run)}, seed {run.seed}"
    )
    terminal.line()
    curls = {observation.id: observation.curl for observation in run.observations}
    for cause in [*run.causes, *side_notes(run)]:
        shown = curls if cause.finding.verdict != "pass" else {}
        where = ", ".join(cause.checks)
        terminal.finding(
            cause.finding, where, explains=cause.symptoms, others=cause.others, curls=shown
        )
        terminal.line()
    terminal.table(
        [
            [
                result.name,
                status(result.status),
                f"{result.seconds:5.1f} s",
                excerpt(result.detail, _DETAIL) + ("; fails alone too" * (result.alone == "fail")),
            ]
            for result in run.results
        ]
    )
    terminal.line()
