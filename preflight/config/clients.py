"""A tier's clients: each is the name of a profile that we ship, or a file of its requests."""

import hashlib
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo

from ..errors import UsageError
from .fields import beside_config


def is_capture(client: str) -> bool:
    return "." in client or "/" in client


def listed(clients: object) -> object:
    """Accept one client for a list of one, and a path for its text."""
    given = [clients] if isinstance(clients, str | Path) else clients
    if not isinstance(given, list | tuple):
        return given
    return [str(client.absolute()) if isinstance(client, Path) else client for client in given]


def client_digest(client: str) -> str:
    """Return a profile's name, or a hash that changes with a capture's content."""
    if not is_capture(client):
        return client
    if not (path := Path(client)).is_file():
        raise UsageError(f"clients: {client} is not a file")
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:16]
    except OSError as error:
        raise UsageError(f"clients: {client}: {error.strerror}") from None


def _located(clients: tuple[str, ...], info: ValidationInfo) -> tuple[str, ...]:
    found = (
        str(beside_config(Path(client), info).absolute()) if is_capture(client) else client
        for client in clients
    )
    return tuple(dict.fromkeys(found))


Clients = Annotated[
    tuple[str, ...], BeforeValidator(listed), AfterValidator(_located), Field(max_length=32)
]
