"""Keras 1's layers. Each is given in ONNX and in NumPy; the latter stands in for Keras in the parity check."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tileloom.core.model.builder import Builder
from tileloom.core.types import Array


@dataclass(frozen=True)
class Value:
    tensor: str
    array: Array


@dataclass(frozen=True)
class Layer:
    builder: Builder
    config: dict[str, Any]
    weights: list[Array]
    theano: bool

    def emit(self, array: Array, operator: str, *inputs: Value | Array | str, **attributes: Any) -> Value:
        names = [entry.tensor if isinstance(entry, Value) else entry for entry in inputs]
        return Value(self.builder.add(operator, *names, **attributes), array.astype(np.float32))

    def transpose(self, x: Value, axes: tuple[int, ...]) -> Value:
        return self.emit(x.array.transpose(axes), "Transpose", x, perm=axes)

    @property
    def channels_last(self) -> bool:
        return bool(self.config.get("dim_ordering", "th" if self.theano else "tf") == "tf")


def _spatial(function: Callable[[Layer, Value], Value]) -> Callable[[Layer, Value], Value]:
    """Let a function of (N, C, H, W) serve both axis orders."""

    def apply(layer: Layer, x: Value) -> Value:
        y = function(layer, layer.transpose(x, (0, 3, 1, 2)) if layer.channels_last else x)
        return _activation(layer, layer.transpose(y, (0, 2, 3, 1)) if layer.channels_last and y.array.ndim == 4 else y)

    return apply


def _softmax(x: Array) -> Array:
    raised: Array = np.exp(x - x.max(axis=-1, keepdims=True))
    raised /= raised.sum(axis=-1, keepdims=True)
    return raised


_ACTIVATIONS: dict[str, tuple[str, Callable[[Array], Array]]] = {
    "relu": ("Relu", lambda x: np.maximum(x, 0)),
    "elu": ("Elu", lambda x: np.where(x > 0, x, np.expm1(np.minimum(x, 0)))),
    "tanh": ("Tanh", np.tanh),
    "sigmoid": ("Sigmoid", lambda x: (1 + np.tanh(x / 2)) / 2),
    "hard_sigmoid": ("HardSigmoid", lambda x: np.clip(0.2 * x + 0.5, 0, 1)),
    "softplus": ("Softplus", lambda x: np.logaddexp(x, 0)),
    "softsign": ("Softsign", lambda x: x / (1 + np.abs(x))),
    "softmax": ("Softmax", _softmax),
}


def _activation(layer: Layer, x: Value) -> Value:
    name = layer.config.get("activation", "linear")
    if name == "linear":
        return x
    if name not in _ACTIVATIONS:
        raise ValueError(f"the activation {name} is not one of Keras 1's own")
    operator, function = _ACTIVATIONS[name]
    return layer.emit(function(x.array), operator, x)


def _leaky_relu(layer: Layer, x: Value) -> Value:
    alpha = float(layer.config["alpha"])
    return layer.emit(np.where(x.array > 0, x.array, alpha * x.array), "LeakyRelu", x, alpha=alpha)


def _elu(layer: Layer, x: Value) -> Value:
    alpha = float(layer.config["alpha"])
    return layer.emit(np.where(x.array > 0, x.array, alpha * np.expm1(np.minimum(x.array, 0))), "Elu", x, alpha=alpha)


def _prelu(layer: Layer, x: Value) -> Value:
    (slopes,) = layer.weights
    return layer.emit(np.where(x.array > 0, x.array, slopes * x.array), "PRelu", x, slopes)


def _margins(
    layer: Layer, x: Value, window: list[int], strides: list[int], theano_lead: Callable[[int], int]
) -> list[int]:
    """Top, left, bottom and right padding. For "same" the back ends put the odd pixel on different sides."""
    mode = layer.config["border_mode"]
    if mode != "same":
        return [side - 1 if mode == "full" else 0 for side in window] * 2
    sizes = x.array.shape[2:]
    totals = [(size - 1) // step * step + side - size for size, side, step in zip(sizes, window, strides, strict=True)]
    leads = [
        theano_lead(side) if layer.theano else max(total, 0) // 2 for side, total in zip(window, totals, strict=True)
    ]
    return leads + [max(total - lead, 0) for total, lead in zip(totals, leads, strict=True)]


def _windows(x: Array, window: list[int], strides: list[int], pads: list[int], fill: float) -> Array:
    padded = np.pad(x, ((0, 0), (0, 0), pads[0::2], pads[1::2]), constant_values=fill)
    return sliding_window_view(padded, window, axis=(2, 3))[:, :, :: strides[0], :: strides[1]]


def _convolution(layer: Layer, x: Value) -> Value:
    kernel, *bias = layer.weights
    kernel = kernel.transpose(3, 2, 0, 1) if layer.channels_last else kernel
    kernel = kernel[..., ::-1, ::-1] if layer.theano else kernel
    if kernel.shape != (
        layer.config["nb_filter"],
        x.array.shape[1],
        layer.config["nb_row"],
        layer.config["nb_col"],
    ):
        raise ValueError(f"its weights have the shape {layer.weights[0].shape}, which is another architecture's")
    strides, rates = layer.config["subsample"], layer.config.get("atrous_rate", [1, 1])
    window = [(side - 1) * rate + 1 for side, rate in zip(kernel.shape[2:], rates, strict=True)]
    pads = _margins(layer, x, window, strides, lambda side: side // 2)
    patches = _windows(x.array, window, strides, pads, 0)[..., :: rates[0], :: rates[1]]
    y = np.stack([np.tensordot(kernel, image, ((1, 2, 3), (0, 3, 4))) for image in patches])
    y = y + bias[0][:, None, None] if bias else y
    return layer.emit(y, "Conv", x, kernel, *bias, strides=strides, pads=pads, dilations=rates)


def _pooling(operator: str, layer: Layer, x: Value) -> Value:
    window = layer.config["pool_size"]
    strides = layer.config["strides"] or window
    pads = _margins(layer, x, window, strides, lambda side: side - 2 if side > 2 and side % 2 else side - 1)
    pool = np.nanmax if operator == "MaxPool" else np.nanmean
    y = pool(_windows(x.array, window, strides, pads, np.nan), axis=(4, 5))
    return layer.emit(y, operator, x, kernel_shape=window, strides=strides, pads=pads)


def _global_pooling(operator: str, layer: Layer, x: Value) -> Value:
    pool = np.max if operator == "GlobalMaxPool" else np.mean
    return _flatten(layer, layer.emit(pool(x.array, axis=(2, 3), keepdims=True), operator, x))


def _upsampling(layer: Layer, x: Value) -> Value:
    rows, columns = layer.config["size"]
    y = x.array.repeat(rows, axis=2).repeat(columns, axis=3)
    scales = np.array([1.0, 1.0, rows, columns])
    return layer.emit(y, "Resize", x, "", scales, coordinate_transformation_mode="asymmetric", nearest_mode="floor")


def _zero_padding(layer: Layer, x: Value) -> Value:
    padding = layer.config["padding"]
    if isinstance(padding, dict):
        padding = [padding.get(f"{side}_pad", 0) for side in ("top", "bottom", "left", "right")]
    top, bottom, left, right = np.repeat(padding, 4 // len(padding))
    y = np.pad(x.array, ((0, 0), (0, 0), (top, bottom), (left, right)))
    return layer.emit(y, "Pad", x, np.array([0, 0, top, left, 0, 0, bottom, right]))


def _cropping(layer: Layer, x: Value) -> Value:
    (top, bottom), (left, right) = layer.config["cropping"]
    y = x.array[:, :, top : -bottom or None, left : -right or None]
    return layer.emit(
        y, "Slice", x, np.array([top, left]), np.array([-bottom or 2**31, -right or 2**31]), np.array([2, 3])
    )


def _merge(layer: Layer, *inputs: Value) -> Value:
    mode, arrays = layer.config["mode"], [value.array for value in inputs]
    if mode == "concat":
        axis = layer.config["concat_axis"]
        return layer.emit(np.concatenate(arrays, axis), "Concat", *inputs, axis=axis)
    if mode == "mul":
        return reduce(lambda a, b: layer.emit(a.array * b.array, "Mul", a, b), inputs)
    if mode not in ("sum", "ave", "max"):
        raise ValueError("only the modes concat, sum, mul, ave and max can be converted")
    merged = {"sum": np.sum(arrays, 0), "ave": np.mean(arrays, 0), "max": np.max(arrays, 0)}[mode]
    return layer.emit(merged, {"sum": "Sum", "ave": "Mean", "max": "Max"}[mode], *inputs)


def _dense(layer: Layer, x: Value) -> Value:
    matrix, *bias = layer.weights
    y = layer.emit(x.array @ matrix, "MatMul", x, matrix)
    return _activation(layer, layer.emit(y.array + bias[0], "Add", y, bias[0]) if bias else y)


def _normalization(layer: Layer, x: Value) -> Value:
    if layer.config.get("mode", 0) != 0:
        raise ValueError("only mode 0 keeps fixed statistics, so that an answer does not depend on its batch")
    shape = [1] * x.array.ndim
    shape[layer.config["axis"]] = -1
    # Keras 1 calls the last of these running_std, but keeps the variance in it.
    gamma, beta, mean, variance = (weight.reshape(shape) for weight in layer.weights)
    scale = gamma / np.sqrt(variance + layer.config["epsilon"])
    scaled = layer.emit(x.array * scale, "Mul", x, scale)
    return layer.emit((x.array - mean) * scale + beta, "Add", scaled, beta - mean * scale)


def _reshape(layer: Layer, x: Value) -> Value:
    shape = layer.config["target_shape"]
    return layer.emit(x.array.reshape(len(x.array), *shape), "Reshape", x, np.array([0, *shape]))


def _flatten(layer: Layer, x: Value) -> Value:
    return layer.emit(x.array.reshape(len(x.array), -1), "Flatten", x)


@dataclass(frozen=True)
class Kind:
    apply: Callable[..., Value]
    has_weights: bool = False


_TRAINING_ONLY = ("Dropout", "SpatialDropout2D", "GaussianNoise", "GaussianDropout", "ActivityRegularization")
LAYERS = {
    **{name: Kind(lambda _, x: x) for name in ("InputLayer", *_TRAINING_ONLY)},
    "Activation": Kind(_activation),
    "LeakyReLU": Kind(_leaky_relu),
    "ELU": Kind(_elu),
    "PReLU": Kind(_prelu, has_weights=True),
    "Convolution2D": Kind(_spatial(_convolution), has_weights=True),
    "AtrousConvolution2D": Kind(_spatial(_convolution), has_weights=True),
    "MaxPooling2D": Kind(_spatial(partial(_pooling, "MaxPool"))),
    "AveragePooling2D": Kind(_spatial(partial(_pooling, "AveragePool"))),
    "GlobalMaxPooling2D": Kind(_spatial(partial(_global_pooling, "GlobalMaxPool"))),
    "GlobalAveragePooling2D": Kind(_spatial(partial(_global_pooling, "GlobalAveragePool"))),
    "UpSampling2D": Kind(_spatial(_upsampling)),
    "ZeroPadding2D": Kind(_spatial(_zero_padding)),
    "Cropping2D": Kind(_spatial(_cropping)),
    "Merge": Kind(_merge),
    "Dense": Kind(_dense, has_weights=True),
    "BatchNormalization": Kind(_normalization, has_weights=True),
    "Reshape": Kind(_reshape),
    "Flatten": Kind(_flatten),
    "Permute": Kind(lambda layer, x: layer.transpose(x, (0, *layer.config["dims"]))),
}
