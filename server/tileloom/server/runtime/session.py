"""One ONNX graph, ready to run on each device."""

import bisect
import logging
import math
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from tileloom.core.model.manifest import Manifest
from tileloom.core.model.tensors import with_batch_axis
from tileloom.core.tiling.plans import usual_tile
from tileloom.core.types import Array
from tileloom.server.runtime.cores import Run, share_cores
from tileloom.server.runtime.device import Device, count_cores
from tileloom.wire.errors import InvalidInput, ModelFailure

log = logging.getLogger(__name__)

_LIGHT_GRAPH_BYTES = 2**23
"""Up to this size, a second copy of the weights is worth a session with one thread."""
_OUT_OF_MEMORY = re.compile("failed to allocate|out of memory|alloc_failed|bad_alloc", re.IGNORECASE)
_SOURCE_PATH = re.compile(r"\S*/\S+\.(cc|h|cu):\d+")
_batch_sizes = lru_cache(256)(Device.batch_sizes)


class Session:
    """Maps a batch of the model's input tensor to one output tensor."""

    def __init__(self, name: str, graph: bytes, manifest: Manifest, output: str, devices: Sequence[Device]) -> None:
        self.name = name
        self._spec, runtime = manifest.input, manifest.runtime
        self._batch_pixels = runtime.batch and runtime.batch * math.prod(usual_tile(manifest))
        self._output = output
        self._device, self._graph = devices[0], graph
        try:
            self._runs = [self._bind(device.open_session(graph, bool(runtime.channels_last))) for device in devices]
        except Exception as error:  # onnxruntime's errors share no base class.
            raise InvalidInput(f"onnxruntime cannot load the model {name}: {error}") from None

    def batch_sizes(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """The sizes that batches of inputs of this shape are padded to, smallest first."""
        if self._spec.batch:
            return (self._spec.batch,)
        pixels = math.prod(shape) // self._spec.channels
        return _batch_sizes(self._device, pixels, self._batch_pixels and max(self._batch_pixels // pixels, 1))

    def padding(self, count: int, shape: tuple[int, ...]) -> int:
        sizes = self.batch_sizes(shape)
        return sizes[bisect.bisect_left(sizes, count)] - count

    def run(self, batch: Array, device: int = 0) -> Array:
        count = len(batch)
        padding = self.padding(count, batch.shape[1:])
        if padding:
            batch = np.concatenate([batch, np.zeros((padding, *batch.shape[1:]), batch.dtype)])
        try:
            output = self._runs[device](batch)
        except Exception as error:
            smaller = [size for size in self.batch_sizes(batch.shape[1:]) if size <= len(batch) // 2]
            if smaller and _OUT_OF_MEMORY.search(str(error)):
                log.warning("%s ran out of memory on a batch of %d, so it is split", self.name, len(batch))
                parts = np.split(batch[:count], range(smaller[-1], count, smaller[-1]))
                return np.concatenate([self.run(part, device) for part in parts])
            log.error("%s failed on a batch of %s: %s", self.name, batch.shape, error)
            # onnxruntime puts its own source paths before the cause.
            cause = _SOURCE_PATH.sub("", str(error).strip().rsplit(") ", 1)[-1])
            raise ModelFailure(f"{self.name} cannot run an input of shape {batch.shape[1:]}: {cause}") from None
        if len(output) != len(batch):
            raise ModelFailure(f"{self.name} gave {len(output)} results for {len(batch)} inputs")
        return output[:count]

    def warm_up(self, example: Array) -> Array:
        """Run each batch size that costs a search for kernels. Returns the output for the one example."""
        sizes = self.batch_sizes(example.shape[1:]) if self._device.pads_batches else (1,)
        for device in range(len(self._runs)):
            for size in reversed(sizes):  # Largest first, so that the memory arena grows once.
                output = self.run(np.repeat(example, size, axis=0), device)
        if not self._device.pads_batches and not self._spec.batch and len(self._graph) < _LIGHT_GRAPH_BYTES:
            solo = self._bind(self._device.open_session(self._graph, False, 1))
            self._runs[0] = share_cores(self._runs[0], solo, example, count_cores())
        return output[:1]

    def _bind(self, session: Any) -> Run:
        outputs, name = [self._output], self._spec.name
        return lambda batch: with_batch_axis(session.run(outputs, {name: batch})[0], len(batch))
