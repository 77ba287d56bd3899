"""One network, ready to run on each device."""

import bisect
import logging
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tileloom.core.limits import count_cores
from tileloom.core.model import kernels
from tileloom.core.model.features import features_kernel
from tileloom.core.model.manifest import Layer, Manifest
from tileloom.core.model.precision import to_half
from tileloom.core.model.tensors import input_shape, with_batch_axis
from tileloom.core.tiling.plans import usual_tile
from tileloom.core.types import Array, Shape
from tileloom.server.runtime.cores import Run, share_cores
from tileloom.server.runtime.cost import estimate_cost
from tileloom.server.runtime.device import Device, DeviceArray, OutOfMemory, Tensor, concatenate
from tileloom.wire.errors import InvalidInput, ModelFailure
from tileloom.wire.settings import FeatureSettings

log = logging.getLogger(__name__)

_SMALL_GRAPH_BYTES = 2**23
"""Up to this size, a second copy of the weights is worth a session with one thread."""
_TINY_MULTIPLICATIONS = 2e7
_ARENA_OVERHEAD = 2
"""onnxruntime also holds reordered copies and scratch space, and its arena has gaps."""
_REMEMBERED_SHAPES = 256


Features = tuple[Layer, FeatureSettings]


class Route(NamedTuple):
    """How a device runs a batch, and what it does before and after the network."""

    pixels: bool = False
    """The batch is (N, H, W, C), before its scale and offset."""
    features: Features | None = None
    """The output becomes these vectors."""
    one_core: bool = False
    """The network runs on the calling thread alone."""


PLAIN = Route()


