"""Reading an item's true mask, and its ready prediction."""

import math
from dataclasses import dataclass, replace

import numpy as np

from tileloom.core.decision import Rule
from tileloom.core.io.decode import open_image
from tileloom.core.io.files import decoding, describe
from tileloom.core.io.label_maps import parse_label_map
from tileloom.core.io.masks import Mask, read_mask
from tileloom.core.io.render import MOST_CLASSES
from tileloom.core.io.source import ImageSource
from tileloom.core.limits import Limits
from tileloom.core.metrics.classes import Classes
from tileloom.core.metrics.masks import MaskPair
from tileloom.core.metrics.validation import as_class_maps
from tileloom.core.types import Array, Geometry, ImageData, Shape, SpatialImage
from tileloom.wire.errors import InvalidInput, InvalidSettings, listing
from tileloom.wire.settings import EvaluateSettings


@dataclass(frozen=True)
class Headers:
    """Of an item with a ready prediction."""

    prediction: ImageSource
    cost: int
    """The bytes that reading both takes."""


def pair_masks(truth: Mask, region: Mask | None, predicted: Array, scores: Array | None, cut: bool = False) -> MaskPair:
    """`cut` says that the prediction had soft edges."""
    scored = region.ids.view(bool) if region else None
    if truth.ignored is not None:
        scored = ~truth.ignored if scored is None else scored & ~truth.ignored
    cut = cut or truth.cut or bool(region and region.cut)
    return MaskPair(truth.ids, predicted.view(truth.ids.dtype), scores, scored, truth.geometry, cut)


def _ignored_value(text: str, labels: tuple[str, ...]) -> int:
    if text in labels:
        return labels.index(text)
    if not text.removeprefix("-").isdecimal():
        raise InvalidSettings(f"cannot ignore {text!r}: give a mask value, or one of {listing(labels)}")
    return int(text)


def refuse_one_hot(truth: ImageData, multilabel: bool) -> None:
    """An array with a plane for each class would pass for a volume of as many slices, and give a wrong score."""
    values = truth.values if isinstance(truth, SpatialImage) and not truth.geometry.affine else truth
    if multilabel or not isinstance(values, np.ndarray) or values.ndim < 3:
        return
    for axis in (0, -1):
        planes = np.moveaxis(values, axis, 0)
        corner = np.array([plane.flat[0] for plane in planes])
        if len(planes) > 1 and corner.sum() == 1 and (planes.sum(axis=0, dtype=np.float32) == 1).all():
            raise InvalidInput(
                f"the truth mask {values.shape} is one-hot along its {'last' if axis else 'first'} axis; "
                "give class ids, as argmax over that axis does"
            )


