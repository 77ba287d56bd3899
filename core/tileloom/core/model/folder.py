"""A model on disk: model.onnx beside model.toml, and any files in which the graph keeps its weights."""

import hashlib
import math
import shutil
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tileloom.core.model.manifest import Manifest, dump_manifest, edit_manifest, parse_manifest
from tileloom.core.outputs import check_not_inputs, replacing
from tileloom.core.outputs.locks import locked
from tileloom.wire.errors import InvalidInput, InvalidSettings, NotFound

if TYPE_CHECKING:
    import onnx

GRAPH_FILE = "model.onnx"
WEIGHTS_FILE = "model.onnx.data"
MANIFEST_FILE = "model.toml"
_FILES = (GRAPH_FILE, WEIGHTS_FILE, MANIFEST_FILE)
LARGEST_INLINE_BYTES = 2**30
"""Weights past this size go in a file of their own, well before protobuf's bound of 2 GB."""


@dataclass(frozen=True)
class StoredModel:
    name: str
    version: str
    """A hash of all the model's files."""
    manifest: Manifest
    path: Path
    """The ONNX file. Its external data, if any, lies beside it."""
    sha256: str
    """Of the ONNX file and its external data, as `source.sha256` records it."""
    graph: bytes
    """The ONNX file as it was hashed."""


def model_name(folder: Path) -> str:
    return folder.name if folder.name not in ("", "..") else folder.resolve().name


def find_models(root: Path) -> list[Path]:
    """The folder itself if it is a model, else the models directly inside it."""
    if (root / MANIFEST_FILE).is_file():
        return [root]
    found = [path.parent for path in sorted(root.glob(f"*/{MANIFEST_FILE}"))]
    return [folder for folder in found if not folder.name.startswith(".")]


def read_model(folder: Path) -> StoredModel:
    name, path = model_name(folder), folder / GRAPH_FILE
    try:
        text, graph = (folder / MANIFEST_FILE).read_bytes(), path.read_bytes()
        digest = _hash_graph(path, graph)
    except OSError as error:
        missing = Path(error.filename or "").name
        raise NotFound(f"cannot read {missing} of the model {name}: {error.strerror}") from None
    sha256 = digest.hexdigest()
    digest.update(text)
    return StoredModel(name, digest.hexdigest()[:16], parse_manifest(text, name), path, sha256, graph)


def _hash_graph(path: Path, data: bytes) -> "hashlib._Hash":
    """The ONNX file, and then each file of its external data in the order of their names."""
    import onnx
    from google.protobuf.message import DecodeError
    from onnx.external_data_helper import _get_all_tensors

    name = f"{model_name(path.parent)}/{path.name}"
    if not data:
        raise InvalidInput(f"{name} is empty")
    try:
        tensors = _get_all_tensors(onnx.load_from_string(data))
    except DecodeError:
        raise InvalidInput(f"{name} is damaged, or is not an ONNX file") from None
    digest = hashlib.sha256(data)
    for location in sorted({e.value for tensor in tensors for e in tensor.external_data if e.key == "location"}):
        if Path(location).is_absolute() or ".." in Path(location).parts:
            raise InvalidInput(f"{name} keeps weights in {location}, which is outside its folder")
        with (path.parent / location).open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return digest


def save_graph(model: "onnx.ModelProto", folder: Path) -> Path:
    """Write model.onnx into an empty folder, with large weights beside it. The model is left as it is."""
    import onnx

    path = folder / GRAPH_FILE
    if weight_bytes(model) <= LARGEST_INLINE_BYTES:
        onnx.save(model, path)
    else:
        onnx.save(model, path, save_as_external_data=True, location=WEIGHTS_FILE)
        onnx.load_external_data_for_model(model, str(folder))  # Saving took the weights out of it.
    return path


def weight_bytes(model: "onnx.ModelProto") -> int:
    import onnx

    sizes = ((math.prod(t.dims), onnx.helper.tensor_dtype_to_np_dtype(t.data_type)) for t in model.graph.initializer)
    return sum(count * dtype.itemsize for count, dtype in sizes)


def check_destination(folder: Path, force: bool, inputs: Sequence[Path] = ()) -> None:
    """Refuse to replace a model unasked, and ever to replace the files that the new one is made from."""
    files = [folder / name for name in _FILES]
    if folder.exists() and not folder.is_dir():
        raise InvalidSettings(f"{folder} is a file, and a model is a folder")
    check_not_inputs(inputs, files)
    if not force and any(path.exists() for path in files):
        raise InvalidSettings(f"{folder} already holds a model; choose another folder, or replace it with --force")


def write_model(folder: Path, manifest: Manifest, graph: "onnx.ModelProto") -> None:
    """Write beside the folder first and then rename, so that a failure leaves nothing half written."""
    folder = folder.resolve()
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{folder.name}-", dir=folder.parent) as scratch:
        staged = Path(scratch, "model")
        staged.mkdir()
        path = save_graph(graph, staged)
        source = manifest.source | {"sha256": _hash_graph(path, path.read_bytes()).hexdigest()}
        (staged / MANIFEST_FILE).write_bytes(dump_manifest(manifest.model_copy(update={"source": source})))
        if not folder.exists():
            staged.rename(folder)
            return
        with locked(folder), ExitStack() as files:  # Whatever else the folder holds stays.
            for path in sorted(staged.iterdir()):
                shutil.move(path, files.enter_context(replacing(folder / path.name)))
        if weight_bytes(graph) <= LARGEST_INLINE_BYTES:
            (folder / WEIGHTS_FILE).unlink(missing_ok=True)


def update_manifest(folder: Path, tables: dict[str, dict[str, Any]]) -> None:
    edited = edit_manifest((folder / MANIFEST_FILE).read_bytes(), tables)
    parse_manifest(edited, model_name(folder))
    with replacing(folder / MANIFEST_FILE) as partial:
        partial.write_bytes(edited)
