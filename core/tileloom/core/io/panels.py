"""A report's thumbnails. Those of a segmentation show the image, the truth, the prediction, and where those differ."""

import io

import numpy as np
from PIL import Image

from tileloom.core.io.decode import LazyImage
from tileloom.core.io.planes import largest_component_centre, three_planes
from tileloom.core.io.render import class_colours, thumbnail, to_display
from tileloom.core.limits import Limits
from tileloom.core.types import Array, Geometry, ImageData
from tileloom.wire.errors import TileloomError

OUTCOMES = {
    "background": (0, 0, 0),
    "right": (200, 200, 200),
    "false positive": (255, 140, 0),
    "missed": (40, 150, 255),
    "wrong class": (230, 60, 200),
}
_IMAGE_SIDE = 160
_HATCH = np.array([(70, 70, 70), (120, 120, 120)], np.uint8)


def image_panel(image: ImageData | None, limits: Limits) -> dict[str, bytes]:
    """Nothing if the image cannot be read: a picture never decides whether an item is scored."""
    try:
        return {} if image is None else {"image": thumbnail(LazyImage(image, limits).decode(None).values, _IMAGE_SIDE)}
    except TileloomError:
        return {}


def _outcomes(truth: Array, predicted: Array, background: int) -> Array:
    wrong = truth != predicted
    kinds = [~wrong & (truth == background), ~wrong, truth == background, predicted == background]
    return np.select(kinds, np.arange(4, dtype=np.uint8), np.uint8(4))


def _mask_png(ids: Array, colours: Array, scored: Array | None, size: tuple[int, int]) -> bytes:
    """Pixels that are not scored are hatched, so that they look like no class."""
    image = Image.fromarray(np.ascontiguousarray(ids))
    image.putpalette(np.asarray(colours, np.uint8).tobytes())
    image = image.convert("RGB")
    if scored is not None:  # Pillow weighs by alpha, so what is not scored does not tint its neighbours.
        image.putalpha(Image.fromarray(scored * np.uint8(255)))
    # Averaging keeps thin lines that picking pixels would lose.
    small = np.asarray(image.resize(size, Image.Resampling.BOX))
    pixels = small[..., :3].copy()
    if scored is not None:
        rows, columns = np.nonzero(small[..., 3] < 128)
        pixels[rows, columns] = _HATCH[(rows + columns) // 5 % 2]
    buffer = io.BytesIO()
    Image.fromarray(pixels).quantize(256, Image.Quantize.FASTOCTREE).save(buffer, "PNG")
    return buffer.getvalue()


def _three_planes(layers: dict[str, Array], geometry: Geometry, side: int) -> dict[str, Array]:
    """A volume's layers as pictures, cut through its largest error."""
    wrong = (layers["truth"] != layers["prediction"]) & layers.get("scored", True)
    point = largest_component_centre(wrong if wrong.any() else layers["truth"] != 0)
    planes = {name: three_planes(values, point, geometry, side) for name, values in layers.items() if name != "scored"}
    if "scored" in layers:  # The gaps between the planes are not to be hatched.
        planes["scored"] = ~three_planes(~layers["scored"], point, geometry, side)
    return planes


def draw_panels(
    layers: dict[str, Array], classes: int, background: int, geometry: Geometry, side: int
) -> dict[str, bytes]:
    """Image files by name, at most about `side` wide.

    The layers are class ids as "truth" and "prediction", and if known the bool "scored" and the channels-last "image".
    """
    if layers["truth"].ndim == 3:
        shown = {"image": to_display(layers["image"])} if "image" in layers else {}
        layers = _three_planes(layers | shown, geometry, side // 3)
    longest = max(layers["truth"].shape)
    height, width = (max(1, round(own * min(1, side / longest))) for own in layers["truth"].shape)
    step = max(1, longest // (3 * side))
    layers = {name: values[::step, ::step] for name, values in layers.items()}
    truth, predicted = layers["truth"], layers["prediction"]
    panels = {"image": thumbnail(layers["image"], side)} if "image" in layers else {}
    for name, ids, colours in (
        ("truth", truth, class_colours(classes)),
        ("prediction", predicted, class_colours(classes)),
        ("errors", _outcomes(truth, predicted, background), np.array(list(OUTCOMES.values()))),
    ):
        panels[name] = _mask_png(ids, colours, layers.get("scored"), (width, height))
    return panels
