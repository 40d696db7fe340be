"""The check `agent`: which sessions it plays, and how long each is."""

from ..config.tier import Tier
from ..evidence.codes import Effect
from ..gate.serve import Serve, parts_of
from ..wire.protocols import PROTOCOLS
from ..wire.protocols.base import CONVERSATION
from ..wire.reply import Reply
from .caller import Caller
from .chain import play_chain
from .derive import plain_profile
from .profile import Profile
from .profiles import TITLES, load_profile
from .script import Script
from .session import Length
from .verdict import ClientVerdict

_SMALLEST_WINDOW, _SHORT_WINDOW, _LARGEST_WINDOW = 6000, 8192, 131072
_SAMPLE_TOKENS = 1000


def read_clients(tier: Tier) -> list[Profile]:
    """Return the profiles of the tier's `clients`, or raise UsageError."""
    return [load_profile(client) for client in tier.clients]


async def check_agents(serve: Serve) -> None:
    """Play a session of each of the tier's clients, or else of each profile that fits the API."""
    asker, _ = parts_of(serve)
    tier, limit = serve.tier, serve.identity.context_limit
    window = min(tier.needle_ctx, _LARGEST_WINDOW)
    if limit:
        window = min(window, limit - serve.thinking_room(limit // 4))
    named = _named_for(serve)
    if not named and window < _SMALLEST_WINDOW:
        if tier.clients:
            serve.summarise("the tier's clients speak other APIs, and the window is small")
            parts_of(serve)[1].has_graded = True
            return
        serve.skip(f"a session needs a window of {_SMALLEST_WINDOW:,} tokens, or a named client")
    rate = _SAMPLE_TOKENS / len((await serve.filler(_SAMPLE_TOKENS)).text)
    verdicts: dict[str, ClientVerdict] = {}

    def caller_for(api: str) -> Caller:
        return Caller(asker, asker.target.over(api), rate)

    async def judge(profile: Profile, length: Length, *, required: bool) -> ClientVerdict:
        verdict = ClientVerdict(serve, caller_for(profile.api), profile, length, required=required)
        await verdict.judge()
        if required or not verdicts:
            await verdict.judge_route()
        verdicts[profile.title] = verdict
        status = "refused" if verdict.is_refused else "broken" if verdict.has_failed else "yes"
        serve.supports[f"client {profile.title}"] = status
        serve.metrics[profile.title] = verdict.metrics
        serve.detail = f"{serve.detail} {verdict}".strip()
        return verdict

    for profile in named:
        await judge(profile, Length(window, is_exact=True), required=True)
    # One session is long. The others only show that the serve takes their shape.
    length = Length(window)
    shipped = [] if named else [load_profile(name) for name in TITLES]
    for profile in (profile for profile in shipped if profile.api == serve.api):
        if (verdict := await judge(profile, length, required=False)).has_failed:
            return
        if not verdict.is_refused:
            length = Length(min(window, _SHORT_WINDOW), first_turns=5, last_turns=6)
    if not named and all(verdict.is_refused for verdict in verdicts.values()):
        await judge(plain_profile(serve.api), length, required=True)

    over_responses = [profile for profile in named or shipped if profile.api == "responses"]
    if over_responses and (named or serve.api == "responses"):
        is_needed = any(profile.uses_previous_response_id for profile in over_responses)
        await _judge_chain(serve, caller_for("responses"), is_needed, "warns" if named else None)


def _named_for(serve: Serve) -> list[Profile]:
    """Return the named clients of this API. Those of an API that the tier omits go to its first."""
    apis = [api for api in parts_of(serve)[0].session.apis if PROTOCOLS[api].family == CONVERSATION]
    return [
        profile
        for profile in read_clients(serve.tier)
        if serve.api == (profile.api if profile.api in apis else apis[0])
    ]


async def _judge_chain(
    serve: Serve, caller: Caller, is_needed: bool, effect: Effect | None
) -> None:
    """`effect` is that of a loss which none of the tier's clients would meet."""
    outcome = await play_chain(caller, Script(serve.plant))
    if isinstance(outcome, Reply):
        if is_needed:
            seen = f"a client uses previous_response_id, and the serve refuses it: {outcome}"
            serve.report("client-refused", seen, outcome, about="chain")
            serve.detail += " previous_response_id is refused."
    elif outcome:
        effect = None if is_needed else effect
        serve.report(outcome.code, outcome.message, *outcome.replies, effect=effect)
        serve.detail += f" By previous_response_id, {outcome.message}."
