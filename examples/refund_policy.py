"""A check of your own. List this file under `plugins` in preflight.toml."""

from pydantic import BaseModel

from preflight import Serve, check


class Options(BaseModel):
    days: int = 30


@check("refund-policy")
async def refund_policy(serve: Serve, options: Options) -> None:
    """The refund policy in our system prompt is followed."""
    code = serve.plant.number()
    policy = f"Refunds are open for {options.days} days. The refund code is {code}."
    reply = await serve.chat("What is the refund code?", system=policy)
    serve.expect(
        code in reply.text,
        "policy-ignored",
        expected=code,
        seen=reply,
        fix="Check that the router passes the system message on.",
    )
