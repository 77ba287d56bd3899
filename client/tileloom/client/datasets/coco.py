"""COCO JSON as true masks."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tileloom.client.datasets.mask_classes import MaskClasses
from tileloom.client.datasets.rows import Entry, RowIndex
from tileloom.client.datasets.tables import read_text
from tileloom.core.limits import Limits
from tileloom.wire.errors import InvalidInput, InvalidSettings


@dataclass(frozen=True, eq=False)
class CocoMask:
    """One image's annotations, which are drawn only when they are sent."""

    size: tuple[int, int]
    shapes: Sequence[tuple[int, Any]]
    """Each annotation's class and its `segmentation`."""
    classes: MaskClasses

    def _decode(self, shape: Any) -> NDArray[np.bool_]:
        from pycocotools import mask

        if not shape:
            raise ValueError("an annotation has a box, but no segmentation")
        if isinstance(shape, list):
            polygons = [polygon for polygon in shape if len(polygon) >= 6]  # Four numbers would be read as a box.
            if not polygons:
                return np.zeros(self.size, bool)
            if not all(np.abs(np.asarray(polygon, float)).max() < 4 * max(self.size) + 100 for polygon in polygons):
                raise ValueError("a polygon lies far outside the image")
            shape = mask.merge(mask.frPyObjects(polygons, *self.size))
        elif isinstance(shape["counts"], list):
            if sum(shape["counts"]) != self.size[0] * self.size[1]:
                raise ValueError("its run lengths do not add up to the image")
            shape = mask.frPyObjects(shape, *shape["size"])
        if tuple(shape["size"]) != self.size:
            raise ValueError(f"a mask is {shape['size']}, and its image {list(self.size)}")
        return np.asarray(mask.decode(shape)).view(bool)

    def load(self) -> NDArray[Any]:
        Limits.from_environment().check("pixels", self.size[0] * self.size[1], "the truth mask")
        try:
            return self.classes.paint(self.size, ((value, self._decode(shape)) for value, shape in self.shapes))
        except (ValueError, TypeError, KeyError) as error:
            raise InvalidInput(f"its COCO annotations cannot be drawn: {error}") from None


def read_coco(path: Path, classes: MaskClasses) -> RowIndex[CocoMask]:
    try:
        import pycocotools  # noqa: F401
    except ModuleNotFoundError:
        raise InvalidSettings('COCO JSON needs tileloom\'s `tables` extra: pip install ".[tables]"') from None
    try:
        data = json.loads(read_text(path))
        names = {category["id"]: str(category["name"]) for category in data["categories"]}
        used = {annotation["category_id"]: names[annotation["category_id"]] for annotation in data["annotations"]}
        values = {key: int(key) for key in used} if classes.mapped else classes.ids_of(used, path)
        shapes = defaultdict(list)
        for annotation in data["annotations"]:
            shapes[annotation["image_id"]].append((values[annotation["category_id"]], annotation.get("segmentation")))
        entries = [
            Entry(
                image["file_name"],
                CocoMask((int(image["height"]), int(image["width"])), shapes.pop(image["id"], ()), classes),
                path,
                f"{path}, image {image['id']}",
            )
            for image in data["images"]
        ]
    except KeyError as error:
        raise InvalidInput(
            f"{path} is not COCO JSON with images, annotations and categories: it lacks {error}"
        ) from None
    except (ValueError, TypeError) as error:
        raise InvalidInput(f"{path} is not COCO JSON with images, annotations and categories: {error}") from None
    if shapes:
        raise InvalidInput(f"{path} has annotations for the image id {next(iter(shapes))!r}, which it does not list")
    return RowIndex(entries, any_extension=True)
