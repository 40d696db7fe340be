"""Judge one client's session, and say in a sentence whether the client works."""

from pydantic import JsonValue

from ..evidence.codes import Effect, finding
from ..gate.serve import Serve, parts_of
from ..generate.parts import THOUGHT
from ..grade.rules import MAY_BE_SLIPS
from ..routers.proof import through_router
from ..send.apis import lacks_api
from ..send.sample import Sample
from ..wire.reply import Problem, Reply
from .caller import Caller
from .causes import ORDINARY_PARTS, ask_plainly, breaking_parts, is_capable, refused_parts
from .history import find_loss
from .profile import Profile
from .reuse import Reuse, explain_misses
from .session import FEWEST_ROUNDS, Length, Played, Session

_CLEAN_REFUSALS = (400, 404, 405, 413, 415, 422, 501)
_ABOUT_THE_SHAPE = ("http-error", "template-broken", "error-inside-200")
_ABOUT_THE_REQUEST = (*_ABOUT_THE_SHAPE, "tool-parser-missing", "context-too-small")
_WINDOW_FOR_CACHE = 7000
# Every kind of turn has come by this round, so a fault that starts later needs the history.
_LATE_ROUND, _FEWEST_RIGHT, _FEWEST_STRAYS = 7, 5, 4


class ClientVerdict:
    """A client that the tier names is `required`. For any other, a refusal is only listed."""

    def __init__(
        self, serve: Serve, caller: Caller, profile: Profile, length: Length, *, required: bool
    ) -> None:
        self.metrics: dict[str, JsonValue] = {}
        self.is_refused = self.has_failed = False
        self._serve, self._caller, self._required = serve, caller, required
        self._session = Session(caller, caller.target, profile, serve.plant, length)
        self._title = profile.title
        self._ending: str | None = None
        self._remarks: list[str] = []
        self._explained = set[str]()
        self._plain: Sample | None = None

    def __str__(self) -> str:
        works = f"works ({'; '.join(self._remarks)})"
        return f"{self._title}: {(self._ending or works).removesuffix('.')}."

    async def judge(self) -> None:
        session = self._session
        await self._send_side_request()
        async for turn in session.play():
            if turn.ends_session:
                await self._explain_ending(session, turn)
            elif await self._fails_outright(turn):
                return
        if self._ending:
            return
        last = next(turn for turn in reversed(session.played) if not turn.ends_session)
        tokens = max(turn.reply.prompt_tokens or 0 for turn in session.played)
        self.metrics |= {"tool_rounds": last.step.rounds, "prompt_tokens": tokens or None}
        length = f"{last.step.rounds} tool rounds" if session.profile.tools else "no tools"
        self._remarks.insert(0, length + (f", {tokens:,} tokens" if tokens else ""))
        self._remarks += [f"without {feature}" for feature in sorted(session.conversation.lacks)]
        if last.step.is_listing and last.reply.ok:
            await self._judge_history(last)
        if not self.has_failed:
            await self._judge_reuse()
            await self._judge_model()

    async def judge_route(self) -> None:
        """Play a short session through the tier's router, if it has one."""
        router = parts_of(self._serve)[0].session.config.sections.router
        if self._ending or not (router and self._serve.tier.route):
            return
        caller = self._caller.via(
            through_router(self._caller.target, router, self._serve.tier.route)
        )
        routed = await self._play_for_cache(self._session.profile, caller)
        if (last := routed.played[-1]).ends_session:
            await self._explain_ending(routed, last, " through the router")
            return
        reuse, direct = Reuse(routed.played), Reuse(self._session.played)
        # A router may report 0 for every request, whatever the engine told it.
        if not any(pair.turn.cached_tokens or pair.turn.is_counted for pair in reuse.pairs):
            reuse = Reuse([])
        self.metrics["reuse_through_router"] = reuse.share
        self._remarks.append(f"through the router, {reuse}")
        if reuse.misses and direct.holds:
            seen = f"through the router {reuse}, and directly {direct}"
            self._report_cache("cache-broken-by-router", seen, [reuse.misses[-1].turn.reply], True)

    def _report(
        self, code: str, turn: Played, why: str, *replies: Reply, effect: Effect | None = None
    ) -> None:
        verdict = finding(code, "", effect=effect).verdict
        said = {"fail": "fails", "inconclusive": "not proven", "pass": "works, but"}[verdict]
        ending = f"{said} at turn {turn.number}{',' if verdict == 'pass' else ', because'} {why}"
        ending = " ".join(ending.split())
        shown = replies or [turn.reply]
        self._serve.report(
            code, f"{self._title}: {ending}", *shown, effect=effect, about=self._title
        )
        self._explained.add(code)
        if verdict != "pass" and code in self._serve.tier.waived_codes:
            self._remarks.append(f"{code} is waived")
        elif verdict != "pass":
            self._ending, self.has_failed = self._ending or ending, True

    async def _send_side_request(self) -> None:
        """A client carries on without its title, so a refusal of that request only warns."""
        session, caller = self._session, self._caller
        if self._required and session.profile.side_request:
            request = session.conversation.side_request("Give this session a title.")
            reply = (await caller.send(request | {"body": caller.capped(request["body"], 1)})).reply
            if reply.status in _CLEAN_REFUSALS:
                seen = f"{self._title}: a side request, such as for a title, is refused: {reply}"
                self._serve.report("client-refused", seen, reply, effect="warns", about="side")

    async def _explain_ending(self, session: Session, turn: Played, where: str = "") -> None:
        reply = turn.reply
        assert reply.failure
        code, is_clean = reply.failure.code, reply.status in _CLEAN_REFUSALS
        if code not in _ABOUT_THE_REQUEST or reply.status not in (200, 500, *_CLEAN_REFUSALS):
            self._report(code, turn, f"it got{where} {reply}")
            return
        is_full = code == "context-too-small" and turn.number > 1
        if is_full and (turn.step.rounds > FEWEST_ROUNDS or not self._required):
            self._remarks.append(f"the window was full at turn {turn.number}")
            return
        # Removing any long part would cure an overflow, so shrinking would name the wrong cause.
        parts = None if code == "context-too-small" else await refused_parts(session, turn)
        why = f"the serve refuses{where} {_with(parts) or 'even a plain request'}: {reply}"
        if code == "context-too-small":
            why = f"its prompt does not fit the serve's window: {reply}"
        elif parts is None:
            why = f"the serve refuses it{where}: {reply}"
        if parts == [] and lacks_api(reply):
            code = "api-not-served"
        elif parts != [] and code in _ABOUT_THE_SHAPE:
            code = "thinking-replay-rejected" if parts == [THOUGHT] else "client-refused"
        self.is_refused = True
        # A 500 for a first request, or from a chat template, means "not supported" too.
        if self._required or not (is_clean or turn.number == 1 or _is_template(reply)):
            self._report(code, turn, why)
        self._ending = self._ending or f"refused at turn {turn.number}, because {why}"

    async def _fails_outright(self, turn: Played) -> bool:
        """Report what no model can cause, and what a plain request shows too."""
        if turn.reply.ok:
            self._serve.accept(turn.reply, turn.step.instruction)
        for code, message in turn.problems:
            if finding(code, "").verdict == "pass" or code in self._explained:
                self._serve.report(code, message, turn.reply, about=self._title)
            elif code in [problem.code for problem in (await self._ask_plainly()).problems]:
                self._report(code, turn, message)
            elif not _slips_in(turn):
                parts = await breaking_parts(self._session, turn, code)
                self._report(code, turn, message + _only_with(parts))
            if self.has_failed:
                return True
        return False

    async def _ask_plainly(self) -> Sample:
        self._plain = self._plain or await ask_plainly(self._session)
        return self._plain

    async def _judge_history(self, listing: Played) -> None:
        if loss := await find_loss(self._session, listing):
            is_usual = loss.code == "prompt-part-lost" and not self._required
            code = "dropped-by-design" if is_usual else loss.code
            self._report(code, listing, loss.message, *loss.replies)

    async def _judge_model(self) -> None:
        """Hold wrong replies against the serve only if the model is shown to be capable."""
        turns = [turn for turn in self._session.played if not turn.ends_session]
        calling = [t for t in turns if t.step.wanted and not t.reply.ended_in_thought]
        strays = [turn for turn in calling if not (turn.is_right or turn.reply.calls)]
        bad = [turn for turn in turns if _slips_in(turn)]
        since = [turn for turn in calling if strays and turn.number >= strays[0].number]
        if not bad and len(strays) >= max(_FEWEST_STRAYS, len(since) * 0.75):
            bad = strays
        right = sum(turn.is_right for turn in calling)
        self.metrics["right_calls"] = f"{right} of {len(calling)}"
        if bad and await is_capable(self._session):
            await self._explain_wrong_replies(turns, bad)
        elif calling and not right and self._required:
            self._report(
                "model-limit", calling[0], f"the model made no right call: {calling[0].reply}"
            )
        elif bad or right < len(calling) * 0.75:
            seen = f"the model made {right} of {len(calling)} calls correctly"
            self._remarks.append(seen)
            first = next(turn for turn in turns if turn in bad or not turn.is_right)
            seen = f"{self._title}: {seen}; turn {first.number} got {first.reply}"
            self._serve.report("answers-unsteady", seen, first.reply)

    async def _explain_wrong_replies(self, turns: list[Played], bad: list[Played]) -> None:
        first = bad[0]
        slip = next(iter(_slips_in(first)), None)
        code, message = slip or Problem(
            "tool-not-called", f"a call was due, and {first.reply} came"
        )
        earlier = turns.index(first)
        later = [turn for turn in turns[earlier:] if turn.step.wanted or turn in bad]
        parts = None
        if len(bad) == len(later) or not earlier:
            parts = await breaking_parts(self._session, first, slip and slip.code)
        if first.step.rounds >= _LATE_ROUND and earlier >= _FEWEST_RIGHT:
            code = "long-history-breaks"
            message = (
                f"{len(bad)} of {len(turns) - earlier} replies go wrong from tool round "
                f"{first.step.rounds} on, and none of the {earlier} before: {message}"
            )
        elif parts and not ORDINARY_PARTS.issuperset(parts):
            code = "client-shape-breaks"
        self._report(code, first, message + _only_with(parts))

    async def _judge_reuse(self) -> None:
        async def measure(profile: Profile) -> Reuse:
            caller = self._caller.via(self._caller.target.over(profile.api))
            return Reuse((await self._play_for_cache(profile, caller)).played)

        reuse = Reuse(self._session.played)
        loss = await explain_misses(self._session, reuse, measure) if reuse.misses else None
        if reuse.misses and loss is None:
            reuse = Reuse([])
        self.metrics["reuse"] = reuse.share
        self._remarks.append(str(reuse))
        if loss:
            is_costly = loss.code != "cache-not-reused" and reuse.misses[-1].is_costly
            self._report_cache(loss.code, loss.message, loss.replies, is_costly)

    def _report_cache(self, code: str, seen: str, replies: list[Reply], is_costly: bool) -> None:
        fails = is_costly and self._required
        ending = f"gets answers, but its history is read again: {seen}"
        effect: Effect = "fails" if fails else "warns"
        self._serve.report(code, f"{self._title}: {ending}", *replies, effect=effect)
        if fails and code not in self._serve.tier.waived_codes:
            self._ending = ending

    async def _play_for_cache(self, profile: Profile, caller: Caller) -> Session:
        limit = caller.target.identity.context_limit or _WINDOW_FOR_CACHE
        window = min(_WINDOW_FOR_CACHE, limit - 512)
        length = Length(window, is_for_cache=True)
        session = Session(caller, self._caller.target, profile, self._serve.plant, length)
        async for _ in session.play():
            pass
        return session


def _slips_in(turn: Played) -> list[Problem]:
    """Return the reply's faults, if a weak model on a healthy serve could cause all of them."""
    faults = [problem for problem in turn.problems if finding(*problem).verdict == "fail"]
    slips = [problem for problem in faults if turn.broke_parser or problem.code in MAY_BE_SLIPS]
    # Ollama abandons a reply that loops, and then sends no finish reason and no usage.
    has_looped = any(problem.code == "repetition" for problem in slips)
    return slips if has_looped or slips == faults else []


def _is_template(reply: Reply) -> bool:
    return "template" in reply.raw.lower() or "jinja" in reply.raw.lower()


def _with(parts: list[str] | None) -> str:
    if not parts:
        return ""
    listed = " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))
    return f"a request with {listed}"


def _only_with(parts: list[str] | None) -> str:
    return f"; it takes {_with(parts)}" if parts else ""
