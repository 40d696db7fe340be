"""Trace each failure to the features that trigger it, and rule out the model's own mistakes."""

import json
from collections.abc import Callable, Iterator
from typing import Any, Literal

from preflight import Reply

from .._tasks import copy_out
from .dimensions import DEFAULT_FORM, DIMENSIONS, Form, describe
from .grading import (
    VALUE_CHANGED,
    WRONG_ANSWER,
    changed_arguments,
    changed_keywords,
    find_faults,
    has_answer,
    has_unparsed_call,
)
from .sender import FormSample, FormSender

# A weak model can cause these on a healthy serve.
_MODEL_MISTAKES = {
    *(WRONG_ANSWER, "repetition", "endless-whitespace", "role-header-leak"),
    *("empty-reply", "tool-name-unknown", "tool-arguments-invalid", "tool-markup-leak"),
    *("tool-schema-violated", "tool-value-retyped", VALUE_CHANGED, "stop-prefix-leak"),
    *("replacement-character", "tool-choice-none-empty"),
}
# A model is capable if it gets this share of forms right, and this share of dictated keywords.
_CAPABLE, _CAPABLE_OF_KEYWORDS = 0.95, 0.8
_FEWEST_TO_JUDGE = 8
_REPEATS = 3
_MOST_TRACED, _MOST_TRACED_A_CODE = 6, 3
# A failure that needs more keywords than this at once may only need a hard task.
_MOST_KEYWORDS_TO_BLAME = 2

FaultFinder = Callable[[FormSample], dict[str, str]]


def twin_of(form: Form) -> Form:
    """Return a form with the same meaning, the plain spelling and the other streaming mode."""
    plain = form.without(*(value for value in form.values if value.equivalent))
    return plain.with_(DIMENSIONS["stream"]["on"]) if form.is_("stream", "off") else plain


