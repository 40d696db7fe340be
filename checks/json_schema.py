from preflight import Serve, check

from ._schema import expect_schema_held, plant_order


@check("json")
async def json_schema(serve: Serve) -> None:
    """A response_format schema is enforced, streamed and not."""
    await serve.together(
        expect_schema_held(serve, *plant_order(serve), stream=stream) for stream in (False, True)
    )
    serve.summarise("the schema held, streamed and not")
