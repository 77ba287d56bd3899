"""`score` for segmentation."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tileloom.client.scoring.arrays import as_array
from tileloom.core.decision import Rule
from tileloom.core.limits import Limits
from tileloom.core.metrics.classes import Classes
from tileloom.core.metrics.masks import MaskPair
from tileloom.core.metrics.reading import MaskReader, refuse_one_hot
from tileloom.core.metrics.report import ItemKey, Results, Row, plain
from tileloom.core.metrics.segmentation import THUMBNAIL_SIDE, MaskMetrics
from tileloom.core.metrics.tally import MaskTally
from tileloom.core.types import Array, Geometry, SpatialImage
from tileloom.wire.errors import InvalidInput
from tileloom.wire.settings import EvaluateSettings

_PICTURES = 8


def _as_mask(values: Any, multilabel: bool) -> Array:
    """Without a single channel, first or last, which would otherwise pass for a volume's only slice."""
    mask = as_array(values)
    if multilabel or mask.ndim < 3:
        return mask
    return mask[..., 0] if mask.shape[-1] == 1 else mask[0] if len(mask) == 1 else mask


def score_masks(
    y_true: Any, y_score: Any, keys: list[ItemKey], settings: EvaluateSettings, spacing: Sequence[float] | None
) -> tuple[Results, dict[int, Row], dict[int, dict[str, bytes]]]:
    multilabel = settings.task == "segment-multilabel"
    truths, predictions = list(y_true), list(y_score)
    first_truth, first = _as_mask(truths[0], multilabel), _as_mask(predictions[0], multilabel)
    refuse_one_hot(first_truth, multilabel)
    in_colour = first_truth.shape[2:] in ((3,), (4,)) and (spacing is None or len(spacing) != 3)
    axes = first_truth.ndim - (multilabel or in_colour)
    if axes not in (2, 3) or (spacing is not None and len(spacing) != axes):
        raise InvalidInput(
            f"the first item of y_true is {first_truth.shape}; give a list of masks, even of one, "
            "each with two or three spatial axes, and any spacing with as many"
        )
    if not settings.labels:
        size = first.shape[-1] if first.ndim > axes and (multilabel or first.dtype.kind == "f") else 2
        names = ("background", "foreground") if size <= 2 and not multilabel else tuple(map(str, range(size)))
        settings = replace(settings, labels=names)
    classes, geometry = (
        Classes.of(settings),
        Geometry((1.0,) * axes) if spacing is None else Geometry(tuple(spacing), "mm"),
    )
    reader, metrics = MaskReader(settings, classes, Limits.from_environment()), MaskMetrics(classes, settings)
    rule, tally = Rule.for_pixels(multilabel, len(classes), settings.threshold, None), MaskTally(metrics, settings)

    def read(index: int) -> MaskPair:
        truth, prediction = _as_mask(truths[index], multilabel), _as_mask(predictions[index], multilabel)
        try:
            if prediction.shape[:axes] != truth.shape[:axes]:
                raise InvalidInput(f"y_true is {truth.shape} and y_score {prediction.shape}; put any class axis last")
            placed = SpatialImage(truth, geometry)
            return reader.read_ready(placed, prediction, None, reader.open_ready(placed, prediction, False), rule)
        except InvalidInput as error:
            raise InvalidInput(f"item {index}: {error}") from None

    rows = {key.index: plain(tally.add(key, metrics.update(read(key.index)))) for key in keys}
    worst = sorted(rows, key=lambda index: 2 if rows[index]["mean_dice"] is None else rows[index]["mean_dice"])
    pictures = {index: metrics.draw(read(index), None, THUMBNAIL_SIDE) for index in worst[:_PICTURES]}
    return tally.report(rule.threshold), rows, pictures
