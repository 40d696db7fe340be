"""Work that every run needs later, done while it waits for its first reply."""

from importlib import import_module

from ..evidence.codes import catalogue
from ..evidence.run import Observation, Result
from ..measure.plant import Plant


def warm_up() -> None:
    for module in ("prometheus_client.parser", "jsonschema", "rich.console"):
        import_module(module)
    for model in (Result, Observation):
        model.model_rebuild()
    catalogue()
    Plant("").filler().round(0)
