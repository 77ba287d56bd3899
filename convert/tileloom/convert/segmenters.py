"""What a conversion adds for a segmentation model: any size if that can be proved, and speed."""

import math
from dataclasses import replace

import numpy as np
import onnx

from tileloom.convert.geometry import Freed, NotConvolutional, free_size
from tileloom.convert.graph import Runner, constant, producers
from tileloom.convert.outputs import times
from tileloom.convert.parity import LARGE_INPUT, Parity, make_probes
from tileloom.convert.upsampling import convolve_before_enlarging
from tileloom.core.model.graphs import prune
from tileloom.core.model.manifest import Manifest, build_manifest
from tileloom.core.model.tensors import to_maps
from tileloom.core.types import Shape
from tileloom.wire.errors import InvalidInput

_SMALL_SIDE = 64


def improve(
    model: onnx.ModelProto, manifest: Manifest, parity: Parity, size: Shape
) -> tuple[onnx.ModelProto, Manifest]:
    """The graph and manifest to store. The probes are of this size."""
    spec, fields = manifest.input, manifest.model_dump()
    example = parity.probes[:1].repeat(spec.batch or 1, axis=0)
    try:
        if manifest.output.margin:
            raise NotConvolutional("it has no padding, and is served in tiles that join exactly")
        freed = free_size(model, spec.layout, example)
        as_maps = replace(parity, expected=to_maps(parity.expected, manifest.output, size))
        _check_freed(model, freed, manifest, as_maps, size)
    except NotConvolutional as cause:
        fields["whole"] = {"refusal": str(cause)}
    else:
        model, parity = freed.model, as_maps
        fields["whole"] = {"reach": freed.reach, "alignment": freed.alignment}
        fields["tiling"]["tile"] = manifest.tiling.tile or spec.size
        if spec.size and math.prod(size) > LARGE_INPUT:  # A whole pass gives the same result in far less memory.
            fields["tiling"] |= {"tile": _small_size(size, freed.alignment), "whole": True}
        fields["input"]["size"] = None
        fields["output"] |= {"name": model.graph.output[0].name, "layout": "NCHW" if spec.axes == 2 else "NCDHW"}
    simplify_activations(model.graph)
    prune(model, [model.graph.output[0].name])
    if faster := convolve_before_enlarging(model, example):
        model = faster
        parity.check(model, spec.batch)
    return model, build_manifest(fields)


def simplify_activations(graph: onnx.GraphProto) -> None:
    """A PRelu with one slope, as in MONAI's networks, is a LeakyRelu, which onnxruntime fuses into a convolution."""
    made = producers(graph)
    for node in (node for node in graph.node if node.op_type == "PRelu"):
        name = node.input[1]
        while name in made and made[name].op_type in ("Identity", "Reshape", "Unsqueeze"):
            name = made[name].input[0]
        if (slope := constant(graph, name)) is not None and slope.size == 1:
            node.CopyFrom(
                onnx.helper.make_node("LeakyRelu", node.input[:1], node.output, node.name, alpha=slope.item())
            )


def _small_size(size: Shape, alignment: int) -> tuple[int, ...]:
    return tuple(-(-min(side, _SMALL_SIDE) // alignment) * alignment for side in size)


def _check_freed(original: onnx.ModelProto, freed: Freed, manifest: Manifest, parity: Parity, size: Shape) -> None:
    spec, alignment = manifest.input, freed.alignment
    if any(side % alignment for side in size):
        raise NotConvolutional(
            f"it was converted for {times(size)}, and its strides need sides that divide by {alignment}"
        )
    other = tuple(side + more * alignment for more, side in enumerate(_small_size(size, alignment), 1))
    try:
        parity.check(freed.model, spec.batch)
        probe = make_probes(manifest.preprocess, spec, other)[:1]
        found = Runner(freed.model).run_alone(probe, spec.batch)
        if found.shape[2:] != other:
            raise InvalidInput("its output is not its input's size")
        if not spec.size:
            expected = to_maps(Runner(original).run_alone(probe, spec.batch), manifest.output, other)
            if not np.abs(found - expected).max() <= parity.allowed(1e-3):
                raise InvalidInput("it computes with the image's size")
    except Exception as error:  # onnxruntime's errors share no base class.
        raise NotConvolutional(f"it does not work at other sizes ({str(error)[-200:]})") from None
