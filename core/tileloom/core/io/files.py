"""Opening image files: the one place where a request's bytes meet a decoder."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

# Importing the plugins registers them, which spares Pillow from importing all of its others.
from PIL import (  # noqa: F401
    BmpImagePlugin,
    GifImagePlugin,
    Image,
    ImageOps,
    JpegImagePlugin,
    PngImagePlugin,
    PpmImagePlugin,
    TiffImagePlugin,
    UnidentifiedImageError,
    WebPImagePlugin,
)

from tileloom.core.limits import Limits
from tileloom.core.types import Array, Size
from tileloom.wire.errors import InvalidInput, TileloomError

_FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "GIF", "WEBP", "PPM")

# Limits.pixels is the check that counts; Pillow's warning starts below it.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


@contextmanager
def decoding(what: str, limits: Limits) -> Iterator[None]:
    """Name the cause of whatever a decoder raises."""
    try:
        yield
    except (TileloomError, MemoryError):
        raise
    except UnidentifiedImageError:
        raise InvalidInput(
            f"the {what} is damaged, or is not a PNG, JPEG, TIFF, BMP, GIF, WebP, PPM, PGM or PBM file"
        ) from None
    except Image.DecompressionBombError:
        raise limits.exceeded("pixels", f"the {what} claims too many pixels") from None
    except Exception as error:  # Pillow's decoders raise a dozen types for damaged files.
        raise InvalidInput(f"the {what} is damaged: {error}") from None


def open_file(data: bytes, what: str, limits: Limits) -> Image.Image:
    """Read and check a file's header. No pixel is decoded yet."""
    if not data:
        raise InvalidInput(f"the {what} is empty")
    if Image.MAX_IMAGE_PIXELS and limits.pixels > 2 * Image.MAX_IMAGE_PIXELS:
        Image.MAX_IMAGE_PIXELS = limits.pixels
    with decoding(what, limits):
        image = Image.open(io.BytesIO(data), formats=_FORMATS)
        limits.check("pixels", image.height * image.width, f"the {what} ({describe(size_of(image))})")
        # A phone's JPEG (MPO) may carry a preview or a depth map; its first picture is the photograph.
        frames = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)
    if frames > 1:
        raise InvalidInput(f"the {what} is a stack of {frames} pages or frames; save each as its own file")
    return image


def load_upright(image: Image.Image) -> None:
    """Decode the pixels, and follow the orientation tag once (Pillow clears a TIFF's as it loads)."""
    image.load()
    ImageOps.exif_transpose(image, in_place=True)


def check_array(array: Array, what: str, limits: Limits) -> Array:
    """A raw array as (H, W, C)."""
    if array.ndim not in (2, 3):
        raise InvalidInput(f"the {what} must be (height, width) or (height, width, channels); got {array.shape}")
    limits.check("pixels", array.shape[0] * array.shape[1], f"the {what} ({describe(size_of(array))})")
    return np.atleast_3d(array)


def narrow(array: Array) -> Array:
    """The array as uint8 if that loses nothing, so that a picture's result does not depend on its type."""
    if array.dtype == np.uint8:
        return array
    with np.errstate(invalid="ignore"):
        narrowed = array.astype(np.uint8)
    return narrowed if np.array_equal(narrowed, array) else array


def size_of(image: Image.Image | Array) -> Size:
    return (image.height, image.width) if isinstance(image, Image.Image) else (image.shape[0], image.shape[1])


def describe(size: Size) -> str:
    return f"{size[1]} wide, {size[0]} high"
