"""What the readers of every format share."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from PIL import Image

from tileloom.core.limits import Limits
from tileloom.core.types import Array, Shape, Size
from tileloom.wire.errors import InvalidInput, InvalidSettings, TileloomError


@contextmanager
def decoding(what: str, limits: Limits) -> Iterator[None]:
    """Name the cause of whatever a decoder raises."""
    try:
        yield
    except (TileloomError, MemoryError):
        raise
    except Image.DecompressionBombError:
        raise limits.exceeded("pixels", f"the {what} claims too many pixels") from None
    except ModuleNotFoundError as error:
        raise InvalidSettings(
            f'reading the {what} needs {error.name}, which comes with the `volumes` extra: pip install ".[volumes]"'
        ) from None
    except NotImplementedError as error:
        raise InvalidInput(f"the {what} is valid, but uses a feature that cannot be read: {error}") from None
    except Exception as error:  # Decoders raise a dozen types for damaged files.
        raise InvalidInput(f"the {what} is damaged: {error}") from None


def narrow(array: Array) -> Array:
    """The array as uint8 if that loses nothing, so that a picture's result does not depend on its type."""
    if array.dtype == np.uint8:
        return array
    with np.errstate(invalid="ignore"):
        narrowed = array.astype(np.uint8)
    return narrowed if np.array_equal(narrowed, array) else array


def upright(pixels: Array, orientation: int) -> Array:
    """(H, W, C) pixels, turned as an Exif or TIFF orientation tag says."""
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    return pixels[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]


def size_of(image: Image.Image | Array) -> Size:
    return (image.height, image.width) if isinstance(image, Image.Image) else (image.shape[0], image.shape[1])


def describe(size: Shape) -> str:
    return f"{size[1]} wide, {size[0]} high" if len(size) == 2 else f"{'x'.join(map(str, size))} voxels"
