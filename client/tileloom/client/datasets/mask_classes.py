"""Which mask value each class of an annotation file gets, and drawing its shapes into one mask."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from tileloom.client.datasets.labels import LabelIndex, as_id
from tileloom.wire.errors import InvalidSettings, listing

K = TypeVar("K", bound=Hashable)


@dataclass(frozen=True)
class MaskClasses:
    labels: Sequence[str] = ("background", "foreground")
    mapped: bool = False
    """A label map says what the file's own class ids mean, so the masks keep those."""
    overlapping: bool = False
    """Each label has a mask of its own, and there is no background class."""

    def ids_of(self, names: Mapping[K, str], source: Path) -> dict[K, int]:
        """The class id for each of a file's classes, by name. A lone class is the foreground of a model of two."""
        index, places = LabelIndex(self.labels), {label: place for place, label in enumerate(self.labels)}
        found = {key: places[label] for key, name in names.items() if (label := index.find(name)) is not None}
        if not found and len(set(names.values())) == 1 and len(self.labels) == 2 - self.overlapping:
            return dict.fromkeys(names, len(self.labels) - 1)
        if unmatched := {key: name for key, name in names.items() if key not in found}:
            key = next(iter(unmatched))
            by_map = f", or map the ids, as in --label-map '0={self.labels[0]},{key}={self.labels[-1]},...'"
            raise InvalidSettings(
                f"{source} has the classes {listing(map(repr, unmatched.values()), 6)}, which are not among the labels "
                f"{listing(self.labels, 6)}; give the model's classes under those names with --labels"
                + by_map
                * (as_id(str(key)) is not None)
            )
        if 0 in found.values() and not self.overlapping and "ground" not in self.labels[0].lower():
            raise InvalidSettings(
                f"{source} outlines {self.labels[0]!r}, which is the model's first class, so it is not known what the "
                "pixels outside every outline are; say so with --label-map, as in '0=ignore,1="
                f"{self.labels[0]},...'"
            )
        return found

    def paint(self, size: tuple[int, int], shapes: Iterable[tuple[int, NDArray[np.bool_]]]) -> NDArray[Any]:
        """Pixels outside every shape are 0. Where shapes overlap the smaller one lies on top."""
        if self.overlapping:
            layers = np.zeros((*size, len(self.labels)), np.uint8)
            for value, shape in shapes:
                layers[..., value] |= shape
            return layers
        mask, owner_area = np.zeros(size, np.uint32), np.full(size, np.iinfo(np.uint32).max, np.uint32)
        for value, shape in shapes:
            area = np.count_nonzero(shape)
            on_top = shape & (owner_area >= area)
            mask[on_top], owner_area[on_top] = value, area
        return mask.astype(np.min_scalar_type(mask.max()))
