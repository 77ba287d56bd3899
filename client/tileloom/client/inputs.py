"""What callers have, as Image messages. Files travel as they are; the server decodes them."""

import io
import os
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from tileloom.v1 import types_pb2
from tileloom.wire.arrays import array_to_message
from tileloom.wire.errors import InvalidInput, LimitExceeded
from tileloom.wire.settings import LARGEST_MESSAGE

Source = str | os.PathLike[str] | bytes | Image.Image | NDArray[Any]
"""A path, a file's bytes, a PIL image, or an array of (H, W) or (H, W, channels)."""


def to_message(source: Source) -> types_pb2.Image:
    if isinstance(source, str | os.PathLike):
        source = read_file(source if isinstance(source, Path) else Path(source))
    elif isinstance(source, Image.Image):
        source = _from_pillow(source)
    if not isinstance(source, bytes | np.ndarray):
        raise TypeError(f"an image is a path, bytes, a PIL image or a NumPy array; got {type(source).__name__}")
    size = len(source) if isinstance(source, bytes) else source.nbytes
    if size > LARGEST_MESSAGE:
        raise LimitExceeded(f"the image takes {size:,} bytes, past protobuf's limit of 2 GiB")
    if isinstance(source, bytes):
        return types_pb2.Image(file=source)
    return types_pb2.Image(array=array_to_message(source))


def read_file(path: Path) -> bytes | NDArray[Any]:
    try:
        if path.suffix.lower() == ".npy":
            return np.lib.format.open_memmap(path, mode="r")
        with path.open("rb", buffering=0) as file:
            return file.readall()
    except OSError as error:
        raise InvalidInput(f"cannot read {path}: {error.strerror}") from None
    except ValueError as error:
        raise InvalidInput(f"{path} is not an array that NumPy saved: {error}") from None


def _from_pillow(image: Image.Image) -> bytes | NDArray[Any]:
    """In a form that gives the same result as the file that the image came from."""
    sixteen_bits = image.mode == "I" and image.format == "PPM"
    image = ImageOps.exif_transpose(image)
    if image.mode == "P" or image.has_transparency_data:
        buffer = io.BytesIO()
        image.save(buffer, "PNG", compress_level=1)
        return buffer.getvalue()
    if sixteen_bits:
        return np.asarray(image).astype(np.uint16)
    plain = image.mode in ("1", "L", "RGB", "F") or image.mode.startswith("I")
    return np.asarray(image if plain else image.convert("RGB"))
