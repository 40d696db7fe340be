"""The view of a replay."""

from collections import Counter
from collections.abc import Iterator

from ...config.urls import same_serve
from ...evidence.replay import VERDICTS, Failure, Outcome, Replay, Shrunk
from ...generate.chance import highest_unseen_rate
from ...wire.untrusted import excerpt
from .model import Case, Note, Table, View, describe_serve

_WORDS: dict[Outcome, str] = {
    "fixed": "fixed",
    "still-failing": "still failing",
    "cannot-tell": "can't tell",
}
_BRIEF_DETAIL = 110


def replay_view(replay: Replay) -> View:
    counts = Counter(failure.outcome for failure in replay.failures)
    told = ", ".join(f"{counts[key]} {word}" for key, word in _WORDS.items() if counts[key])
    asked = {failure.tried_on.base_url for failure in replay.failures if failure.tried_on}
    where = describe_serve(replay) if asked <= {replay.base_url} else ", ".join(sorted(asked))
    lead = [
        f"The run {replay.replayed_run_id}, on {where}",
        f"Its failures: {told}." if told else "It has no failure to replay.",
    ]
    if replay.request:
        lead = [f"The request {replay.request}, on {where}", *_about_the_tries(replay)]
    view = View(f"{replay.tier}: replay", lead)
    failing = [failure for failure in replay.failures if failure.outcome == "still-failing"]
    view.notes = [_note(failure) for failure in failing if failure.example] or [
        *map(_note, failing[:1])
    ]
    view.notes += map(Note, replay.findings)
    rows = [[_where(f), f.finding.code, _WORDS[f.outcome], f.detail] for f in replay.failures]
    if rows:
        brief = [[*row[:3], excerpt(row[3], _BRIEF_DETAIL)] for row in rows]
        view.tables.append(Table("Failures", ["check", "code", "outcome", "detail"], rows, brief))
    for failure in replay.failures:
        name = f"{_where(failure)}: {failure.finding.code}"
        view.cases.append(Case(name, VERDICTS[failure.outcome], failure.detail))
    return view


def _about_the_tries(replay: Replay) -> Iterator[str]:
    if replay.tries and not replay.failures:
        bound = highest_unseen_rate(replay.tries)
        tries = "1 try" if replay.tries == 1 else f"{replay.tries} tries"
        yield f"No fault in {tries}, so its rate is under {bound:.1%}."
    if replay.backends:
        yield f"Answered by {_counted(replay.backends)}."
    for url in replay.replayed_urls:
        if not any(same_serve(url, asked) for asked in [replay.base_url, *replay.backends]):
            yield f"The logged reply came from another address, {url}."


def _counted(backends: dict[str, int]) -> str:
    return ", ".join(f"{backend} ({count})" for backend, count in backends.items())


def only_when(shrunk: Shrunk) -> str:
    said = [f"only {condition}" for condition in shrunk.conditions]
    return ", and ".join(filter(None, [", ".join(said[:-1]), *said[-1:]]))


def _where(failure: Failure) -> str:
    return f"{failure.check} of {failure.replica}" if failure.replica else failure.check


def _note(failure: Failure) -> Note:
    others = (
        [f"the failing replies came from {_counted(failure.backends)}"] if failure.backends else []
    )
    if shrunk := failure.shrunk:
        sizes = f"from {shrunk.bytes_before:,} to {shrunk.bytes_after:,} bytes"
        stopped = "" if shrunk.complete else ", and may go smaller"
        if shrunk.steps_before:
            cut = f"from {shrunk.steps_before:,} requests to {shrunk.steps_after:,}"
            others += [f"its trace was cut {cut}{stopped}", *shrunk.trace]
        elif shrunk.bytes_after < shrunk.bytes_before:
            others.append(f"shrunk {sizes} in {shrunk.requests} requests{stopped}")
        else:
            others.append(f"its request of {shrunk.bytes_after:,} bytes could not be made smaller")
        if shrunk.conditions:
            others.append(f"it fails {only_when(shrunk)}")
    found = failure.finding.model_copy(update={"message": failure.detail})
    return Note(found, _where(failure), others=others)
