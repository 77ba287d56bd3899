"""A model that is loaded, warmed and ready for requests."""

import asyncio
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from tileloom.core.model.folder import StoredModel
from tileloom.core.model.graphs import cut_at
from tileloom.core.model.manifest import Layer
from tileloom.core.model.tensors import check_maps
from tileloom.core.tiling.plans import plan_tiling, usual_tile
from tileloom.server.runtime.device import Device
from tileloom.server.runtime.session import Session
from tileloom.wire.errors import InvalidInput, InvalidSettings, NotFound, listing
from tileloom.wire.settings import Task, Tiling

_LAYER_SESSIONS = 4
"""Each holds a copy of the weights before its layer, so only the most recently used are kept."""


class Model:
    """A call that holds a model keeps it alive, so it sees one version throughout."""

    def __init__(self, stored: StoredModel, devices: Sequence[Device]) -> None:
        self.name, self.version, self.manifest = stored.name, stored.version, stored.manifest
        self.device = ",".join(map(str, devices))
        self.class_names = self.manifest.class_names
        self.preprocess = self.manifest.preprocessor()
        self.layers = self.manifest.all_layers
        self.size = usual_tile(self.manifest)
        """The input size of a whole image, or of a default tile."""
        # An option on the server outranks the manifest.
        asked = devices[0].precision or self.manifest.runtime.precision or "fp32"
        self.precision = "int8" if self.manifest.quantized else asked
        self._stored, self._devices = stored, devices
        self.session = self._open(stored.graph, self.manifest.output.name)
        self._builder = ThreadPoolExecutor(1, "layers")  # Its thread starts with the first layer that is asked for.
        self._layer_sessions: dict[str, Future[Session]] = {}
        self.sample_output = self.session.sample_output
        self._check_output()

    def require(self, *tasks: Task) -> None:
        if self.manifest.task not in tasks:
            raise InvalidSettings(
                f"the task of {self.name} is {self.manifest.task}, and this call needs {' or '.join(tasks)}"
            )

    def layer(self, name: str) -> Layer:
        if name not in self.layers:
            raise NotFound(
                f"{self.name} has no layer {name[:80]!r}; from its output back, it has "
                f"{listing(reversed(self.layers))} (`tileloom models` lists them all)"
            )
        return self.layers[name]

    async def session_for(self, layer: Layer) -> Session:
        """A session that computes nothing past the layer. It is built on a thread that no other model waits for."""
        if layer.tensor == self.manifest.output.name:
            return self.session
        sessions, tensor = self._layer_sessions, layer.tensor
        building = sessions.pop(tensor, None)
        if building is None or (building.done() and building.exception()):
            building = self._builder.submit(lambda: self._open(cut_at(self._stored.graph, tensor), tensor))
        sessions[tensor] = building
        if len(sessions) > _LAYER_SESSIONS:
            del sessions[next(iter(sessions))]
        return building.result() if building.done() else await asyncio.shield(asyncio.wrap_future(building))

    def _open(self, graph: bytes, output: str) -> Session:
        return Session(
            self.name, graph, self._stored.path.parent, self.manifest, output, self._devices, self.precision == "fp16"
        )

    def _check_output(self) -> None:
        output, spec = self.sample_output, self.manifest.output
        if self.manifest.segments:
            plan_tiling(Tiling(), self.manifest)
            check_maps(output.shape[1:], spec, self.size)
        elif output.size != spec.channels:
            raise InvalidInput(
                f"{self.name} gives {output.size} values an image, but output.channels is {spec.channels}"
            )
