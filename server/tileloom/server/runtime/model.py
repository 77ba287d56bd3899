"""A model that is loaded, warmed and ready for requests."""

import threading
from collections.abc import Sequence

import numpy as np

from tileloom.core.model.folder import StoredModel
from tileloom.core.model.graphs import cut_at, to_half
from tileloom.core.model.manifest import Layer
from tileloom.core.model.tensors import to_input, to_maps
from tileloom.core.tiling.plans import plan_tiling, usual_tile
from tileloom.core.types import Array, Size
from tileloom.server.runtime.device import Device
from tileloom.server.runtime.session import Session
from tileloom.wire.errors import InvalidInput, InvalidSettings, NotFound, listing
from tileloom.wire.settings import Task, Tiling

_LAYER_SESSIONS = 4


class Model:
    """A call that holds a model keeps it alive, so it sees one version throughout."""

    def __init__(self, stored: StoredModel, devices: Sequence[Device]) -> None:
        self.name, self.version, self.manifest = stored.name, stored.version, stored.manifest
        self.device = ",".join(map(str, devices))
        self.class_names = self.manifest.class_names
        self.preprocess = self.manifest.preprocessor()
        output = self.manifest.output
        self.layers = self.manifest.all_layers
        # An option on the server outranks the manifest.
        self.precision = devices[0].precision or self.manifest.runtime.precision or "fp32"
        self._graph, self._devices = stored.graph, devices  # onnxruntime holds on to these bytes anyway.
        self.session = self._open(stored.graph, output.name)
        self._cutting = threading.Lock()
        self._layer_sessions: dict[str, Session] = {}
        self.sample_output = self.session.warm_up(self.blank(self.size))
        self._check_output()

    @property
    def size(self) -> Size:
        """The input size of a whole image, or of a default tile."""
        return self.manifest.input.size or usual_tile(self.manifest)

    def blank(self, size: Size) -> Array:
        """An input tensor of one empty image."""
        return to_input(np.zeros((1, *size, self.manifest.input.channels), np.float32), self.manifest.input)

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

    def session_for(self, layer: Layer) -> Session:
        """A session that computes nothing past the layer. The first call for a layer blocks to make it."""
        if layer.tensor == self.manifest.output.name:
            return self.session
        sessions = self._layer_sessions
        with self._cutting:
            known = sessions.pop(layer.tensor, None)
            session = sessions[layer.tensor] = known or self._open_layer(layer.tensor)
            if len(sessions) > _LAYER_SESSIONS:
                del sessions[next(iter(sessions))]
        return session

    def _open(self, graph: bytes, output: str) -> Session:
        graph = to_half(graph) if self.precision == "fp16" else graph
        return Session(self.name, graph, self.manifest, output, self._devices)

    def _open_layer(self, tensor: str) -> Session:
        session = self._open(cut_at(self._graph, tensor), tensor)
        session.warm_up(self.blank(self.size))
        return session

    def _check_output(self) -> None:
        output, spec = self.sample_output, self.manifest.output
        if self.manifest.task == "segment":
            to_maps(output, spec, self.size)
            plan_tiling(Tiling(), self.manifest)
        elif output.size != spec.channels:
            raise InvalidInput(
                f"{self.name} gives {output.size} values an image, but output.channels is {spec.channels}"
            )
