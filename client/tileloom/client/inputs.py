"""What callers have, as Image messages. Files travel as they are, unless the server has no reader for them."""

import io
import os
from pathlib import Path
from typing import IO, Any, Protocol

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from tileloom.core.io.dicom import Series as Series
from tileloom.core.io.dicom import read_dicom_folder, read_series
from tileloom.core.io.itk import READERS, read_itk
from tileloom.v1 import types_pb2
from tileloom.wire.arrays import write_image
from tileloom.wire.errors import InvalidInput, LimitExceeded
from tileloom.wire.geometry import ImageData, SpatialImage
from tileloom.wire.settings import LARGEST_MESSAGE


class Loadable(Protocol):
    """An image that is made only when it is sent."""

    def load(self) -> "Source": ...


class Tensor(Protocol):
    """A torch tensor."""

    def detach(self) -> Any: ...


Source = (
    str | os.PathLike[str] | bytes | IO[bytes] | Image.Image | NDArray[Any] | Tensor | SpatialImage | Series | Loadable
) | tuple["Source", ...]
"""A path, a file's bytes, an open file, a PIL image, an array, a tensor, a volume, or a tuple of a case's channels."""


def write_source(message: types_pb2.Image, source: Source, with_data: bool = True) -> int:
    """Returns the bytes that it takes."""
    image = load(source)
    if (size := _bytes_of(image)) > LARGEST_MESSAGE:
        raise LimitExceeded(f"the image takes {size:,} bytes, past protobuf's limit of 2 GiB")
    write_image(message, image, with_data)
    return size


def load(source: Any) -> ImageData:
    """A source in the form in which it is sent."""
    if isinstance(source, bytes | np.ndarray | SpatialImage):
        return source
    if isinstance(source, str | os.PathLike):
        return read_file(source if isinstance(source, Path) else Path(source))
    if isinstance(source, Image.Image):
        return _from_pillow(source)
    if isinstance(source, Series):
        return read_series(source)
    if isinstance(source, tuple):
        return tuple(map(load, source))
    if hasattr(source, "detach") and hasattr(source, "is_floating_point"):
        return _from_torch(source)
    if hasattr(source, "affine") and hasattr(source, "to_bytes"):  # One of nibabel's images.
        return bytes(source.to_bytes())
    if hasattr(source, "read") and not isinstance(source, io.TextIOBase):
        return _from_open_file(source)
    if hasattr(source, "load"):
        return load(source.load())
    raise TypeError(
        "an image is a path, bytes, a file opened with 'rb', a PIL image, a NumPy array, a torch tensor, "
        f"a SpatialImage, or a tuple of channels; got {type(source).__name__}"
    )


def _bytes_of(image: ImageData) -> int:
    if isinstance(image, tuple):
        return sum(map(_bytes_of, image))
    return (
        len(image) if isinstance(image, bytes) else (image.values if isinstance(image, SpatialImage) else image).nbytes
    )


def read_file(path: Path) -> ImageData:
    """A file, or a folder that holds a DICOM series."""
    suffix = path.suffix.lower()
    try:
        if suffix == ".npy":
            return np.lib.format.open_memmap(path, mode="r")
        if suffix in READERS and path.stat():
            return read_itk(path)
        with path.open("rb", buffering=0) as file:
            data = file.readall()
        return read_series(Series((path,))) if data[128:132] == b"DICM" or suffix == ".dcm" else data
    except OSError as error:
        if path.is_dir() and not isinstance(error, PermissionError):
            return read_dicom_folder(path)
        raise InvalidInput(f"cannot read {path}: {error.strerror}") from None
    except ValueError as error:
        raise InvalidInput(f"{path} is not an array that NumPy saved: {error}") from None


def _from_open_file(file: IO[bytes]) -> ImageData:
    """From its start, as Pillow reads one, so that a buffer need not be rewound after it is written."""
    if file.seekable():
        file.seek(0)
    data = file.read()
    if data[128:132] == b"DICM":  # Sent as it is, it would carry the patient's tags to the server.
        raise InvalidInput("a DICOM file is given by its path")
    return data


def _from_torch(tensor: Any) -> NDArray[Any]:
    """A tensor has its channels first, as in torchvision."""
    array: NDArray[Any] = (tensor.float() if tensor.is_floating_point() else tensor).numpy(force=True)
    return np.moveaxis(array, 0, -1) if array.ndim > 2 else array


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
