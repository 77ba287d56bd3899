"""Spotting a model that scales its own pixels, so that the preprocessing does not do it a second time."""

from collections.abc import Sequence

import numpy as np
import onnx

from tileloom.convert.graph import constant
from tileloom.core.types import Array
from tileloom.wire.errors import InvalidSettings

_PASSING = {
    *("Cast", "Concat", "Flatten", "Gather", "Identity", "Pad", "Reshape", "Resize", "Slice", "Split", "Squeeze"),
    *("Transpose", "Unsqueeze"),
}
_LEAST_DIVISOR = 30
"""8-bit pixels are divided by 255, 127.5 or a deviation near 60. Pixels of 0..1 are never divided by so much."""
_DELIBERATE = "normalize=0:255"


def own_scaling(graph: onnx.GraphProto) -> str | None:
    """What the graph does, before its first weights, that only suits pixels of 0..255."""
    pixels = {graph.input[0].name}
    for node in graph.node:
        if pixels.isdisjoint(node.input):
            continue
        operands = [constant(graph, name) for name in node.input if name not in pixels]
        if node.op_type in ("Mul", "Div", "Add", "Sub") and operands and operands[0] is not None:
            size = float(np.abs(operands[0]).mean())
            divisor = {"Div": size, "Mul": 1 / size if size else 0}.get(node.op_type, 0)
            if divisor >= _LEAST_DIVISOR:
                return f"divides its input by {divisor:.4g}"
            if node.op_type in ("Add", "Sub") and size >= _LEAST_DIVISOR:
                return f"shifts its input by {size:.4g}"
            if node.op_type in ("Mul", "Div") and max(size, 1 / (size or 1)) >= _LEAST_DIVISOR:
                return None  # It brings pixels of 0..1 up to 0..255 itself.
        elif node.op_type not in _PASSING:
            continue
        pixels.update(node.output)
    return None


def check_scaled_once(graph: onnx.GraphProto, steps: Sequence[str], probes: Array) -> None:
    """`probes` are 8-bit images after these steps."""
    scaling = own_scaling(graph)
    steps = [step.lower() for step in steps]
    if (
        scaling
        and np.abs(probes).max() < _LEAST_DIVISOR
        and _DELIBERATE not in steps
        and not any(step.startswith(("raw", "clip")) for step in steps)
    ):
        raise InvalidSettings(
            f"the model {scaling} itself, so --preprocess {','.join(steps)} would scale the pixels twice; leave the "
            f"scaling steps out, or use --preprocess none. If training also scaled twice, write `{_DELIBERATE}` "
            "for `rescale`"
        )
