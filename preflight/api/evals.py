"""Did the model change, and is it worse?"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..config.file import Config
from ..config.tier import BARE_TIER, Tier
from ..config.units import size
from ..config.urls import looks_like_url
from ..errors import UsageError, suggest
from ..evals.comparison import compare, shared_suites
from ..evals.drift_prompts import DRIFT
from ..evals.evaluation import Evaluation, earlier_evals
from ..evals.expiry import expire_prompts
from ..evals.live import OneServe, TwoServes, rules_for
from ..evals.metrics import left_out
from ..evals.recording import require_comparable
from ..evals.reference import chosen_reference
from ..evals.sources import kind_of, scores_in
from ..evals.stored import StoredEval, open_eval
from ..evals.suites import choose_suites
from ..evidence.codes import depth_of
from ..evidence.evals import Comparison, Eval, Side
from ..evidence.lifecycle import lifecycle
from ..evidence.observer import SILENT, Observer
from ..evidence.store import Store
from ..latency.job import measuring
from ..prompts.plant import seed_of
from ..send.apis import over_its_own_api
from ..send.connect import require_known
from .settings import choose_tier, open_config, warn_unused

Source = str | Path | Tier | Eval
Suites = str | Sequence[str | Path] | None


async def run_eval(
    tier: str | Tier | None = None,
    *,
    suites: Suites = None,
    route: str | None = None,
    like: Path | str | None = None,
    resume: bool = False,
    config: Path | str | None = None,
    evidence_dir: Path | str | None = None,
    dry_run: bool = False,
    observer: Observer = SILENT,
    **settings: object,
) -> Eval:
    """Run suites on a serve, and keep every sample. `settings` override the tier's keys.

    `like` is an eval whose samples are asked again. `resume` goes on with the tier's newest.
    `route` keeps only the rows of a request log that were sent to that model name.
    """
    loaded, store = open_config(config, evidence_dir)
    chosen, wanted = _ready(choose_tier(loaded, tier, settings)), _listed(suites)
    chosen = chosen if dry_run else await over_its_own_api(chosen)
    if resume:
        if (stored := next(earlier_evals(store, chosen.name), None)) is None:
            raise UsageError(f"`resume`: {store.root / chosen.name} holds no eval")
        job = Evaluation(chosen, stored.result.seed)
        job.resume(stored)
        _require_as_begun(job.result, wanted, settings)
    elif like:
        _require_no_route(route)
        warn_unused(observer, settings, ["seed"], "the samples are those of `like`")
        job = Evaluation(chosen, (stored := open_eval(Path(like))).result.seed)
        job.recording.copy(stored, _stored_suites(stored, wanted), _count(chosen, settings))
    else:
        job = Evaluation(chosen, chosen.seed)
        job.plan(choose_suites(wanted or chosen.suites, chosen.api[0], route), chosen.samples)
    if dry_run:
        notes = [found.message for found in job.result.findings]
        observer.planned([f"would ask {chosen.base_url} {job.describe_plan()}.", *notes])
        return job.result
    observer.began(job.result, store.root)
    with observer.progress(job.recording.describe):
        observer.tell(job.describe_plan())
        await job.run(store, observer.tell)
    # This comes last, since the command may have been given an old eval to read.
    expire_prompts(loaded)
    return job.result


async def run_compare(
    control: Source,
    candidate: Source,
    *,
    suites: Suites = None,
    route: str | None = None,
    expect: str | None = None,
    config: Path | str | None = None,
    evidence_dir: Path | str | None = None,
    dry_run: bool = False,
    observer: Observer = SILENT,
    **settings: object,
) -> Comparison:
    """Say whether the candidate's answers changed, and whether they are worse.

    Each side is a tier, a URL, an eval or its file, or another harness's log. `settings` override
    the keys of both tiers.
    """
    loaded, store = open_config(config, evidence_dir)
    if expect not in (None, "same"):
        raise UsageError("`expect` can only be same")
    ours, theirs = (_side(source, loaded, store, settings) for source in (control, candidate))
    if not dry_run:
        ours = await over_its_own_api(ours) if isinstance(ours, Tier) else ours
        theirs = await over_its_own_api(theirs) if isinstance(theirs, Tier) else theirs
    wanted = _listed(suites)
    if isinstance(ours, Path) or isinstance(theirs, Path):
        _require_no_route(route)
    job: OneServe | TwoServes
    match ours, theirs:
        case Path() as first, Path() as second:
            unused = ["model", "api_key_env", "timeout", "deadline", "seed"]
            warn_unused(observer, settings, unused, "no serve is asked")
            files = _FileComparison(loaded, store, settings, wanted, expect, observer)
            return files.compare(first, second, dry_run=dry_run)
        case Tier() as first_tier, Tier() as tier:
            result = _result(tier, ours, theirs, expect)
            require_comparable(first_tier.api[0], tier.api[0])
            names = _with_drift(wanted or tier.suites or first_tier.suites, expect)
            chosen = choose_suites(names, tier.api[0], route)
            pinned = _pinned_vectors(tier, store)
            job = TwoServes(result, (first_tier, tier), seed_of(tier), chosen, tier.samples, pinned)
        case (Path() as path, Tier() as tier) | (Tier() as tier, Path() as path):
            if kind_of(path) != "eval":
                raise UsageError(f"{path} is another harness's log; compare it with a second one")
            warn_unused(observer, settings, ["seed"], f"the samples are those of {path}")
            result, stored = _result(tier, ours, theirs, expect), open_eval(path)
            # A result is kept under its candidate.
            result.tier = BARE_TIER if tier is ours else tier.name
            names = _stored_suites(stored, wanted, expect)
            count = _count(tier, settings)
            pinned = None if tier is ours else _pinned_vectors(tier, store)
            job = OneServe(
                result, tier, stored, names, count, is_control=tier is ours, pinned=pinned
            )
    if dry_run:
        serves = " and ".join(side.base_url for side in (ours, theirs) if isinstance(side, Tier))
        notes = [found.message for found in result.findings]
        observer.planned([f"would ask {serves} {job.describe_plan()}.", *notes])
        return result
    observer.began(result, store.root)
    with measuring(result, store, tier.deadline, tier.given), observer.progress(job.describe):
        observer.tell(job.describe_plan())
        await job.run(store.folder(result), observer.tell)
    expire_prompts(loaded)
    return result


def _require_no_route(route: str | None) -> None:
    if route is not None:
        raise UsageError("`route` selects rows of a log, and can't change a stored eval's samples")


def _pinned_vectors(tier: Tier, store: Store) -> StoredEval | None:
    """Return the vectors that the operator has accepted for the tier, if there are any."""
    path = chosen_reference(store, tier.name) if tier.api[0] == "embeddings" else None
    return open_eval(path) if path else None


@dataclass(frozen=True)
class _FileComparison:
    config: Config
    store: Store
    settings: dict[str, object]
    wanted: list[str]
    expect: str | None
    observer: Observer

    def compare(self, control: Path, candidate: Path, *, dry_run: bool) -> Comparison:
        ours, theirs = scores_in(control), scores_in(candidate)
        wanted = [name if name in ours.suites else Path(name).name for name in self.wanted]
        # A harness's metric has a comma in its name, where the list was split.
        wanted = [whole] if (whole := ",".join(wanted)) in ours.suites else wanted
        names = shared_suites(ours, theirs, wanted)
        if self.expect and not any(ours.measured[name] for name in names):
            if DRIFT not in ours.suites:
                raise UsageError(f"`expect` needs the suite drift, which {control} does not hold")
            names = shared_suites(ours, theirs, [*names, DRIFT])
        # With no tier there is no serve, but max_drop and [defaults] are still a tier's keys.
        name = theirs.side.tier if theirs.side.tier in self.config.sections.tiers else None
        tier = self.config.tier(name, self.settings | {"base_url": "unused"})
        result = _result(tier, control, candidate, self.expect)
        rules = rules_for(ours, names, tier.max_drop)
        pinned = _pinned_vectors(tier, self.store)
        compare(result, ours, theirs, rules, _count(tier, self.settings), pinned)
        result.findings += left_out(ours, theirs, wanted, tier.max_drop)
        if dry_run:
            self.observer.planned([f"would compare the two on {', '.join(names)}."])
            return _result(tier, control, candidate, self.expect)
        result.findings.sort(key=depth_of)
        with lifecycle(result, self.store):
            self.observer.began(result, self.store.root)
        expire_prompts(self.config)
        return result


def _side(source: Source, config: Config, store: Store, settings: dict[str, object]) -> Tier | Path:
    if isinstance(source, Eval):
        return store.path(source)
    if isinstance(source, Tier) or (isinstance(source, str) and source in config.sections.tiers):
        return _ready(config.tier(source, settings))
    if isinstance(source, str) and looks_like_url(source):
        return _ready(config.tier(None, settings | {"base_url": source}))
    if (path := Path(source)).is_dir() and (path / Eval.FILE_NAME).exists():
        return path / Eval.FILE_NAME
    if not path.exists():
        # With an @, it may be an address with a password.
        name = "a side" if "@" in str(source) else source
        known = suggest(str(source), config.sections.tiers)
        raise UsageError(f"{name} is no file, no tier and no URL; {known}")
    return path


def _ready(tier: Tier) -> Tier:
    require_known(tier)
    tier.api_key()
    return tier


def _result(
    tier: Tier, control: Tier | Path, candidate: Tier | Path, expect: str | None
) -> Comparison:
    def side(given: Tier | Path) -> Side:
        if isinstance(given, Path):
            return Side(source=str(given))
        return Side(source=given.base_url if given.name == BARE_TIER else given.name)

    return Comparison(
        tier=tier.name,
        control=side(control),
        candidate=side(candidate),
        max_drop=tier.max_drop,
        expect="same" if expect else None,
    )


def _listed(suites: Suites) -> list[str]:
    names = suites.split(",") if isinstance(suites, str) else map(str, suites or ())
    listed = [name.strip() for name in names if name.strip()]
    if suites is not None and not listed:
        raise UsageError("`suites` names none")
    return listed


def _with_drift(names: Iterable[str], expect: str | None) -> list[str]:
    """Add the drift suite, which `expect` needs. An empty list already means all suites."""
    return [DRIFT, *names] if (names := list(names)) and expect else names


def _stored_suites(stored: StoredEval, wanted: list[str], expect: str | None = None) -> list[str]:
    kinds = {suite.name: suite.kind for suite in stored.result.suites}
    names = [Path(name).name for name in wanted] or list(kinds)
    if expect and not {"drift", "log"} & {kinds.get(name) for name in names}:
        names.append(DRIFT)
    for name in (name for name in names if name not in kinds):
        raise UsageError(f"{stored.path} has no suite {name}; {suggest(name, kinds)}")
    if not names:
        raise UsageError(f"{stored.path} holds no samples: its eval did not get that far")
    return list(dict.fromkeys(names))


def _count(tier: Tier, settings: dict[str, object]) -> int | None:
    """Return the number of samples if it was given. Otherwise a file's samples are all used."""
    return tier.samples if "samples" in settings else None


def _require_as_begun(result: Eval, wanted: list[str], settings: dict[str, object]) -> None:
    """Refuse to resume with another seed, sample count or set of suites than at the start."""
    names = result.asked_for.keys() | {suite.name for suite in result.suites}
    begun = {"seed": {result.seed}, "samples": set(result.asked_for.values())}
    differing = [k for k, v in begun.items() if k in settings and v and {size(settings[k])} != v]
    if wanted and {Path(name).name for name in wanted} != names:
        differing.append("suites")
    if differing:
        raise UsageError(f"`resume`: the newest eval was begun with other `{differing[0]}`")
