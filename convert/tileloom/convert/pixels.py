"""Plain pixels as features: a generated model that only flattens."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tileloom.convert.conversion import split_steps
from tileloom.convert.readers.source import OPSET
from tileloom.core.io.decode import LazyImage
from tileloom.core.limits import Limits
from tileloom.core.model.builder import Builder
from tileloom.core.model.folder import write_model
from tileloom.core.model.manifest import Manifest, build_manifest
from tileloom.core.transforms.preprocess import fixed_size, parse_steps
from tileloom.core.types import Array
from tileloom.wire.errors import InvalidInput, attempt

_SAMPLE = 64
_USUAL_SIZE = (64, 64)
_MOST_PIXELS = 128 * 128


def _look_at(path: Path) -> Array:
    try:
        return LazyImage(path.read_bytes(), Limits.from_environment()).decode(None).values
    except OSError as error:
        raise InvalidInput(str(error)) from None


def write_pixel_model(folder: Path, images: Sequence[Path], preprocess: str | None) -> Manifest:
    """Unless the steps say otherwise, small pictures of one size keep it, and grey ones stay grey."""
    steps = [step for step in split_steps(preprocess or "rescale") if step != "flatten"] or ["none"]
    parsed = parse_steps(steps)
    sizes, grey = set(), True
    for index in np.unique(np.linspace(0, len(images) - 1, _SAMPLE).astype(int)):
        pixels = attempt(_look_at, images[index])
        if isinstance(pixels, np.ndarray):
            sizes.add(pixels.shape[:2])
            grey &= bool((pixels == pixels[..., :1]).all())
    names = {step.name for step in parsed}
    channels = 1 if "gray" in names or (grey and "rgb" not in names and all(s.channels == 1 for s in parsed)) else 3
    own = sizes.pop() if len(sizes) == 1 else None
    height, width = fixed_size(parsed) or (own if own and own[0] * own[1] <= _MOST_PIXELS else _USUAL_SIZE)
    builder = Builder()
    output = builder.add("Flatten", "image")
    manifest = build_manifest(
        {
            "task": "embed",
            "preprocess": steps,
            "input": {"name": "image", "layout": "NHWC", "channels": channels, "size": (height, width)},
            "output": {"name": output, "layout": "NC", "kind": "features", "channels": height * width * channels},
        }
    )
    graph = builder.model("image", ("N", height, width, channels), output, OPSET)
    write_model(folder, manifest, graph)
    return manifest
