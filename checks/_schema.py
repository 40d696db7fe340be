"""The structured-output task."""

from preflight import Serve

from ._tasks import parsed, recall_as_json, schema_format


async def expect_schema_held(serve: Serve, *, stream: bool, thinking: bool | None = None) -> bool:
    """The schema demands a depot that the prompt never mentions, so obedience can't fake it."""
    from jsonschema import Draft202012Validator

    order, depot = serve.plant.number(), f"depot-{serve.plant.integer(100, 999)}"
    response_format = schema_format(
        {"order_number": {"type": "string"}, "depot": {"type": "string", "enum": [depot]}}
    )
    reply = await serve.chat(
        recall_as_json(order),
        response_format=response_format,
        stream=stream,
        thinking=thinking,
    )
    validator = Draft202012Validator(response_format["json_schema"]["schema"])
    answer = parsed(reply.text)
    began = depot in reply.text or (reply.finish_reason == "length" and reply.text.startswith("{"))
    code = "schema-violated" if began else "schema-ignored"
    expected = f'JSON with an order_number and "depot": "{depot}"'
    if not serve.expect(validator.is_valid(answer), code, expected=expected, seen=reply):
        return False
    return serve.expect(order in answer["order_number"], "wrong-answer", expected=order, seen=reply)
