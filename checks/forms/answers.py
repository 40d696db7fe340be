"""Find faults in single replies and answers that a form changes, and trace their causes."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Literal

from preflight import Reply

from .space import PLAIN, SPACE, Form
from .trials import FormTrial, Trials

_MISS = "form-changes-answer"
# A weak model can cause these on a healthy serve.
_MAY_BE_THE_MODELS = {
    *(_MISS, "repetition", "endless-whitespace", "role-header-leak", "replacement-character"),
    *("empty-reply", "tool-name-unknown", "tool-arguments-invalid", "tool-markup-leak"),
    *("tool-schema-violated", "tool-value-retyped", "stop-prefix-leak"),
}
_TEMPLATE_REFUSES = re.compile(r"raise_exception|Jinja Exception|chat template", re.IGNORECASE)
_CAPABLE = 0.95
_FEWEST_TO_JUDGE = 8
_REPEATS = 3
_MOST_TRACED = 4
_ROUNDING = 0.02


def twin_of(form: Form) -> Form:
    """Return a form with the same meaning, the plain spelling and the other streaming mode."""
    plain = form.without(*(value for value in form.values if value.same))
    return plain.with_(SPACE["stream"]["on"]) if form.is_("stream", "off") else plain


class AnswerCheck:
    def __init__(self, trials: Trials) -> None:
        self._trials = trials
        self._serve = trials.serve

    def faults(self, trial: FormTrial) -> dict[str, str]:
        """Return the trial's faults by code, the most informative first."""
        reply = trial.reply
        if trial.was_refused:
            return {}
        if reply.failure:
            is_refusal = _TEMPLATE_REFUSES.search(reply.failure.message)
            return {"refusal-unclean" if is_refusal else reply.failure.code: reply.failure.message}
        found = dict(self._serve.scan(reply))
        if trial.form.is_("extras", "stop") and "stop-in-reasoning" in found:
            del found["stop-in-reasoning"]
            # No model writes this stop string, so it is not why the answer is missing.
            code = "tool-call-lost" if trial.written.calls else "output-lost"
            found[code] = "the reply ends after its reasoning, with neither text nor a call"
        if found.keys().isdisjoint(("tool-markup-leak", "tool-call-lost", "marker-fragment-leak")):
            found |= dict(self._serve.breaches(reply))
            for choice in reply.choices:
                if wrong := next(_foreign_logprobs(trial, choice), None):
                    found.setdefault("logprobs-wrong", wrong)
        if not all(_is_right(trial, choice) for choice in reply.choices):
            found[_MISS] = f"expected {_wanted(trial)}, got {reply}"
        return found

    async def run(self, asked: list[FormTrial], twins: dict[Form, FormTrial]) -> None:
        found = {trial.form: self.faults(trial) for trial in asked}
        for trial in asked:
            self._score(trial, found[trial.form])
        sure = [*asked, *twins.values()]
        for code in dict.fromkeys(code for candidate in sure for code in self._certain(candidate)):
            showing = [candidate for candidate in sure if code in self._certain(candidate)]
            cause = await self._trace(code, showing, self._certain)
            asked = [
                candidate for candidate in asked if not candidate.form.has_kinds(cause.essential)
            ]

        misses = [
            candidate
            for candidate in asked
            if self._doubtful(candidate) and not self._certain(candidate)
        ]
        self._serve.metrics["right"] = len(asked) - len(misses)
        for _ in range(_MOST_TRACED):
            telling = next(
                (candidate for candidate in misses if self._stands_out(candidate, asked, misses)),
                None,
            )
            if telling is None:
                break
            form = await self._trace_miss(telling, misses)
            explained = [
                e for e in misses if e is telling or (form and e.form.has_kinds(form.essential))
            ]
            misses = [candidate for candidate in misses if candidate not in explained]
            asked = [candidate for candidate in asked if candidate not in explained]
        if misses and not await self._twin_disagrees(misses, twins):
            told = f"{len(misses)} answers of {len(asked)} are wrong, with no form in common"
            first = next(iter(self._doubtful(misses[0]).values()))
            self._serve.report("answers-unsteady", f"{told}; for one: {first}", misses[0].reply)

    def _score(self, trial: FormTrial, faults: dict[str, str]) -> None:
        reply, written = trial.reply, trial.written
        if reply.ok and written.answer_schema and reply.finish_reason == "stop" and not reply.calls:
            self._serve.score(reply, json_schema=written.answer_schema)
        if reply.ok and (_MISS in faults or _has_answer(trial, reply)):
            self._serve.score(reply, **written.expectation)
        elif reply.ok:
            self._serve.accept(reply)

    def _certain(self, trial: FormTrial) -> dict[str, str]:
        return {
            code: message
            for code, message in self.faults(trial).items()
            if code not in _MAY_BE_THE_MODELS
            or (code == "tool-markup-leak" and _is_whole_call(trial))
        }

    def _doubtful(self, trial: FormTrial) -> dict[str, str]:
        return {
            code: text for code, text in self.faults(trial).items() if code in _MAY_BE_THE_MODELS
        }

    def _stands_out(self, miss: FormTrial, asked: list[FormTrial], misses: list[FormTrial]) -> bool:
        """Return whether the model is nearly always right without one of this form's values."""
        for value in miss.form.values:
            others = [trial for trial in asked if not trial.form.has([value])]
            wrong = sum(trial in misses for trial in others)
            if len(others) >= max(_FEWEST_TO_JUDGE, len(asked) / 3) and wrong <= (
                1 - _CAPABLE
            ) * len(others):
                return True
        return False

    async def _trace_miss(self, miss: FormTrial, misses: list[FormTrial]) -> Form | None:
        code = next(iter(self._doubtful(miss)))
        again = await self._serve.together(
            self._trials.answer(miss.form) for _ in range(_REPEATS - 1)
        )
        if code == _MISS and not all(map(self._doubtful, again)):
            return None  # Any model makes an occasional mistake.
        alike = [
            miss,
            *(trial for trial in misses if trial is not miss and code in self._doubtful(trial)),
        ]
        return await self._trace(code, alike, self._doubtful)

    async def _twin_disagrees(self, misses: list[FormTrial], twins: dict[Form, FormTrial]) -> bool:
        """Check that one prompt in two spellings gives one answer, however weak the model is."""
        trials, serve = self._trials, self._serve

        def disagree(trial: FormTrial, twin: FormTrial) -> bool:
            counts = (trial.reply.prompt_tokens, twin.reply.prompt_tokens)
            same_prompt = None in counts or counts[0] == counts[1]
            is_fair = same_prompt and trial.reply.asked.is_greedy and twin.reply.ok
            return is_fair and bool(self._doubtful(trial)) and not self._doubtful(twin)

        async def disagree_again(form: Form) -> bool:
            trial = await trials.answer(form)
            return disagree(trial, await trials.answer(twin_of(form), trial.written.planted))

        for miss in [e for e in misses if e.form in twins and disagree(e, twins[e.form])][:2]:
            if all(await serve.together(disagree_again(miss.form) for _ in range(_REPEATS - 1))):
                code, message = next(iter(self._doubtful(miss).items()))
                twin = twins[miss.form]
                spelling = PLAIN.with_(*(v for v in miss.form.special if not twin.form.has([v])))
                told = f"{message}, with {spelling}; spelled otherwise, it gives {twin.reply}"
                serve.report(code, told, miss.reply, twin.reply)
                return True
        return False

    async def _trace(
        self, code: str, showing: list[FormTrial], faults: Callable[[FormTrial], dict[str, str]]
    ) -> Form:
        """Report the fault on the plainest request that shows it, with the nearest that passes."""
        trials, serve = self._trials, self._serve
        shown, clean = [showing[0]], list[Reply]()

        async def shows(form: Form) -> bool:
            trial = await trials.answer(form)
            if found := code in faults(trial):
                shown.append(trial)
            elif trial.reply.ok and not self.faults(trial):
                clean.append(trial.reply)
            return found

        form = await trials.simplest([candidate.form for candidate in showing], shows)
        trial = shown[-1]
        comes_again = len(shown) > 1 or await shows(form)
        when = (
            await trials.conditions(form, shows)
            if comes_again
            else f"; it came and went, with {form}"
        )
        self._score(trial, self.faults(trial))
        # No model can be counted on to copy every script, and a grammar has shown that they pass.
        is_script = code in _MAY_BE_THE_MODELS and not form.is_("script", "ascii")
        effect: Literal["warns"] | None = None
        if (is_script and code != "replacement-character") or code == "schema-reordered":
            effect = "warns"
        serve.report(code, faults(trial)[code] + when, trial.reply, *clean[-1:], effect=effect)
        # An ignored tool choice shows only if the model prefers something else, so the other values
        # are not the cause.
        blamed = [form["tool-choice"]] if code == "tool-choice-ignored" else form.essential
        if comes_again and len(blamed) == 1 and not effect:
            ignored = code.endswith(("ignored", "missing"))
            serve.supports[repr(blamed[0])] = "ignored" if ignored else "broken"
        return form


