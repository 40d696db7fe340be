from anyio.lowlevel import checkpoint

from preflight import Case, Serve, check

from ._tasks import ANY_PROMPT

_ENDLESS = "its schema refers to itself without end"


@check("cases", apis=ANY_PROMPT)
async def cases(serve: Serve) -> None:
    """The tier's own requests, from its `cases` file, get what they expect."""
    rows = serve.tier.read_cases()
    if not rows:
        serve.skip("the tier names no cases file")
    held: list[bool] = []
    for case in rows:
        can_spare = (len(rows) - held.count(False) - 1) / len(rows) >= serve.tier.cases_pass_rate
        held.append(await _run(serve, case, can_spare))
    serve.metrics |= {"cases": len(rows), "held": sum(held)}
    serve.detail = f"{sum(held)}/{len(rows)} cases held"


async def _run(serve: Serve, case: Case, can_spare: bool) -> bool:
    replies = await serve.together(
        serve.chat(
            case.messages,
            tools=case.tools,
            stream=case.stream,
            any_traffic=True,
            extra_body=case.request,
        )
        for _ in range(case.repeats)
    )
    misses = []
    for reply in replies:
        try:
            score = serve.score(reply, case=case.name, **dict(case.expect))
        except (TimeoutError, RecursionError) as error:
            why = str(error) if isinstance(error, TimeoutError) else _ENDLESS
            message = f"{case.name}: {why}, on {reply}"
            serve.report("case-undecided", message, reply, about=case.name)
            return False
        if not score:
            misses.append((reply, score.lacks))
        await checkpoint()  # Let the deadline and signals interrupt the loop.
    passed = case.repeats - len(misses)
    if passed / case.repeats >= case.pass_rate:
        return True
    if wrong := [(reply, lack) for reply, lack in misses if reply.ok]:
        tally = f"{passed} of {case.repeats} passed, and {case.pass_rate:.0%} must"
        message = f"{case.name}: {tally}; expected {wrong[0][1]}, got {wrong[0][0]}"
        shown = (reply for reply, _ in wrong)
        serve.report(
            "case-failed", message, *shown, effect="warns" if can_spare else None, about=case.name
        )
    return False
