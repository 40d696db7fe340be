"""Images of planted numbers."""

import base64
import io
import re
from dataclasses import dataclass
from typing import Any

from preflight import Reply

_SIDE, _TYPE_SIZE = 448, 120


@dataclass(frozen=True)
class Picture:
    # Use five digits. The scan would report six as a leak, since the request's text lacks them.
    number: str
    format: str = "png"

    @property
    def part(self) -> dict[str, Any]:
        # Import late, because every gate loads this module and few draw images.
        from PIL import Image, ImageDraw, ImageFont

        image, file = Image.new("RGB", (_SIDE, _SIDE), "white"), io.BytesIO()
        font = ImageFont.load_default(_TYPE_SIZE)
        ImageDraw.Draw(image).text((_SIDE / 2, _SIDE / 2), self.number, "black", font, anchor="mm")
        image.save(file, self.format)
        url = f"data:image/{self.format};base64,{base64.b64encode(file.getvalue()).decode()}"
        return {"type": "image_url", "image_url": {"url": url}}

    def places_in(self, text: str) -> list[int]:
        """Return where the text has this image's number, allowing one misread digit."""
        number = self.number
        near = "|".join(rf"{number[:i]}\d{number[i + 1 :]}" for i in range(len(number)))
        return [
            found.start() for found in re.finditer(near, re.sub(r"(?<=\d)[, ](?=\d)", "", text))
        ]

    def is_in(self, reply: Reply) -> bool:
        return bool(self.places_in(reply.text))
