"""The simulator's /metrics, under vLLM's names and with its buckets."""

import time

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest

from .scheduler import Scheduler
from .settings import SimSettings

_TTFT_BUCKETS = (0.001, 0.005, 0.01, 0.02, 0.04, 0.06, 0.08, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 10)
_ITL_BUCKETS = (0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.75, 1, 2.5, 5)


class SimMetrics:
    def __init__(self, settings: SimSettings, scheduler: Scheduler) -> None:
        registry = self._registry = CollectorRegistry()

        def counter(name: str, *labels: str) -> Counter:
            return Counter(f"vllm:{name}", name, labels, registry=registry)

        def histogram(name: str, buckets: tuple[float, ...]) -> Histogram:
            return Histogram(f"vllm:{name}", name, buckets=buckets, registry=registry)

        def gauge(name: str, *labels: str) -> Gauge:
            return Gauge(name, name, labels, registry=registry)

        self.prompt_tokens = counter("prompt_tokens")
        self.cached_tokens = counter("prompt_tokens_cached")
        self.output_tokens = counter("generation_tokens")
        self.ttft = histogram("time_to_first_token_seconds", _TTFT_BUCKETS)
        self.itl = histogram("inter_token_latency_seconds", _ITL_BUCKETS)
        self.tpot = histogram("request_time_per_output_token_seconds", _ITL_BUCKETS)
        self.http = Counter(
            "http_requests", "http_requests", ["handler", "status"], registry=registry
        )
        self.ended = counter("request_success", "finished_reason")
        # As on vLLM, these exist from the start. Prometheus sees no growth before a first sample.
        for reason in ("stop", "length"):
            self.ended.labels(reason)
        self.preemptions = counter("num_preemptions")
        gauge("vllm:num_requests_running").set_function(lambda: len(scheduler.running))
        gauge("vllm:num_requests_waiting").set_function(lambda: scheduler.waiting)
        gauge("process_start_time_seconds").set(time.time())
        pool = gauge("vllm:cache_config_info", "kv_cache_size_tokens", "gpu_memory_utilization")
        pool.labels(settings.pool_tokens, settings.gpu_fraction).set(1)

    def page(self) -> bytes:
        return generate_latest(self._registry)
