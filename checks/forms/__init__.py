from preflight import Serve, check

from .answers import AnswerCheck, twin_of
from .delivery import account_for_tokens, compare_twins
from .offered import ask_counted, ask_every_pair
from .prompt import PromptCheck
from .space import PLAIN, Form
from .trials import LONGEST_PROMPT, ServeFailed, Trial, Trials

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
    # What spoils the plainest request would be found again in every other.
    serve.score(plain.reply, "wrong-answer", **plain.written.expectation)
    if not serve.is_clean(plain.reply):
        return

    asked = await ask_every_pair(trials)
    serve.metrics["forms"] = count = len(asked)
    counted = await ask_counted(trials)
    # Where finding refusals has cost many requests, the forms that cover least go unpadded.
    padded = [each for each in asked if each.reply.ok][: max(_FEWEST_PADDED, trials.spare * 2 // 3)]
    spoiled = await PromptCheck(trials).run(plain, [*padded, *counted])
    asked = [each for each in asked if each.form not in spoiled]
    twins = await _ask_twins(trials, asked, answers)
    await answers.run(asked, twins)
    if not trials.counts_are_wrong:
        await account_for_tokens(trials, asked)

    refused = [name for name, status in serve.supports.items() if status == "refused"]
    told = f"; refused: {', '.join(refused)}" if refused else ""
    serve.summarise(f"{count} forms: all reached the prompt and the client{told}")


async def _ask_twins(trials: Trials, asked: list[Trial], answers: AnswerCheck) -> dict[Form, Trial]:
    """Greedy requests and wrong answers say the most, and a call has the most to lose."""
    comparable = sorted(
        (each for each in asked if each.reply.ok and not each.form.is_("sampling", "two")),
        key=lambda each: (
            not answers.faults(each),
            not (each.reply.calls and each.reply.text and not each.form.is_("stream", "bare")),
            not each.form.is_("task", "call-and-say", "two-calls"),
            each.form.is_("stream", "bare"),
            not each.reply.asked.is_greedy,
        ),
    )[: min(_MOST_TWINS, max(_FEWEST_TWINS, trials.spare - _FOR_ACCOUNTS))]
    twins = await trials.serve.together(
        trials.answer(twin_of(each.form), each.written.planted) for each in comparable
    )
    for trial, twin in zip(comparable, twins, strict=True):
        await compare_twins(trials, trial, twin)
    return {trial.form: twin for trial, twin in zip(comparable, twins, strict=True)}