class AnswerCheck:
    def __init__(self, sender: FormSender) -> None:
        self._sender = sender
        self._serve = sender.serve
        self._faults: dict[Reply, dict[str, str]] = {}

    def faults(self, sample: FormSample) -> dict[str, str]:
        if sample.reply not in self._faults:
            self._faults[sample.reply] = find_faults(self._serve, sample)
        return self._faults[sample.reply]

    async def run(self, samples: list[FormSample], twins: dict[Form, FormSample]) -> None:
        asked = [sample for sample in samples if not sample.form.has_delimiter]
        for sample in asked:
            self._score(sample)
        graded = [*asked, *twins.values()]
        for code in dict.fromkeys(code for sample in graded for code in self._certain(sample)):
            failing = [sample for sample in graded if code in self._certain(sample)]
            for _ in range(_MOST_TRACED_A_CODE):
                cause = await self._trace(code, failing, self._certain)
                asked = _without(asked, cause or failing[0].form)
                if cause is None or not (failing := _without(failing[1:], cause)):
                    break

        misses = [sample for sample in asked if self.faults(sample) and not self._certain(sample)]
        self._serve.metrics["right"] = sum(not self.faults(sample) for sample in samples)
        asked, misses = await self._trace_misses(asked, misses)
        if misses and not await self._twin_disagrees(misses, twins):
            count = f"{len(misses)} answers of {len(asked)} are wrong, with no form in common"
            first = next(iter(self._doubtful(misses[0]).values()))
            self._serve.report("answers-unsteady", f"{count}; for one: {first}", misses[0].reply)
        if _copies_keywords(asked, misses):
            await self._trace_delimiters([s for s in samples if s.form.has_delimiter])

    def _score(self, sample: FormSample) -> None:
        reply, rendered = sample.reply, sample.rendered
        if not reply.ok:
            return
        if rendered.answer_schema and reply.finish_reason == "stop" and not reply.calls:
            self._serve.score(reply, json_schema=rendered.answer_schema)
        if WRONG_ANSWER in self.faults(sample) or has_answer(sample, reply):
            self._serve.score(reply, **rendered.expectation)
        else:
            self._serve.accept(reply)

    def _certain(self, sample: FormSample) -> dict[str, str]:
        """Return the faults that no model can cause."""
        return {
            code: message
            for code, message in self.faults(sample).items()
            if code not in _MODEL_MISTAKES
            or (code == "tool-markup-leak" and has_unparsed_call(sample))
        }

    def _doubtful(self, sample: FormSample) -> dict[str, str]:
        return {code: text for code, text in self.faults(sample).items() if code in _MODEL_MISTAKES}

    async def _trace_misses(
        self, asked: list[FormSample], misses: list[FormSample]
    ) -> tuple[list[FormSample], list[FormSample]]:
        """Trace the misses of a capable model. Return the samples and misses that remain."""
        for _ in range(_MOST_TRACED):
            miss = next((miss for miss in misses if _stands_out(miss, asked, misses)), None)
            if miss is None or self._sender.budget <= 0:
                break
            code = next(iter(self._doubtful(miss)))
            cause = None
            # Any model makes an occasional mistake, above all in an awkward task or a thought.
            is_awkward = miss.form.keywords or miss.ended_in_thought
            needs_repeats = is_awkward or code in (WRONG_ANSWER, VALUE_CHANGED)
            if not needs_repeats or await self._repeats(miss.form, self._doubtful):
                alike = [s for s in misses if s is not miss and code in self._doubtful(s)]
                cause = await self._trace(code, [miss, *alike], self._doubtful)
            asked, misses = (_without(group, cause or miss.form) for group in (asked, misses))
        return asked, misses

    async def _repeats(self, form: Form, faults: FaultFinder) -> bool:
        again = (self._sender.answer(form) for _ in range(_REPEATS - 1))
        return all(map(faults, await self._serve.together(again)))

    async def _trace_delimiters(self, samples: list[FormSample]) -> None:
        """Only warn, since many formats have no way to escape their own delimiters."""
        sender = self._sender
        for sample in samples:
            if sample.reply.ok:
                self._serve.accept(sample.reply)
        failing = [sample for sample in samples if self.faults(sample)]
        shown: list[FormSample] = []

        async def fails(form: Form) -> bool:
            if failed := bool(self.faults(sample := await sender.answer(form))):
                shown.append(sample)
            return failed

        for _ in range(_MOST_TRACED_A_CODE):
            if not failing or sender.budget <= 0:
                return
            first, *failing = failing
            form = await sender.minimize([first.form], fails, changed_keywords(first))
            if not form.keywords:
                return  # Calls fail without a delimiter too, which has its own finding.
            if len(form.keywords) == 1 and await fails(form):
                [keyword] = form.keywords
                message = next(iter(self.faults(shown[-1]).values()))
                trigger = describe(form.independent)
                self._serve.report(
                    "delimiter-breaks-call",
                    message,
                    shown[-1].reply,
                    about=keyword.name,
                    trigger=trigger,
                )
                failing = [sample for sample in failing if not sample.form.has([keyword])]

    async def _twin_disagrees(
        self, misses: list[FormSample], twins: dict[Form, FormSample]
    ) -> bool:
        """Check that one prompt in two spellings gives one answer, however weak the model is."""
        sender, serve = self._sender, self._serve

        def disagree(sample: FormSample, twin: FormSample) -> bool:
            counts = (sample.reply.prompt_tokens, twin.reply.prompt_tokens)
            same_prompt = None in counts or counts[0] == counts[1]
            is_fair = same_prompt and sample.reply.asked.is_greedy and twin.reply.ok
            return is_fair and bool(self._doubtful(sample)) and not self._doubtful(twin)

        async def disagree_again(form: Form) -> bool:
            sample = await sender.answer(form)
            return disagree(sample, await sender.answer(twin_of(form), sample.rendered.planted))

        for miss in [m for m in misses if m.form in twins and disagree(m, twins[m.form])][:2]:
            if all(await serve.together(disagree_again(miss.form) for _ in range(_REPEATS - 1))):
                code, message = next(iter(self._doubtful(miss).items()))
                twin = twins[miss.form]
                spelling = [value for value in miss.form.values if not twin.form.has([value])]
                message += f"; spelled otherwise, it gives {twin.reply}"
                serve.report(code, message, miss.reply, twin.reply, trigger=describe(spelling))
                return True
        return False

    async def _trace(
        self, code: str, failing: list[FormSample], faults: FaultFinder
    ) -> Form | None:
        """Report the fault on the simplest form that has it. Return that form if it recurs."""
        sender, serve = self._sender, self._serve
        shown, controls = [failing[0]], list[Reply]()

        async def fails(form: Form) -> bool:
            sample = await sender.answer(form)
            if found := code in faults(sample):
                shown.append(sample)
            elif sample.reply.ok and not self.faults(sample):
                controls.append(sample.reply)
            return found

        forms = [sample.form for sample in failing]
        form = await sender.minimize(forms, fails, changed_keywords(failing[0]))
        sample = shown[-1]
        message = faults(sample)[code]
        recurs = len(shown) > 1 or await fails(form)
        values = await sender.trigger(form, fails) if recurs else []
        if not values:
            message += (
                "; in the plainest request too" if recurs else f"; it came and went, with {form}"
            )
        # That a fault of tool calls needs a call says nothing of its cause.
        is_any_call = code.startswith("tool-") and values == [DIMENSIONS["task"]["call"]]
        trigger = None if is_any_call else describe(values) or None

        self._score(sample)
        is_unenforced = any(keyword.unenforced for keyword in form.keywords)
        warns = code == "schema-reordered" or (code == "schema-violated" and is_unenforced)
        if code not in self._certain(sample):
            warns = await self._may_be_the_model(code, sample)
        effect: Literal["warns"] | None = "warns" if warns else None
        # An ignored tool choice shows only if the model prefers something else, so the other values
        # are not the cause.
        blamed = [form["tool-choice"]] if code == "tool-choice-ignored" else form.independent
        if form["task"].distinct and code != "tool-choice-ignored":
            blamed = form.distinguishing
        about = repr(blamed) if recurs else ""
        serve.report(
            code, message, sample.reply, *controls[-1:], effect=effect, about=about, trigger=trigger
        )
        if recurs and len(blamed) == 1 and not effect:
            ignored = code.endswith(("ignored", "missing"))
            serve.supports[repr(blamed[0])] = "ignored" if ignored else "broken"
        if code == "tool-choice-ignored":
            return DEFAULT_FORM.with_(*blamed) if recurs else None
        return form if recurs else None

    async def _may_be_the_model(self, code: str, sample: FormSample) -> bool:
        """Return whether awkward values may be too much for the model, however often it fails."""
        form, rendered = sample.form, sample.rendered
        is_plain = form.is_("script", "ascii") and form.is_("tool-result", "ascii")
        if code == "replacement-character" or (is_plain and not form.keywords):
            return False
        if len(form.keywords) > _MOST_KEYWORDS_TO_BLAME or not await self._repeats(
            form, self._doubtful
        ):
            return True
        if form.is_("task", "copy", "json-schema"):
            return not is_plain or any(keyword.unenforced for keyword in form.keywords)
        dictated = rendered.expectation.get("contains") or json.dumps(
            rendered.calls[0]["arguments"], ensure_ascii=False
        )
        self._sender.budget -= 1
        control = await self._serve.chat(copy_out(dictated))
        return dictated not in control.text or await self._wrote_something_else(sample)

    async def _wrote_something_else(self, sample: FormSample) -> bool:
        """Read the logprobs, which hold what the model wrote before any parser saw it."""
        logprobs, form = DIMENSIONS["logprobs"]["on"], sample.form
        # Under a grammar, what the model writes is the serve's doing too.
        is_forced = form.is_("tool-choice", "required", "named") or form.is_("schema", "strict")
        if is_forced or not (logprobs.is_in(self._serve.api) and sample.rendered.calls):
            return False
        again = await self._sender.answer(form.with_(logprobs), sample.rendered.planted)
        written = "".join(entry.token for entry in again.reply.logprobs)
        arguments = again.rendered.calls[0]["arguments"]
        # A thought may quote the request, so only the last mention of the order starts the call.
        _, order, call = written.rpartition(sample.rendered.planted.order)
        changed = {key: arguments[key] for key in changed_arguments(again)}
        return bool(order) and not all(
            any(spelling in call for spelling in (str(leaf), json.dumps(leaf).strip('"')))
            for leaf in _leaves(changed)
            if str(leaf).isascii()
        )


