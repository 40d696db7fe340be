"""Image files that a case names, read into the data URLs that a serve takes."""

import base64
import os
import re
import stat
from pathlib import Path
from typing import Any

LARGEST_MIB = 20
# A format is detected by its first bytes, since the name may be wrong. No other file is ever sent.
_FORMATS = {"png": rb"\x89PNG", "jpeg": rb"\xff\xd8\xff", "gif": rb"GIF8", "webp": rb"RIFF.{4}WEBP"}
_HAS_A_SCHEME = re.compile(r"[a-z][a-z\d+.-]+:", re.IGNORECASE)


def read_images_into(
    messages: list[dict[str, Any]], folder: Path, *, confined: bool = False
) -> None:
    """Replace each image `url` that is a path in `folder` with its data, or raise ValueError."""
    contents = (
        message["content"] for message in messages if isinstance(message.get("content"), list)
    )
    for part in (part for content in contents for part in content if isinstance(part, dict)):
        given = part.get("image_url")
        image = given if isinstance(given, dict) else {"url": given}
        if isinstance(url := image.get("url"), str) and not _HAS_A_SCHEME.match(url):
            if confined and not Path(os.path.realpath(folder / url)).is_relative_to(
                folder.resolve()
            ):
                raise ValueError(f"the image is outside {folder}")
            part["image_url"] = image | {"url": _data_url(folder / url)}


def _data_url(path: Path) -> str:
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise ValueError(f"the image {path} is not a file")
        if status.st_size > LARGEST_MIB * 2**20:
            raise ValueError(f"the image {path} is over {LARGEST_MIB} MiB")
        data = path.read_bytes()
    except OSError as error:
        raise ValueError(f"the image {str(path)[:200]}: {error.strerror}") from None
    for name, start in _FORMATS.items():
        if re.match(start, data, re.DOTALL):
            return f"data:image/{name};base64,{base64.b64encode(data).decode()}"
    raise ValueError(f"the image {path} is not a PNG, JPEG, WebP or GIF")
