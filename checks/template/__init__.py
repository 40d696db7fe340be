"""Compare the serve's prompts with those that the model's own files make."""

import json
import math
from dataclasses import replace

import anyio.to_thread

from preflight import ModelFiles, Serve, check

from .._counts import counts_hold
from .causes import Difference, Pair, differences
from .chats import PLAIN, write_chats
from .reference import Reference, UnusableFilesError, render_references
from .vocabulary import Vocabulary


# It is exclusive because loading a large tokenizer would hold up the other checks' clocks.
@check("template", exclusive=True)
async def template(serve: Serve) -> None:
    """Prompts are what the template and the tokenizer in the tier's `model_files` make."""
    if (files := serve.tier.read_model_files()) is None:
        serve.skip("the tier names no model_files")
    if files.template_for(tools=False):
        try:
            await _compare_prompts(serve, files)
        except UnusableFilesError as error:
            serve.report("model-files-unusable", str(error))
    else:
        why = f"{serve.tier.model_files} has no Jinja chat template"
        serve.report("template-not-checked", f"no prompt was compared: {why}")
    await _compare_sampling(serve, files)


async def _compare_prompts(serve: Serve, files: ModelFiles) -> None:
    chats = write_chats(serve, files)
    references = await render_references(files, serve.tier, chats)
    if why := references[0].left_out.get(PLAIN):
        raise UnusableFilesError(f"one user message can't be rendered: {why}")
    vocabulary = await anyio.to_thread.run_sync(Vocabulary, files) if files.tokenizer else None
    pairs = []
    for chat in chats:
        if prompts := references[0].prompts.get(chat.name):
            served = await serve.read_prompt(chat.messages, tools=chat.tools or None)
            pair = Pair(chat, prompts, served)
            if _is_comparable(serve, pair, vocabulary):
                pairs.append(pair)
    if not pairs:
        return
    if vocabulary is None:
        seen = f"only text was compared: {serve.tier.model_files} has no tokenizer.json"
        serve.report("template-not-checked", seen, effect="warns")
    await _judge(serve, pairs, references, vocabulary)

    if vocabulary and all(pair.served.token_ids for pair in pairs):
        basis = "token ids"
    elif all(pair.served.text for pair in pairs):
        basis = "text and token counts" if vocabulary else "text"
    else:
        basis = "token counts"
    left_out = list(references[0].left_out)
    serve.metrics |= {"prompts": len(pairs), "compared_by": basis, "left_out": [*left_out]}
    lacks = f"; its template has no layout for {', '.join(left_out)}" if left_out else ""
    serve.summarise(f"{len(pairs)} prompts match the model's files, by {basis}{lacks}")


def _is_comparable(serve: Serve, pair: Pair, vocabulary: Vocabulary | None) -> bool:
    """Report why, if the serve gave nothing that can be compared."""
    served, reply = pair.served, pair.served.reply
    if reply.failure and reply.failure.code == "tool-parser-missing":
        seen = "prompts with tools were not compared: the serve takes no tools"
        serve.report("template-not-checked", seen, reply, effect="warns", about="tools")
        return False
    if not serve.accept(reply, "the prompt that the model's files make"):
        return False
    if served.text or (vocabulary and (served.token_ids or served.tokens)):
        return True
    lacks = "token ids, text or counts" if vocabulary else "text, and there is no tokenizer.json"
    seen = f"the prompt for {pair.chat.name} was not compared: the serve gives no {lacks}"
    serve.report("template-not-checked", seen, reply)
    return False


async def _judge(
    serve: Serve, pairs: list[Pair], references: list[Reference], vocabulary: Vocabulary | None
) -> None:
    """Report the differences from the reference that is nearest to the serve."""
    nearest, found = references[0], differences(pairs, vocabulary)
    for reference in references[1:]:
        if found and reference.prompts.keys() >= references[0].prompts.keys():
            others = [replace(pair, prompts=reference.prompts[pair.chat.name]) for pair in pairs]
            fewer = differences(others, vocabulary)
            # A count may fit by chance, so a switch has to explain a whole kind of difference.
            # One that leaves the text wrong has only hidden the other kinds.
            if _codes(fewer) < _codes(found) and "template-differs" not in _codes(fewer):
                nearest, found = reference, fewer
    # Engines derive one of these switches from the other.
    if (
        nearest.switches
        and serve.tier.thinking_mode == "default"
        and not serve.tier.reasoning_effort
    ):
        seen = f"the serve renders as if each request set {json.dumps(nearest.switches)}"
        serve.report("template-default-differs", seen, pairs[0].served.reply)

    if any(difference.by_count for difference in found) and not await counts_hold(serve):
        serve.report("template-not-checked", "the serve's token counts can't be trusted")
        found = [difference for difference in found if not difference.by_count]
    for code, message, pair, warns, _ in found:
        seen = f"with {pair.chat.name}, {message}"
        serve.report(code, seen, pair.served.reply, effect="warns" if warns else None)


def _codes(found: list[Difference]) -> set[str]:
    return {difference.code for difference in found}


async def _compare_sampling(serve: Serve, files: ModelFiles) -> None:
    wanted = files.sampling
    defaults = await serve.default_sampling() if wanted else {}
    compared = [name for name in wanted if name in defaults]
    serve.metrics["sampling_compared"] = [*compared]
    departures = [
        f"{name} {defaults[name]:g} for {wanted[name]:g}"
        for name in compared
        # Both 0 and -1 turn top_k off.
        if not math.isclose(max(defaults[name], 0), max(wanted[name], 0), abs_tol=1e-4)
    ]
    if departures:
        seen = f"its defaults depart from generation_config.json: {', '.join(departures)}"
        serve.report("sampling-defaults-differ", seen)
