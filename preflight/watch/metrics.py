"""A watcher's state as Prometheus text."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from ..evidence.document import WORST_FIRST
from .watcher import Watcher

_PREFIX = "preflight_watch_"


class WatchMetrics(Collector):
    def __init__(self, watcher: Watcher) -> None:
        self._watcher = watcher
        self._registry = CollectorRegistry()
        self._registry.register(self)

    def page(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        watcher, families = self._watcher, list[Metric]()

        def gauge(name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
            families.append(family := GaugeMetricFamily(_PREFIX + name, meaning, labels=labels))
            return family

        def counter(name: str, meaning: str) -> CounterMetricFamily:
            family = CounterMetricFamily(_PREFIX + name, meaning, labels=["tier", "replica"])
            families.append(family)
            return family

        gauge("healthy", "1 while the watcher itself works.").add_metric([], not watcher.stalled)
        config = gauge("config_valid", "0 if the config was rejected on the last SIGHUP.")
        config.add_metric([], watcher.config_error is None)
        verdicts = gauge("verdict", "1 for the tier's present verdict.", "tier", "verdict")
        replicas = gauge("replicas", "The number of replicas with a verdict.", "tier", "verdict")
        unsent = gauge("unsent_notifications", "Messages that wait for the webhook.", "tier")
        ready = gauge("ready", "1 if the replica should get traffic.", "tier", "replica")
        causes = gauge(
            "cause",
            "1 for what keeps a replica from passing.",
            "tier",
            "replica",
            "code",
            "verdict",
        )
        probes = counter("probes", "Probes sent.")
        failed = counter("failed_probes", "Probes that failed, confirmed or not.")
        tokens = counter("uncached_tokens", "Tokens that the probes made the replica process.")

        for watch in watcher.snapshot().tiers:
            tier = watch.tier
            unsent.add_metric([tier], watch.unsent_notifications)
            for verdict in WORST_FIRST:
                verdicts.add_metric([tier, verdict], watch.verdict == verdict)
                count = sum(replica.verdict == verdict for replica in watch.replicas)
                replicas.add_metric([tier, verdict], count)
            for cause in watch.causes:
                for url in cause.replicas or [""]:
                    causes.add_metric([tier, url, cause.finding.code, cause.finding.verdict], 1)
            for replica in watch.replicas:
                labels = [tier, replica.base_url]
                ready.add_metric(labels, replica.ready)
                probes.add_metric(labels, replica.probes)
                failed.add_metric(labels, replica.failed_probes)
                tokens.add_metric(labels, replica.uncached_tokens)
        return iter(families)
