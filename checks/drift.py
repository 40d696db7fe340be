import preflight
from preflight import Serve, check


@check("drift", apis=["any"], exclusive=True)
async def drift(serve: Serve) -> None:
    """The model predicts what it did at the tier's baseline, or a change has been declared."""
    # Import it here, so that a gate without this check does not load the suites.
    await preflight.measure_drift(serve)
