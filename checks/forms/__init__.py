from preflight import Serve, check

from .answers import AnswerCheck, twin_of
from .coverage import send_count_only, send_cover
from .delivery import account_for_tokens, compare_twins
from .dimensions import DEFAULT_FORM, Form
from .prompt import PromptCheck, choose_padded
from .sender import LONGEST_PROMPT, FormSample, FormSender, ServeFailed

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
        await _run(FormSender(serve))
    except* ServeFailed:
        pass


async def _run(sender: FormSender) -> None:
    serve, answers = sender.serve, AnswerCheck(sender)
    plain = await sender.answer(DEFAULT_FORM)
    for problem in serve.scan(plain.reply):
        serve.report(*problem, plain.reply)
    # A fault that breaks the plainest request would be found again in every other.
    serve.score(plain.reply, "wrong-answer", **plain.rendered.expectation)
    if not serve.is_clean(plain.reply):
        return

    accepted = await send_cover(sender, plain)
    serve.metrics["forms"] = count = len(accepted)
    asked = [sample for sample in accepted if not sample.form.keywords]
    counted = await send_count_only(sender)
    padded = choose_padded(asked, max(_FEWEST_PADDED, sender.spare * 3 // 4))
    prompts = PromptCheck(sender)
    incomplete = await prompts.run(plain, [*padded, *counted])
    incomplete |= {s.form for s in asked if s not in padded and prompts.may_be_incomplete(s)}
    asked = [sample for sample in asked if sample.form not in incomplete]
    twins = await _ask_twins(sender, asked, answers)
    await answers.run([*asked, *(s for s in accepted if s.form.keywords)], twins)
    if not sender.counts_are_wrong:
        await account_for_tokens(sender, asked)

    refused = [name for name, status in serve.supports.items() if status == "refused"]
    refusals = f"; refused: {', '.join(refused)}" if refused else ""
    serve.summarise(f"{count} forms: all reached the prompt and the client{refusals}")


async def _ask_twins(
    sender: FormSender, asked: list[FormSample], answers: AnswerCheck
) -> dict[Form, FormSample]:
    """Ask for twins, preferring greedy requests, wrong answers and calls, which reveal most."""
    comparable = sorted(
        (sample for sample in asked if sample.reply.ok and not sample.form.is_("sampling", "two")),
        key=lambda sample: (
            not answers.faults(sample),
            not (
                sample.reply.calls and sample.reply.text and not sample.form.is_("stream", "bare")
            ),
            not sample.form.is_("task", "call-and-say", "two-calls", "mixed-calls"),
            sample.form.is_("stream", "bare"),
            not sample.reply.asked.is_greedy,
        ),
    )[: min(_MOST_TWINS, max(_FEWEST_TWINS, sender.spare - _FOR_ACCOUNTS))]
    twins = await sender.serve.together(
        sender.answer(twin_of(sample.form), sample.rendered.planted) for sample in comparable
    )
    for sample, twin in zip(comparable, twins, strict=True):
        await compare_twins(sender, sample, twin)
    return {sample.form: twin for sample, twin in zip(comparable, twins, strict=True)}