def _foreign_logprobs(trial: FormTrial, choice: Reply) -> Iterator[str]:
    """Yield the signs of wrong logprobs that only a request of ours can show."""
    if choice.calls or not (choice.text and choice.logprobs):
        return
    beaten = [
        token
        for token, logprob, top in choice.logprobs
        if any(other > logprob + _ROUNDING for _, other in top)
    ]
    # Logprobs are reported before a grammar or a default penalty is applied.
    asked = trial.reply.asked
    is_free = trial.form.is_("sampling", "greedy") and not (asked.format or asked.tools)
    if is_free and asked.is_greedy and len(beaten) > max(2, len(choice.logprobs) / 2):
        yield f"{len(beaten)} greedy tokens, such as {beaten[0]!r}, don't top their own lists"
    # Where a token is part of a character, engines spell it in their own ways.
    spelled = "".join(entry.token for entry in choice.logprobs)
    order = trial.written.planted.order
    if order in choice.text and order not in spelled and not asked.stop:
        yield f"the tokens with logprobs spell {spelled[:80]!r}, and the reply is {choice}"


def _has_answer(trial: FormTrial, choice: Reply) -> bool:
    written = trial.written
    if not written.calls:
        return written.expectation["contains"] in choice.text
    return _matches(choice, written.calls[0])


