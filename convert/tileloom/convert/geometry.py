"""Proving that a network is fully convolutional, and freeing its spatial size.

Each map is followed through the graph, with its axis order, the input pixels to each of its own, and how
far past those it sees. Any node that is not known to work on neighbourhoods alone ends the proof.
"""

import math
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tileloom.convert.graph import attribute, constant, copy_model, dependents, observe_shapes
from tileloom.core.model.graphs import prune
from tileloom.core.types import Array

_POINTWISE = {
    *("Abs", "Add", "BatchNormalization", "Cast", "Celu", "Clip", "Div", "Dropout", "Elu", "Erf", "Exp", "Gelu"),
    *("Greater", "HardSigmoid", "HardSwish", "Identity", "LeakyRelu", "Less", "Log", "LRN", "Max", "Mean", "Min"),
    *("Mish", "Mul", "Neg", "Pow", "PRelu", "Reciprocal", "Relu", "Selu", "Sigmoid", "Softplus", "Softsign"),
    *("Sqrt", "Sub", "Sum", "Tanh", "Where", "QuantizeLinear", "DequantizeLinear"),
}
_GLOBAL = {
    "GlobalAveragePool": "averages over the whole image",
    "GlobalMaxPool": "takes a maximum over the whole image",
    "InstanceNormalization": "normalises by statistics of the whole image",
    "GroupNormalization": "normalises by statistics of the whole image",
    "DynamicQuantizeLinear": "takes its scale from the whole image",
    "Attention": "is attention, which lets each pixel see the whole image",
}
_ALONG_AXIS = {"Concat": 0, "Split": 0, "Softmax": -1, "LogSoftmax": -1, "LayerNormalization": -1}
_FINAL = ("Softmax", "LogSoftmax", "Sigmoid")
_REARRANGING = ("Reshape", "Flatten", "Transpose", "Squeeze", "Identity")
_RESIZE_REACH = {b"nearest": 0, b"linear": 1, b"cubic": 2}


class NotConvolutional(Exception):
    """Its message names the node, and says why."""


def _blame(node: onnx.NodeProto, cause: object) -> NotConvolutional:
    return NotConvolutional(f"its node {node.name or node.output[0]} ({node.op_type}) {cause}")


@dataclass(frozen=True)
class _Map:
    axes: str
    step: Fraction = Fraction(1)
    reach: Fraction = Fraction(0)


@dataclass(frozen=True)
class Freed:
    model: onnx.ModelProto
    """Takes any multiple of the alignment, and gives (N, C, *sides)."""
    reach: int
    alignment: int


