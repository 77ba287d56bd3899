"""NumPy arrays to and from messages."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tileloom.v1 import types_pb2
from tileloom.wire.errors import InvalidInput

_NAMES = "bool uint8 int8 uint16 int16 uint32 int32 uint64 int64 float16 float32 float64"
_DTYPES = {name: np.dtype(name).newbyteorder("<") for name in _NAMES.split()}


def _dtype(name: str) -> np.dtype[Any]:
    if name not in _DTYPES:
        raise InvalidInput(f"an array's type must be one of {', '.join(_DTYPES)}; got {name[:40]!r}")
    return _DTYPES[name]


def array_to_message(array: NDArray[Any]) -> types_pb2.Array:
    name = array.dtype.name
    data = array.astype(_dtype(name), copy=False).tobytes()
    return types_pb2.Array(dtype=name, shape=array.shape, data=data)


def array_from_message(message: types_pb2.Array) -> NDArray[Any]:
    return array_from_bytes(message.dtype, tuple(message.shape), message.data)


def array_from_bytes(dtype_name: str, shape: tuple[int, ...], data: bytes) -> NDArray[Any]:
    """A read-only view of the bytes."""
    dtype = _dtype(dtype_name)
    if not 1 <= len(shape) <= 4 or 0 in shape:
        raise InvalidInput(f"an array needs one to four dimensions, none of them 0; got {shape[:8]}")
    needed = math.prod(shape) * dtype.itemsize
    if needed != len(data):
        raise InvalidInput(f"a {dtype.name} array of shape {shape} takes {needed:,} bytes, but {len(data):,} were sent")
    return np.frombuffer(data, dtype).reshape(shape)
