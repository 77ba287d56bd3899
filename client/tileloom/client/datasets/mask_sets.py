"""Images or predictions with their true masks and regions: from files, COCO JSON or run-length tables."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tileloom.client.datasets.coco import read_coco
from tileloom.client.datasets.files import Specs, as_list
from tileloom.client.datasets.inputs import Inputs, find_masks, is_table
from tileloom.client.datasets.mask_classes import MaskClasses
from tileloom.client.datasets.pairing import pair
from tileloom.client.datasets.run_lengths import Order, RunLengthMask, read_run_lengths
from tileloom.client.datasets.tables import read_tables
from tileloom.wire.errors import InvalidInput


@dataclass(frozen=True)
class Annotations:
    """How to turn an annotation file into masks."""

    classes: MaskClasses = field(default_factory=MaskClasses)
    order: Order | None = None
    """Of a run-length table's pixels. Default: down the columns."""


def find_partners(found: Inputs, specs: Specs, what: str, reading: Annotations) -> tuple[list[Any], list[str]]:
    """Each file's mask or why it has none, and the names of the masks that are left over."""
    first = Path(as_list(specs)[0]).expanduser()
    if not is_table(first):
        masks = find_masks(specs, outlines=True)
        partners = pair(found.files, masks.files, what)
        paired = set(partners)
        return partners, [str(path) for path in masks.paths if path not in paired]
    if first.suffix.lower() == ".json":
        drawn, spare = read_coco(first, reading.classes).match(found.paths)
        return drawn, [entry.name for entry in spare]
    runs, unused = read_run_lengths(read_tables(specs), reading.classes).match(found.paths)
    lazy = [
        shapes if isinstance(shapes, InvalidInput) else RunLengthMask(shapes, path, reading.classes, reading.order)
        for shapes, path in zip(runs, found.paths, strict=True)
    ]
    return lazy, [entry.name for entry in unused]
