"""Choosing the reader for a source."""

import json
import os
from pathlib import Path
from typing import Any

from tileloom.convert.readers import (
    estimators,
    huggingface,
    keras1,
    keras_models,
    nnunet,
    onnx_file,
    tf_files,
    torch_builders,
    torch_models,
)
from tileloom.convert.readers.source import ReadOptions, Source
from tileloom.wire.errors import InvalidInput, InvalidSettings, NotFound

_FORMATS = (
    ".onnx, .h5, .hdf5, .keras, .json with --weights, a SavedModel, a frozen .pb, a TF1 checkpoint, "
    ".pt, .pth, .pt2, .pkl, .joblib, an nnU-Net results folder, "
    "hf:NAME, timm:NAME, torchvision:NAME, keras:NAME or py:MODULE_OR_FILE:CALLABLE"
)
_LIBRARIES = {
    "hf": huggingface.read_transformers,
    "keras": keras_models.read_application,
    "timm": torch_builders.read_timm,
    "torchvision": torch_builders.read_torchvision,
}
_SCHEMES = _LIBRARIES | {"py": torch_builders.read_callable}
_TORCH_FILES = (".pt", ".pth", ".pt2", ".ckpt", ".bin", ".safetensors", ".torchscript", ".ts", ".jit", ".tar")


def brings_steps(source: Any) -> bool:
    """Whether a source has preprocessing of its own."""
    return isinstance(source, str | os.PathLike) and (
        str(source).partition(":")[0] in _LIBRARIES or _is_transformers(Path(source)) or nnunet.is_nnunet(Path(source))
    )


def _is_transformers(path: Path) -> bool:
    return ((path / "config.json").is_file() and any(path.glob("*.safetensors"))) or (
        path / "pytorch_model.bin"
    ).is_file()


def read_source(source: Any, options: ReadOptions) -> Source:
    if not isinstance(source, str | os.PathLike):
        return _read_object(source, options)
    scheme, _, name = str(source).partition(":")
    if scheme in _SCHEMES and name:
        return _SCHEMES[scheme](name, options)
    path = Path(source)
    suffix = path.suffix.lower()
    if _is_transformers(path):
        return huggingface.read_transformers(str(path), options)
    if nnunet.is_nnunet(path):
        return nnunet.read_nnunet(path, options)
    if options.args is not None:
        raise InvalidSettings(f"--args goes with py:, torchvision:, timm: and hf: sources, not with {path.name}")
    if options.weights and suffix not in (".json", ".h5", ".hdf5", ".keras"):
        raise InvalidSettings(
            f"--weights goes with a Keras model or a named network, such as py:, not with {path.name}"
        )
    if tf_files.is_tensorflow(path):
        return tf_files.read_tensorflow(path, options)
    if not path.exists():
        raise NotFound(f"there is no file or folder {path}")
    if suffix == ".onnx":
        return onnx_file.read_onnx(path, options)
    if suffix == ".keras":
        return keras_models.read_archive(path, options)
    if suffix in (".json", ".h5", ".hdf5"):
        return _read_keras(path, options)
    if suffix in _TORCH_FILES:
        return torch_models.read_file(path, options)
    if suffix in (".pkl", ".pickle", ".joblib"):
        options.require_code_allowed(f"{path.name} is a pickle, and loading one")
        return _read_object(estimators.unpickle(path), options)
    raise InvalidInput(f"cannot tell what kind of model {path} is; convert reads {_FORMATS}")


def _read_object(model: Any, options: ReadOptions) -> Source:
    packages = {kind.__module__.partition(".")[0] for kind in type(model).__mro__}
    if packages & {"keras", "tf_keras"}:
        return keras_models.read_model(model, options)
    if "torch" in packages:
        return torch_models.read_module(model, options)
    if "sklearn" in packages:
        return estimators.read_estimator(model, options)
    raise InvalidInput(
        f"a {type(model).__name__} is not a Keras model, a torch module or a scikit-learn estimator; "
        "weights alone do not say what the network is"
    )


def _read_keras(path: Path, options: ReadOptions) -> Source:
    import h5py

    is_json = path.suffix.lower() == ".json"
    weights = options.weights or (None if is_json else path)
    if weights is None:
        raise InvalidSettings(f"{path.name} holds only the architecture; give its weights with --weights")
    with h5py.File(weights if is_json else path, "r") as file:
        stored = {key: v.decode() if isinstance(v, bytes) else v for key, v in file.attrs.items()}
    text = path.read_text(encoding="utf-8-sig") if is_json else stored.get("model_config")
    if text is None:
        raise InvalidSettings(f"{path.name} holds only weights; convert the model's JSON, with --weights {path}")
    config = json.loads(text)
    version = str(config.get("keras_version") or stored.get("keras_version") or "")
    if version.startswith("1.") or (not version and '"dtype"' not in text):
        return keras1.read_keras1(config, weights, options)
    theano = (config.get("backend") or stored.get("backend")) == "theano"
    return keras_models.read_config(config, weights, version, theano, options)
