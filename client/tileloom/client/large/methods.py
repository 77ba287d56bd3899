"""`Client.segment_large` and `Client.evaluate_large`. They load the readers of slides and maps only when called."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tileloom.client.example import Example
from tileloom.client.large.settings import WindowSettings, whole_mask_option
from tileloom.client.report.result import Report
from tileloom.client.results import ModelInfo
from tileloom.core.io.rasters.opening import is_raster, needing_slides_extra
from tileloom.core.limits import Limits
from tileloom.core.outputs import check_not_inputs, check_replaceable, writing
from tileloom.wire.errors import InvalidSettings, NotFound, listing
from tileloom.wire.settings import Tiling

if TYPE_CHECKING:
    from tileloom.client.clients import Client
    from tileloom.client.large.evaluating import LargeEvaluation

File = str | os.PathLike[str]


@dataclass(frozen=True)
class LargeSegmentation:
    model: str
    version: str
    labels: tuple[str, ...]
    tiles: int
    path: Path
    size: tuple[int, int]
    """The mask's height and width."""
    mpp: float | None
    """The width of the mask's pixels, in micrometres or metres, if it is known."""


def _take(options: dict[str, Any], settings: type) -> dict[str, Any]:
    return {field.name: options.pop(field.name) for field in fields(settings) if field.name in options}


def _describe(client: "Client", model: str) -> ModelInfo:
    served = {info.name: info for info in client.models()}
    if model not in served:
        raise NotFound(f"there is no model {model!r}; the server has {listing(served) or 'none'}")
    return served[model]


def segment_large(
    client: "Client",
    model: str,
    image: File,
    out: File,
    *,
    region: Any = None,
    threshold: float | None = None,
    probabilities: File | None = None,
    outlines: File | None = None,
    force: bool = False,
    progress: Callable[[int, int], None] | None = None,
    **options: Any,
) -> LargeSegmentation:
    """Segment a slide or a map window by window, and write its mask to `out` as a tiled TIFF.

    `probabilities` and `outlines` name a .npy and a GeoJSON file to write too. `progress` gets the windows done and
    their total. The other options are mpp, source_mpp, downsample, tissue and window, and the tiling of `segment`.
    A call that was interrupted goes on from where it stopped.
    """
    with needing_slides_extra():
        from tileloom.client.large.image import LargeImage
        from tileloom.client.large.segmenting import segment_windows

    settings, tiling = WindowSettings(**_take(options, WindowSettings)), Tiling(**_take(options, Tiling))
    for name in options.keys() - {"min_size", "largest"}:
        raise InvalidSettings(f"segment_large has no option {name!r}; see help(Client.segment_large)")
    info, out = _describe(client, model), Path(out)
    outputs = [Path(path) for path in (out, probabilities, outlines) if path]
    check_not_inputs([Path(path) for path in (image, region) if isinstance(path, str | os.PathLike)], outputs)
    check_replaceable(outputs, force)
    options |= {"threshold": threshold}
    wanted: dict[str, Any] = {"probabilities": bool(probabilities), "outlines": bool(outlines), "progress": progress}
    with (
        closing(LargeImage(Path(image), info, settings, region)) as opened,
        segment_windows(client, info, opened, out, tiling, options, **wanted) as mask,
        writing(out.parent) as stage,
    ):
        mask.write(stage(out))
        if outlines:
            mask.write_outlines(stage(Path(outlines)))
        if probabilities:
            mask.write_probabilities(stage(Path(probabilities)))
    mpp = opened.spacing[1] if opened.spacing else None
    return LargeSegmentation(info.name, info.version, info.labels, mask.tiles, out, opened.size, mpp)


@contextmanager
def in_windows(
    info: ModelInfo, examples: Sequence[Example], settings: WindowSettings, options: dict[str, Any]
) -> Iterator["LargeEvaluation | None"]:
    """The windows of the slides and maps among the examples; None if there are none. `options` are `evaluate`'s."""
    limits = Limits.from_environment()
    paths = (Path(example.image) for example in examples if isinstance(example.image, str | Path))
    if not settings.given and not (
        info.task.startswith("segment") and any(is_raster(p, limits, has_mpp=bool(info.mpp)) for p in paths)
    ):
        yield None
        return
    with needing_slides_extra():
        from tileloom.client.datasets.mask_classes import MaskClasses
        from tileloom.client.large.evaluating import LargeEvaluation
    classes = MaskClasses(options.get("labels") or info.labels, overlapping=info.task != "segment")
    tiling = Tiling(**_take(dict(options), Tiling))
    with closing(LargeEvaluation(info, examples, settings, tiling, classes, whole_mask_option(options))) as large:
        yield large


def evaluate_large(client: "Client", model: str, examples: Iterable[Example], **options: Any) -> Report:
    """`evaluate`, for examples whose images are slides or maps. Their truth and regions may be rasters or GeoJSON.

    It also takes mpp, source_mpp, downsample, tissue and window.
    """
    settings, examples = WindowSettings(**_take(options, WindowSettings)), list(examples)
    with in_windows(_describe(client, model), examples, settings, options) as large:
        if not large:
            return client.evaluate(model, examples, **options)
        callbacks = [large.collect, *filter(None, [options.get("on_item")])]
        options |= vars(large.tiling) | {"on_item": lambda row: [callback(row) for callback in callbacks]}
        return large.finish(client.evaluate(model, large.examples, **options))
