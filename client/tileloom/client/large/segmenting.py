"""Segmenting a slide or a map: windows in flight, their masks kept in a journal, and the files made from those."""

import io
import math
import shutil
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tileloom.client.journal import Journal, file_key, open_journal
from tileloom.client.large.image import LargeImage, WindowPlan, as_bitmap
from tileloom.client.large.settings import whole_mask_option
from tileloom.client.results import ModelInfo
from tileloom.core.heap import trim_heap
from tileloom.core.io import render
from tileloom.core.io.rasters.base import Box
from tileloom.core.io.rasters.pyramid import TILE, Place, Pyramid, cut_tiles, level_sizes
from tileloom.core.types import Array, Geometry
from tileloom.wire.errors import InvalidSettings, LimitExceeded, Unavailable
from tileloom.wire.settings import Tiling

if TYPE_CHECKING:
    from tileloom.client.clients import Client

Progress = Callable[[int, int], None]
"""Gets the number of windows that are done, and their total."""

_OVERLAY_SIDE = 2048
_WINDOWS_FOR_A_SERVER = 2
"""One runs while the other is read, sent or compressed."""


class _ScoreFile:
    """A .npy file of (height, width, classes), filled window by window."""

    def __init__(self, path: Path, shape: tuple[int, ...]) -> None:
        self.path, self._shape, header = path, shape, io.BytesIO()
        np.lib.format.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": shape})
        self._start = header.tell()
        path.touch()
        with path.open("r+b") as file:
            file.write(header.getvalue())
            file.truncate(self._start + 4 * math.prod(shape))

    def write(self, box: Box, scores: Array) -> None:
        with self.path.open("r+b") as file:
            for row, values in enumerate(scores, box.top):
                file.seek(self._start + 4 * (row * self._shape[1] + box.left) * self._shape[2])
                file.write(values.astype("<f4").tobytes())


@dataclass(frozen=True)
class LargeMask:
    """A finished mask, whose tiles lie in the journal."""

    image: LargeImage
    labels: tuple[str, ...]
    pyramid: Pyramid
    tiles: int
    scores: _ScoreFile | None

    def write(self, path: Path) -> None:
        raster = self.image.raster
        place = raster.georeference and raster.georeference.scaled(*self.image.factors)
        self.pyramid.write(
            path, render.class_colours(max(len(self.labels), 2)), None if place else self.image.spacing, place
        )

    def write_probabilities(self, path: Path) -> None:
        assert self.scores
        shutil.copymode(path, self.scores.path)
        shutil.move(self.scores.path, path)

    def write_outlines(self, path: Path) -> None:
        from tileloom.core.io.rasters.polygons import write_outlines

        image = self.image
        write_outlines(path, self.pyramid.read, image.size, self.labels, image.factors, image.raster.georeference)

    def write_overlay(self, path: Path) -> None:
        pixels = self.image.thumbnail(_OVERLAY_SIDE)
        ids = self.pyramid.sample(pixels.shape[:2])
        ids = ids if ids.ndim == 2 else (ids * np.arange(1, ids.shape[2] + 1)).max(axis=2).astype(np.uint8)
        path.write_bytes(render.overlay(pixels, ids, Geometry()))


def _in_flight(work: Callable[[int], Any], numbers: list[int], threads: int) -> Iterator[tuple[int, Any]]:
    """Results as they finish, with only so many under way."""
    waiting, pool = iter(numbers), ThreadPoolExecutor(threads)
    running: dict[Future[Any], int] = {}
    try:
        while True:
            running |= {pool.submit(work, number): number for number in islice(waiting, threads - len(running))}
            if not running:
                return
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                yield running.pop(future), future.result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


