"""A watcher's state as Prometheus text.

It is written directly, because prometheus_client takes several times as long for a large fleet,
and the probes and the other routes wait meanwhile.
"""

from ..evidence.document import WORST_FIRST
from .watcher import Watcher

_PREFIX = "preflight_watch_"
_MEANINGS = {
    "healthy": "1 while the watcher itself works.",
    "config_valid": "0 if the config was rejected on the last SIGHUP.",
    "verdict": "1 for the tier's present verdict.",
    "replicas": "The number of replicas with a verdict.",
    "unsent_notifications": "Messages that wait for the webhook.",
    "ready": "1 if the replica should get traffic.",
    "cause": "1 for what keeps a replica from passing.",
    "probes_total": "Probes sent.",
    "failed_probes_total": "Probes that failed, confirmed or not.",
    "uncached_tokens_total": "Tokens that the probes made the replica process.",
}


def render(watcher: Watcher) -> str:
    samples: dict[str, list[str]] = {name: [] for name in _MEANINGS}

    def add(name: str, labels: str, value: float) -> None:
        samples[name].append(f"{_PREFIX}{name}{labels} {float(value)}\n")

    add("healthy", "", not watcher.stalled)
    add("config_valid", "", watcher.config_error is None)
    for watch in watcher.snapshot().tiers:
        tier = watch.tier
        add("unsent_notifications", _labels(tier=tier), watch.unsent_notifications)
        for verdict in WORST_FIRST:
            labels = _labels(tier=tier, verdict=verdict)
            add("verdict", labels, watch.verdict == verdict)
            add("replicas", labels, sum(replica.verdict == verdict for replica in watch.replicas))
        for cause in watch.causes:
            code, verdict = cause.finding.code, cause.finding.verdict
            for url in cause.replicas or [""]:
                add("cause", _labels(code=code, replica=url, tier=tier, verdict=verdict), 1)
        for replica in watch.replicas:
            labels = _labels(replica=replica.base_url, tier=tier)
            add("ready", labels, replica.ready)
            add("probes_total", labels, replica.probes)
            add("failed_probes_total", labels, replica.failed_probes)
            add("uncached_tokens_total", labels, replica.uncached_tokens)
    return "".join(_header(name) + "".join(lines) for name, lines in samples.items())


def _header(name: str) -> str:
    kind = "counter" if name.endswith("_total") else "gauge"
    return f"# HELP {_PREFIX}{name} {_MEANINGS[name]}\n# TYPE {_PREFIX}{name} {kind}\n"


def _labels(**labels: str) -> str:
    return "{" + ",".join(f'{name}="{_escaped(value)}"' for name, value in labels.items()) + "}"


def _escaped(value: str) -> str:
    return value.replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n")
