"""The settings that the functions share."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from ..config import units
from ..config.file import Config, load_config
from ..config.tier import Tier
from ..errors import NoTierError, UsageError
from ..evidence.observer import Observer
from ..evidence.store import Store
from ..gate.plugins import load_plugins

T = TypeVar("T")


def open_config(config: Path | str | None, evidence_dir: Path | str | None) -> tuple[Config, Store]:
    loaded = load_config(Path(config) if config else None)
    # Any command may meet their engines and codes. Only a gate needs all of them to be there.
    load_plugins(path for path in loaded.sections.plugins if path.is_file())
    if evidence_dir:
        sections = loaded.sections.model_copy(update={"evidence_dir": Path(evidence_dir)})
        loaded = replace(loaded, sections=sections)
    return loaded, Store(loaded.evidence_dir)


def choose_tier(config: Config, tier: str | Tier | None, settings: Mapping[str, object]) -> Tier:
    """Return the tier to use. With neither a tier nor a URL, that is the config's only tier."""
    if tier is None and not settings.get("base_url"):
        names = list(config.sections.tiers)
        if len(names) != 1:
            choices = f" ({', '.join(names)})" if names else ""
            raise NoTierError(f"pass `base_url` URL, or `tier` NAME{choices}")
        tier = names[0]
    return config.tier(tier, settings)


def warn_of_replicas(observer: Observer, tier: Tier, settings: Mapping[str, object]) -> None:
    if (tier.replicas or tier.replicas_from) and not settings.get("base_url"):
        observer.warn(f"only {tier.base_url} is measured; name another replica with `base_url`")


def choose_tiers(
    config: Config, tiers: Sequence[str | Tier], settings: Mapping[str, object]
) -> list[Tier]:
    """Return the named tiers, or all of the config's if none is named."""
    chosen: dict[str, Tier] = {}
    for given in tiers or config.sections.tiers:
        tier = config.tier(given, settings)
        if chosen.setdefault(tier.name, tier) != tier:
            raise UsageError(f"two tiers are named {tier.name!r}; evidence is kept by name")
    if not chosen:
        raise UsageError(f"{config.path} has no tier; write one with `preflight init`")
    if len(chosen) > 1 and settings.get("base_url"):
        raise UsageError("`base_url` would send every tier to one serve; give it with one `tier`")
    if len(chosen) > 1 and settings.get("only_replicas"):
        raise UsageError("`only_replicas` names replicas of one tier; give it with one `tier`")
    return list(chosen.values())


def seconds(name: str, value: float | str) -> float:
    return parsed(name, units.duration, value)


def count(name: str, value: int | str) -> int:
    return parsed(name, units.positive_size, value)


def counts(name: str, values: Sequence[int | str]) -> list[int]:
    """Parse a list of sizes, or one string such as "8k,32k"."""
    listed = values.split(",") if isinstance(values, str) else values
    return [count(name, value) for value in listed]


def parsed(name: str, parse: Callable[[object], T], value: object) -> T:
    try:
        return parse(value)
    except ValueError as error:
        raise UsageError(f"`{name}`: {error}") from None


def warn_unused(
    observer: Observer, settings: Mapping[str, object], names: Iterable[str], why: str
) -> None:
    for name in names:
        value = settings.get(name)
        if value is not None and value is not False:
            observer.warn(f"`{name}` has no effect: {why}")


def replay_flags(
    config: Config, evidence_dir: Path | str | None, settings: Mapping[str, object]
) -> list[str]:
    """Return the flags with which a replay reaches the serve as this call does, from any folder."""
    paths = {
        "--config": config.path if config.path.exists() else None,
        "--evidence-dir": evidence_dir,
    }
    given: dict[str, object] = {flag: Path(path).absolute() for flag, path in paths.items() if path}
    given |= {"--api-key-env": settings.get("api_key_env"), "--timeout": settings.get("timeout")}
    return [word for flag, value in given.items() if value for word in (flag, str(value))]
