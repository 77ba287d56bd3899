"""Resizing, cropping and padding of (H, W, C) pixels, uint8 or float32, each as some framework does it."""

from collections.abc import Callable

import numpy as np
from PIL import Image

from tileloom.core.transforms.torch_resize import TORCH_METHODS, resize_as_torch
from tileloom.core.types import Array, Shape, Size
from tileloom.wire.errors import InvalidInput

PILLOW_METHODS = {
    "nearest": Image.Resampling.NEAREST,
    "bilinear": Image.Resampling.BILINEAR,
    "bicubic": Image.Resampling.BICUBIC,
    "lanczos": Image.Resampling.LANCZOS,
}
OPENCV_METHODS = {
    "nearest-floor": "INTER_NEAREST",
    "linear": "INTER_LINEAR",
    "cubic": "INTER_CUBIC",
    "area": "INTER_AREA",
}
METHODS = (*PILLOW_METHODS, *OPENCV_METHODS, *TORCH_METHODS)


def resize(pixels: Array, size: Shape, method: str = "bilinear") -> Array:
    """Pillow's and torch's methods antialias, and OpenCV's do not. 8-bit pixels are rounded to 8 bits."""
    height, width = size
    if pixels.shape[:2] == (height, width):
        return pixels
    if method in TORCH_METHODS:
        if pixels.dtype == np.uint8:
            return resize_as_torch(pixels, (height, width), method)
        method = method.removesuffix("-torch")  # For floats, torch's result is Pillow's.
    whole = pixels.shape[2] == 3 and (pixels.dtype == np.uint8 or method in OPENCV_METHODS)
    planes = [pixels] if whole else [pixels[..., channel] for channel in range(pixels.shape[2])]
    resized: list[Array]
    if method in OPENCV_METHODS:
        import cv2

        interpolation = getattr(cv2, OPENCV_METHODS[method])
        resized = [cv2.resize(plane, (width, height), interpolation=interpolation) for plane in planes]
    else:
        resample = PILLOW_METHODS[method]
        resized = [np.asarray(Image.fromarray(plane).resize((width, height), resample)) for plane in planes]
    return np.atleast_3d(resized[0]) if len(resized) == 1 else np.dstack(resized)


def with_short_side(size: Shape, side: int) -> Size:
    short = min(size)
    return size[0] * side // short, size[1] * side // short


def keeping_ratio(size: Shape, box: Size, choose: Callable[[float, float], float]) -> Size:
    """The size that fits inside the box if `choose` is `max`, or covers it if `min`. Rounded as timm rounds."""
    ratio = choose(size[0] / box[0], size[1] / box[1])
    return max(1, round(size[0] / ratio)), max(1, round(size[1] / ratio))


def crop(pixels: Array, size: Size, floor: bool) -> Array:
    """The centre. Half of an odd margin is rounded to even, as in torchvision, or down, as in transformers."""
    height, width = pixels.shape[:2]
    if height < size[0] or width < size[1]:
        raise InvalidInput(
            f"the image ({height}x{width}) is smaller than crop={size[0]}x{size[1]}; put `resize-short` or `pad` first"
        )
    top, left = (margin // 2 if floor else round(margin / 2) for margin in (height - size[0], width - size[1]))
    return pixels[top : top + size[0], left : left + size[1]]


def pad(pixels: Array, size: Size, fill: Array) -> Array:
    """Centre the pixels in at least this size. The odd row or column goes at the end."""
    height, width, channels = pixels.shape
    shape = max(height, size[0]), max(width, size[1]), max(channels, len(fill))
    padded = np.empty(shape, np.result_type(pixels, fill))
    padded[:] = fill
    top, left = (shape[0] - height) // 2, (shape[1] - width) // 2
    padded[top : top + height, left : left + width] = pixels
    return padded
