"""NumPy arrays and images to and from messages.

They are written into their place in a message, since protobuf copies a message that is handed to another.
"""

import math
from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tileloom.v1 import types_pb2
from tileloom.wire.errors import InvalidInput
from tileloom.wire.geometry import Geometry, ImageData, SpatialImage

_NAMES = "bool uint8 int8 uint16 int16 uint32 int32 uint64 int64 float16 float32 float64"
_DTYPES = {name: np.dtype(name).newbyteorder("<") for name in _NAMES.split()}
_name_of = cache(lambda dtype: dtype.name)  # NumPy works a name out in Python, each time.


def _dtype(name: str) -> np.dtype[Any]:
    if name not in _DTYPES:
        raise InvalidInput(f"an array's type must be one of {', '.join(_DTYPES)}; got {name[:40]!r}")
    return _DTYPES[name]


def write_array(message: types_pb2.Array, array: NDArray[Any], with_data: bool = True) -> None:
    message.dtype = name = _name_of(array.dtype)
    message.shape.extend(array.shape)
    dtype = _dtype(name)
    if with_data:
        message.data = array.astype(dtype, copy=False).tobytes()


def array_parts(array: NDArray[Any], size: int) -> Iterator[bytes]:
    """The data that `write_array` would write, so many bytes at a time."""
    data = np.ascontiguousarray(array, _dtype(array.dtype.name)).reshape(-1).view(np.uint8)
    return (data[start : start + size].tobytes() for start in range(0, len(data), size))


def array_bytes(dtype_name: str, shape: tuple[int, ...]) -> int:
    dtype = _dtype(dtype_name)
    if not 1 <= len(shape) <= 4 or 0 in shape:
        raise InvalidInput(f"an array needs one to four dimensions, none of them 0; got {shape[:8]}")
    return math.prod(shape) * dtype.itemsize


def array_from_message(message: types_pb2.Array, data: memoryview | None = None) -> NDArray[Any]:
    return array_from_bytes(message.dtype, tuple(message.shape), data or message.data)


def array_from_bytes(dtype_name: str, shape: tuple[int, ...], data: bytes | memoryview) -> NDArray[Any]:
    """A view of the bytes, which is read-only if they are."""
    if (needed := array_bytes(dtype_name, shape)) != len(data):
        raise InvalidInput(f"a {dtype_name} array of shape {shape} takes {needed:,} bytes, but {len(data):,} were sent")
    return np.frombuffer(data, _DTYPES[dtype_name]).reshape(shape)


def geometry_to_message(geometry: Geometry) -> types_pb2.Geometry:
    return types_pb2.Geometry(spacing=geometry.spacing, unit=geometry.unit, affine=geometry.affine)


def geometry_from_message(message: types_pb2.Geometry) -> Geometry:
    if len(message.affine) == 16 and not message.spacing and message.unit in ("", "mm"):
        return Geometry.from_affine(np.reshape(message.affine, (4, 4)))
    unit = message.unit or ("mm" if message.affine else "")
    return Geometry(tuple(message.spacing), unit, tuple(message.affine))


def write_image(message: types_pb2.Image, image: ImageData, with_data: bool = True) -> None:
    """`with_data` applies to an image that is one array."""
    if isinstance(image, bytes):
        message.file = image
    elif isinstance(image, tuple):
        message.channels.SetInParent()
        for channel in image:
            write_image(message.channels.images.add(), channel)
    elif isinstance(image, np.ndarray):
        write_array(message.array, image, with_data)
    else:
        write_array(message.array, image.values, with_data)
        message.geometry.CopyFrom(geometry_to_message(image.geometry))
        if image.black_level is not None:
            message.black_level = image.black_level


def image_from_message(message: types_pb2.Image, data: memoryview | None = None) -> ImageData:
    """`data` is that of an array which came in parts."""
    source = message.WhichOneof("source")
    if source is None:
        raise InvalidInput("the image holds neither a file nor an array")
    if source != "array" and (message.HasField("geometry") or message.HasField("black_level")):
        raise InvalidInput("only an array takes a geometry or a black level; a file states its own")
    if source == "file":
        return message.file
    if source == "channels":
        return tuple(map(image_from_message, message.channels.images))
    array = array_from_message(message.array, data)
    black_level = message.black_level if message.HasField("black_level") else None
    if message.HasField("geometry"):
        return SpatialImage(array, geometry_from_message(message.geometry), black_level)
    return array if black_level is None else SpatialImage(array, Geometry(), black_level)
