"""Keep track of which model a tier is known to serve, and hold its replicas to that."""

from contextlib import suppress
from datetime import datetime, timedelta
from statistics import mode

import anyio

from ..config.secrets import digest, without_secrets
from ..config.tier import Tier
from ..evals.drift_prompts import DRIFT
from ..evals.identity import (
    SWAPPED,
    Reference,
    ask,
    difference,
    identity_api,
    identity_prompts,
    matches,
    reference_from,
)
from ..evals.recording import manner_of
from ..evals.reference import reference_of
from ..evals.stored import open_eval
from ..evidence.document import now
from ..evidence.history import read_history
from ..evidence.store import Store, UnreadableError
from ..gate.serve import Serve
from .probes import answers_rightly
from .state import ReplicaState, TierState

# A declared change that has not come by then no longer excuses one.
_DECLARATION_HOLDS = timedelta(hours=1)


class References:
    """A tier has one reference for each declaration, so that a rolling update raises no alarm.

    A declaration is a change of the tier's model or settings, a baseline, a promotion or a
    revision. A replica keeps the reference that it matched until it restarts or differs from it.
    """

    def __init__(self, state: TierState, evidence: Store) -> None:
        self._state, self._evidence = state, evidence
        self._read_for: object = None

    @property
    def current(self) -> Reference | None:
        return self._state.references.get(self._state.declared)

    async def refresh(self, tier: Tier) -> None:
        state, folder = self._state, self._evidence.root / tier.name
        said = [tier.model, tier.settings, manner_of(tier), state.named]
        # Each new result changes the folder's time, and reading them all is slow.
        if (key := (said, folder.exists() and folder.stat().st_mtime_ns)) != self._read_for:
            decision, stored = await anyio.to_thread.run_sync(self._read, tier)
            self._read_for = key
            if (declared := f"{digest(said)}/{digest(decision)}") != state.declared:
                is_awaited = state.awaits_change and self.current is None
                state.awaits_change = is_awaited or not state.declared.startswith(digest(said))
                state.declared, state.declared_at = declared, now()
                if stored and not state.named:
                    state.references[declared] = stored
        matched = [own.reference for own in state.replicas.values() if own.reference]
        if matched and now() - state.declared_at > _DECLARATION_HOLDS:
            state.references.setdefault(state.declared, state.references[mode(matched)])
        used = {state.declared, *matched}
        state.references = {key: kept for key, kept in state.references.items() if key in used}

    def restarted(self, replica: ReplicaState, last_seen: datetime | None) -> None:
        """A promotion or a baseline vouches for the process that ran then, and not for its next."""
        state, own = self._state, self._state.references.get(replica.reference or "")
        if own and not state.awaits_change and last_seen and last_seen > state.declared_at:
            state.references.setdefault(state.declared, own)

    async def check(
        self, serve: Serve, replica: ReplicaState, *, in_full: bool, may_record: bool
    ) -> None:
        """Ask one prompt, or all of them if that one differs or `in_full` is set."""
        state, prompts = self._state, identity_prompts(serve.api)
        declared, own = state.declared, state.references.get(replica.reference or "")
        if own and not in_full:
            one = prompts[serve.plant.integer(0, len(prompts) - 1)]
            answers = await ask(serve, [one])
            if answers is None or matches(own, answers, serve.api):
                return
        if not (own or declared in state.references or may_record):
            serve.skip("the first replica that passes the gate gives the reference")
        if (answers := await ask(serve, prompts)) is None:
            return
        if own and matches(own, answers, serve.api):
            return
        if declared not in state.references and may_record:
            if (again := await ask(serve, prompts)) is None:
                return
            source = f"what {serve.tier.base_url} answered on {now():%Y-%m-%d}"
            state.references.setdefault(declared, reference_from(source, answers, again, serve.api))
        if (reference := state.references.get(declared)) is None:
            return
        if matches(reference, answers, serve.api):
            replica.reference = declared
            return
        code, seen = difference(reference, answers, serve.api)
        # Garbage differs from the reference too, and is reported as what it is.
        if code != SWAPPED or await answers_rightly(serve):
            serve.report(code, seen)

    def is_blind(self) -> bool:
        """Return whether the tier's serves were found to give nothing to compare."""
        return self.current is not None and not self.current.answers

    def _read(self, tier: Tier) -> tuple[list[str], Reference | None]:
        """Return the newest pin or promotion, and the tier's reference if it fits the config."""
        decisions = read_history(self._evidence, tier.name).standing_decisions()
        newest, api = [made.run_id for made in decisions[-1:]], identity_api(tier)
        with suppress(UnreadableError):
            if api and (path := reference_of(self._evidence, tier.name)):
                result = (stored := open_eval(path)).result
                now_set = (manner_of(tier), without_secrets(tier.settings))
                if (result.manner, result.settings) != now_set or tier.model not in (
                    None,
                    result.model,
                ):
                    return newest, None
                ids = {prompt.id for prompt in identity_prompts(api)}
                kept = [s for s in stored.samples() if s.suite == DRIFT and s.id in ids]
                first, second = (
                    {s.id: s.answers[n] for s in kept if s.answers[1:]} for n in (0, 1)
                )
                source = f"the tier's reference of {result.started_at:%Y-%m-%d}"
                return [*newest, path.parent.name], reference_from(source, first, second, api)
        return newest, None
