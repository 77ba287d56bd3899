"""The models being served, by name."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

from tileloom.server.inference.device import Device
from tileloom.server.inference.model import Model
from tileloom.server.models.folder import MANIFEST_FILE, find_models
from tileloom.wire.errors import NotFound, listing

log = logging.getLogger(__name__)


class Registry:
    def __init__(self, root: Path | None, devices: Sequence[Device]) -> None:
        """Load a model folder, or a folder of them. With no folder, only ready predictions can be scored."""
        folders = find_models(root) if root else []
        if root and not folders:
            raise NotFound(f"{root} holds no {MANIFEST_FILE}, nor folders that do; `tileloom convert` makes one")
        self._models: dict[str, Model] = {}
        for folder in folders:
            model = Model(folder, devices)
            self._models[model.name] = model
            log.info("loaded %s (version %s) on %s", model.name, model.version, model.device)

    def __iter__(self) -> Iterator[Model]:
        return iter(self._models.values())

    def get(self, name: str) -> Model:
        if name not in self._models:
            raise NotFound(f"no model is named {name[:80]!r}; this server has {listing(self._models) or 'none'}")
        return self._models[name]