def _leaves(value: Any) -> Iterator[Any]:
    """Yield every key and scalar of a JSON value."""
    if isinstance(value, dict):
        yield from value
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _leaves(item)
    else:
        yield value


def _without(samples: list[FormSample], cause: Form) -> list[FormSample]:
    """Return the samples that the cause does not explain."""
    values = cause.distinguishing
    return [sample for sample in samples if not sample.form.has_kinds(values)]


def _stands_out(miss: FormSample, asked: list[FormSample], misses: list[FormSample]) -> bool:
    """Return whether the model is nearly always right without one of this form's values."""
    general = [sample for sample in asked if not sample.form.keywords]
    if miss.form.keywords and not _copies_keywords(asked, misses):
        return False
    for value in miss.form.keywords[:1] or miss.form.values:
        others = [sample for sample in general if not sample.form.has([value])]
        wrong = sum(sample in misses for sample in others)
        is_enough = len(others) >= max(_FEWEST_TO_JUDGE, len(general) / 3)
        if is_enough and wrong <= (1 - _CAPABLE) * len(others):
            return True
    return False


def _copies_keywords(asked: list[FormSample], misses: list[FormSample]) -> bool:
    """Return whether most dictated keywords came back. A lost call counts as one keyword."""
    calls = [sample for sample in asked if sample.form.keywords and sample.rendered.calls]
    dictated = sum(len(sample.form.keywords) for sample in calls)
    wrong = sum(len(changed_keywords(sample)) or 1 for sample in calls if sample in misses)
    return wrong < (1 - _CAPABLE_OF_KEYWORDS) * dictated
