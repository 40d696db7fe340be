"""Name the cause of each difference between the serve's prompts and the model's own."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from typing import NamedTuple

from preflight import ServedPrompt

from .chats import NON_ASCII, PLAIN, Chat
from .text import respaced, shared_start, text_difference
from .vocabulary import Vocabulary

# The order of a JSON object's keys moves its length by a token or two.
_KEY_ORDER_SLACK = 2
_SHOWN_TOKENS = 6


@dataclass(frozen=True)
class Pair:
    chat: Chat
    # These are the correct prompts for the chat.
    prompts: list[str]
    served: ServedPrompt


class Difference(NamedTuple):
    code: str
    message: str
    pair: Pair
    warns: bool = False
    by_count: bool = False


def differences(pairs: list[Pair], vocabulary: Vocabulary | None) -> list[Difference]:
    """Compare each pair by the best that the serve gave: token ids, text or a count."""
    found: list[Difference] = []
    counted = []
    for pair in pairs:
        served = pair.served
        if vocabulary and served.token_ids:
            found += _by_ids(pair, served.token_ids, vocabulary)
        elif served.text is None:
            counted.append(pair)
        else:
            text = served.text
            bos = vocabulary.controls.get(vocabulary.bos or 0, "") if vocabulary else ""
            # An engine that has its tokenizer add the BOS token leaves it out of the text.
            if pair.prompts[0].startswith(bos) and not text.startswith(bos):
                text = bos + text
            if quote := text_difference(pair.prompts, text):
                found.append(_other_template(quote, pair, text, vocabulary))
            elif served.tokens:
                counted.append(replace(pair, prompts=[text]))
    if vocabulary and counted:
        found += _by_counts(counted, vocabulary)
    return found


def _by_ids(pair: Pair, ids: list[int], vocabulary: Vocabulary) -> Iterator[Difference]:
    right = [vocabulary.encode(prompt) for prompt in pair.prompts]
    if ids in right:
        return
    own, controls = right[0], vocabulary.controls
    if _is_another_vocabulary(pair, ids, vocabulary):
        at = shared_start(own, ids)
        wanted, got = (side[at : at + _SHOWN_TOKENS] for side in (own, ids))
        seen = f"from token {at} the model's tokenizer gives {wanted}, and the serve has {got}"
        yield Difference("tokenization-differs", f"{seen}: ids of another vocabulary", pair)
        if pair.served.text and (differs := text_difference(pair.prompts, pair.served.text)):
            yield _other_template(differs, pair, pair.served.text, vocabulary)
        return

    # Each fault at an end is taken away, so that it hides no other.
    if ids[1:2] == own[:1] and ids[:2] != own[:2] and ids[0] in (vocabulary.bos, *controls):
        [extra] = vocabulary.pieces(ids[:1])
        where = "twice" if ids[0] == own[0] else "before the template's first token"
        seen = f"the serve has {extra!r} (id {ids[0]}) {where}: {vocabulary.pieces(ids[:4])}"
        yield Difference("bos-added", seen, pair, _is_tokenizers_own(ids[0], own, vocabulary))
        ids = ids[1:]
    elif own[0] == vocabulary.bos != ids[0] and ids[:1] == own[1:2]:
        seen = f"the model's prompt begins {vocabulary.pieces(own[:3])}"
        yield Difference(
            "bos-missing", f"{seen}, and the serve's {vocabulary.pieces(ids[:3])}", pair
        )
        ids = [own[0], *ids]
    if ids[-4:-1] == own[-3:] != ids[-3:] and ids[-1] in vocabulary.ends:
        seen = f"the serve has {vocabulary.pieces(ids[-1:])[0]!r} (id {ids[-1]}) after the prompt"
        yield Difference("eos-added", f"{seen}: {vocabulary.pieces(ids[-4:])}", pair)
        ids = ids[:-1]

    text = vocabulary.decode(ids)
    for control in dict.fromkeys(token for token in own if token in controls):
        if text.count(controls[control]) > ids.count(control) < own.count(control):
            letters = vocabulary.pieces(_spelling(controls[control], ids, control, vocabulary))
            seen = f"{controls[control]!r} is the one token {control}, and the serve has {letters}"
            yield Difference("control-token-split", seen, pair)
            return
    # Both sides are decoded, because a tokenizer may normalise its text.
    texts = [vocabulary.decode(tokens) for tokens in right]
    if quote := text_difference(texts, text):
        # Where the words are the same, a space beside a control token is the tokenizer's doing.
        is_spacing = pair.served.text is not None and pair.served.text in pair.prompts
        if is_spacing:
            yield Difference("tokenization-differs", quote, pair)
        else:
            yield _other_template(quote, pair, text, vocabulary)
    elif quote := _split_difference(own, ids, vocabulary):
        yield Difference("tokenization-differs", quote, pair)


def _other_template(quote: str, pair: Pair, text: str, vocabulary: Vocabulary | None) -> Difference:
    """Another model's template lacks this model's control tokens, and a stale one has them."""
    controls = vocabulary.controls if vocabulary else {}
    bos = vocabulary.bos if vocabulary else None
    marks = [mark for token, mark in controls.items() if token != bos and mark in pair.prompts[0]]
    if any(mark in text for mark in marks):
        quote += ": the model's format, from a stale or edited template or with text added"
    elif marks:
        quote += ": another model's format"
    return Difference("template-differs", quote, pair)


def _is_tokenizers_own(token: int | None, own: list[int], vocabulary: Vocabulary) -> bool:
    """The maker's files disagree if the tokenizer adds a BOS token and the template has none."""
    return token is not None and token == vocabulary.own_bos != own[0]


