"""Faults of image input, and the ways in which healthy serves handle images."""

from dataclasses import replace

from ..exchange import Exchange, RefusalError, Turn
from ..pictures import TOKENS, Picture
from .registry import fault


def _pictures(exchange: Exchange) -> list[Picture]:
    return [picture for turn in exchange.turns for picture in turn.pictures]


def _texts(turns: list[Turn]) -> list[str]:
    return [turn.text for turn in turns]


@fault("template")
def image_dropped(exchange: Exchange) -> None:
    """The template renders only the text of a message."""
    for turn in exchange.turns:
        turn.pictures = []


@fault("template")
def image_second_dropped(exchange: Exchange) -> None:
    """Only the first picture of a message is rendered."""
    for turn in exchange.turns:
        del turn.pictures[1:]


# Reported: https://github.com/exo-explore/exo/issues/2272
@fault("admission")
def image_cache_by_text(exchange: Exchange) -> None:
    """The prefix cache goes by tokens alone, so the same text gets an earlier picture."""
    for other in exchange.neighbours:
        is_alike = len(_pictures(other)) == len(_pictures(exchange))
        if is_alike and _texts(other.turns) == _texts(exchange.turns):
            exchange.turns = other.turns


# Reported: https://github.com/ollama/ollama/issues/8844
@fault("admission")
def image_first_turn_sticks(exchange: Exchange) -> None:
    """Every later turn gets the picture of the first."""
    for turn in exchange.turns[1:]:
        turn.pictures = _pictures(exchange)[: len(turn.pictures)]


# Reported: https://github.com/lmstudio-ai/lmstudio-bug-tracker/issues/1675
@fault("template")
def image_order_reversed(exchange: Exchange) -> None:
    """Each picture is put in front of those before it."""
    for turn in exchange.turns:
        turn.pictures.reverse()


# Reported: https://github.com/ikawrakow/ik_llama.cpp/pull/1893
@fault("admission")
def image_encoder_wrong(exchange: Exchange) -> None:
    """Pictures are counted, and the model sees nothing in them."""
    for turn in exchange.turns:
        turn.pictures = [replace(picture, shows="") for picture in turn.pictures]


# Reported: https://github.com/ollama/ollama/issues/7388
@fault("template")
def image_jpeg_refused(exchange: Exchange) -> None:
    """A JPEG gets HTTP 500."""
    if any(picture.format == "JPEG" for picture in _pictures(exchange)):
        raise RefusalError(500, "invalid image type: application/octet-stream")


@fault("model")
def image_weak_at_pairs(exchange: Exchange) -> None:
    """Of two pictures, the model names the first."""
    if len(exchange.turns[-1].pictures) > 1:
        exchange.content = exchange.content.partition(",")[0]


@fault("template", harmless=True)
def text_only(exchange: Exchange) -> None:
    """Any picture gets HTTP 400. It fails only a tier that names `vision`."""
    if _pictures(exchange):
        raise RefusalError(400, "sim is not a multimodal model")


@fault("template", harmless=True)
def one_image_no_webp(exchange: Exchange) -> None:
    """A second picture, and a WebP, get HTTP 400."""
    pictures = _pictures(exchange)
    if len(pictures) > 1 or any(picture.format == "WEBP" for picture in pictures):
        raise RefusalError(400, "At most 1 image may be provided, as PNG, JPEG or GIF.")


@fault("template", harmless=True)
def image_tokens_uncounted(exchange: Exchange) -> None:
    """Usage leaves the tokens of pictures out."""
    exchange.prompt_tokens -= TOKENS * len(_pictures(exchange))
