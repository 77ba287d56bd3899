"""What every reader takes and gives."""

import importlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import onnx

from tileloom.core.model.manifest import InputLayout
from tileloom.core.types import Array, Size
from tileloom.wire.errors import InvalidInput, InvalidSettings, listing
from tileloom.wire.settings import Task

OPSET = 18


@dataclass(frozen=True)
class ReadOptions:
    task: Task
    weights: Path | None = None
    input: str | None = None
    output: str | None = None
    allow_code: bool = False
    size: Size | None = None
    """The input size that the preprocessing or the tile implies."""
    gray: bool = False
    """Whether the preprocessing makes one channel."""

    def require_code_allowed(self, what: str) -> None:
        if not self.allow_code:
            raise InvalidInput(f"{what} can run any code on this machine; if you trust the file, add --allow-code")


@dataclass(frozen=True)
class Source:
    format: str
    graph: onnx.ModelProto
    """With one input. Its first output is the model's."""
    reference: Callable[[Array], Array]
    """The source model's own output for a batch of inputs."""
    layers: Mapping[str, str] = field(default_factory=dict)
    """The graph's tensor for each of the source's layers, in the source's axis order."""
    layout: InputLayout | None = None
    """Of an input of four axes, where the format says."""
    preprocess: Sequence[str] | None = None
    labels: Sequence[str] = ()


def choose(candidates: Mapping[str, object], wanted: str | None, role: str) -> str:
    """The wanted input or output, or the only one. `candidates` gives each name's shape."""
    if wanted in candidates:
        return str(wanted)
    if wanted is None and len(candidates) == 1:
        return next(iter(candidates))
    problem = f"has no {role} {wanted!r}" if wanted else f"has {len(candidates)} possible {role}s"
    shapes = listing((f"{name} {shape}" for name, shape in candidates.items()), 30)
    raise InvalidSettings(f"the model {problem}; choose with --{role} from: {shapes}")


def import_extra(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise InvalidSettings(
            f'this source needs {error.name}; install tileloom\'s `{extra}` extra: pip install ".[{extra}]"'
        ) from None
