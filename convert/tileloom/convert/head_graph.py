"""A fitted head as ONNX nodes after a backbone's layer.

Only operators that mean the same in every opset are used, since the backbone decides the opset.
"""

import numpy as np

from tileloom.core.heads.base import Head
from tileloom.core.heads.neighbours import SHARPNESS, NeighbourHead
from tileloom.core.heads.networks import LogisticHead, MlpHead
from tileloom.core.model.builder import Builder


def add_head(builder: Builder, features: str, head: Head, matches: bool) -> tuple[str, str]:
    """The head's probabilities, or its matches, and their kind for the manifest."""
    if isinstance(head, NeighbourHead):
        closeness = _add_closeness(builder, features, head)
        if matches:
            return builder.add("Reciprocal", builder.add("Sub", np.array(1.0), closeness)), "similarities"
        shares = builder.add("Softmax", builder.add("Mul", closeness, np.array(SHARPNESS)), axis=1)
        return builder.add("MatMul", shares, head.label_sets), "probabilities"
    assert isinstance(head, LogisticHead | MlpHead)
    tensor = builder.add("Div", builder.add("Sub", features, head.mean), np.array(head.scale))
    for depth, (matrix, bias) in enumerate(head.layers()):
        tensor = builder.add("Gemm", builder.add("Relu", tensor) if depth else tensor, matrix, bias)
    return tensor, "logits"


def _add_closeness(builder: Builder, features: str, head: NeighbourHead) -> str:
    """Minus the scaled squared distance to each class's nearest picture."""
    point = features if head.axes is None else builder.add("MatMul", builder.add("Sub", features, head.mean), head.axes)
    if head.by_angle:
        point = builder.add("LpNormalization", point, axis=1)
    # Measuring from the middle of the pictures keeps float32 from cancelling large terms.
    centre = head.gallery.mean(axis=0)
    gallery, point = head.gallery - centre, builder.add("Sub", point, centre)
    own = builder.add("MatMul", builder.add("Mul", point, point), np.ones((gallery.shape[1], 1)))
    cross = builder.add("Gemm", point, 2 * gallery.T, -(gallery**2).sum(axis=1))
    ends = np.append(head.starts[1:], len(gallery))
    members = np.minimum(head.starts[:, None] + np.arange((ends - head.starts).max()), ends[:, None] - 1)
    nearest = builder.add("Flatten", builder.add("GlobalMaxPool", builder.add("Gather", cross, members, axis=1)))
    return builder.add("Div", builder.add("Relu", builder.add("Sub", own, nearest)), np.array(-head.spread))
