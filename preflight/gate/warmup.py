"""Work that every run needs later, done while it waits for its first reply."""

from importlib import import_module

from preflight_corpora import phrases

from ..evidence.codes import catalogue


def warm_up() -> None:
    """Runs in a thread, beside other tiers' gates, so it builds no pydantic model."""
    for module in ("prometheus_client.parser", "jsonschema", "rich.console"):
        import_module(module)
    catalogue()
    phrases()
