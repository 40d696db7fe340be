"""Prove by token counts that the image of a tool's result reaches the model as an image."""

import base64
import io
import random

from ..generate.json_paths import walk
from ..generate.parts import IMAGE_TYPES, Parts
from ..wire.untrusted import Json, as_dict
from .conversation import IMAGES, image_values
from .history import Loss, edited
from .session import Played, Session

_SIDE = 224
# Fewer tokens are a placeholder. More may be the image's base64, read as text.
_FEWEST_TOKENS, _MOST_TOKENS = 16, 1024
_METADATA_BYTES = 1500


async def find_lost_image(session: Session) -> tuple[Played, Loss] | None:
    """Count the turn with and without its image. An image in a user's message is the control."""
    caller = session.caller
    turn = next((turn for turn in session.played if turn.step.result_kind == "image_result"), None)
    is_sent = "image_result" in session.profile.turns and IMAGES not in session.conversation.lacks
    if turn is None or not (is_sent and turn.step.pages and turn.reply.ok):
        return None
    data = _image_with_metadata()
    request = edited(turn.sent, {image_values()["image_data"]: data})
    shown, bare = await caller.count(request), await caller.count(_without_last_image(request))
    # A serve that leaves cached tokens out of its usage can't be measured.
    if not shown.prompt_tokens or (bare.prompt_tokens or 0) < caller.estimate(turn.sent) / 3:
        return None
    added = shown.prompt_tokens - (bare.prompt_tokens or 0)
    if _FEWEST_TOKENS <= added <= _MOST_TOKENS:
        return None
    seen, unseen = [await caller.show(url) for url in (f"data:image/png;base64,{data}", None)]
    usual = (seen.prompt_tokens or 0) - (unseen.prompt_tokens or 0)
    if not unseen.prompt_tokens or usual < _FEWEST_TOKENS:
        return None
    if _FEWEST_TOKENS <= added <= 2 * usual:
        return None
    fate = "does not reach the model" if added < usual else "reaches the model as text"
    proof = f"it adds {added:,} tokens there, and {usual:,} in a user's message"
    message = f"the image of a tool result {fate}: {proof}"
    return turn, Loss("result-image-lost", message, [shown, bare])


def _without_last_image(request: Json) -> Json:
    *_, place = (path for path, node in walk(request) if as_dict(node).get("type") in IMAGE_TYPES)
    parts = Parts(request)
    parts.add("the last image", place)
    return parts.without(["the last image"])


def _image_with_metadata() -> str:
    """Return a PNG in base64, whose metadata adds many tokens as text and none as an image."""
    from PIL import Image, PngImagePlugin

    metadata = PngImagePlugin.PngInfo()
    metadata.add_text("Comment", random.Random(0).randbytes(_METADATA_BYTES).hex())
    Image.new("RGB", (_SIDE, _SIDE), "teal").save(file := io.BytesIO(), "PNG", pnginfo=metadata)
    return base64.b64encode(file.getvalue()).decode()
