"""Scoring slides and maps: each is one item, made of windows that are read as they are sent."""

import io
import threading
from collections.abc import Collection, Iterable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from tileloom.client.datasets.mask_classes import MaskClasses
from tileloom.client.example import Example
from tileloom.client.large.image import LargeImage, as_bitmap
from tileloom.client.large.masks import thumbnail_size
from tileloom.client.large.settings import WindowSettings
from tileloom.client.report.result import Report
from tileloom.client.report.thumbnail import Thumbnail
from tileloom.client.results import ModelInfo
from tileloom.core.io import render
from tileloom.core.io.files import decoding
from tileloom.core.io.rasters.base import Box
from tileloom.core.io.rasters.opening import is_raster
from tileloom.core.io.rasters.scaling import Scaled
from tileloom.core.limits import Limits
from tileloom.wire.errors import InvalidInput, LimitExceeded
from tileloom.wire.settings import Tiling

_OVERVIEW_SIDE = 768
_NOT_SCORED = (60, 60, 60)


@dataclass(frozen=True)
class _Later:
    """A part of a window, which is read when it is sent."""

    load: Any


@dataclass(frozen=True)
class _Window:
    whole: int
    """The position of its slide among the examples."""
    core: Box
    outer: Box


def _inside(core: slice, length: int, pixels: int) -> tuple[int, int]:
    """The first and the end of a thumbnail's pixels that show the core and none of its context. At least one."""
    first = min(-(-core.start * pixels // length), pixels - 1)
    return first, max(core.stop * pixels // length, first + 1)


class LargeEvaluation:
    """Replaces each slide or map among some examples by its windows. Only one is open at any time."""

    def __init__(
        self,
        info: ModelInfo,
        examples: Iterable[Example],
        settings: WindowSettings,
        tiling: Tiling,
        classes: MaskClasses,
        needs_whole: str | None,
    ) -> None:
        """`needs_whole` names an option that cannot be done in windows, if one was given."""
        self._info, self._settings, self._classes = info, settings, classes
        self._given, self._limits = list(examples), Limits.from_environment()
        self._open: tuple[int, LargeImage, Scaled] | None = None
        self._read: tuple[_Window, dict[str, Any]] | None = None
        self._lock = threading.Lock()
        self._windows: dict[str, _Window] = {}
        self._overviews: dict[int, dict[str, Image.Image]] = {}
        self._sizes: dict[int, tuple[int, int]] = {}
        self.tiling = tiling
        self.examples: list[Example] = []
        for position, example in enumerate(self._given):
            try:
                self.examples += self._expand(position, example, tiling, needs_whole)
            except (InvalidInput, LimitExceeded) as error:
                self.examples.append(replace(example, error=str(error)))

    def close(self) -> None:
        if self._open:
            self._open[1].close()
        self._open = self._read = None

    def _opened(self, position: int) -> tuple[LargeImage, Scaled]:
        if not self._open or self._open[0] != position:
            self.close()
            example = self._given[position]
            with ExitStack() as stack:
                image = stack.enter_context(
                    closing(LargeImage(Path(str(example.image)), self._info, self._settings, example.region))
                )
                truth = image.open_mask(
                    example.truth, "truth mask", partial(self._class_ids, Path(str(example.truth)[:200]))
                )
                stack.pop_all()
            self._open = position, image, truth
        return self._open[1:]

    def _class_ids(self, source: Path, names: Collection[str]) -> dict[str, int]:
        return self._classes.ids_of({name: name for name in names}, source)

    def _expand(self, position: int, example: Example, tiling: Tiling, needs_whole: str | None) -> Sequence[Example]:
        if example.error or example.truth is None:
            return [example]
        if not isinstance(example.image, str | Path) or not is_raster(
            Path(example.image), self._limits, self._settings.given, bool(self._info.mpp)
        ):
            self._settings.refuse_for_picture()
            return [example]
        image, _ = self._opened(position)
        name, plan = example.describe(position), image.plan(tiling, False, needs_whole, in_parts=False)
        if len(plan.windows) == 1:
            return [self._example(example, _Window(position, *plan.windows[0]), name=name, preprocess=plan.steps)]
        self.tiling, self._sizes[position] = plan.tiling, image.size
        windows = [_Window(position, core, outer) for core, outer in plan.windows]
        inside = [window for window in windows if (region := image.region(window.core)) is None or region.any()]
        named = {f"{name}, at x {w.core.left}, y {w.core.top}": w for w in inside or windows[:1]}
        self._windows |= named
        return [self._example(example, w, name=part, part_of=name, preprocess=plan.steps) for part, w in named.items()]

    def _example(self, example: Example, window: _Window, **fields: Any) -> Example:
        later: dict[str, Any] = {
            role: _Later(partial(self._load, window, role)) for role in ("image", "truth", "region")
        }
        return replace(example, **later, **fields)

    def _load(self, window: _Window, role: str) -> Any:
        with self._lock:
            if not self._read or self._read[0] != window or role not in self._read[1]:
                self._read = None
                self._read = window, self._read_window(window)
            return self._read[1].pop(role)

    def _read_window(self, window: _Window) -> dict[str, Any]:
        image, truth = self._opened(window.whole)
        found = image.window(window.core, window.outer)
        outer = window.outer if found else Box(*window.core[:2], window.core.top + 1, window.core.left + 1)
        pixels, region = found or (image.read(outer).values, np.zeros((1, 1), bool))
        with decoding("truth mask", self._limits):
            values, labelled = truth.read(outer)
        region = np.ones(outer.size, bool) if region is None else region
        mask: Any = values[..., 0] if values.shape[2] == 1 else values
        if labelled is not None and values[~labelled].any():  # A nodata value of 0 is also the background's id.
            region, mask = region & labelled, np.where(labelled[..., None], values, 0)
        if truth.raster.palette is not None and values.dtype == np.uint8:
            mask = Image.fromarray(np.asarray(mask).reshape(outer.size))
            mask.putpalette(truth.raster.palette.tobytes())
        return {"image": pixels, "truth": mask, "region": as_bitmap(region)}

    def collect(self, row: dict[str, Any]) -> None:
        """Lay a window's thumbnails in their place on its slide's."""
        window = self._windows.get(row["item"])
        if not window or not row.get("panels"):
            return
        (height, width), (rows, columns) = (
            self._sizes[window.whole],
            thumbnail_size(self._sizes[window.whole], _OVERVIEW_SIDE),
        )
        core, outer = window.core, window.outer
        left, right = (round(edge * columns / width) for edge in (core.left, core.right))
        top, bottom = (round(edge * rows / height) for edge in (core.top, core.bottom))
        for name in {"truth", "prediction", "errors"} & row["panels"].keys() if right > left and bottom > top else ():
            panel = Image.open(io.BytesIO(row["panels"][name])).convert("RGB")
            ys, xs = map(_inside, core.within(outer), outer.size, panel.size[::-1])
            panels = self._overviews.setdefault(window.whole, {})
            if name not in panels:
                panels[name] = Image.new("RGB", (columns, rows), _NOT_SCORED)
            cropped = panel.crop((xs[0], ys[0], xs[1], ys[1]))
            panels[name].paste(cropped.resize((right - left, bottom - top), Image.Resampling.BOX), (left, top))

    def finish(self, report: Report) -> Report:
        """Put an overview of each of the worst slides before the worst windows."""
        rows = {row["item"]: row for row in report.data["per_item"]}
        scored = [(rows[name], at) for at in self._overviews if (name := self._given[at].describe(at)) in rows]
        overviews = []
        for row, position in sorted(scored, key=lambda found: found[0]["f1"] or 0)[: len(report.pictures)]:
            panels = {"image": render.thumbnail(self._opened(position)[0].thumbnail(_OVERVIEW_SIDE), _OVERVIEW_SIDE)}
            for name, panel in self._overviews[position].items():
                panel.save(buffer := io.BytesIO(), "PNG")
                panels[name] = buffer.getvalue()
            overviews.append(Thumbnail(row, panels))
        report.pictures[:0] = overviews
        chosen = vars(self._settings) | {
            "mpp": None if self._settings.downsample else self._settings.mpp or self._info.mpp
        }
        report.data["settings"] |= {name: value for name, value in chosen.items() if value and name != "window"}
        return report
