"""Kernels: small ONNX graphs that do the arithmetic around a network, on the same device.

They take inputs of any shape, and keep to plain operators in float32, which a GPU can run too.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Protocol

import numpy as np

from tileloom.core.model.builder import Builder

_OPSET = 17


@dataclass(frozen=True, eq=False)
class Kernel:
    graph: bytes
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    to_host: bool
    """Whether the outputs come back as NumPy arrays. Otherwise they stay on the device."""

    @classmethod
    def of(cls, builder: Builder, inputs: Mapping[str, str], outputs: Sequence[str], to_host: bool = False) -> "Kernel":
        graph = builder.function(inputs, outputs, _OPSET).SerializeToString()
        return cls(graph, tuple(inputs), tuple(outputs), to_host)


class RunKernel(Protocol):
    """Runs a kernel on a device. Each input is a NumPy array, or an earlier output that stayed there."""

    def __call__(self, kernel: Kernel, /, *inputs: Any) -> list[Any]: ...


def add_normalize(builder: Builder, pixels: str, dtype: str) -> str:
    """Pixels as the values that a network of this input type takes, given the inputs `scale` and `offset`."""
    values = builder.add("Add", builder.add("Mul", builder.cast(pixels, "float32"), "scale"), "offset")
    if dtype == "uint8":
        values = builder.add("Clip", builder.add("Round", values), np.array(0.0), np.array(255.0))
    return values


@cache
def normalize(pixel_type: str, input_type: str, channels_first: bool) -> Kernel:
    """From pixels of (N, H, W, C), their scale and offset, and the shape that the network takes, to its input."""
    builder = Builder()
    values = add_normalize(
        builder, builder.transpose("pixels", (0, 3, 1, 2)) if channels_first else "pixels", input_type
    )
    batch = builder.cast_from("float32", builder.add("Reshape", values, "shape"), input_type)
    return Kernel.of(
        builder, {"pixels": pixel_type, "scale": "float32", "offset": "float32", "shape": "int64"}, [batch]
    )


@cache
def take(dtype: str) -> Kernel:
    builder = Builder()
    return Kernel.of(builder, {"values": dtype, "rows": "int64"}, [builder.add("Gather", "values", "rows")])


@cache
def concatenate(dtype: str, count: int) -> Kernel:
    builder, parts = Builder(), [f"part_{index}" for index in range(count)]
    return Kernel.of(builder, dict.fromkeys(parts, dtype), [builder.add("Concat", *parts, axis=0)])


@cache
def reshape(dtype: str) -> Kernel:
    builder = Builder()
    return Kernel.of(builder, {"values": dtype, "shape": "int64"}, [builder.add("Reshape", "values", "shape")])


@cache
def probe() -> Kernel:
    """The square of a convolution. Conv runs cuDNN's code, so only Mul shows that onnxruntime's own kernels work."""
    builder = Builder()
    total = builder.add("Conv", "image", "weights")
    return Kernel.of(builder, {"image": "float32", "weights": "float32"}, [builder.add("Mul", total, total)])
