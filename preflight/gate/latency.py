"""The tier's benchmark, as a check."""

from ..evidence.codes import Effect
from .serve import Serve, parts_of


async def measure_latency(serve: Serve) -> None:
    """Send the load of `[tiers.T.latency]`, and hold the result against its limits."""
    latency = serve.tier.latency
    if not latency.limits:
        serve.skip("the tier sets no latency limit")
    # Import late to avoid waiting for numpy: every gate loads this check, and few use it.
    from ..latency.load import LoadDriver
    from ..latency.summary import judge_load
    from ..latency.workload import drawn

    asker, scorecard = parts_of(serve)
    driver = LoadDriver(asker.target, drawn(serve.tier.load, serve.plant.integer(0, 10**9)))
    await driver.prepare()
    await driver.run()
    metrics, findings = judge_load(driver, latency.limits)
    serve.metrics |= {metric.name: metric.model_dump(exclude={"name"}) for metric in metrics}
    scorecard.has_graded = True
    for found in findings:
        effect: Effect | None = "fails" if found.verdict == "fail" else None
        serve.report(found.code, found.message, effect=effect, about=found.message)
    limited = [metric for metric in metrics if metric.limit and metric.value is not None]
    serve.summarise(", ".join(f"{metric.name} {metric.value:,.1f} ms" for metric in limited))
