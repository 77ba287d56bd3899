"""Masks to class ids. A mask that can be read in two ways is an error, never a guess."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace

import numpy as np
from PIL import Image

from tileloom.core.io.alignment import align
from tileloom.core.io.decode import open_image
from tileloom.core.io.files import decoding, narrow
from tileloom.core.io.label_maps import IGNORED, LabelMap, hex_colour
from tileloom.core.io.mask_mapping import map_mask
from tileloom.core.limits import Limits
from tileloom.core.types import Array, Geometry, ImageData, Shape
from tileloom.wire.errors import InvalidInput, listing

_TOO_MANY_CHANNELS = "the {} has {} channels; a mask holds one class id for each pixel"
_NEAR = 32
"""Levels this close to black or white count as black or white, and channels this close as grey."""


@dataclass(frozen=True)
class Mask:
    ids: Array
    """uint8, (H, W) or a volume's shape. 0 where ignored."""
    ignored: Array | None = None
    """bool, of the same shape, if any pixel is to be ignored."""
    cut: bool = False
    """The mask had soft edges or JPEG noise, and was cut at half range."""
    geometry: Geometry = field(default_factory=Geometry)


def read_mask(
    data: ImageData,
    what: str,
    classes: int,
    limits: Limits,
    size: Shape | None,
    ignore: int | Collection[int] | None = None,
    label_map: LabelMap | None = None,
    geometry: Geometry | None = None,
    axes: int = 2,
) -> Mask:
    """Read a mask of so many classes, on the grid of an image with this size and geometry. `what` names it in errors.

    `ignore` holds stored values. With a label map it holds class ids, and other values that the map does not name.
    With no size, `axes` is 3 if a volume is expected.
    """
    ignoring = frozenset([ignore] if isinstance(ignore, int) else ignore or ())
    source = open_image(data, what, limits, len(size) if size else axes)
    with decoding(what, limits):
        stored, palette = source.read(), source.palette()
    if size:
        stored = align(stored, source.geometry, size, geometry, what)
    stored = np.ascontiguousarray(stored.view(np.uint8) if stored.dtype == bool else stored)
    is_gif = isinstance(data, bytes) and data.startswith(b"GIF")
    if label_map:
        if is_gif and palette is not None and not np.ptp(palette, axis=1).any():
            # GIF has no grey mode, so its writers put the levels in a palette, under indices of their own.
            stored, palette = palette[:, 0][stored], None
        elif is_gif and palette is not None and _may_be_renumbered(_distinct(stored), palette):
            stored, palette = np.take(palette, stored[..., 0], axis=0, mode="clip"), None
        if source.lossy:
            raise InvalidInput(
                f"the {what} is compressed with loss, which changes values; save it as PNG from the original"
            )
        ids = map_mask(stored, palette, label_map, [value for value in ignoring if value not in range(classes)], what)
        mask = _ignoring(ids, [IGNORED, *(value for value in ignoring if value in range(classes))])
    elif palette is not None:
        mask = _from_palette(narrow(stored[..., 0]), palette, is_gif, what, classes, ignoring)
    else:
        mask = _from_levels(
            _levels(stored, what, classes, ignoring, source.lossy), what, classes, ignoring, source.lossy
        )
    # Where the mask was aligned by its affine, its own geometry no longer describes the array.
    return replace(mask, geometry=geometry if size and geometry and geometry.unit else source.geometry)


def _ignoring(ids: Array, ignore: Collection[int]) -> Mask:
    ignored = np.logical_or.reduce([ids == value for value in ignore])
    if not ignored.any():
        return Mask(ids.astype(np.uint8, copy=False))
    return Mask(np.where(ignored, 0, ids).astype(np.uint8, copy=False), ignored)


def _from_levels(levels: Array, what: str, classes: int, ignore: frozenset[int], lossy: bool) -> Mask:
    found = _distinct(levels)
    kept = [value for value in found if value not in ignore]
    if all(value in range(classes) for value in kept) and not (lossy and any(kept)):
        return _ignoring(levels, ignore.intersection(found))
    if classes == 2 and levels.dtype == np.uint8:
        if not lossy and _is_black_and_white(kept):
            # A class to ignore is left out whichever level stands for it.
            ids = np.where(np.arange(256) >= 128, 1, 0).astype(np.uint8)
            ids[[value for value in ignore if 1 < value < 256]] = 255
            return _ignoring(ids[levels], [255, *(ignore & {0, 1})])
        if not ignore and levels.ndim == 2 and _is_soft(levels, kept, lossy):
            return Mask((levels >= 128).view(np.uint8), cut=True)
    raise InvalidInput(_why_ambiguous(what, found, classes, lossy))


def _distinct(levels: Array) -> list[int]:
    if levels.dtype == np.uint8 and (high := int(levels.max())) <= 1:
        return sorted({int(levels.min()), high})
    if levels.dtype == np.uint8:
        counts = Image.fromarray(levels.reshape(len(levels), -1)).histogram()
        return [level for level, count in enumerate(counts) if count]
    return list(np.unique(levels).tolist())


def _may_be_renumbered(used: list[int], palette: Array) -> bool:
    """GIF writers drop unused colours, renumber the rest, and pad with black. One that kept a spare colour did not."""
    return not np.delete(palette, [index for index in used if index < len(palette)], axis=0).any()


