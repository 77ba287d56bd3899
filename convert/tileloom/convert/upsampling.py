"""An exact graph pass for U-Nets: convolve before enlarging, not after.

Doubling a map, joining it to another and convolving with 3x3 reads each coarse pixel several times. The
same sums are a 2x2 convolution of the coarse map for each of the four pixel phases, which is a 4x4
transposed convolution, plus a 3x3 convolution of the other map. That is 4 products where there were 9.
"""

import math

import numpy as np
import onnx

from tileloom.convert.geometry import repeats_pixels
from tileloom.convert.graph import attribute, constant, copy_model, observe_shapes, producers
from tileloom.core.model.builder import Builder
from tileloom.core.model.graphs import prune
from tileloom.core.types import Array

# Which of a 3-tap kernel's weights fall on each tap of the 4-tap transposed kernel.
_TAPS = np.array([[0, 0, 1], [0, 1, 1], [1, 1, 0], [1, 0, 0]], np.float32)


_LEAST_SAVING = 0.1
"""The share of all multiplications that the rewrite must save, to pay for the slower transposed kernel."""


def _multiplications(graph: onnx.GraphProto, shapes: dict[str, tuple[int, ...]]) -> int:
    """Each weight is used once for each pixel of a convolution's output, or of a transposed one's input."""
    return sum(
        math.prod(shapes[node.input[1]])
        * math.prod(shapes[node.output[0] if node.op_type == "Conv" else node.input[0]][2:])
        for node in graph.node
        if node.op_type in ("Conv", "ConvTranspose")
    )


def _is_plain_3x3(node: onnx.NodeProto, kernel: Array) -> bool:
    same = attribute(node, "pads") == [1] * 4 or attribute(node, "auto_pad", b"").startswith(b"SAME")
    plain = all(attribute(node, name, [1, 1]) == [1, 1] for name in ("strides", "dilations"))
    return same and plain and attribute(node, "group", 1) == 1 and kernel.shape[2:] == (3, 3) and kernel.dtype == "f4"


def convolve_before_enlarging(original: onnx.ModelProto, example: Array) -> onnx.ModelProto | None:
    """The rewritten graph, or None if the pattern does not occur or would save little."""
    if example.ndim > 4 or all(node.op_type != "Resize" for node in original.graph.node):
        return None
    model = copy_model(original)
    graph, shapes, made = model.graph, observe_shapes(original, example), producers(original.graph)

    def coarse_map(tensor: str) -> str | None:
        node = made.get(tensor)
        if not node or node.op_type != "Resize" or not repeats_pixels(node):
            return None
        return node.input[0] if np.divide(shapes[tensor], shapes[node.input[0]]).tolist() == [1, 1, 2, 2] else None

    nodes: list[onnx.NodeProto] = []
    saved = 0
    for node in original.graph.node:
        kernel = constant(graph, node.input[1]) if node.op_type == "Conv" else None
        join = made.get(node.input[0]) if kernel is not None else None
        parts = (
            list(join.input) if join and join.op_type == "Concat" and attribute(join, "axis") == 1 else node.input[:1]
        )
        if kernel is None or not _is_plain_3x3(node, kernel) or not any(map(coarse_map, parts)):
            nodes.append(node)
            continue
        builder, bias, terms = Builder(f"{node.output[0]}/"), list(node.input[2:]), []
        pieces = np.split(kernel, np.cumsum([shapes[part][1] for part in parts])[:-1], axis=1)
        for part, piece in sorted(zip(parts, pieces, strict=True), key=lambda pair: bool(coarse_map(pair[0]))):
            if coarse := coarse_map(part):
                wide = np.einsum("ay,bx,oiyx->ioab", _TAPS, _TAPS, piece)
                saved += piece.size * math.prod(shapes[part][2:]) * 5 // 9
                terms.append(builder.add("ConvTranspose", coarse, wide, *bias, strides=[2, 2], pads=[1] * 4))
            else:
                terms.append(builder.add("Conv", part, piece, *bias, pads=[1] * 4))
            bias = []
        builder.add("Sum", *terms)
        builder.nodes[-1].output[0] = node.output[0]
        nodes += builder.nodes
        graph.initializer.extend(builder.weights)
    if not saved or saved < _LEAST_SAVING * _multiplications(graph, shapes):
        return None
    del graph.node[:]
    graph.node.extend(nodes)
    prune(model, [graph.output[0].name])
    return model
