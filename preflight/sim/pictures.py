"""The simulator reads dark digits on a light background by their shapes."""

import base64
import io
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import groupby
from string import digits

from PIL import Image, ImageChops, ImageDraw, ImageFont, ImageStat

TOKENS = 64
_LARGEST, _GLYPH = (512, 512), (12, 16)
_MOST_DIGITS = 12


@dataclass(frozen=True)
class Picture:
    format: str
    shows: str


@lru_cache(16)
def look_at(url: str) -> Picture:
    """Read an image in a data URL. Anything else raises ValueError, and nothing is downloaded."""
    try:
        data = base64.b64decode(url.partition(";base64,")[2])
        image = Image.open(io.BytesIO(data), formats=("PNG", "JPEG", "WEBP", "GIF"))
        grey = image.convert("L")
    except (OSError, Image.DecompressionBombError) as error:
        raise ValueError(f"Failed to load image: {error}") from None
    grey.thumbnail(_LARGEST)
    return Picture(str(image.format), "".join(map(_digit, _glyphs(grey)[:_MOST_DIGITS])))


def _glyphs(grey: Image.Image) -> list[Image.Image]:
    ink, glyphs, left = grey.point(lambda level: 255 * (level < 128)), [], 0
    for has_ink, columns in groupby(ink.getprojection()[0]):
        right = left + len(list(columns))
        if has_ink:
            strip = ink.crop((left, 0, right, ink.height))
            glyphs.append(strip.crop(strip.getbbox()).resize(_GLYPH))
        left = right
    return glyphs


def _digit(glyph: Image.Image) -> str:
    def unlikeness(digit: str) -> float:
        return ImageStat.Stat(ImageChops.difference(glyph, _shape_of(digit))).sum[0]

    return min(digits, key=unlikeness)


@cache
def _shape_of(digit: str) -> Image.Image:
    page = Image.new("L", (128, 128), "white")
    ImageDraw.Draw(page).text((8, 0), digit, "black", ImageFont.load_default(100))
    return _glyphs(page)[0]
