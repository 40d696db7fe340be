from preflight import Serve, check, measure_latency


@check("latency", apis=["any"], exclusive=True, heavy=True)
async def latency(serve: Serve) -> None:
    """Under the tier's own load, TTFT, ITL and stalls are within the tier's limits."""
    await measure_latency(serve)
