"""Pictures of planted numbers."""

import base64
import io
import re
from dataclasses import dataclass
from typing import Any

from preflight import Reply

_SIDE, _TYPE_SIZE = 448, 120


@dataclass(frozen=True)
class Picture:
    # Five digits. The scan would take six, which no text of the request holds, for a leak.
    number: str
    format: str = "png"

    @property
    def part(self) -> dict[str, Any]:
        # Every gate loads this module, and few draw.
        from PIL import Image, ImageDraw, ImageFont

        image, file = Image.new("RGB", (_SIDE, _SIDE), "white"), io.BytesIO()
        font = ImageFont.load_default(_TYPE_SIZE)
        ImageDraw.Draw(image).text((_SIDE / 2, _SIDE / 2), self.number, "black", font, anchor="mm")
        image.save(file, self.format)
        url = f"data:image/{self.format};base64,{base64.b64encode(file.getvalue()).decode()}"
        return {"type": "image_url", "image_url": {"url": url}}

    def places_in(self, text: str) -> list[int]:
        """Where the text has its number. A model that misreads one digit has still seen it."""
        number = self.number
        near = "|".join(rf"{number[:i]}\d{number[i + 1 :]}" for i in range(len(number)))
        return [
            found.start() for found in re.finditer(near, re.sub(r"(?<=\d)[, ](?=\d)", "", text))
        ]

    def is_in(self, reply: Reply) -> bool:
        return bool(self.places_in(reply.text))
