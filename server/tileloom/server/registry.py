"""The models being served, by name, kept in step with their folders."""

import hashlib
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

from tileloom.core.model.folder import GRAPH_FILE, MANIFEST_FILE, find_models, model_name, read_model
from tileloom.server.monitoring.metrics import Metrics
from tileloom.server.runtime.device import Device
from tileloom.server.runtime.model import Model
from tileloom.wire.errors import InvalidInput, NotFound, listing

log = logging.getLogger(__name__)

_Stamp = tuple[tuple[int, int, int] | None, ...]


def _stamp(folder: Path) -> _Stamp | None:
    """Changes when either file does. None if the folder is gone."""

    def of(path: Path) -> tuple[int, int, int] | None:
        try:
            status = path.stat()
        except OSError:
            return None
        return status.st_ino, status.st_size, status.st_mtime_ns

    return (of(folder / GRAPH_FILE), of(folder / MANIFEST_FILE)) if folder.is_dir() else None


class Registry:
    def __init__(self, root: Path | None, devices: Sequence[Device], metrics: Metrics) -> None:
        """Load a model folder, or a folder of them. With no folder, only ready predictions can be scored."""
        self._root, self._devices, self._metrics = root, devices, metrics
        folders = find_models(root) if root else []
        if root and not folders:
            raise NotFound(f"{root} holds no {MANIFEST_FILE}, nor folders that do; `tileloom convert` makes one")
        self._models: dict[str, Model] = {}
        self._tried = {folder: _stamp(folder) for folder in folders}
        self._seen = dict(self._tried)
        for folder in folders:
            self._swap(model_name(folder), Model(read_model(folder), devices))

    def __iter__(self) -> Iterator[Model]:
        return iter(self._models.values())

    def get(self, name: str) -> Model:
        models = self._models
        if name not in models:
            raise NotFound(f"no model is named {name[:80]!r}; this server has {listing(models) or 'none'}")
        return models[name]

    def refresh(self) -> None:
        """Follow each folder that has changed, and has then stayed as it is since the last refresh."""
        folders = {*self._tried, *(find_models(self._root) if self._root else ())}
        before, self._seen = self._seen, {folder: _stamp(folder) for folder in folders}
        for folder, stamp in self._seen.items():
            if stamp == before.get(folder, ()) != self._tried.get(folder):
                self._tried[folder] = stamp
                self._reload(folder, stamp is not None)

    def _reload(self, folder: Path, exists: bool) -> None:
        name = model_name(folder)
        try:
            self._swap(name, self._load_whole(folder) if exists else None)
        except Exception as error:  # Whatever is wrong with the folder, the old version goes on serving.
            log.error("cannot load %s: %s", name, error, extra={"fields": {"model": name}})
            self._metrics.loads(name, "failure").inc()
            self._metrics.model_broken(name).set(1)

    def _load_whole(self, folder: Path) -> Model:
        stored = read_model(folder)
        # Halfway through a copy, each file may be sound and yet belong to another version.
        if stored.manifest.source.get("sha256") not in (None, hashlib.sha256(stored.graph).hexdigest()):
            raise InvalidInput(
                f"{GRAPH_FILE} is not the one that {MANIFEST_FILE} was written for; "
                "if it was replaced on purpose, remove source.sha256"
            )
        return Model(stored, self._devices)

    def _swap(self, name: str, model: Model | None) -> None:
        old = self._models.get(name)
        # A new dictionary, so that calls which are reading the old one are not disturbed.
        self._models = {key: entry for key, entry in sorted({**self._models, name: model}.items()) if entry}
        self._metrics.model_broken(name).set(0)
        if old:
            self._metrics.model_info(name, old.version).set(0)
        if model:
            self._metrics.model_info(name, model.version).set(1)
            self._metrics.loads(name, "success").inc()
        fields = {"model": name, "version": model and model.version, "device": model and model.device}
        log.info("%s %s", "loaded" if model else "unloaded", name, extra={"fields": fields})
