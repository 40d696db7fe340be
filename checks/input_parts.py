from preflight import Reply, Serve, check

from ._pooled import apart, ask, least_move

_OTHER_SCRIPTS = "синий чайник αλάτι πιπέρι"


@check("input-parts", apis=["embeddings", "rerank"], exclusive=True)
async def input_parts(serve: Serve) -> None:
    """Each kind of text counts: later lines, digits, other scripts, and the end of a query."""
    wanted, other = serve.plant.topics(2)
    digits = f"{serve.plant.number()} {serve.plant.number()}"
    # Each entry has the text to add, and a query that this text answers.
    parts = {
        "a second line": (f"\n{wanted.passage}", wanted.question),
        "a second paragraph": (f"\n\n{wanted.passage}", wanted.question),
        "a run of digits": (f" {digits}", digits),
        "text in other scripts": (f" {_OTHER_SCRIPTS}", _OTHER_SCRIPTS),
    }
    trials = {
        name: ((query, other.passage), (query, other.passage + part))
        for name, (part, query) in parts.items()
    }
    if serve.api == "rerank":
        opening = f"{other.passage} {other.paraphrase}"
        asked = f"{opening} {wanted.question}"
        trials["the end of a long query"] = (opening, wanted.passage), (asked, wanted.passage)
    lost: dict[str, Reply] = {}
    for name, (plain, changed) in trials.items():
        before, again, after = [await ask(serve, *variant) for variant in (plain, plain, changed)]
        if not all(
            serve.accept(reply, "numbers for the input") for reply in (before, again, after)
        ):
            return
        if apart(before, after) <= least_move(before, again):
            lost[name] = after
    if lost:
        serve.report(
            "input-part-lost", f"it makes no difference: {', '.join(lost)}", *lost.values()
        )
    serve.summarise(f"{len(trials) - len(lost)} of {len(trials)} kinds of text count")