class _Walk:
    def __init__(self, model: onnx.ModelProto, layout: str, example: Array) -> None:
        self.graph = model.graph
        self.shapes = observe_shapes(model, example)
        self.maps = {self.graph.input[0].name: _Map(layout)}
        self.spatial = "DHW" if "D" in layout else "HW"
        self.first, self.last = f"NC{self.spatial}", f"N{self.spatial}C"

    def visit(self, node: onnx.NodeProto) -> _Map:
        kind, given = node.op_type, [self.maps[name] for name in node.input if name in self.maps]
        if len({(entry.axes, entry.step) for entry in given}) > 1:
            raise NotConvolutional("joins maps of different scales")
        source = replace(given[0], reach=max(entry.reach for entry in given))
        if kind == "Transpose":
            return replace(source, axes="".join(source.axes[axis] for axis in attribute(node, "perm")))
        if kind in ("Reshape", "Unsqueeze"):
            return self._rearrange(node, source)
        if kind in ("Conv", "MaxPool", "AveragePool", "ConvTranspose") and source.axes == self.first:
            return self._slide(node, source)
        if kind == "Resize" and source.axes in (self.first, self.last):
            return self._resize(node, source)
        if kind in ("Pad", "Slice") and attribute(node, "mode") != b"wrap":
            return self._fit(node, source)
        if kind.startswith("Reduce") or kind == "Gather":
            changes = zip(source.axes, self.shapes[node.input[0]], self.shapes[node.output[0]], strict=False)
            kept = len(self.shapes[node.output[0]]) == len(source.axes)
            if kept and all(axis == "C" or before == after for axis, before, after in changes):
                return source
            raise NotConvolutional("gathers values from the whole image")
        if kind in _ALONG_AXIS:
            axis = attribute(node, "axis", _ALONG_AXIS[kind])
            if source.axes[axis:] == "C" or (source.axes[axis] == "C" and kind != "LayerNormalization"):
                return source
        if kind in _POINTWISE:
            for name in () if kind == "BatchNormalization" else set(node.input) - set(self.maps):
                sides = zip(reversed(source.axes), reversed(self.shapes.get(name, ())), strict=False)
                if any(axis in "DHW" and side > 1 for axis, side in sides):
                    raise NotConvolutional("has weights of its own for each position")
            return source
        raise NotConvolutional("is not known to look only at each pixel's neighbourhood")

    def _fit(self, node: onnx.NodeProto, source: _Map) -> _Map:
        """A Pad or a Slice."""
        before, after = self.shapes[node.input[0]], self.shapes[node.output[0]]
        amounts = [constant(self.graph, name) for name in node.input[1:] if name]
        if node.op_type == "Pad" and amounts and amounts[0] is not None:
            return replace(source, reach=source.reach + int(np.abs(amounts[0]).max()) * source.step)
        if before == after and any(amount is None for amount in amounts):
            # A U-Net fits a map to its skip connection, which at aligned sizes changes nothing.
            node.CopyFrom(helper.make_node("Identity", node.input[:1], node.output, node.name))
            return source
        axes = amounts[2] if node.op_type == "Slice" and len(amounts) > 2 else None
        if axes is not None and all(source.axes[axis] == "C" for axis in axes):
            return source
        raise NotConvolutional("pads or crops a map to fit another; a --tile that the strides divide may avoid that")

    def _slide(self, node: onnx.NodeProto, source: _Map) -> _Map:
        kernel = attribute(node, "kernel_shape") or self.shapes[node.input[1]][2:]
        ones = [1] * len(kernel)
        windows = [(side - 1) * rate + 1 for side, rate in zip(kernel, attribute(node, "dilations", ones), strict=True)]
        stride, *others = attribute(node, "strides", ones)
        if set(others) != {stride} or attribute(node, "output_shape"):
            raise NotConvolutional("has unequal strides, or a fixed output size")
        # Automatic padding may put a window's overhang on either side.
        automatic = attribute(node, "auto_pad", b"NOTSET").startswith(b"SAME")
        leads = [side // 2 for side in windows] if automatic else attribute(node, "pads", [0] * 6)[: len(ones)]
        pairs = list(zip(windows, leads, strict=True))
        if node.op_type == "ConvTranspose":
            step = source.step / stride
            return _Map(self.first, step, source.reach + step * max(side - 1 + lead + stride for side, lead in pairs))
        beyond = max(max(lead, side - stride - lead + automatic * stride) for side, lead in pairs)
        return _Map(self.first, source.step * stride, source.reach + beyond * source.step)

    def _resize(self, node: onnx.NodeProto, source: _Map) -> _Map:
        scales = np.divide(self.shapes[node.output[0]], self.shapes[node.input[0]])
        factor = float(scales[source.axes.index("H")])
        mode = attribute(node, "coordinate_transformation_mode", b"half_pixel")
        if mode in (b"align_corners", b"tf_crop_and_resize"):
            raise NotConvolutional(f"uses {mode.decode()}, so it samples at places that depend on the image's size")
        if not factor.is_integer() or scales.tolist() != [factor if axis in "DHW" else 1 for axis in source.axes]:
            raise NotConvolutional("does not enlarge by a whole number")
        # The target size, fixed or computed, becomes a plain factor.
        name = f"{node.output[0]}/scales"
        self.graph.initializer.append(
            numpy_helper.from_array(scales[attribute(node, "axes") or ...].astype(np.float32), name)
        )
        node.input[1:] = ["", name]
        step = source.step / int(factor)
        neighbours = _RESIZE_REACH[attribute(node, "mode", b"nearest")] + (not repeats_pixels(node))
        return _Map(source.axes, step, source.reach + source.step * (1 + neighbours) - step)

    def _rearrange(self, node: onnx.NodeProto, source: _Map) -> _Map:
        """Converters move a single channel with a Reshape to a fixed size, which a Transpose can replace."""
        before, after = self.shapes[node.input[0]], self.shapes[node.output[0]]
        sides = {"C": 1} | dict(zip(source.axes, before, strict=True))
        axes = next((axes for axes in (self.first, self.last) if after == tuple(sides[axis] for axis in axes)), None)
        if axes and node.op_type == "Unsqueeze":
            return replace(source, axes=axes)
        if not axes or sides["C"] != 1 or "C" not in source.axes:
            raise NotConvolutional("reshapes the map, so that its pixels cannot be followed")
        order = [source.axes.index(axis) for axis in axes]
        node.CopyFrom(helper.make_node("Transpose", node.input[:1], node.output, node.name, perm=order))
        return replace(source, axes=axes)


def repeats_pixels(node: onnx.NodeProto) -> bool:
    """Whether a Resize by a whole number only repeats each pixel."""
    sampling = attribute(node, "coordinate_transformation_mode", b"half_pixel")
    rounding = attribute(node, "nearest_mode", b"round_prefer_floor")
    exact = rounding == b"floor" if sampling in (b"asymmetric", b"tf_half_pixel_for_nn") else b"round" in rounding
    return bool(attribute(node, "mode", b"nearest") == b"nearest" and exact)


def _split_tail(graph: onnx.GraphProto, walk: _Walk) -> tuple[str, str | None]:
    """The last map, and the activation among the nodes that only flatten it into the output."""
    made = {node.output[0]: node for node in graph.node}
    tensor, activation = graph.output[0].name, None
    while len(walk.shapes[tensor]) != len(walk.first) and (node := made.get(tensor)):
        if node.op_type in _FINAL and not activation:
            activation = node.op_type
        elif node.op_type not in _REARRANGING:
            break
        tensor = node.input[0]
    return tensor, activation


def _refuse_global_nodes(graph: onnx.GraphProto) -> None:
    """Name the true cause first. The reshapes around such a node would otherwise take the blame."""
    data = set(dependents(graph, graph.input[0].name))
    for node in graph.node:
        attends = node.op_type == "MatMul" and data.issuperset(node.input)
        if node.output[0] in data and (cause := _GLOBAL.get("Attention" if attends else node.op_type)):
            raise _blame(node, cause)


def free_size(original: onnx.ModelProto, layout: str, example: Array) -> Freed:
    """`example` is an input that the graph can run. The caller checks the result against the source."""
    if layout == "flat":
        raise NotConvolutional("its input is flat")
    model = copy_model(original)
    _refuse_global_nodes(model.graph)
    graph, walk = model.graph, _Walk(model, layout, example)
    last, activation = _split_tail(graph, walk)
    prune(model, [last])
    data = set(dependents(graph, graph.input[0].name))
    for node in (node for node in graph.node if node.output[0] in data):
        try:
            walk.maps |= dict.fromkeys(node.output, walk.visit(node))
        except NotConvolutional as cause:
            raise _blame(node, cause) from None
    result = walk.maps[last]
    if result.step != 1 or "C" not in result.axes:
        raise NotConvolutional("its output is not a map of its input's scale")
    if result.axes != walk.first:
        order = [result.axes.index(axis) for axis in walk.first]
        graph.node.append(helper.make_node("Transpose", [last], [last := f"{last}/maps"], perm=order))
    if activation:
        axis: dict[str, int] = {} if activation == "Sigmoid" else {"axis": 1}
        graph.node.append(helper.make_node(activation, [last], [last := f"{last}/{activation.lower()}"], **axis))  # type: ignore[arg-type]
    prune(model, [last])
    if any(node.op_type in ("Shape", "Shape") for node in graph.node):
        raise NotConvolutional("it computes with the image's size")
    del graph.value_info[:]
    graph.output[0].ClearField("type")
    for name in walk.spatial:
        graph.input[0].type.tensor_type.shape.dim[layout.index(name)].dim_param = name
    return Freed(model, math.ceil(result.reach), math.lcm(*(entry.step.numerator for entry in walk.maps.values())))
