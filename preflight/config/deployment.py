"""What stands around the tiers: the router, other tenants, GPUs, and rules for settings."""

from collections.abc import Mapping
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from . import units
from .endpoint import Endpoint
from .fields import ConfigPath, Count, HttpUrl, Reason, Scalar, Seconds, Settings, Size


def _not_a_string(value: object) -> object:
    if isinstance(value, str):
        raise ValueError('expected a list such as ["systemctl", "restart", "x"]; no shell is used')
    return value


Command = Annotated[tuple[str, ...], BeforeValidator(_not_a_string), Field(min_length=1)]


class Router(Endpoint):
    health_url: HttpUrl | None = None
    """What to poll after a reload. By default, the model list."""
    config: ConfigPath | None = None
    """The router's live config file."""
    reload: Command | None = None
    """The command that makes the router read it, as a list. No shell is used."""
    wait: Seconds = 120
    """How long the router may take to be healthy again."""
    settle: Annotated[float, BeforeValidator(units.duration)] = 5
    """How long a healthy router may go on using its old config."""
    proof_header: str = "x-litellm-model-api-base"
    """The reply header that holds the backend's URL."""
    waive_proof: Reason | None = None
    """A reason to go on where a proof, a gate or a trial is impossible. Failures still fail."""

    def backend_in(self, headers: Mapping[str, str]) -> str | None:
        """Return the address of the serve that answered, if the router's headers name it."""
        return headers.get(self.proof_header.lower())


class Tenant(Settings):
    health_url: HttpUrl
    """The URL to poll throughout a promotion."""
    statuses: tuple[Annotated[int, Field(ge=100, le=599)], ...] = Field((200,), min_length=1)
    """The HTTP statuses that count as healthy."""
    started_command: Command | None = None
    """A command that prints its start time, so that a restart shows."""


class Gpu(Settings):
    index: Count = 0
    """Which card it is."""
    uuid: str | None = None
    """The card's UUID, in place of `index`."""
    capacity_mib: Size
    """The card's memory."""
    reserve_mib: Count = 0
    """Memory for everything that is not a tier."""
    overhead_mib: Count = 1024
    """Allowed to each tier for its CUDA context."""
    smi_command: Command = ("nvidia-smi",)
    """How to run nvidia-smi, for example through ssh."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.uuid and "index" in self.model_fields_set:
            raise ValueError("give index or uuid, not both")
        if self.reserve_mib >= self.capacity_mib:
            raise ValueError("reserve_mib must be less than capacity_mib")
        return self


class Rule(Settings):
    """Settings that match `when` must also match `requires`. The reverse need not hold."""

    when: dict[str, Scalar] = Field(min_length=1)
    """The rule applies to a tier that has all of these `settings`."""
    requires: dict[str, Scalar] = Field(min_length=1)
    """Such a tier must also have all of these."""
    reason: str = ""
    """Shown when the rule refuses a tier."""

    def is_broken_by(self, settings: Mapping[str, Scalar]) -> bool:
        return _holds(self.when, settings) and not _holds(self.requires, settings)


def spell(settings: Mapping[str, Scalar | None]) -> str:
    return ", ".join(f"{key} = {_plain(value)}" for key, value in settings.items())


def normalised(settings: Mapping[str, Scalar]) -> dict[str, str]:
    """Normalise settings copied from launch flags, so that `--a-b 16k` equals `a_b = 16384`."""
    return {key.lstrip("-").replace("-", "_"): _plain(value) for key, value in settings.items()}


def _holds(wanted: Mapping[str, Scalar], settings: Mapping[str, Scalar]) -> bool:
    return normalised(wanted).items() <= normalised(settings).items()


def _plain(value: Scalar | None) -> str:
    try:
        return str(units.size(value))
    except ValueError:
        return "unset" if value is None else str(value).lower()
