from preflight import Serve, check

from .answers import AnswerCheck, twin_of
from .delivery import account_for_tokens, compare_twins
from .offered import ask_counted, ask_every_pair
from .prompt import PromptCheck
from .space import PLAIN, Form
from .trials import LONGEST_PROMPT, FormTrial, ServeFailed, Trials

_FEWEST_TWINS, _MOST_TWINS = 6, 22
_FEWEST_PADDED = 24
_FOR_ACCOUNTS = 6


# Exclusive, because its burst would be part of every other check's load.
@check("forms", exclusive=True, long_prompts=True)
async def forms(serve: Serve) -> None:
    """In the forms that real clients send, all reaches the prompt and the client, and is obeyed."""
    if (serve.identity.context_limit or LONGEST_PROMPT) < LONGEST_PROMPT:
        serve.skip(f"its requests need a window of {LONGEST_PROMPT:,} tokens")
    try:
        await _run(Trials(serve))
    except* ServeFailed:
        pass


async def _run(trials: Trials) -> None:
    serve, answers = trials.serve, AnswerCheck(trials)
    plain = await trials.answer(PLAIN)
    for problem in serve.scan(plain.reply):
        serve.report(*problem, plain.reply)
    # A fault that breaks the plainest request would be found again in every other.
    serve.score(plain.reply, "wrong-answer", **plain.written.expectation)
    if not serve.is_clean(plain.reply):
        return

    asked = await ask_every_pair(trials)
    serve.metrics["forms"] = count = len(asked)
    counted = await ask_counted(trials)
    # Where finding refusals has cost many requests, the forms that cover least go unpadded.
    padded = [trial for trial in asked if trial.reply.ok][
        : max(_FEWEST_PADDED, trials.spare * 2 // 3)
    ]
    spoiled = await PromptCheck(trials).run(plain, [*padded, *counted])
    asked = [trial for trial in asked if trial.form not in spoiled]
    twins = await _ask_twins(trials, asked, answers)
    await answers.run(asked, twins)
    if not trials.counts_are_wrong:
        await account_for_tokens(trials, asked)

    refused = [name for name, status in serve.supports.items() if status == "refused"]
    told = f"; refused: {', '.join(refused)}" if refused else ""
    serve.summarise(f"{count} forms: all reached the prompt and the client{told}")


async def _ask_twins(
    trials: Trials, asked: list[FormTrial], answers: AnswerCheck
) -> dict[Form, FormTrial]:
    """Ask for twins, preferring greedy requests, wrong answers and calls, which reveal most."""
    comparable = sorted(
        (
            candidate
            for candidate in asked
            if candidate.reply.ok and not candidate.form.is_("sampling", "two")
        ),
        key=lambda candidate: (
            not answers.faults(candidate),
            not (
                candidate.reply.calls
                and candidate.reply.text
                and not candidate.form.is_("stream", "bare")
            ),
            not candidate.form.is_("task", "call-and-say", "two-calls"),
            candidate.form.is_("stream", "bare"),
            not candidate.reply.asked.is_greedy,
        ),
    )[: min(_MOST_TWINS, max(_FEWEST_TWINS, trials.spare - _FOR_ACCOUNTS))]
    twins = await trials.serve.together(
        trials.answer(twin_of(candidate.form), candidate.written.planted)
        for candidate in comparable
    )
    for trial, twin in zip(comparable, twins, strict=True):
        await compare_twins(trials, trial, twin)
    return {trial.form: twin for trial, twin in zip(comparable, twins, strict=True)}
