"""Model folders for checking a device: the demo's network, and a small classifier with seeded weights."""

import shutil
from pathlib import Path

import numpy as np

from tileloom.core.model.builder import Builder
from tileloom.core.model.folder import write_model
from tileloom.core.model.manifest import build_manifest

_SIDE, _WIDTHS, _CLASSES = 64, (16, 32, 64), 10


def write_networks(root: Path) -> None:
    shutil.copytree(Path(__file__).parent / "model", root / "vessels", copy_function=shutil.copyfile)
    rng, builder, maps, channels = np.random.default_rng(0), Builder(), "image", 3
    for width in _WIDTHS:
        kernel = rng.normal(0, (4.5 * channels) ** -0.5, (width, channels, 3, 3))
        maps, channels = builder.add("Relu", builder.add("Conv", maps, kernel, strides=[2, 2])), width
    pooled = builder.add("Flatten", builder.add("GlobalMaxPool", maps))
    logits = builder.add("MatMul", pooled, rng.normal(0, channels**-0.5, (channels, _CLASSES)))
    fields = {
        "task": "classify",
        "preprocess": ["rescale"],
        "input": {"name": "image", "layout": "NCHW", "channels": 3, "size": (_SIDE, _SIDE)},
        "output": {"name": logits, "layout": "NC", "kind": "logits", "channels": _CLASSES},
        "layers": {"pooled": {"tensor": pooled, "shape": (channels,)}},
        "feature_layer": "pooled",
    }
    write_model(root / "classifier", build_manifest(fields), builder.model("image", ("N", 3, _SIDE, _SIDE), logits, 17))
