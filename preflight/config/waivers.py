"""A tier's `waive` table: the known faults that it accepts, where and for how long."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, date, datetime
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, JsonValue, model_validator
from pydantic.functional_validators import ModelWrapValidatorHandler

from .fields import BaseUrl, Reason, Settings
from .urls import same_serve


def _as_list(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


class WaiverTerms(Settings):
    """The value of one key. A reason alone waives the code on every replica, with no end."""

    reason: Reason
    replica: Annotated[tuple[BaseUrl, ...], BeforeValidator(_as_list)] = Field((), min_length=1)
    until: date | None = None

    @model_validator(mode="wrap")
    @classmethod
    def _from_reason(cls, value: object, handler: ModelWrapValidatorHandler[Self]) -> Self:
        if isinstance(value, dict | WaiverTerms):
            return handler(value)
        if isinstance(value, str):
            return handler({"reason": value})
        raise ValueError("expected a reason in quotes, or a table with `reason`")


WaiveTable = dict[str, Annotated[tuple[WaiverTerms, ...], BeforeValidator(_as_list)]]


@dataclass(frozen=True)
class Waiver:
    # The key is CODE, CHECK/CODE or CHECK@API/CODE.
    key: str
    terms: WaiverTerms

    @property
    def code(self) -> str:
        return self.key.rpartition("/")[2]

    @property
    def check(self) -> str:
        """Return the check that it is limited to, or an empty string if it holds for all."""
        return self.key.rpartition("/")[0]

    @property
    def has_expired(self) -> bool:
        return self.terms.until is not None and self.terms.until < datetime.now(UTC).date()

    def is_for_check(self, name: str, api: str | None) -> bool:
        check = name.partition("@")[0]
        return self.check in ("", check, f"{check}@{api}")

    def is_for_serve(self, url: str) -> bool:
        return not self.terms.replica or any(same_serve(url, own) for own in self.terms.replica)

    @property
    def toml(self) -> str:
        """Return the line for a tier's table."""
        terms, reason = self.terms, _quoted(self.terms.reason)
        limits = f", replica = [{', '.join(map(_quoted, terms.replica))}]" if terms.replica else ""
        limits += f", until = {terms.until}" if terms.until else ""
        value = f"{{ reason = {reason}{limits} }}" if limits else reason
        return f"waive.{_quoted(self.key)} = {value}"

    def includes(self, other: "Waiver") -> bool:
        """Return whether this waiver accepts everything that `other` does."""
        check, _, api = other.check.partition("@")
        replicas = other.terms.replica
        has_replicas = all(map(self.is_for_serve, replicas)) if replicas else not self.terms.replica
        return self.code == other.code and self.is_for_check(check, api) and has_replicas


def waivers_in(table: Mapping[str, Iterable[WaiverTerms]]) -> list[Waiver]:
    return [Waiver(key, terms) for key, listed in table.items() for terms in listed]


def as_recorded(waivers: Iterable[Waiver]) -> dict[str, JsonValue]:
    """Return the waivers in force as a `waive` table, for the evidence."""
    table: dict[str, list[JsonValue]] = {}
    for waiver in waivers:
        terms = waiver.terms
        if not waiver.has_expired:
            limited = terms.model_dump(mode="json", exclude={"until"})
            table.setdefault(waiver.key, []).append(limited if terms.replica else terms.reason)
    return {key: listed[0] if len(listed) == 1 else listed for key, listed in table.items()}


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