def _is_another_vocabulary(pair: Pair, ids: list[int], vocabulary: Vocabulary) -> bool:
    """Return whether the ids mean other text to the serve than to the model's tokenizer."""
    if not all(map(vocabulary.knows, ids)):
        return True
    ours, theirs = vocabulary.decode(ids), pair.served.text
    if theirs is None:
        return False
    if text_difference(pair.prompts, theirs) is None:
        return "".join(ours.split()) != "".join(theirs.split())
    # Some serves leave control tokens out when they decode.
    ignored = "|".join([r"\s", *(re.escape(text) for text in vocabulary.controls.values())])
    return re.sub(ignored, "", ours) != re.sub(ignored, "", theirs)


def _spelling(word: str, ids: list[int], control: int, vocabulary: Vocabulary) -> list[int]:
    """Return the first run of ordinary tokens that spells a control token."""
    texts = ["\0" if token == control else vocabulary.decode([token]) for token in ids]
    start, at, run = "".join(texts).find(word), 0, []
    for token, text in zip(ids, texts, strict=True):
        if start - len(text) < at < start + len(word):
            run.append(token)
        at += len(text)
    return run


def _split_difference(own: list[int], ids: list[int], vocabulary: Vocabulary) -> str | None:
    """Quote the first text between control tokens that is the same, and is cut differently."""
    ours, theirs = (
        [list(run) for _, run in groupby(tokens, vocabulary.controls.__contains__)]
        for tokens in (own, ids)
    )
    by_text = {vocabulary.decode(run): run for run in ours}
    for run in theirs:
        if run not in ours and (right := by_text.get(vocabulary.decode(run))):
            at = shared_start(right, run)
            wanted, got = (
                vocabulary.pieces(side[at : at + _SHOWN_TOKENS]) for side in (right, run)
            )
            return f"the model's tokenizer gives {wanted}, and the serve has {got}"
    return None


def _by_counts(pairs: list[Pair], vocabulary: Vocabulary) -> Iterator[Difference]:
    """Infer a cause from the pattern of wrong counts, since there is no text to quote."""
    gaps = {pair.chat.name: _gap(pair, vocabulary) for pair in pairs}
    if not (wrong := [pair for pair in pairs if gaps[pair.chat.name]]):
        return
    first = wrong[0]
    own, count = vocabulary.encode(first.prompts[0]), first.served.tokens
    seen = f"the serve counts {count} prompt tokens, and the model's files make {len(own)}"
    exact = {gaps[pair.chat.name] for pair in pairs if not pair.chat.tools}
    code, warns = "template-differs", False
    if exact == {1}:
        code, warns = "bos-added", _is_tokenizers_own(vocabulary.own_bos, own, vocabulary)
        seen += "; one more in every chat is usually a BOS token"
        wrong = [pair for pair in pairs if _gap(pair, vocabulary, extra=1)]
    elif exact == {-1} and own[0] == vocabulary.bos:
        code = "bos-missing"
        seen += "; one fewer in every chat is usually the BOS token"
    elif count == vocabulary.count_as_letters(first.prompts[0]):
        code = "control-token-split"
        seen += "; the serve's count is that of the control tokens read as text"
    elif first.served.text is not None:
        code = "tokenization-differs"
        seen += " of the same text"
    elif PLAIN in gaps and gaps[PLAIN] != gaps.get(NON_ASCII, gaps[PLAIN]):
        code = "tokenization-differs"
        seen += "; the gap changes with the words of a message"
    else:
        seen += "; the serve shows no more than counts"
    yield Difference(code, seen, first, warns, by_count=True)
    if warns and wrong:
        seen = f"the serve counts {wrong[0].served.tokens} prompt tokens, which no BOS explains"
        yield Difference("template-differs", seen, wrong[0], by_count=True)


def _gap(pair: Pair, vocabulary: Vocabulary, extra: int = 0) -> int:
    """Return by how many tokens the serve's count misses the nearest right one."""
    prompts, slack = set(pair.prompts), 0
    if pair.chat.tools and pair.served.text is None:
        prompts, slack = prompts.union(*map(respaced, prompts)), _KEY_ORDER_SLACK
    count = (pair.served.tokens or 0) - extra
    gap = min((count - len(vocabulary.encode(prompt)) for prompt in sorted(prompts)), key=abs)
    return gap if abs(gap) > slack else 0