def _is_right(trial: FormTrial, choice: Reply) -> bool:
    """Accept a right answer, and also one call of two, a call before the answer, or a cut reply."""
    written = trial.written
    if _has_answer(trial, choice) and len(choice.calls) <= 1:
        return True
    if written.calls:
        made = sum(_matches(choice, call) for call in written.calls)
        is_thinking = choice.finish_reason == "length" and choice.reasoning and not choice.text
        return bool(is_thinking or 0 < made == len(choice.calls))
    is_cut = choice.finish_reason == "length" and (not choice.text or written.answer_schema)
    # With no schema to fill, an empty object is an answer too.
    return bool(choice.calls or is_cut or trial.form.is_("task", "json-object"))


def _matches(choice: Reply, wanted: dict[str, dict[str, str]]) -> bool:
    made = [call.arguments or {} for call in choice.calls if call.name == str(wanted["name"])]
    return any(wanted["arguments"].items() <= arguments.items() for arguments in made)


def _wanted(trial: FormTrial) -> str:
    calls = [
        f"{c['name']}({json.dumps(c['arguments'], ensure_ascii=False)})"
        for c in trial.written.calls
    ]
    return " and ".join(calls) or repr(trial.written.expectation["contains"])


def _is_whole_call(trial: FormTrial) -> bool:
    """Return whether the text holds the requested call, well formed, so a parser missed it."""
    text = trial.reply.text
    for start in [match.start() for match in re.finditer(r"\{", text)][:20]:
        try:
            written, _ = json.JSONDecoder().raw_decode(text, start)
        except (ValueError, RecursionError):
            continue
        if written in trial.written.calls and text.count("{") == text.count("}"):
            return bool(re.search(r"[<\[]\S*(tool|function)", text[:start], re.IGNORECASE))
    return False