class _Windows:
    def __init__(
        self, client: "Client", info: ModelInfo, image: LargeImage, plan: WindowPlan, options: dict[str, Any]
    ) -> None:
        self._client, self._info, self._image, self._plan = client, info, image, plan
        self._options: dict[str, Any] = options | vars(plan.tiling) | {"preprocess": plan.steps}
        alone = len(plan.windows) == 1
        self.levels = len(level_sizes(image.size)) if alone else math.gcd(plan.side // TILE, 2**16).bit_length()
        """How many levels of overviews a window has whole tiles of."""

    def run(self, number: int, scores: _ScoreFile | None) -> tuple[int, dict[Place, bytes]]:
        """How many tiles the model ran, and the mask as compressed tiles."""
        core, outer = self._plan.windows[number]
        window = self._image.window(core, outer, mark_core=not self._plan.tight)
        if window is None:
            if scores:
                background = np.arange(len(self._info.labels)) == (0 if self._info.task == "segment" else -1)
                scores.write(core, np.broadcast_to(background, (*core.size, len(background))))
            return 0, {}
        pixels, region = window[0], None if window[1] is None else as_bitmap(window[1])
        del window
        try:
            result = self._client.segment(
                self._info.name, pixels, region=region, probabilities=bool(scores), **self._options
            )
        except LimitExceeded as error:
            raise LimitExceeded(f"{error}. A smaller --window, such as 1024, also asks less of it") from None
        del pixels, region  # Decoding the mask takes as much memory.
        if result.version != self._info.version:
            raise Unavailable(f"the model changed from version {self._info.version} during the run; run it again")
        if scores and result.probabilities is not None:
            scores.write(core, result.probabilities[core.within(outer)])
        return result.tiles, cut_tiles(result.mask[core.within(outer)], core.top, core.left, self.levels)


def _key(place: Place) -> bytes:
    return b"%d/%d/%d" % place


@contextmanager
def segment_windows(
    client: "Client",
    info: ModelInfo,
    image: LargeImage,
    out: Path,
    tiling: Tiling,
    options: dict[str, Any],
    *,
    probabilities: bool = False,
    outlines: bool = False,
    progress: Progress | None = None,
) -> Iterator[LargeMask]:
    """Run every window that an earlier run for this output has not. Write the mask's files within the block.

    `options` are those of `Client.segment`, other than the tiling.
    """
    multilabel = info.task == "segment-multilabel"
    if outlines and multilabel:
        raise InvalidSettings("--outlines needs one class for each pixel, and this model's classes overlap")
    plan = image.plan(tiling, probabilities, whole_mask_option(options))
    windows, total = _Windows(client, info, image, plan, options), len(plan.windows)
    spool = out.with_name(f".{out.stem}.npy.resume")
    signature = (file_key(image.sources), image.settings, info, tiling, options, probabilities, plan.side)
    with ExitStack() as stack:
        journal = stack.enter_context(open_journal(out, signature) if total > 1 else closing(Journal.in_memory()))
        assert journal
        known = {} if probabilities and not spool.exists() else {n: journal.get(b"%d" % n) for n in range(total)}
        done = {number: int(tiles) for number, tiles in known.items() if tiles is not None}
        out.parent.mkdir(parents=True, exist_ok=True)
        scores = _ScoreFile(spool, (*image.size, len(info.labels))) if probabilities else None
        stack.callback(lambda: None if done and total > 1 and scores else spool.unlink(missing_ok=True))
        left = [number for number in range(total) if number not in done]
        for number, (tiles, parts) in _in_flight(
            lambda n: windows.run(n, scores), left, _WINDOWS_FOR_A_SERVER * client.parallel
        ):
            for place, data in parts.items():
                journal.put(_key(place), data)
            journal.put(b"%d" % number, b"%d" % tiles)
            done[number] = tiles
            trim_heap()  # Or what each thread has freed would add up over a long run.
            if progress:
                progress(len(done), total)
        shape = (*image.size, len(info.labels)) if multilabel else image.size
        pyramid = Pyramid(shape, lambda place: journal.get(_key(place)), windows.levels)
        yield LargeMask(image, info.labels, pyramid, sum(done.values()), scores)
