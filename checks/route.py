from preflight import Serve, check, prove_route


# Exclusive, because the serve's counters prove something only while nothing else is sent.
@check("route", apis=["any"], exclusive=True)
async def route(serve: Serve) -> None:
    """The router sends the tier's route to this serve, and not to a fallback."""
    await prove_route(serve)
