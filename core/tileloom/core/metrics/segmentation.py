"""From a segmented item's masks to its state.

What is kept of an item is counts, so memory does not grow with its pixels.
"""

import math

import numpy as np

from tileloom.core.io.panels import draw_panels
from tileloom.core.metrics.classes import Classes
from tileloom.core.metrics.confusion import mean_defined
from tileloom.core.metrics.masks import Curves, MaskPair, Metric, Overlap, truth_checksum
from tileloom.core.types import Array
from tileloom.wire.errors import InvalidInput
from tileloom.wire.geometry import UNITS
from tileloom.wire.settings import EvaluateSettings

State = dict[str, Array]
"""All that a report needs of one item, by the versioned name of each part."""

THUMBNAIL_SIDE = 600
FACTS = "facts/1"
"""The truth's checksum; the tiles that were run; whether a mask was cut at half range; a voxel's volume in
millilitres, or 0; the unit of distances, as its place in UNITS; and the number of axes."""


class MaskMetrics:
    """The metrics that an evaluation asks for, taken together."""

    def __init__(self, classes: Classes, settings: EvaluateSettings) -> None:
        self.classes, self.extras = classes, settings.metrics
        self.overlap, self.curves = Overlap(classes), Curves(classes)
        self._metrics: list[Metric] = [self.overlap, self.curves]
        if self.extras:
            from tileloom.core.metrics import surface  # It needs SciPy, which the base install lacks.

            if set(self.extras) & set(surface.SURFACE_FIGURES):
                self._metrics.append(surface.SurfaceDistances(classes, settings.surface_tolerance))
            if "cldice" in self.extras:
                self._metrics.append(surface.CentrelineDice(classes))

    def update(self, masks: MaskPair, tiles: int = 0) -> State:
        geometry = masks.geometry
        millilitres = math.prod(geometry.spacing) / 1000 if (geometry.axes, geometry.unit) == (3, "mm") else 0
        facts = np.array(
            [
                truth_checksum(masks, self.classes),
                tiles,
                masks.cut,
                millilitres,
                UNITS.index(geometry.unit),
                geometry.axes,
            ],
            float,
        )
        return {metric.name: metric.update(masks) for metric in self._metrics} | {FACTS: facts}

    def merge(self, a: State, b: State) -> State:
        """An item in parts has no checksum, which would depend on where it was cut."""
        facts = np.array([np.nan, *(a[FACTS] + b[FACTS])[1:3], *a[FACTS][3:]])
        return {metric.name: metric.merge(a[metric.name], b[metric.name]) for metric in self._metrics} | {FACTS: facts}

    def compute(self, state: State) -> dict[str, Array]:
        return {name: v for metric in self._metrics for name, v in metric.compute(state[metric.name]).items()}

    def check(self, state: State) -> None:
        sound = all(metric.name in state and metric.fits(state[metric.name]) for metric in self._metrics)
        if not sound or np.shape(state.get(FACTS, ())) != (6,) or state[FACTS][4] not in range(len(UNITS)):
            raise InvalidInput("the counts are not as a counting stream of this version gave them")

    def cost(self, pixels: int) -> int:
        """About how many bytes `update` needs, beside the masks."""
        planes = len(self.classes) if self.classes.multilabel else 1
        return pixels * (1 + planes + 8 * bool(self.extras))

    def draw(self, masks: MaskPair, image: Array | None, side: int) -> dict[str, bytes]:
        """An item's thumbnails. Of overlapping classes, the one with the lowest Dice is shown."""
        classes, layers = self.classes, {"truth": masks.truth, "prediction": masks.predicted}
        if classes.multilabel:
            dice = self.overlap.compute(self.overlap.update(masks))["f1"]
            worst = np.where(classes.foreground & ~np.isnan(dice), dice, 2).argmin()
            layers = {name: planes[worst].view(np.uint8) for name, planes in layers.items()}
        layers |= {name: values for name, values in (("image", image), ("scored", masks.scored)) if values is not None}
        shown = (2, 0) if classes.multilabel else (len(classes), classes.background or 0)
        return draw_panels(layers, *shown, masks.geometry, side)

    def quality(self, state: State, is_part: bool = False) -> float:
        """For ranking the items: the mean Dice of the foreground.

        A part ranks by its wrong pixels, since a sliver with next to nothing in it would have the lowest Dice.
        """
        if is_part:
            return 1 / (1 + float(self.overlap.counts(state[Overlap.name])[:, 1:3].sum()))
        return float(mean_defined(self.overlap.compute(state[Overlap.name])["f1"], self.classes.foreground))