def _from_palette(indices: Array, listed: Array, is_gif: bool, what: str, classes: int, ignore: frozenset[int]) -> Mask:
    """A palette mask's indices where they are class ids, else its colours."""
    used = _distinct(indices)
    palette = np.pad(listed, ((0, max(0, 256 - len(listed))), (0, 0)))
    plain = [index for index in used if index not in ignore]
    is_grey = np.ptp(palette[used], axis=1).max() < _NEAR
    brightness = palette.max(axis=1)
    if classes > 2:
        # A grey mask saved as GIF has its ids in the palette, and indices in any order.
        shown = sorted({*range(min(classes, len(listed))), *used})
        levels = set(brightness[shown].tolist())
        holds_ids = is_grey and len(levels) > 1 and levels <= {*range(classes), *ignore}
        by_index = not holds_ids or len(set(brightness[used].tolist())) < len(used)
    else:
        last = 1 if 1 in used or len(listed) < 256 or brightness[1] < _NEAR else 255
        reversed_colours = len(listed) > 1 and brightness[last] < _NEAR <= brightness[0] and set(used) <= {0, last}
        # A GIF of one colour lists it first, and pads its palette with black.
        if reversed_colours and last not in ignore and not (is_gif and len(used) == 1):
            first, second = hex_colour(palette[0]), hex_colour(palette[last])
            raise InvalidInput(
                f"the {what} stores 0 for {first} and {last} for {second}, so its values and its colours disagree on "
                f"which class is which; save it as plain grey or, for truth, give --label-map '{first}=0,{second}=1' "
                f"if the values are meant, or '{first}=1,{second}=0' if the colours are"
            )
        ordered = brightness[1] >= _NEAR or len(listed) < 2
        by_index = set(plain) <= {0, 1} and ((ordered and not is_grey) or len(plain) < len(used))
    if by_index and not (is_gif and _may_be_renumbered(used, listed)):
        return _from_levels(indices, what, classes, ignore, lossy=False)
    colours = (brightness[:, None] if is_grey else palette)[indices]
    return _from_levels(_levels(colours, what, classes, ignore, lossy=False), what, classes, ignore, lossy=False)


def _levels(raw: Array, what: str, classes: int, ignore: frozenset[int], lossy: bool) -> Array:
    """One value for each pixel, from channels-last values."""
    if raw.dtype.kind in "ui" and raw.dtype.itemsize > 1 and 65535 not in ignore and raw.max() == 65535:
        raw = narrow(raw / np.float32(257))
    raw = narrow(raw)
    if raw.shape[-1] in (2, 4) and raw.ndim == 3:
        raw, alpha = raw[..., :-1], raw[..., -1:]
        if alpha.min() < alpha.max():
            painted = raw[alpha[..., 0] > 0]
            one_brush = classes == 2 and (painted == painted[0]).all()
            if not one_brush and not painted.any():  # Such as one-hot channels, which would all be read as class 0.
                raise InvalidInput(_TOO_MANY_CHANNELS.format(what, raw.shape[-1] + 1))
            raw = alpha if one_brush else np.where(alpha >= 128, raw, 0)
    if raw.shape[-1] == 1:
        return raw[..., 0]
    if raw.shape[-1] != 3 or raw.ndim != 3:
        raise InvalidInput(_TOO_MANY_CHANNELS.format(what, raw.shape[-1]))
    red, green, blue = np.moveaxis(raw, 2, 0)
    high: Array = np.maximum(np.maximum(red, green), blue)
    tint = (high - np.minimum(np.minimum(red, green), blue)).max()
    if tint == 0 or (classes == 2 and tint < _NEAR):
        return high
    painted = raw[high > 0]
    if classes == 2 and not lossy and (painted == painted[0]).all():
        return (high > 0).view(np.uint8)
    sample = np.concatenate([raw[high == 0][:1], painted[:: len(painted) // 100_000 + 1]])
    colours = listing((hex_colour(colour) for colour in np.unique(sample.astype(np.uint8), axis=0)), 8)
    raise InvalidInput(
        f"the {what} holds the colours {colours}, and nothing says which class each is; "
        "save it as a PNG of class ids or, for truth, name them with --label-map '#rrggbb=LABEL,...'"
    )


def _is_black_and_white(values: list[int]) -> bool:
    dark = [value for value in values if value < _NEAR]
    light = [value for value in values if value > 255 - _NEAR]
    # Level 1 or 2 beside white is a class id beside an ignore label, not a shade of black.
    return len(dark) <= 1 and len(light) <= 1 and dark + light == values and not {1, 2} & {*dark}


def _is_soft(levels: Array, values: list[int], lossy: bool) -> bool:
    """Whether the grey levels lie along the edges of white shapes, rather than filling shapes of their own."""
    import cv2

    if values[-1] < 192 or not (lossy or (len(values) > 4 and any(64 <= value < 192 for value in values))):
        return False
    margin, noise = (_NEAR, 16) if lossy else (1, 0)
    grey = (levels >= margin) & (levels <= 255 - margin)
    spread = cv2.morphologyEx(np.ascontiguousarray(levels), cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    greys = np.count_nonzero(grey)
    return bool(np.count_nonzero(grey & (spread <= noise)) <= greys / 4 and greys <= levels.size * 0.6)


def _why_ambiguous(what: str, values: list[int], classes: int, lossy: bool) -> str:
    if lossy:
        cure = "JPEG changes values, so save it as PNG from the original"
    elif classes == 2:
        cure = "a mask of two classes holds 0 and 1, or 0 and 255; name a value to leave out with --ignore"
        cure += ", every class with --labels, or each value's class with --label-map"
    else:
        cure = f"the {classes} classes have the ids 0 to {classes - 1}; name a value to leave out with --ignore"
        cure += ", or each value's class with --label-map"
    return f"the {what} holds the values {listing(values)}, which is ambiguous: {cure}"
