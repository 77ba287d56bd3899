"""The models being served, by name, kept in step with their folders.

Starting and reloading follow one rule: a folder that cannot be loaded is logged and marked broken, and changes
nothing else. A server that was given a folder is ready only while it has a model to serve.
"""

import logging
import os
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from tileloom.core.model.folder import GRAPH_FILE, MANIFEST_FILE, find_models, model_name, read_model
from tileloom.server.monitoring.metrics import Metrics
from tileloom.server.runtime.device import Device
from tileloom.server.runtime.model import Model
from tileloom.wire.errors import InvalidInput, NotFound, listing

log = logging.getLogger(__name__)

_Stamp = frozenset[tuple[Path, int, int, int]]


def _stamp(folder: Path) -> _Stamp | None:
    """Changes when any of the folder's files does. None if the folder is gone."""
    try:
        if not folder.is_dir():
            return None
        files = [(path, path.stat()) for path in folder.rglob("*") if path.is_file()]
    except OSError:  # A file went as it was listed, or cannot be read. Loading will tell which.
        files = []
    return frozenset((path, status.st_ino, status.st_size, status.st_mtime_ns) for path, status in files)


def _name(folder: Path) -> str:
    """Messages and metrics hold only UTF-8, so other bytes are escaped."""
    return os.fsencode(model_name(folder)).decode(errors="backslashreplace")


class Registry:
    def __init__(
        self, root: Path | None, devices: Sequence[Device], metrics: Metrics, required: Collection[str] = ()
    ) -> None:
        """Load a model folder, or a folder of them. With no folder, only ready predictions can be scored.

        If a `required` model is broken, its error is raised.
        """
        self._root, self._devices, self._metrics = root, devices, metrics
        self._models: dict[str, Model] = {}
        self._broken: set[str] = set()
        self._root_error = ""
        self._tried = {folder: _stamp(folder) for folder in (find_models(root) if root else [])}
        self._seen = dict(self._tried)
        failures = {folder: error for folder in self._tried if (error := self._load(folder))}
        for folder, error in failures.items():
            if _name(folder) in required:
                raise error
        final = None if self._models or not failures else failures.popitem()[1]
        for folder, error in failures.items():
            self._report(_name(folder), error)
        if not self.ready:
            raise final or NotFound(
                f"{root} holds no {MANIFEST_FILE}, nor folders that do; `tileloom convert` makes one"
            )

    def __iter__(self) -> Iterator[Model]:
        return iter(self._models.values())

    @property
    def ready(self) -> bool:
        return bool(self._models) or self._root is None

    def get(self, name: str) -> Model:
        models = self._models
        if name in models:
            return models[name]
        if name in self._broken:
            raise NotFound(f"the model {name} could not be loaded; the server's log has the cause")
        raise NotFound(f"no model is named {name[:80]!r}; this server has {listing(models) or 'none'}")

    def refresh(self) -> None:
        """Follow each folder that has changed, and has then stayed as it is since the last refresh."""
        if self._root is None:
            return
        try:
            os.scandir(self._root).close()  # A volume that is lost must not pass for one that was emptied.
            folders = sorted({*self._tried, *find_models(self._root)})
        except OSError as error:
            if str(error) != self._root_error:
                self._report(_name(self._root), error)
            self._root_error = str(error)
            return
        if self._root_error:
            self._root_error = ""
            self._mark(_name(self._root), broken=False)
        for folder in folders:
            before, stamp = self._seen.get(folder, ()), _stamp(folder)
            self._seen[folder] = stamp
            if stamp == before != self._tried.get(folder):
                self._tried[folder] = stamp
                if stamp is None:
                    self._swap(_name(folder), None)
                elif failure := self._load(folder):
                    self._report(_name(folder), failure)

    def _load(self, folder: Path) -> Exception | None:
        name = _name(folder)
        try:
            stored = replace(read_model(folder), name=name)
            # Halfway through a copy, each file may be sound and yet belong to another version.
            if stored.manifest.source.get("sha256") not in (None, stored.sha256):
                raise InvalidInput(
                    f"{name}/{GRAPH_FILE} is not the one that {MANIFEST_FILE} was written for; "
                    "if it was replaced on purpose, remove source.sha256"
                )
            old = self._models.get(name)
            if old and old.version == stored.version:
                self._mark(name, broken=False)
            else:
                self._swap(name, Model(stored, self._devices))
        except Exception as error:  # Whatever is wrong with the folder, the other models go on serving.
            return error
        return None

    def _report(self, name: str, error: Exception) -> None:
        log.error("cannot load %s: %s", name, error, extra={"fields": {"model": name}})
        self._metrics.loads(name, "failure").inc()
        self._mark(name, broken=True)

    def _mark(self, name: str, broken: bool) -> None:
        (self._broken.add if broken else self._broken.discard)(name)
        self._metrics.model_broken(name).set(broken)

    def _swap(self, name: str, model: Model | None) -> None:
        old = self._models.get(name)
        # A new dictionary, so that calls which are reading the old one are not disturbed.
        self._models = {key: entry for key, entry in sorted({**self._models, name: model}.items()) if entry}
        self._mark(name, broken=False)
        if old:
            self._metrics.model_info(name, old.version).set(0)
        if model:
            self._metrics.model_info(name, model.version).set(1)
            self._metrics.loads(name, "success").inc()
        fields = {"model": name, "version": model and model.version, "device": model and model.device}
        log.info("%s %s", "loaded" if model else "unloaded", name, extra={"fields": fields})