class Session:
    """Maps a batch of the network's input to one output. A batch that is on a device has its result there."""

    def __init__(
        self,
        name: str,
        graph: bytes,
        folder: Path,
        manifest: Manifest,
        output: str,
        devices: Sequence[Device],
        in_half: bool = False,
    ) -> None:
        """`folder` holds the graph's external data."""
        self.name, self.devices = name, devices
        self._spec, self._output = manifest.input, output
        self._usual_shape = input_shape(self._spec, usual_tile(manifest))
        self._batch_values = manifest.runtime.batch and manifest.runtime.batch * math.prod(self._usual_shape)
        self._too_many_values = math.inf
        """The smallest batch that has run out of memory."""
        self._batch_sizes: dict[tuple[Shape, float], tuple[int, ...]] = {}
        self._affine = [
            part if self._spec.channels_last else part[:, None, None] for part in manifest.preprocessor().affine
        ]
        self._solo: Run | None = None
        half = in_half or self._spec.dtype == "float16"
        try:
            self._cost = estimate_cost(graph, (self._spec.batch or 1, *self._usual_shape))
            graph = to_half(graph, folder) if in_half else graph
            options: dict[str, Any] = {"half": half, "channels_last": bool(manifest.runtime.channels_last)}
            options["blocked"] = self._cost.blocked
            sessions = [device.open_session(graph, folder, **options) for device in devices]
            self._runs = [self._bind(device, session) for device, session in zip(devices, sessions, strict=True)]
            if not devices[0].pads_batches and not self._spec.batch and self._cost.weight_bytes < _SMALL_GRAPH_BYTES:
                self._solo = self._bind(devices[0], devices[0].open_session(graph, folder, threads=1, **options))
                self._runs[0] = share_cores(self._runs[0], self._solo, self._cost.multiplications, count_cores())
        except Exception as error:  # onnxruntime's errors share no base class.
            raise InvalidInput(f"onnxruntime cannot load the model {name}: {error}") from None
        self.nodes_on_cpu = devices[0].nodes_on_cpu(sessions[0])
        if self.nodes_on_cpu:
            log.info("%s runs these nodes on the CPU: %s", name, self.nodes_on_cpu, extra={"fields": {"model": name}})
        self.sample_output = self._warm_up()
        """Has the shape and type of the output for one input of the usual size."""

    def _bind(self, device: Device, session: Any) -> Run:
        name, outputs = self._spec.name, [self._output]
        return lambda batch, to_host: with_batch_axis(
            device.run(session, {name: batch}, outputs, to_host)[0], len(batch)
        )

    def _row_bytes(self, shape: Shape) -> int:
        return math.ceil(math.prod(shape) * self._cost.activation_bytes)

    def suits_one_core(self, shape: Shape) -> bool:
        """Whether each core may run batches of its own. That saves the waiting at the end of every operator."""
        return (
            self._solo is not None and len(self.devices) == 1 and self._row_bytes(shape) <= self.devices[0].batch_bytes
        )

    def is_tiny(self, shape: Shape) -> bool:
        """Whether one core runs such an input in about the time that Python takes to receive it."""
        return self.suits_one_core(shape) and math.prod(shape) * self._cost.multiplications <= _TINY_MULTIPLICATIONS

    def run_bytes(self, shape: Shape, rows: int) -> int:
        """About how much of the host's memory the activations take, while so many inputs of this shape are run."""
        if self.devices[0].gpu is not None:
            return 0
        return (
            _ARENA_OVERHEAD
            * self._row_bytes(shape)
            * max(min(rows, self.batch_sizes(shape)[-1]), self._spec.batch or 1)
        )

    def batch_sizes(self, shape: Shape) -> tuple[int, ...]:
        """The sizes that batches of inputs of this shape are padded to, smallest first."""
        if not (sizes := self._batch_sizes.get(key := (shape, self._too_many_values))):
            if len(self._batch_sizes) >= _REMEMBERED_SHAPES:
                self._batch_sizes.clear()
            sizes = self._batch_sizes[key] = self._plan_batches(shape)
        return sizes

    def _plan_batches(self, shape: Shape) -> tuple[int, ...]:
        if self._spec.batch:
            return (self._spec.batch,)
        values = math.prod(shape)
        largest = self._batch_values and max(self._batch_values // values, 1)
        sizes = self.devices[0].batch_sizes(self._row_bytes(shape), largest)
        if sizes[-1] * values < self._too_many_values:
            return sizes
        return tuple(size for size in sizes if 2 * size * values <= self._too_many_values) or (1,)

    def padding(self, count: int, shape: Shape, full: bool = False) -> int:
        """How many inputs fill up a batch. With `full`, a device that pads batches gets its largest."""
        sizes = self.batch_sizes(shape)
        size = (
            sizes[-1]
            if full and self.devices[0].pads_batches
            else sizes[bisect.bisect_left(sizes, count, hi=len(sizes) - 1)]
        )
        return max(size - count, 0)

    def run(self, batch: Tensor, device: int = 0, route: Route = PLAIN, full: bool = False) -> Any:
        count, shape, largest = len(batch), batch.shape[1:], self.batch_sizes(batch.shape[1:])[-1]
        if count > largest:
            return concatenate(
                [self.run(batch[at : at + largest], device, route, full) for at in range(0, count, largest)]
            )
        padding = self.padding(count, shape, full)
        padded = batch[np.minimum(np.arange(count + padding), count - 1)] if padding else batch
        try:
            inputs = self._normalize(padded, self.devices[device]) if route.pixels else padded
            network = self._solo if route.one_core and self._solo else self._runs[device]
            output: Any = network(inputs, not (route.features or isinstance(batch, DeviceArray)))
            if route.features:
                (output,) = self.devices[device].run_kernel(features_kernel(output.dtype, *route.features), output)
        except ModelFailure as failure:
            if not isinstance(failure, OutOfMemory) or len(padded) == self.batch_sizes(shape)[0]:
                raise ModelFailure(f"{self.name} cannot run an input of shape {shape}: {failure}") from None
            log.warning("%s ran out of memory on a batch of %d, so its batches are now smaller", self.name, len(padded))
            self._too_many_values = min(self._too_many_values, math.prod(padded.shape))
            return self.run(batch, device, route, full)
        if len(output) != len(padded):
            raise ModelFailure(f"{self.name} gave {len(output)} results for {len(padded)} inputs")
        return output[:count]

    def _normalize(self, pixels: Tensor, device: Device) -> Any:
        kernel = kernels.normalize(str(pixels.dtype), self._spec.dtype, not self._spec.channels_last)
        return device.run_kernel(kernel, pixels, *self._affine, np.array([len(pixels), *self._usual_shape]))[0]

    def _warm_up(self) -> Array:
        """Run each batch size that costs a search for kernels."""
        sizes = self.batch_sizes(self._usual_shape) if self.devices[0].pads_batches else (1,)
        for device in range(len(self._runs)):
            self.devices[device].release_memory()  # An arena never frees its first region, so let that be small.
            for size in reversed(sizes):  # Largest first, so that the memory arena grows once.
                output: Array = self.run(np.zeros((size, *self._usual_shape), self._spec.dtype), device)
            shape, dtype = output.shape[1:], output.dtype
            del output
            self.devices[device].release_memory()
        return np.broadcast_to(np.zeros((), dtype), (1, *shape))
