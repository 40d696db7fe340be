import json

from anyio.lowlevel import checkpoint

from preflight import Case, Reply, Serve, check

from ._matching import SECONDS, Matcher
from ._tasks import parsed


@check("cases")
async def cases(serve: Serve) -> None:
    """The tier's own requests, from its `cases` file, get what they expect."""
    rows = serve.tier.read_cases()
    if not rows:
        serve.skip("the tier names no cases file")
    held = [await _run(serve, case) for case in rows]
    serve.metrics |= {"cases": len(rows), "held": sum(held)}
    serve.detail = f"{sum(held)}/{len(rows)} cases held"


async def _run(serve: Serve, case: Case) -> bool:
    replies = await serve.together(
        serve.chat(case.messages, tools=case.tools, stream=case.stream, extra_body=case.request)
        for _ in range(case.repeats)
    )
    misses = []
    for reply in replies:
        try:
            if lack := _lack(serve, case, reply):
                misses.append((reply, lack))
        except (TimeoutError, RecursionError) as error:
            slow = f"its pattern or schema was still at work after {SECONDS} s"
            why = (
                slow
                if isinstance(error, TimeoutError)
                else "its schema refers to itself without end"
            )
            serve.report(
                "case-undecided", f"{case.name}: {why}, on {reply}", reply, about=case.name
            )
            return False
        await checkpoint()  # The deadline and signals get their turn.
    passed = case.repeats - len(misses)
    if passed / case.repeats >= case.pass_rate:
        return True
    if wrong := [(reply, lack) for reply, lack in misses if reply.ok]:
        score = f"{passed} of {case.repeats} passed, and {case.pass_rate:.0%} must"
        message = f"{case.name}: {score}; expected {wrong[0][1]}, got {wrong[0][0]}"
        serve.report("case-failed", message, *(reply for reply, _ in wrong), about=case.name)
    return False


def _lack(serve: Serve, case: Case, reply: Reply) -> str | None:
    """The first thing expected of the reply that it does not have."""
    expect, text, matcher = case.expect, reply.text, Matcher()
    if not serve.accept(reply):
        return "a reply"
    for part in expect.contains:
        if part not in text:
            return repr(part)
    for part in expect.not_contains:
        if part in text:
            return f"no {part!r}"
    if expect.regex and not matcher.finds(expect.regex, text):
        return f"a match of {expect.regex!r}"
    if expect.json_schema:
        answer = parsed(text)
        is_json = answer is not None or text == "null"
        if not is_json or not matcher.fits(expect.json_schema, answer):
            return "JSON that fits the schema"
    if wanted := expect.tool_call:
        made = [call.arguments or {} for call in reply.calls if call.name == wanted.name]
        if not any(all(_same(each, *item) for item in wanted.arguments.items()) for each in made):
            return f"{wanted.name}({json.dumps(wanted.arguments)})"
    return None


def _same(arguments: dict[str, object], key: str, value: object) -> bool:
    # To Python, True == 1.
    got = arguments.get(key, ...)
    return got == value and isinstance(got, bool) == isinstance(value, bool)
