"""Checking a conversion from image files on, since a graph can match its source while its pixels do not."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from PIL import Image, ImageOps

from tileloom.convert.graph import Runner
from tileloom.convert.parity import noise_image, one_by_one
from tileloom.convert.readers.source import Source
from tileloom.core.io.decode import LazyImage
from tileloom.core.limits import Limits
from tileloom.core.model.manifest import Manifest
from tileloom.core.model.tensors import activate, to_input
from tileloom.core.transforms.resizing import resize
from tileloom.core.types import Array, Shape
from tileloom.wire.errors import InvalidInput, InvalidSettings

_SIZES = ((333, 500), (481, 362), (97, 120))
"""Odd sides in both orientations show how a crop rounds, and a small image how a resize enlarges."""
_MOST_SCORE_DIFFERENCE = 0.01
_MOST_COSINE_DISTANCE = 1e-3
_MOST_PIXEL_DIFFERENCE = 0.5 / 255
"""On average, as a share of the input's range. Two libraries' resizes round differently, and that is all."""


@dataclass(frozen=True)
class FileCheck:
    images: int
    difference: float
    """The largest difference in a score, or for features the largest cosine distance."""
    own_pipeline: bool
    """Whether the source prepared the images itself. If not, it was given the converted model's pixels."""


def check_files(
    source: Source, model: onnx.ModelProto, manifest: Manifest, size: Shape, images: Sequence[Path]
) -> FileCheck | None:
    """On the user's images, or where the source has a pipeline and the user gave none, on generated ones."""
    if images and manifest.input.axes == 3:
        raise InvalidSettings("--check is for 2-D models; score a 3-D one with `tileloom evaluate`")
    if not images and not source.pipeline:
        return None
    runner, differences = Runner(model), []
    with tempfile.TemporaryDirectory() as scratch:
        for path in images or _generate(Path(scratch)):
            ours, theirs = _prepare(path, source, manifest, size)
            found, expected = runner.run_alone(ours, manifest.input.batch), one_by_one(source.reference, theirs)
            differences.append(_difference(found, expected, manifest))
            allowed = _MOST_COSINE_DISTANCE if manifest.task == "embed" else _MOST_SCORE_DIFFERENCE
            # Noise is no fair test of a network's scores, so generated images answer for their pixels alone.
            if images and not differences[-1] <= allowed:
                raise InvalidInput(
                    f"for {path} the converted model differs from its source by {differences[-1]:.3g}, "
                    f"where {allowed} is allowed"
                )
    return FileCheck(len(differences), max(differences), bool(source.pipeline))


def _generate(folder: Path) -> list[Path]:
    paths = [folder / f"generated-{height}x{width}.png" for height, width in _SIZES]
    for path, (height, width) in zip(paths, _SIZES, strict=True):
        Image.fromarray(noise_image(height, width, 3, 90)).save(path, compress_level=0)
    return paths


def _prepare(path: Path, source: Source, manifest: Manifest, size: Shape) -> tuple[Array, Array]:
    """The input that the manifest's steps make of a file, and the one that the source's pipeline makes."""
    try:
        pixels = manifest.preprocessor().read(LazyImage(path.read_bytes(), Limits.from_environment()))
    except InvalidInput as error:
        raise InvalidInput(f"{path}: {error}") from None
    if not source.pipeline:
        ours = to_input(resize(pixels, size)[None], manifest.input)
        return ours, ours
    ours = to_input(pixels[None], manifest.input)
    with Image.open(path) as image:
        theirs = source.pipeline(ImageOps.exif_transpose(image).convert("L" if pixels.shape[2] == 1 else "RGB"))[None]
    if ours.shape != theirs.shape or np.abs(ours - theirs).mean() > _MOST_PIXEL_DIFFERENCE * max(np.ptp(theirs), 1):
        raise InvalidInput(
            f"for {path.name} the steps {','.join(manifest.preprocess)} do not give the pixels that {source.format}'s "
            "own pipeline gives; state the steps with --preprocess"
        )
    return ours, theirs.astype(ours.dtype)


def _difference(found: Array, expected: Array, manifest: Manifest) -> float:
    if manifest.task == "embed":
        first, second = (values.ravel().astype(np.float64) for values in (found, expected))
        lengths = np.linalg.norm(first) * np.linalg.norm(second)
        return max(float(1 - first @ second / lengths), 0) if lengths else float((first != second).any())
    channels, last = manifest.output.channels, manifest.output.layout.endswith("C")
    first, second = (
        activate(values.reshape(-1, channels) if last else values.reshape(channels, -1).T, manifest)
        for values in (found, expected)
    )
    # Rounding may flip a pixel on a boundary, so a map answers for its mean.
    return float(np.abs(first - second).max(axis=1).mean())
