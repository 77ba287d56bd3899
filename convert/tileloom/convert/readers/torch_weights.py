"""Files of torch weights: reading them without running their code, and finding a network's among what they hold."""

import pickle
import zipfile
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from tileloom.convert.readers.source import ReadOptions, import_extra, import_torch
from tileloom.wire.errors import InvalidInput, InvalidSettings, listing

Weights = dict[str, Any]
_REBUILDERS = ("_rebuild_tensor", "_rebuild_tensor_v2", "_rebuild_tensor_v3", "_rebuild_parameter")


class _Inert(dict[Any, Any]):
    """Stands in for every other class and function that a checkpoint names, such as its trainer's settings."""

    def __new__(cls, *arguments: Any, **keywords: Any) -> "_Inert":
        return super().__new__(cls)

    def _ignore(self, *arguments: Any, **keywords: Any) -> None:
        pass

    __init__ = __setstate__ = __call__ = append = extend = _ignore
    __hash__ = object.__hash__  # type: ignore[assignment]


class _TensorUnpickler(pickle.Unpickler):
    """Builds tensors and plain containers. torch's `weights_only` would refuse a whole file for one other object."""

    def find_class(self, module: str, name: str) -> Any:
        torch = import_torch()
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        if module == "torch._utils" and name in _REBUILDERS:
            return lambda *arguments: getattr(torch._utils, name)(*arguments)
        if module == "torch" and isinstance(vars(torch).get(name), torch.dtype):
            return vars(torch)[name]
        return _Inert


def is_torchscript(path: Path) -> bool:
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return any(name.endswith("/constants.pkl") for name in archive.namelist())


def load_checkpoint(path: Path) -> Any:
    """The file's tensors, numbers, texts and containers."""
    torch = import_torch()
    if path.suffix == ".safetensors":
        return import_extra("safetensors.torch", "torch").load_file(path)
    if is_torchscript(path):  # torch.load would pass it on to TorchScript's own loader.
        raise InvalidSettings(f"{path.name} is a TorchScript program; give it as the source, with --allow-code")
    restricted = SimpleNamespace(
        __name__="pickle", Unpickler=_TensorUnpickler, load=lambda file, **_: _TensorUnpickler(file).load()
    )
    return torch.load(path, map_location="cpu", pickle_module=restricted, weights_only=False)


def _tensors(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, import_torch().Tensor):
        yield name[:-1].replace("_orig_mod.", ""), value  # torch.compile adds that at any depth.
    elif isinstance(value, dict | list | tuple):
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _tensors(child, f"{name}{key}.")


def read_weights(path: Path) -> Weights:
    """Every tensor in a file, by its dotted path."""
    return dict(_tensors(load_checkpoint(path)))


def find_weights(module: Any, options: ReadOptions) -> Weights:
    """The tensors in `options.weights` under the one prefix that has all of the module's names."""
    assert options.weights
    file, stored = options.weights.name, read_weights(options.weights)
    if not stored:
        raise InvalidSettings(f"{file} holds no state_dict; if it is a whole module, give it as the source")
    aliases: dict[int, list[str]] = {}  # A file may hold a shared tensor under only one of its names.
    for name, tensor in module.state_dict(keep_vars=True).items():
        if not name.endswith("num_batches_tracked"):
            aliases.setdefault(id(tensor), []).append(name)
    needed = list(aliases.values())

    def missing(prefix: str) -> list[str]:
        return [names[0] for names in needed if all(prefix + name not in stored for name in names)]

    prefixes = {
        key.removesuffix(names[0]) for key in stored for names in needed[:1] + needed[-1:] if key.endswith(names[0])
    }
    if options.weights_prefix is not None:
        prefixes = {f"{options.weights_prefix.rstrip('.')}.".lstrip(".")}
    complete = sorted(prefix for prefix in prefixes if not missing(prefix))
    if not complete:
        lacking = missing(min(sorted(prefixes) or [""], key=lambda prefix: len(missing(prefix))))
        raise InvalidInput(
            f"{file} is not for this network: it lacks {listing(lacking, 4)}, and holds {listing(stored, 4)}"
        )
    if len(complete) > 1:
        choices = listing(prefix or "." for prefix in complete)
        raise InvalidSettings(
            f"{file} holds several copies of the network; choose with --weights-prefix from: {choices}"
        )
    return {key.removeprefix(complete[0]): tensor for key, tensor in stored.items() if key.startswith(complete[0])}


def load_weights(module: Any, weights: Mapping[str, Any], file: Path | None) -> None:
    """Tensors that the module has no place for are an error, since a deeper network's would otherwise fit."""
    own, name = module.state_dict(), file.name if file else "the file"
    parts = {key.partition(".")[0] for key in own}
    extra = [key for key in weights if key not in own and key.partition(".")[0] in parts]
    if extra := [key for key in extra if not key.endswith("num_batches_tracked")]:
        raise InvalidInput(f"{name} is not for this network, which has no place for {listing(extra, 4)}")
    for key, tensor in own.items():
        if key in weights and weights[key].shape != tensor.shape:
            raise InvalidInput(
                f"{name} is not for this network: its {key} has the shape {tuple(weights[key].shape)}, and the "
                f"network's {tuple(tensor.shape)}; check --args"
            )
    module.load_state_dict(weights, strict=False)
