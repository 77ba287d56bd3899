"""A model on disk: model.onnx beside model.toml."""

import hashlib
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tileloom.core.model.manifest import Manifest, dump_manifest, edit_manifest, parse_manifest
from tileloom.wire.errors import InvalidInput, InvalidSettings, NotFound

GRAPH_FILE = "model.onnx"
MANIFEST_FILE = "model.toml"


@dataclass(frozen=True)
class StoredModel:
    name: str
    version: str
    manifest: Manifest
    graph: bytes


def model_name(folder: Path) -> str:
    return folder.name if folder.name not in ("", "..") else folder.resolve().name


def find_models(root: Path) -> list[Path]:
    """The folder itself if it is a model, else the models directly inside it."""
    if (root / MANIFEST_FILE).is_file():
        return [root]
    found = [path.parent for path in sorted(root.glob(f"*/{MANIFEST_FILE}"))]
    return [folder for folder in found if not folder.name.startswith(".")]


def read_model(folder: Path) -> StoredModel:
    name = model_name(folder)
    try:
        text, graph = (folder / MANIFEST_FILE).read_bytes(), (folder / GRAPH_FILE).read_bytes()
    except OSError as error:
        missing = Path(error.filename or "").name
        raise NotFound(f"cannot read {missing} of the model {name}: {error.strerror}") from None
    if not graph:
        raise InvalidInput(f"{name}/{GRAPH_FILE} is empty")
    digest = hashlib.sha256(graph)
    digest.update(text)
    return StoredModel(name, digest.hexdigest()[:16], parse_manifest(text, name), graph)


def check_destination(folder: Path, force: bool) -> None:
    if folder.exists() and not folder.is_dir():
        raise InvalidSettings(f"{folder} is a file, and a model is a folder")
    if not force and any((folder / name).exists() for name in (GRAPH_FILE, MANIFEST_FILE)):
        raise InvalidSettings(f"{folder} already holds a model; choose another --out, or replace it with --force")


def write_model(folder: Path, manifest: Manifest, graph: bytes) -> None:
    """Write beside the folder first and then rename, so that a failure leaves nothing half written."""
    folder = folder.resolve()
    manifest = manifest.model_copy(update={"source": manifest.source | {"sha256": hashlib.sha256(graph).hexdigest()}})
    folder.parent.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix=f".{folder.name}-", dir=folder.parent))
    try:
        staged = scratch / "model"
        staged.mkdir()
        (staged / GRAPH_FILE).write_bytes(graph)
        (staged / MANIFEST_FILE).write_bytes(dump_manifest(manifest))
        if folder.exists():  # Whatever else the folder holds stays.
            for name in (GRAPH_FILE, MANIFEST_FILE):
                (staged / name).replace(folder / name)
        else:
            staged.rename(folder)
    finally:
        shutil.rmtree(scratch)


def update_manifest(folder: Path, tables: dict[str, dict[str, Any]]) -> None:
    edited = edit_manifest((folder / MANIFEST_FILE).read_bytes(), tables)
    parse_manifest(edited, model_name(folder))
    staged = folder / f".{MANIFEST_FILE}"
    staged.write_bytes(edited)
    staged.replace(folder / MANIFEST_FILE)
