"""The structured-output task."""

from preflight import Serve

from ._tasks import parsed, recall_as_json, schema_format


def plant_order(serve: Serve) -> tuple[str, str]:
    return serve.plant.number(), f"depot-{serve.plant.integer(100, 999)}"


async def expect_schema_held(
    serve: Serve, order: str, depot: str, *, stream: bool, thinking: bool | None = None
) -> bool:
    """Ask for a depot that only the schema names, so that an obedient model can't fake it."""
    response_format = schema_format(
        {"order_number": {"type": "string"}, "depot": {"type": "string", "enum": [depot]}}
    )
    reply = await serve.chat(
        recall_as_json(order),
        response_format=response_format,
        stream=stream,
        thinking=thinking,
    )
    schema = response_format["json_schema"]["schema"]
    fits = serve.score(reply, json_schema=schema)
    answer = parsed(reply.text)
    began = depot in reply.text or (reply.finish_reason == "length" and reply.text.startswith("{"))
    code = "schema-violated" if began else "schema-ignored"
    expected = f'JSON with an order_number and "depot": "{depot}"'
    if not serve.expect(fits, code, expected=expected, seen=reply):
        return False
    serve.score(reply, contains=order)
    return serve.expect(order in answer["order_number"], "wrong-answer", expected=order, seen=reply)
