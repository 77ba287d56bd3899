"""JPEG, PNG, BMP, GIF, WebP and the Netpbm formats, read with Pillow."""

import io

import numpy as np

# Importing the plugins registers them, which spares Pillow from importing all of its others.
from PIL import (  # noqa: F401
    BmpImagePlugin,
    ExifTags,
    GifImagePlugin,
    Image,
    ImageFile,
    JpegImagePlugin,
    PngImagePlugin,
    PpmImagePlugin,
    WebPImagePlugin,
)

from tileloom.core.io.files import size_of, upright
from tileloom.core.io.source import ImageSource, Pixels, Shortcut
from tileloom.core.types import Array
from tileloom.wire.errors import InvalidInput

_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "WEBP", "PPM")


def open_photograph(data: bytes, what: str) -> "Photograph | None":
    """None if the file is of no such format."""
    # Image.open would apply Pillow's own limit on pixels, which is one for the whole process, in place of ours.
    for factory, accepts in (Image.OPEN[name] for name in _FORMATS):
        if accepts and accepts(data[:16]) is True:
            return Photograph(factory(io.BytesIO(data), ""), data, what)
    return None


class Photograph(ImageSource):
    kind = "photograph"

    def __init__(self, image: ImageFile.ImageFile, data: bytes, what: str) -> None:
        # A phone's JPEG (MPO) may carry a preview or a depth map; its first picture is the photograph.
        frames = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)
        if frames > 1:
            raise InvalidInput(f"the {what} is a stack of {frames} pages or frames; save each as its own file")
        self._image, self._data = image, data
        self.format = image.format
        self.lossy = image.format in ("JPEG", "MPO") or (image.format == "WEBP" and b"VP8L" not in data)
        # Pillow keeps only the high byte of 16-bit colour.
        self._is_deep_colour = image.format == "PNG" and image.mode in ("RGB", "RGBA") and ";16" in str(image.tile)
        self._maxval = _netpbm_maxval(image, data, what) if image.format == "PPM" else None
        self.orientation = _orientation(image, data)
        self.size = size_of(image)[:: -1 if self.orientation in (5, 6, 7, 8) else 1]
        grey = image.mode in ("1", "L", "LA", "F") or image.mode.startswith("I")
        self._mode = ("L" if grey else "RGB") + ("A" if image.has_transparency_data else "")
        self.channels = len(self._mode)
        self.itemsize = 2 if self._is_deep_colour or ";16" in image.mode else 4 if image.mode in ("I", "F") else 1

    def palette(self) -> Array | None:
        if self._image.mode != "P":
            return None
        return np.array(self._image.getpalette() or [], np.uint8).reshape(-1, 3)

    def read(self) -> Array:
        image = self._image
        if self._is_deep_colour:
            from imagecodecs import png_decode

            values: Array = png_decode(self._data)
        else:
            values = np.asarray(image.convert("RGB") if image.mode == "CMYK" else image)
        if values.dtype == bool:
            values = values.view(np.uint8) != 0  # Pillow's 1-bit pixels are bools whose byte is 255.
        elif self._maxval and image.mode == "I":  # Pillow has stretched them to 16 bits.
            values = np.rint(values * (self._maxval / 65535)).astype(np.uint16)
        elif self._maxval and self._maxval < 255:
            values = np.rint(values * (self._maxval / 255)).astype(np.uint8)
        return upright(np.atleast_3d(values), self.orientation)

    def read_pixels(self, raw: bool, shortcut: Shortcut | None) -> Pixels:
        image = self._image
        if self._is_deep_colour or image.mode == "F" or image.mode.startswith("I"):
            return self._pixels(self.read(), self._maxval)
        image = image if image.mode == self._mode else image.convert(self._mode)  # type: ignore[assignment]
        if shortcut and "A" not in self._mode and self.orientation == 1:
            return self._pixels(np.atleast_3d(np.asarray(shortcut(image))))
        return self._pixels(upright(np.atleast_3d(np.asarray(image)), self.orientation))


def _orientation(image: Image.Image, data: bytes) -> int:
    """From the metadata alone. For a PNG, Pillow's own `getexif` would first decode the pixels."""
    if image.format == "PNG" and "exif" not in image.info and (exif := _png_exif(data)):
        image.info["exif"] = exif
    if not image.info.keys() & {"exif", "xmp", "XML:com.adobe.xmp", "Raw profile type exif"}:
        return 1
    orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
    return orientation if orientation in range(1, 9) else 1


def _png_exif(data: bytes) -> bytes:
    """The eXIf chunk, which ImageMagick writes after the pixels, where Pillow has not looked yet."""
    position = 8
    while position < len(data) and (header := data[position : position + 8])[4:].isalpha():
        end = position + 8 + int.from_bytes(header[:4])
        if header[4:] == b"eXIf":
            return data[position + 8 : end]
        position = end + 4
    return b""


def _netpbm_maxval(image: ImageFile.ImageFile, data: bytes, what: str) -> int | None:
    """The value of white in a PGM or PPM. These formats have no checksum, so the length is checked here."""
    decoder, _, offset, arguments = image.tile[0]
    if image.mode in ("1", "F"):
        return None
    maxval = int(arguments[1]) if isinstance(arguments, tuple) else 65535 if image.mode == "I" else 255
    end = offset + image.width * image.height * len(image.getbands()) * (1 + (maxval > 255))
    # A header that ends in CR LF shifts every pixel by one, and leaves one byte over, whatever its value.
    shifted = data[offset - 1 : offset + 1] == b"\r\n" and len(data) > end
    if decoder != "ppm_plain" and (shifted or data[end:].strip()):
        raise InvalidInput(
            f"the {what} is damaged: it is {len(data) - end} bytes longer than its header says, "
            "as happens when a binary file's line ends are changed to CR LF"
        )
    return maxval
