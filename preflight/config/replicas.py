"""The keys of a tier that runs on several serves."""

import ipaddress
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Annotated, Literal, get_args
from urllib.parse import urlsplit

from pydantic import BeforeValidator

from ..errors import suggest
from .deployment import Command
from .fields import BaseUrl, Names, Settings

Trait = Literal[
    "version", "model", "fingerprint", "window", "template", "supports", "drift", "latency"
]
TRAITS: tuple[Trait, ...] = get_args(Trait)


def _source(value: object) -> object:
    is_command = isinstance(value, list | tuple) and {type(word) for word in value} == {str}
    if not is_command and value not in ("router", "dns", None):
        raise ValueError('expected "router", "dns", or a command as a list; no shell is used')
    return value


def _traits(value: object) -> object:
    if isinstance(value, bool):
        return TRAITS if value else ()
    names = [value] if isinstance(value, str) else value
    for name in names if isinstance(names, list) else ():
        if name not in TRAITS:
            raise ValueError(f"replicas are not compared on {name!r}; {suggest(str(name), TRAITS)}")
    return names


class Replication(Settings):
    """These keys say where a tier's other serves are, and how alike they must be."""

    replicas: tuple[BaseUrl, ...] = ()
    """The tier's other serves, by the addresses that the router uses."""
    replicas_from: Annotated[
        Literal["router", "dns"] | Command | None, BeforeValidator(_source)
    ] = None
    """Where to look them up: `router`, `dns`, or a command that prints URLs."""
    replica_addresses: dict[BaseUrl, BaseUrl] = {}
    """Maps the router's address of a replica to the one that preflight must use."""
    replica_hosts: Names = ()
    """The hosts that may be sent the key, among replicas that were looked up."""
    replica_gpus: dict[BaseUrl, Names] = {}
    """Maps a replica to its GPU. Replicas on one GPU take turns."""
    replicas_must_match: Annotated[tuple[Trait, ...], BeforeValidator(_traits)] = ()
    """True, or a list of traits. A difference between replicas then fails."""
    only_replicas: tuple[BaseUrl, ...] = ()
    """Check only these, as `--replica` does."""

    @property
    def has_replicas(self) -> bool:
        return bool(self.replicas or self.replicas_from or self.only_replicas)

    def allows_host_of(self, url: str) -> bool:
        return any(
            _matches(urlsplit(url).hostname or "", pattern) for pattern in self.replica_hosts
        )


def _matches(host: str, pattern: str) -> bool:
    """Match a host. A numeric pattern such as 10.0.* must not match 10.0.example.org."""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        is_numeric = pattern != "*" and not pattern.strip("0123456789.*?")
        return not is_numeric and fnmatchcase(host, pattern.lower())
    with suppress(ValueError):
        return address in ipaddress.ip_network(pattern, strict=False)
    return fnmatchcase(host, pattern)
