"""The width and height of an image, from its header. Both are 0 for one that cannot be opened. No URL is fetched."""

import base64
import contextlib
import io
import os
import warnings
from pathlib import Path

UNKNOWN = (0, 0)


def size_of(image: bytes | Path) -> tuple[int, int]:
    with contextlib.suppress(Exception), warnings.catch_warnings():  # each of Pillow's formats fails in its own way
        from PIL import Image

        warnings.simplefilter("ignore")
        with Image.open(io.BytesIO(image) if isinstance(image, bytes) else image) as opened:
            return opened.width, opened.height
    return UNKNOWN


def size_at(reference: str, folder: Path) -> tuple[int, int]:
    """A path counts from the working folder, and then from the data's."""
    if reference.startswith("data:"):
        with contextlib.suppress(ValueError):
            return size_of(base64.b64decode(reference.partition(",")[2]))
    path = reference.removeprefix("file://")
    found = next(filter(os.path.isfile, (Path(path), folder / path)), None)
    return size_of(found) if found else UNKNOWN
