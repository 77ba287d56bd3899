"""A layer's values as a feature vector: the same nodes serve ExtractFeatures and feed a fitted head."""

import math
from functools import lru_cache

import numpy as np

from tileloom.core.model.builder import Builder
from tileloom.core.model.kernels import Kernel
from tileloom.core.model.manifest import Layer
from tileloom.wire.settings import FeatureSettings


def feature_length(layer: Layer, settings: FeatureSettings) -> int:
    return math.prod(layer.shape) if settings.pooling == "flatten" else layer.shape[layer.channel_axis]


def add_features(builder: Builder, layer: Layer, settings: FeatureSettings) -> str:
    """Uses only operators that mean the same in every opset, since a backbone decides the opset of its head."""
    tensor = builder.transpose(builder.cast(layer.tensor, "float32"), layer.axes or ())
    if settings.pooling != "flatten":
        axis = layer.channel_axis % len(layer.shape)
        channels, before = layer.shape[axis], math.prod(layer.shape[:axis])
        tensor = builder.transpose(builder.add("Reshape", tensor, np.array([0, before, channels, -1])), (0, 2, 1, 3))
        tensor = builder.add("GlobalAveragePool" if settings.pooling == "average" else "GlobalMaxPool", tensor)
    tensor = builder.add("Flatten", tensor)
    return builder.add("LpNormalization", tensor, axis=1) if settings.normalize else tensor


@lru_cache(64)
def features_kernel(dtype: str, layer: Layer, settings: FeatureSettings) -> Kernel:
    """From a batch of the layer's tensor to its vectors. One NaN spoils its whole vector, which pooling would hide."""
    builder = Builder("features/")
    values = builder.add("Flatten", builder.cast(layer.tensor, "float32"))
    poison = builder.add("ReduceSum", builder.add("Sub", values, values), np.array([1]))
    vectors = builder.add("Add", add_features(builder, layer, settings), poison)
    return Kernel.of(builder, {layer.tensor: dtype}, [vectors], to_host=True)
