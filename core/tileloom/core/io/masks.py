"""Masks to class ids. A mask that can be read in two ways is an error, never a guess."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from tileloom.core.io.files import check_array, decoding, describe, load_upright, narrow, open_file, size_of
from tileloom.core.limits import Limits
from tileloom.core.types import Array, ImageData, Size
from tileloom.wire.errors import InvalidInput, listing

_NEAR = 32
"""Levels this close to black or white count as black or white, and channels this close as grey."""


@dataclass(frozen=True)
class Mask:
    ids: Array
    """uint8, (H, W). 0 where ignored."""
    ignored: Array | None = None
    """bool, (H, W), if any pixel is to be ignored."""
    cut: bool = False
    """The mask had soft edges or JPEG noise, and was cut at half range."""


def read_mask(
    data: ImageData, what: str, classes: int, limits: Limits, size: Size | None, ignore: int | None = None
) -> Mask:
    """Read a mask of so many classes, which must have the given size. `what` names it in errors."""
    if isinstance(data, bytes):
        image = open_file(data, what, limits)
        lossy = image.format in ("JPEG", "MPO") or image.info.get("compression") == "jpeg"
        with decoding(what, limits):
            load_upright(image)
            raw = _file_values(image, classes, ignore)
    else:
        raw, lossy = data, False
    raw = check_array(raw, what, limits)
    if size and size_of(raw) != size:
        raise InvalidInput(f"the {what} is {describe(size_of(raw))}, but its image is {describe(size)}")
    levels = _levels(raw, what, classes, ignore, lossy)
    found = _distinct(levels)
    ignored = levels == ignore if ignore in found else None
    kept = [value for value in found if value != ignore]
    is_ids = all(value in range(classes) for value in kept) and not (lossy and any(kept))
    if is_ids:
        ids = levels if ignored is None else np.where(ignored, 0, levels)
        return Mask(ids.astype(np.uint8, copy=False), ignored)
    if classes == 2 and levels.dtype == np.uint8:
        if not lossy and _is_black_and_white(kept):
            white = levels >= 128
            if ignore in (0, 1):  # A class to ignore, whichever level stands for it.
                ignored = white == ignore
            return Mask((white if ignored is None else white & ~ignored).view(np.uint8), ignored)
        if ignore is None and _is_soft(levels, kept, lossy):
            return Mask((levels >= 128).view(np.uint8), cut=True)
    raise InvalidInput(_why_ambiguous(what, found, classes, lossy))


def _distinct(levels: Array) -> list[int]:
    if levels.dtype == np.uint8:
        return [level for level, count in enumerate(Image.fromarray(levels).histogram()) if count]
    return list(np.unique(levels).tolist())


def _file_values(image: Image.Image, classes: int, ignore: int | None) -> Array:
    if image.mode == "P":
        return _palette_values(image, classes, ignore)
    return np.asarray(image.convert("RGB") if image.mode in ("CMYK", "YCbCr", "LAB") else image)


def _palette_values(image: Image.Image, classes: int, ignore: int | None) -> Array:
    """A palette mask's indices where they are class ids, else its colours."""
    indices = np.asarray(image)
    listed = np.array(image.getpalette() or [], np.uint8).reshape(-1, 3)
    palette = np.pad(listed, ((0, 256 - len(listed)), (0, 0)))
    used = _distinct(indices)
    plain = [index for index in used if index != ignore]
    is_grey = np.ptp(palette[used], axis=1).max() < _NEAR
    brightness = palette.max(axis=1)
    if classes > 2:
        # A grey mask saved as GIF has its ids in the palette, and indices in any order.
        shown = sorted({*range(min(classes, len(listed))), *used})
        levels = set(brightness[shown].tolist())
        holds_ids = is_grey and len(levels) > 1 and levels <= {*range(classes), ignore}
        by_index = not holds_ids or len(set(brightness[used].tolist())) < len(used)
    else:
        # Editors number colours as they meet them, so black may not be index 0.
        ordered = brightness[1] >= _NEAR or len(listed) < 2
        by_index = set(plain) <= {0, 1} and ((ordered and not is_grey) or len(plain) < len(used))
    if by_index:
        return indices
    colours: Array = (brightness if is_grey else palette)[indices]
    return colours


def _levels(raw: Array, what: str, classes: int, ignore: int | None, lossy: bool) -> Array:
    """One value for each pixel, from (H, W, C)."""
    if raw.dtype == bool:
        raw = raw != 0  # Pillow's 1-bit pixels are bools whose byte is 255.
        raw = raw.astype(np.uint8)
    if raw.dtype.kind in "ui" and raw.dtype.itemsize > 1 and ignore != 65535 and raw.max() == 65535:
        raw = narrow(raw / np.float32(257))
    raw = narrow(raw)
    if raw.shape[2] in (2, 4):
        raw, alpha = raw[..., :-1], raw[..., -1:]
        if alpha.min() < alpha.max():
            painted = raw[alpha[..., 0] > 0]
            one_brush = classes == 2 and (painted == painted[0]).all()
            raw = alpha if one_brush else np.where(alpha >= 128, raw, 0)
    if raw.shape[2] == 1:
        return raw[..., 0]
    if raw.shape[2] != 3:
        raise InvalidInput(f"the {what} has {raw.shape[2]} channels; a mask holds one class id for each pixel")
    red, green, blue = np.moveaxis(raw, 2, 0)
    high: Array = np.maximum(np.maximum(red, green), blue)
    tint = (high - np.minimum(np.minimum(red, green), blue)).max()
    if tint == 0 or (classes == 2 and tint < _NEAR):
        return high
    painted = raw[high > 0]
    if classes == 2 and not lossy and (painted == painted[0]).all():
        return (high > 0).view(np.uint8)
    colours = listing((tuple(colour) for colour in np.unique(painted[:100_000], axis=0).tolist()), 6)
    raise InvalidInput(
        f"the {what} holds the colours {colours}, and nothing says which class each is; "
        "save it as a palette or grey PNG of class ids"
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
        cure += ", or every class with --labels"
    else:
        cure = f"the {classes} classes have the ids 0 to {classes - 1}; name a value to leave out with --ignore"
    return f"the {what} holds the values {listing(values)}, which is ambiguous: {cure}"
