"""Play a script against a serve. Where the model strays, the script speaks in its place."""

from collections.abc import AsyncIterator
from dataclasses import dataclass, replace

from ..generate.parts import CAPS
from ..prompts.plant import Plant
from ..send.sample import Sample
from ..send.target import Target
from ..wire.exchange import ABANDONED
from ..wire.metrics import Metrics
from ..wire.reply import Problem, Reply
from ..wire.request import ToolCall, Turn
from ..wire.untrusted import Json, as_dict, dumps
from .caller import Caller
from .conversation import IMAGES, Conversation, Said, Scale, image_values
from .profile import Profile
from .script import TOOL, Script, Step

FEWEST_ROUNDS = 12
TOKENS_A_CODE = 10
_TOKENS_A_STEP = 200
# Each step's codes take this much in the last answer, and in the padding that may follow it.
_RESERVED_A_STEP = 50
_SHORTEST_HISTORY = 5200
_SMALLEST_LARGE_RESULT = 300
_SCALES = [Scale(), Scale(0.5), Scale(0.1), Scale(0.1, 1, 4), Scale(0.1, 0.5, 4)]
_SCALES += [Scale(0.1, 0.2, 3), Scale(0, 0.05, 1), Scale(0, 0, 0)]
# An engine gives these when its parser can't read what the model wrote.
_PARSER_ERRORS = ("error-inside-200", "http-error")
# A client that sends a response format or forces a call depends on it.
_IGNORED = ("schema-ignored", "tool-choice-ignored")


@dataclass(frozen=True)
class Length:
    """How long a session is. Only its first and last turns are sent; the rest is scripted."""

    window: int
    first_turns: int = 13
    last_turns: int = 19
    # The client's preamble and token cap are sent as they are, whatever the window.
    is_exact: bool = False
    # A session that only measures the cache is short, and lets the model say next to nothing.
    is_for_cache: bool = False


@dataclass
class Played:
    number: int
    step: Step
    # This is the request in the client's shape: its `body`, `headers` and `query`.
    sent: Json
    reply: Reply
    problems: list[Problem]
    # The reply's usage says this, or else the serve's counters do.
    cached_tokens: int | None = None
    is_counted: bool = False
    # The serve accepted the request, and failed on what the model wrote.
    broke_parser: bool = False

    @property
    def ends_session(self) -> bool:
        return not (self.reply.ok or self.broke_parser)

    @property
    def is_right(self) -> bool:
        return self.reply.ok and self.step.is_done_by(self.reply)