class MaskReader:
    """Masks of overlapping classes have a channel for each, and their `ids` are bool (classes, *spatial)."""

    def __init__(self, settings: EvaluateSettings, classes: Classes, limits: Limits) -> None:
        self._classes, self._limits, self._thresholded = classes, limits, settings.threshold is not None
        self._ignore = [_ignored_value(text, classes.labels) for text in settings.ignore]
        self._map = parse_label_map(settings.label_map, classes.labels) if settings.label_map else None
        if len(classes) > MOST_CLASSES:
            raise InvalidSettings(f"a mask holds at most {MOST_CLASSES} classes; got {len(classes)} labels")
        if classes.multilabel and (self._map or any(value in range(max(2, len(classes))) for value in self._ignore)):
            raise InvalidSettings(
                "the truth of overlapping classes has a channel of 0 and 1 for each, so it takes no label map, "
                "and --ignore takes another value, such as 255"
            )

    def truth(self, data: ImageData, size: Shape, geometry: Geometry) -> Mask:
        """On the grid of the image or the prediction."""
        if self._classes.multilabel:
            return self._channels(data, "truth mask", size, geometry, self._ignore)
        classes = len(self._classes)
        return read_mask(data, "truth mask", classes, self._limits, size, self._ignore, self._map, geometry)

    def _channels(self, data: ImageData, what: str, size: Shape, geometry: Geometry, ignore: list[int]) -> Mask:
        planes = [data]
        if len(self._classes) > 1:
            source = open_image(data, what, self._limits, len(size))
            if source.channels != len(self._classes):
                raise InvalidInput(
                    f"the {what} has {source.channels} channels, but classes that overlap need one each, in this "
                    f"order: {listing(self._classes.labels)}; save it as a TIFF, NIfTI or .npy file"
                )
            planes = [SpatialImage(plane, source.geometry) for plane in np.moveaxis(self._read(source, what), -1, 0)]
        masks = [read_mask(plane, what, 2, self._limits, size, ignore, geometry=geometry) for plane in planes]
        ignored = [mask.ignored for mask in masks if mask.ignored is not None]
        ids = np.array([mask.ids for mask in masks], bool)
        return replace(masks[0], ids=ids, ignored=np.logical_or.reduce(ignored) if ignored else None)

    def _read(self, source: ImageSource, what: str) -> Array:
        with decoding(what, self._limits):
            return source.read()

    def open_ready(self, truth_data: ImageData, data: ImageData, has_region: bool) -> Headers:
        """The truth says whether the item is a volume, since a prediction's last axis may be its classes."""
        refuse_one_hot(truth_data, self._classes.multilabel)
        if self._classes.multilabel:
            axes = 3 if isinstance(truth_data, np.ndarray) and truth_data.ndim == 4 else 2
        else:
            axes = 2 if isinstance(truth_data, np.ndarray) and truth_data.shape[-1] <= 4 else 3
        truth = open_image(truth_data, "truth mask", self._limits, axes)
        prediction = open_image(data, "prediction", self._limits, len(truth.size))
        if truth.size != prediction.size and not (truth.geometry.affine and prediction.geometry.affine):
            raise InvalidInput(
                f"the truth mask is {describe(truth.size)}, but the prediction is {describe(prediction.size)}"
            )
        # A file is held as decoded and as an array; a region or a map of scores needs a copy to work on.
        per_pixel = sum(
            3 * s.channels if isinstance(d, bytes) else 1 for d, s in ((truth_data, truth), (data, prediction))
        )
        per_pixel += 6 * has_region + 8 * prediction.channels * self._may_hold_scores(data)
        return Headers(prediction, per_pixel * math.prod(prediction.size))

    def _may_hold_scores(self, data: ImageData) -> bool:
        values = data.values if isinstance(data, SpatialImage) else data
        return self._thresholded or (isinstance(values, np.ndarray) and values.dtype.kind == "f")

    def read_ready(
        self, truth: ImageData, data: ImageData, region: ImageData | None, headers: Headers, rule: Rule
    ) -> MaskPair:
        """On the prediction's grid, which is its image's."""
        size, geometry = headers.prediction.size, headers.prediction.geometry
        prediction = self._prediction(data, headers.prediction)
        true = self.truth(truth, size, geometry)
        inside = None if region is None else read_mask(region, "region", 2, self._limits, size, geometry=geometry)
        if isinstance(prediction, Mask):
            return pair_masks(true, inside, prediction.ids, None, prediction.cut)
        return pair_masks(true, inside, rule.mask(prediction), prediction)

    def _prediction(self, data: ImageData, source: ImageSource) -> Mask | Array:
        """A hard mask, or probabilities as (classes with scores, *spatial)."""
        classes = self._classes
        if self._may_hold_scores(data):
            scores = self._scores(self._read(source, "prediction"), source, isinstance(data, np.ndarray))
            if scores is not None:
                return scores
        try:
            if classes.multilabel:
                return self._channels(data, "prediction", source.size, source.geometry, [])
            return read_mask(data, "prediction", len(classes), self._limits, None, axes=len(source.size))
        except InvalidInput as error:
            # Only now is a file that is no mask looked at again, so that a mask is decoded once.
            values = self._read(open_image(data, "prediction", self._limits, len(source.size)), "prediction")
            if (scores := self._scores(values, source, False)) is None:
                raise
            if values.dtype.kind == "f":
                return scores
            raise InvalidInput(f"{error}. If its grey levels are probabilities, give --threshold 0.5") from None

    def _scores(self, values: Array, source: ImageSource, is_array: bool) -> Array | None:
        """None for a hard mask. Whole numbers are probabilities on the scale of their type."""
        classes = self._classes
        if classes.binary and source.channels == 3 and not np.ptp(values, axis=-1).any():
            values = values[..., :1]
        suits = values.shape[-1] == len(classes.with_scores) and source.palette() is None
        if values.dtype.kind == "f":
            # Label maps are often stored as floats too, but an array that suits the classes means probabilities.
            if values.shape[-1] == 1 and not (is_array and suits) and (values == np.rint(values)).all():
                return None
        elif suits and values.dtype.name in ("uint8", "uint16") and (classes.binary or classes.multilabel):
            full = np.iinfo(values.dtype).max
            if not ((values > 1) & (values < full)).any():
                return None
            values = values / np.float32(full)
        else:
            return None
        return as_class_maps(np.moveaxis(values, -1, 0), classes)
