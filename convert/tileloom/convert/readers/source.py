"""What every reader takes and gives."""

import importlib
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import onnx

from tileloom.core.model.manifest import InputLayout, OutputKind
from tileloom.core.tiling.plans import DEFAULT_TILE
from tileloom.core.types import Array, Shape
from tileloom.wire.errors import InvalidInput, InvalidSettings, listing
from tileloom.wire.settings import Task

OPSET = 18
TENSORFLOW_RESIZE = "linear:float"
"""What tf.image.resize, image_dataset_from_directory and Keras's Resizing layer do: no antialiasing, no rounding."""


def default_tile(axes: int) -> Shape:
    return DEFAULT_TILE if axes == 2 else (64, 64, 64)


@dataclass(frozen=True)
class ReadOptions:
    task: Task
    weights: Path | None = None
    input: str | None = None
    output: str | None = None
    allow_code: bool = False
    size: Shape | None = None
    """The input size that the preprocessing or the tile implies."""
    gray: bool = False
    """Whether the preprocessing makes one channel."""
    args: Mapping[str, Any] | Sequence[Any] | None = None
    """For the function or class that builds the network."""
    weights_prefix: str | None = None
    own_steps: bool = False
    """Whether the source's own preprocessing is to be used, since the user gave none."""

    def size_on(self, axes: int) -> Shape | None:
        """The input size for a network of so many spatial axes. One number stands for every side."""
        if not self.size:
            return default_tile(axes) if self.task.startswith("segment") else None
        if len(self.size) != axes and len(set(self.size)) > 1:
            raise InvalidSettings(f"the model takes {axes} spatial axes, and was given a size of {len(self.size)}")
        return self.size if len(self.size) == axes else self.size[:1] * axes

    def require_code_allowed(self, what: str) -> None:
        if not self.allow_code:
            raise InvalidInput(f"{what} can run any code on this machine; if you trust the file, add --allow-code")


@dataclass(frozen=True)
class Source:
    format: str
    graph: onnx.ModelProto
    """With one input. Its first output is the model's."""
    reference: Callable[[Array], Array]
    """The source model's own output for a batch of one input."""
    layers: Mapping[str, str] = field(default_factory=dict)
    """The graph's tensor for each of the source's layers, in the source's axis order."""
    layout: InputLayout | None = None
    """NCHW or NHWC, where the format says whether channels come first. The same goes for volumes."""
    preprocess: Sequence[str] | None = None
    labels: Sequence[str] = ()
    pipeline: Callable[[Any], Array] | None = None
    """The source's own way from a Pillow image to an input, which `preprocess` stands for."""
    resize: str = "bilinear"
    """The method that its framework usually resizes with."""
    kind: OutputKind | None = None
    """What its library promises of the output."""
    size: Shape | None = None
    """The input size that it was read at."""
    tables: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """What it knows of the manifest's tables `tiling` and `output`."""


def choose(candidates: Mapping[str, object], wanted: str | None, role: str) -> str:
    """The wanted input or output, or the only one. `candidates` gives each name's shape."""
    if wanted in candidates:
        return str(wanted)
    if wanted is None and len(candidates) == 1:
        return next(iter(candidates))
    problem = f"has no {role} {wanted!r}" if wanted else f"has {len(candidates)} possible {role}s"
    shapes = listing((f"{name} {shape}" for name, shape in candidates.items()), 30)
    raise InvalidSettings(f"the model {problem}; choose with --{role} from: {shapes}")


def normalize_step(mean: Iterable[float], std: Iterable[float]) -> str:
    return "normalize=" + ":".join("/".join(f"{value + 0:.6g}" for value in values) for values in (mean, std))


def import_torch() -> Any:
    if "tensorflow" in sys.modules:
        # Each bundles LLVM, and importing triton after TensorFlow crashes the process. Export does not need it.
        sys.modules.setdefault("triton", None)  # type: ignore[arg-type]
    return import_extra("torch", "torch")


def import_extra(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if extra == "convert" and module != "skl2onnx" and sys.version_info >= (3, 14):
            raise InvalidSettings(
                "this source needs TensorFlow, which runs on Python 3.11 to 3.13; convert it there, "
                "and serve the model folder with any Python"
            ) from None
        raise InvalidSettings(
            f'this source needs {error.name}; install tileloom\'s `{extra}` extra: pip install ".[{extra}]"'
        ) from None
