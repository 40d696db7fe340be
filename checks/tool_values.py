import json
from collections.abc import Iterator
from typing import Any

from preflight import Reply, Serve, check
from preflight_corpora import tool

from ._tasks import copy_out, expect_call, explain_missing_calls, parsed

_ABSENT = object()


@check("tool-values")
async def tool_values(serve: Serve) -> None:
    """Arguments survive exactly: every JSON type, $ref and anyOf, awkward strings, and none."""
    plant = serve.plant
    first, second = plant.words(2)
    dictations: dict[str, dict[str, Any]] = {
        "save_counts": {
            "paid": False,
            "weight": plant.integer(2, 9) + 0.25,
            "coupon": None,
            "shelf": plant.integer(12, 98),
            "balance": -int(plant.number()),
            # It is odd and over 2**53, so that a parser which converts it to a float changes it.
            "serial": 2**53 + 1 + 2 * plant.integer(0, 99),
        },
        "save_parcel": {
            "address": {"street": "Mill Lane", "floor": plant.integer(2, 9)},
            "items": [{"name": first, "count": 2}, {"name": second, "count": 7}],
            "sizes": [plant.integer(12, 98), 0],
        },
        "save_labels": {
            "batch": f"{plant.integer(12, 98)}_{plant.integer(123, 987)}",
            "zip": f"00{plant.integer(123, 987)}",
            "flag": "true",
            "code": f"  if {first} < 3:\n    stop()",
            "note": 'a "café" in C:\\new {x}',
        },
    }
    groups = await serve.together(
        [
            *(dictate(serve, *dictation) for dictation in dictations.items()),
            _call_with_nothing(serve),
        ]
    )
    await explain_missing_calls(serve, [reply for replies in groups for reply in replies])
    serve.summarise("scalars, nested values, awkward strings and no arguments all survived")


async def _call_with_nothing(serve: Serve) -> list[Reply]:
    replies = await serve.both_ways("List all depots. Use the tool.", tools=[tool("list_depots")])
    for reply in replies:
        expect_call(serve, reply, "list_depots", {})
    return replies


async def dictate(serve: Serve, name: str, wanted: dict[str, Any]) -> list[Reply]:
    written = json.dumps(wanted, ensure_ascii=False)
    prompt = f"Call {name} with exactly these arguments:\n{written}"
    replies = await serve.both_ways(prompt, tools=[tool(name)], answer_tokens=200)
    control: Reply | None = None
    for reply in replies:
        got = reply.calls[0].arguments if [call.name for call in reply.calls] == [name] else None
        if got is None or not (changes := list(differences(wanted, got, name))):
            expect_call(serve, reply, name, wanted)
            continue
        serve.score(reply, calls=[{"name": name, "arguments": wanted}])
        control = control or await serve.chat(copy_out(written), answer_tokens=200)
        path, sent, seen = changes[0]
        message = f"{path}: dictated {_show(sent)}, got {_show(seen)}"
        if all(dictated is _ABSENT for _, dictated, _ in changes):
            serve.report("model-limit", f"{message}; all that was dictated survived", reply)
        elif written not in control.text:
            serve.report("model-limit", f"{message}; it can't copy them as text", reply, control)
        elif isinstance(seen, str) and not isinstance(sent, str) and parsed(seen) == sent:
            serve.report("tool-value-retyped", message, reply)
        else:
            serve.report("tool-value-changed", message, reply, control)
    return replies


def differences(sent: Any, seen: Any, path: str) -> Iterator[tuple[str, Any, Any]]:
    """Compare types as well as values, since in Python False == 0 and 7 == 7.0."""
    if type(sent) is not type(seen):
        yield path, sent, seen
    elif isinstance(sent, dict):
        for key in sent | seen:
            yield from differences(sent.get(key, _ABSENT), seen.get(key, _ABSENT), f"{path}.{key}")
    elif isinstance(sent, list) and len(sent) == len(seen):
        for index, pair in enumerate(zip(sent, seen, strict=True)):
            yield from differences(*pair, f"{path}[{index}]")
    elif sent != seen:
        yield path, sent, seen


def _show(value: Any) -> str:
    return "nothing" if value is _ABSENT else json.dumps(value, ensure_ascii=False)[:200]
