"""What a conversion adds for a segmentation model: any size if that can be proved, and speed."""

import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import onnx

from tileloom.convert.geometry import NotConvolutional, free_size
from tileloom.convert.graph import Runner
from tileloom.convert.parity import Parity
from tileloom.convert.upsampling import convolve_before_enlarging
from tileloom.core.model.manifest import Manifest, build_manifest
from tileloom.core.model.tensors import to_input, to_maps
from tileloom.core.types import Array, Size
from tileloom.wire.errors import InvalidInput

_LEAST_GAIN = 1.03
_TIMED_ROUNDS = 7


def improve(
    model: onnx.ModelProto, manifest: Manifest, parity: Parity, size: Size
) -> tuple[onnx.ModelProto, Manifest, float]:
    """The graph and manifest to store, and their largest difference from the source on probes of this size."""
    spec, fields = manifest.input, manifest.model_dump()
    example = parity.probes[:1].repeat(spec.batch or 1, axis=0)
    try:
        freed = free_size(model, spec.layout, example)
        as_maps = replace(parity, expected=to_maps(parity.expected, manifest.output, size))
        _check_freed(freed.model, manifest, as_maps, freed.alignment, size)
    except NotConvolutional as cause:
        fields["whole"] = {"refusal": str(cause)}
    else:
        model, parity = freed.model, as_maps
        fields["whole"] = {"reach": freed.reach, "alignment": freed.alignment}
        fields["tiling"]["tile"] = manifest.tiling.tile or spec.size
        fields["input"]["size"] = None
        fields["output"] |= {"name": model.graph.output[0].name, "layout": "NCHW"}
    faster = convolve_before_enlarging(model, example)
    if faster and _speedup(model, faster, example if spec.batch else parity.probes) >= _LEAST_GAIN:
        model = faster
    return model, build_manifest(fields), parity.check(model, spec.batch)


def _check_freed(model: onnx.ModelProto, manifest: Manifest, parity: Parity, alignment: int, size: Size) -> None:
    spec = manifest.input
    other = tuple((side // alignment + more) * alignment for side, more in zip(size, (1, 2), strict=True))
    try:
        parity.check(model, spec.batch)
        blank = to_input(np.zeros((spec.batch or 1, *other, spec.channels), np.float32), spec)
        if Runner(model).run({spec.name: blank})[0].shape[2:] != other or any(side % alignment for side in size):
            raise InvalidInput("its output is not its input's size")
    except Exception as error:  # onnxruntime's errors share no base class.
        raise NotConvolutional(f"it does not work at other sizes ({str(error)[-200:]})") from None


def _speedup(before: onnx.ModelProto, after: onnx.ModelProto, batch: Array) -> float:
    def timer(model: onnx.ModelProto) -> Callable[[], float]:
        runner = Runner(model)

        def run() -> float:
            started = time.perf_counter()
            runner.run({model.graph.input[0].name: batch})
            return time.perf_counter() - started

        return run

    timers = timer(before), timer(after)
    old, new = np.min([[run() for run in timers] for _ in range(_TIMED_ROUNDS)], axis=0)
    return float(old / new)