class Session:
    def __init__(
        self, caller: Caller, serve: Target, profile: Profile, plant: Plant, length: Length
    ) -> None:
        """`serve` has the counters to read, also where `caller` goes through a router."""
        self.caller, self.profile, self.length = caller, profile, length
        self.played: list[Played] = []
        self._serve = serve
        self._thought = Said()
        self._accepted = set[str]()
        self._error = 0  # The serve's last count, less our estimate of it.
        window = length.window
        most = window // 2 if length.is_for_cache else min(window - _SHORTEST_HISTORY, window * 0.6)
        for scale in _SCALES:
            self.script = Script(plant)
            self.conversation = Conversation(profile, self.script, scale)
            self.conversation.begin("")
            preamble = caller.estimate(self.conversation.request())
            if length.is_exact or preamble <= most:
                break
        self.script = Script(plant)
        self.conversation = Conversation(profile, self.script, scale)
        self.steps = self._plan(window - preamble)

    async def play(self) -> AsyncIterator[Played]:
        turn, length = None, self.length
        for index, step in enumerate(self.steps):
            self._write(index, turn)
            turn = None
            if index < length.first_turns or index >= len(self.steps) - length.last_turns:
                self.played.append(turn := await self._send(index + 1, step))
                yield turn
                if turn.ends_session:
                    return

    def cap_for(self, request: Json, step: Step) -> int:
        if self.length.is_for_cache:
            return 1
        least = TOKENS_A_CODE * len(self.script.codes) if step.is_listing else 0
        return self.caller.cap(self.caller.estimate(request) + self._error, least)

    def _plan(self, room: int) -> list[Step]:
        is_parallel = self.profile.fields.get("parallel_tool_calls") is not False
        if self.length.is_for_cache:
            steps = self.script.steps([2, 1, 1], parallel=False, all_large=True)
        else:
            more = min(4, max(0, (room - _SHORTEST_HISTORY) // 2000))
            steps = self.script.steps([FEWEST_ROUNDS, 2, 2, *[4] * more], parallel=is_parallel)
            steps.append(Step(steps[-1].rounds))
        if self.profile.tools:
            return steps
        # A client without tools only has the user speak.
        return [
            step if step.is_listing else replace(step, pages=[], wanted=[], tally=step.wanted[0])
            for step in steps
            if not step.tally
        ]

    def _write(self, index: int, before: Played | None) -> None:
        """Add the model's last turn to the conversation, and the client's next."""
        step, script = self.steps[index], self.script
        if index == 0:
            code = script.code("user", "the user's message of turn 1")
            self.conversation.begin(f"{code} {step.instruction}")
            return
        said, is_own = self._said(index, before)
        prose = script.prose(round(self._large_size(index) / self.caller.rate / 2) * 2)
        half = len(prose) // 2
        holder, place = ("tool", "a tool result") if step.pages else ("user", "the user's message")
        texts = [
            f"{script.code(holder, f'{place} of turn {index + 1}')}" for _ in step.pages or "1"
        ]
        if prose:
            last = script.code(holder, f"the end of {place} of turn {index + 1}")
            texts[-1] = f"{prose[:half]}. {texts[-1]}{prose[half:]}. {last}"
        if step.pages and step.result_kind == "failed_result":
            texts[-1] = f"Error: that page is locked. {texts[-1]}"
        texts[-1] += f" {step.instruction}"
        if step.pages:
            self.conversation.add_results(said, texts, step.result_kind, is_own=is_own)
        else:
            self.conversation.add_question(said, texts[0])

    def _said(self, number: int, turn: Played | None) -> tuple[Said, bool]:
        """Return turn `number` of the model with a code added, and whether it made every call."""
        step, script = self.steps[number - 1], self.script
        reply = turn.reply if turn and turn.is_right and not turn.problems else Reply({})
        if reply.ok and reply.status:
            own = Turn.of(reply.message)
            self._thought = thought = Said("", [], own.reasoning, own.thoughts)
        else:
            # Some serves demand a thought with every call, so the last one is used again.
            renamed = (_with_new_id(own, script.number()) for own in self._thought.thoughts)
            thought = replace(self._thought, thoughts=[*renamed])
        if step.tally:
            code = script.code("assistant", f"the model's answer of turn {number}")
            return replace(thought, text=f"{reply.text or step.tally}\n{code}"), True
        made = {as_dict(call.arguments).get("page"): call for call in reply.calls if _is_ours(call)}
        calls = [
            made.get(page) or ToolCall(f"call{page}", "function", TOOL, dumps({"page": page}))
            for page in step.wanted
        ]
        note = script.code("call", f"the model's call of turn {number}")
        noted = dumps({"page": step.wanted[0], "note": str(note)})
        calls[0] = replace(calls[0], raw_arguments=noted)
        # The second call of a task has words beside it, since that is another shape of turn.
        text = reply.text or ("I will read on." if step.rounds % 4 == 1 else "")
        return replace(thought, text=text, calls=calls), made.keys() >= set(step.wanted)

    def _large_size(self, index: int) -> int:
        """Share the window's spare tokens among the large results. The last gets the most."""
        if not self.steps[index].is_large:
            return 0
        used = self.caller.estimate(self.conversation.request()) + self._error
        reserved = 0 if self.length.is_for_cache else _RESERVED_A_STEP * len(self.steps)
        spare = self.length.window - used - reserved - _TOKENS_A_STEP * (len(self.steps) - index)
        left = sum(step.is_large for step in self.steps[index:])
        is_even = left == 1 or self.length.is_for_cache
        return max(_SMALLEST_LARGE_RESULT, spare // (left if is_even else left + 1))

    async def _send(self, number: int, step: Step) -> Played:
        turn = await self._send_once(number, step)
        if not _is_rejected(turn.reply):
            self._accepted.update(self.conversation.optional_features)
            return turn
        if (
            turn.reply.failure
            and turn.reply.failure.code in _PARSER_ERRORS
            and _is_late(turn.reply)
        ):
            short = turn.sent | {"body": self.caller.capped(turn.sent["body"], 1)}
            if (await self.caller.send(short)).reply.ok:
                return replace(turn, broke_parser=True)
        # A model that can't see, or that makes one call at a time, is no fault of the serve.
        for feature in self.conversation.optional_features:
            if feature in self._accepted:
                continue
            self.conversation.lacks.add(feature)
            simpler = await self._send_once(number, step)
            if simpler.reply.ok and not (feature == IMAGES and await self._takes_images()):
                return simpler
            self.conversation.lacks.remove(feature)
        return turn

    async def _takes_images(self) -> bool:
        return (await self.caller.show(image_values()["image_url"])).ok

    async def _send_once(self, number: int, step: Step) -> Played:
        request = self.conversation.request()
        body = request["body"]
        if not step.wanted and body.get("tool_choice") not in (None, "auto", {"type": "auto"}):
            del body["tool_choice"]
        if step.is_listing:
            body.pop("response_format", None)
        before = await self._counters()
        thought_before, cap = self.caller.thinks, self.cap_for(request, step)
        sample: Sample | None = None
        # The client's own cap is tried where it may not fit. We leave if the model rambles.
        is_edge = number in (1, len(self.steps))
        is_higher = all(body.get(key) is None or body[key] > cap for key in CAPS)
        if self.length.is_exact and is_edge and is_higher and body.get("stream"):
            sample = await self.caller.send(request, lambda reply: len(reply.delta_times) > cap)
        if sample is None or sample.reply.failure == ABANDONED:
            request["body"] = self.caller.capped(body, self.cap_for(request, step))
            sample = await self.caller.send(request)
        if sample.reply.ended_in_thought and not (thought_before or self.length.is_for_cache):
            request["body"] = self.caller.capped(body, self.cap_for(request, step))
            sample = await self.caller.send(request)
        reply, estimate = sample.reply, self.caller.estimate(request)
        if (reply.prompt_tokens or 0) > estimate / 3:
            self._error = (reply.prompt_tokens or 0) - estimate
        turn = Played(number, step, request, reply, problems_of(sample), reply.cached_tokens)
        if before and not reply.cached_tokens and (after := await self._counters()):
            # The counters tell of this request only if nothing else has moved them.
            prompt, cached = (round(new - old) for old, new in zip(before, after, strict=True))
            if prompt == reply.prompt_tokens:
                turn.cached_tokens, turn.is_counted = cached, True
        return turn

    async def _counters(self) -> tuple[float, float] | None:
        """Return the serve's totals of prompt and cached tokens, unless its usage tells them."""
        series = self._serve.engine.series
        if not series.cached_tokens or any(turn.reply.cached_tokens for turn in self.played):
            return None
        metrics = await Metrics.fetch(self._serve.client)
        prompt, cached = map(metrics.total, (series.prompt_tokens, series.cached_tokens))
        return None if prompt is None or cached is None else (prompt, cached)


def problems_of(sample: Sample) -> list[Problem]:
    """Return the reply's problems, or else what it ignores of the client's request."""
    return sample.problems or [breach for breach in sample.breaches if breach.code in _IGNORED]


def _is_ours(call: ToolCall) -> bool:
    return call.name == TOOL and isinstance(as_dict(call.arguments).get("page"), str)


def _with_new_id(thought: Json, number: str) -> Json:
    return thought | {"id": f"rs_{number}"} if "id" in thought else thought


def _is_rejected(reply: Reply) -> bool:
    return reply.failure is not None and reply.status not in (None, 401, 403, 429)


def _is_late(reply: Reply) -> bool:
    """Return whether the error may have come after the serve accepted the request."""
    return reply.status in (200, 500)
