"""What stands around the tiers: the router, other tenants, GPUs, and rules for settings."""

from collections.abc import Mapping
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from . import units
from .endpoint import Endpoint
from .fields import ConfigPath, Count, HttpUrl, Reason, Scalar, Seconds, Settings, Size

BACKEND_HEADER = "x-litellm-model-api-base"


def _not_a_string(value: object) -> object:
    if isinstance(value, str):
        raise ValueError('expected a list such as ["systemctl", "restart", "x"]; no shell is used')
    return value


Command = Annotated[tuple[str, ...], BeforeValidator(_not_a_string), Field(min_length=1)]


class Router(Endpoint):
    health_url: HttpUrl | None = None
    config: ConfigPath | None = None
    reload: Command | None = None
    wait: Seconds = 120
    settle: Annotated[float, BeforeValidator(units.duration)] = 5
    proof_header: str = BACKEND_HEADER
    waive_proof: Reason | None = None

    def backend_in(self, headers: Mapping[str, str]) -> str | None:
        """Return the address of the serve that answered, if the router's headers name it."""
        return headers.get(self.proof_header.lower())


class Tenant(Settings):
    health_url: HttpUrl
    statuses: tuple[Annotated[int, Field(ge=100, le=599)], ...] = Field((200,), min_length=1)
    started_command: Command | None = None


class Gpu(Settings):
    index: Count = 0
    uuid: str | None = None
    capacity_mib: Size
    reserve_mib: Count = 0
    overhead_mib: Count = 1024
    smi_command: Command = ("nvidia-smi",)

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
    requires: dict[str, Scalar] = Field(min_length=1)
    reason: str = ""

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
