"""What `segment` does for one image: its calls, and its files."""

from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tileloom.client.cli.batches import check_version
from tileloom.client.cli.terminal import window_progress
from tileloom.client.clients import Client
from tileloom.client.datasets.cases import paths_of
from tileloom.client.datasets.inputs import OVERLAY
from tileloom.client.datasets.outputs import MaskFolder
from tileloom.client.example import Example
from tileloom.client.inputs import Series
from tileloom.client.large.settings import WindowSettings
from tileloom.client.results import ModelInfo
from tileloom.core.io.rasters.opening import needing_slides_extra, raster_pixels
from tileloom.core.io.writers import VOLUME_SUFFIXES
from tileloom.core.limits import Limits
from tileloom.wire.errors import InvalidInput
from tileloom.wire.settings import Tiling

_SMALL_PIXELS = 2048**2
"""Maps up to this size are run several at a time, as pictures are."""


@dataclass(frozen=True)
class Extras:
    """Which files to write beside the mask."""

    probabilities: bool
    overlay: bool
    outlines: bool

    @property
    def suffixes(self) -> dict[str, str]:
        every = {"probabilities": ".npy", "overlay": OVERLAY, "outlines": ".geojson"}
        return {kind: suffix for kind, suffix in every.items() if getattr(self, kind)}


@dataclass
class MaskWriter:
    client: Client
    info: ModelInfo
    examples: dict[str, Example]
    """By the stem of their outputs."""
    folder: MaskFolder
    tiling: Tiling
    windows: WindowSettings
    options: dict[str, Any]
    extras: Extras

    def __post_init__(self) -> None:
        limits, any_tiff = Limits.from_environment(), self.windows.given or self.extras.outlines
        images = {stem: e.image for stem, e in self.examples.items() if isinstance(e.image, Path)}
        sizes = {stem: raster_pixels(path, limits, any_tiff, bool(self.info.mpp)) for stem, path in images.items()}
        self._rasters = {stem: size for stem, size in sizes.items() if size}
        self.large = dict.fromkeys(stem for stem, pixels in self._rasters.items() if pixels > _SMALL_PIXELS)
        """The stems of the images to run one by one."""
        wanted = {stem: (self._likely_suffix(stem), *self.extras.suffixes.values()) for stem in self.examples}
        self.folder.check([self.folder.path(stem, suffix) for stem, suffixes in wanted.items() for suffix in suffixes])

    @staticmethod
    def inputs(example: Example) -> list[Path]:
        return paths_of((example.image, example.region))

    def _likely_suffix(self, stem: str) -> str:
        """Of the mask, so that a file in its way is found before the work. Only the reply tells for sure."""
        image = self.examples[stem].image
        if isinstance(image, Series) or paths_of(image)[0].name.lower().endswith(VOLUME_SUFFIXES):
            return ".nii.gz"
        is_tiff = stem in self._rasters or len(self.info.input_shape) > 3 or self.info.task == "segment-multilabel"
        return ".tif" if is_tiff else ".png"

    def write(self, stems: list[str]) -> list[dict[str, Any]]:
        """The one image's row of the result."""
        (stem,), example = stems, self.examples[stems[0]]
        if example.error or example.image is None:
            raise InvalidInput(example.error)
        suffix, tiles = self._in_windows(stem) if stem in self._rasters else self._whole(stem, example.image)
        paths = {
            kind: str(self.folder.path(stem, end)) for kind, end in ({"mask": suffix} | self.extras.suffixes).items()
        }
        return [{"item": example.describe(0), **paths, "tiles": tiles}]

    def _whole(self, stem: str, image: Any) -> tuple[str, int]:
        self.windows.refuse_for_picture()
        if self.extras.outlines:
            raise InvalidInput("--outlines is for slides and TIFF files, and this is neither")
        options: dict[str, Any] = self.options | vars(self.tiling) | {"probabilities": self.extras.probabilities}
        result = self.client.segment(self.info.name, image, region=self.examples[stem].region, **options)
        check_version(self.info.version, [result])
        with self.folder.writing(stem) as stage:
            stage(result.suffix).write_bytes(result.encode())
            if result.probabilities is not None:
                np.save(stage(".npy"), result.probabilities)
            if self.extras.overlay:
                stage(OVERLAY).write_bytes(result.overlay(image))
        return result.suffix, result.tiles

    def _in_windows(self, stem: str) -> tuple[str, int]:
        with needing_slides_extra():
            from tileloom.client.large.image import LargeImage
            from tileloom.client.large.segmenting import segment_windows
        example, extras, out = self.examples[stem], self.extras, self.folder.path(stem, ".tif")
        with ExitStack() as stack:
            image = stack.enter_context(
                closing(LargeImage(Path(str(example.image)), self.info, self.windows, example.region))
            )
            progress = stack.enter_context(window_progress(image.path.name)) if stem in self.large else None
            wanted: dict[str, Any] = {
                "probabilities": extras.probabilities,
                "outlines": extras.outlines,
                "progress": progress,
            }
            mask = stack.enter_context(
                segment_windows(self.client, self.info, image, out, self.tiling, self.options, **wanted)
            )
            with self.folder.writing(stem) as stage:
                mask.write(stage(".tif"))
                if extras.overlay:
                    mask.write_overlay(stage(OVERLAY))
                if extras.outlines:
                    mask.write_outlines(stage(".geojson"))
                if extras.probabilities:
                    mask.write_probabilities(stage(".npy"))
        return ".tif", mask.tiles
