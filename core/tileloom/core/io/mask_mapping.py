"""A mask's stored values or colours to class ids, through a label map."""

from collections.abc import Collection

import numpy as np

from tileloom.core.io.label_maps import IGNORED, Colour, LabelMap, hex_colour
from tileloom.core.types import Array
from tileloom.wire.errors import InvalidInput, listing

_TABLE_SIZE = 2**24
"""Values below this, which takes in all colours, are looked up in a table. That is far quicker than sorting them."""


def map_mask(stored: Array, palette: Array | None, label_map: LabelMap, ignore: Collection[int], what: str) -> Array:
    """int16 class ids, or IGNORED, for channels-last stored values."""
    if stored.shape[-1] in (2, 4):  # What is transparent counts as 0, or black.
        stored = np.where(stored[..., -1:] > 0, stored[..., :-1], 0)
    coloured = stored.shape[-1] == 3
    if stored.shape[-1] != 1 and not (coloured and stored.dtype == np.uint8):
        raise InvalidInput(f"the {what} has {stored.shape[-1]} channels of {stored.dtype}; a mask has 1, or 8-bit RGB")
    keys = stored[..., 0]
    if coloured:
        keys = keys.astype(np.uint32) << 16 | stored[..., 1].astype(np.uint32) << 8 | stored[..., 2]
    elif keys.dtype.kind in "bf":
        with np.errstate(invalid="ignore"):
            keys = keys.astype(np.int64)
        if not np.array_equal(keys, stored[..., 0]):
            raise InvalidInput(f"the {what} holds values that are not whole numbers")
    if keys.min() >= 0 and (top := int(keys.max())) < _TABLE_SIZE:
        present = np.zeros(top + 1, bool)
        present[keys] = True
        found = places = np.flatnonzero(present)
    else:
        found, keys = np.unique(keys, return_inverse=True)
        places = np.arange(len(found))
    if len(found) > 2**17:
        raise InvalidInput(f"the {what} holds {len(found):,} different values, so it is not a mask")
    table = np.zeros(places[-1] + 1, np.int16)
    table[places] = _class_ids(found.tolist(), coloured, palette, label_map, ignore, what)
    return table[keys].reshape(stored.shape[:-1])


def _class_ids(
    values: list[int], coloured: bool, palette: Array | None, label_map: LabelMap, ignore: Collection[int], what: str
) -> list[int]:
    colours: list[Colour]
    if palette is not None:
        colours = [tuple(palette[value].tolist()) if value < len(palette) else (0, 0, 0) for value in values]
    else:
        colours = [(v >> 16, v >> 8 & 255, v & 255) if coloured else (v, v, v) for v in values]
    levels = [red if red == green == blue else None for red, green, blue in colours]
    numbers = dict.fromkeys(ignore, IGNORED) | label_map.numbers

    def look_up(keys: list[int] | list[int | None]) -> list[int | None]:
        by_number = [None if key is None else numbers.get(key) for key in keys]
        return [label_map.colours.get(colour, other) for colour, other in zip(colours, by_number, strict=True)]

    named = look_up(levels if coloured else values)
    if palette is not None and None not in levels:
        # A number may mean a grey palette's index or its level. The reading that the map covers better is meant.
        by_level = look_up(levels)
        if by_level.count(None) < named.count(None):
            named = by_level
        elif by_level.count(None) == named.count(None) and by_level != named:
            raise InvalidInput(
                f"the {what} stores {listing(values)} and shows them as the greys {listing(levels)}, and the label map "
                f"fits both; name the colours instead, as in {hex_colour(colours[0])}=LABEL"
            )
    if label_map.others is None and None in named:
        by_colour = coloured or not label_map.numbers
        shown = [hex_colour(colour) if by_colour else value for value, colour in zip(values, colours, strict=True)]
        missing = listing(value for value, class_id in zip(shown, named, strict=True) if class_id is None)
        raise InvalidInput(
            f"the {what} holds {missing}, which the label map does not name; add them, or `*=LABEL` or `*=ignore`"
        )
    if coloured and not label_map.colours and None in levels:
        raise InvalidInput(f"the {what} is in colour, but the label map names only numbers; write colours as #rrggbb")
    return [(label_map.others or 0) if class_id is None else class_id for class_id in named]
