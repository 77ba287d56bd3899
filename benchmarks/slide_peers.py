"""One slide and one network, beside MONAI's PatchInferer and TIAToolbox's SemanticSegmentor."""

import numpy as np
import tifffile

from harness import command, peer, show
from tileloom.convert import convert

TILING = ("--tile", 256, "--stride", 224, "--blend", "mean", "--edge", "pad")
"""The peers' own way to place and blend tiles."""


def write_mosaic(run, side):
    """A real slide's pixels, repeated, in the JPEG tiles of an Aperio file."""
    pixels = tifffile.imread(run.data / "slides/CMU-1-Small-Region.svs")
    pixels = np.pad(pixels, [(0, side - length) for length in pixels.shape[:2]] + [(0, 0)], "wrap")
    path, description = run.scratch / "mosaic.svs", "Aperio Image Library|AppMag = 20|MPP = 0.5"
    tifffile.imwrite(path, pixels, tile=(256, 256), compression="jpeg", description=description, metadata=None)
    return path


def slide_peers(run, side=6144):
    """`segment` on the CPU, file to file. Its time includes starting up; the peers' leaves out their imports"""
    slide, source = write_mosaic(run, side), run.scratch / "unet.onnx"
    peer("slides", "slide_tools.py", "export", source, slide)
    model = convert(source, run.scratch / "unet", task="segment", preprocess="rescale", activation="softmax").folder
    seconds, peak = command("segment", model, slide, "--out", run.scratch / "masks", "--device", "cpu", *TILING)
    mask = tifffile.imread(run.scratch / "masks/mosaic.tif")
    show(f"tileloom, {side}x{side}, {mask.mean():.0%} foreground", seconds, "s")
    show("tileloom, peak memory", peak, "MB")
    for tool in ("monai", "tiatoolbox"):
        found = peer("slides", "slide_tools.py", tool, source, slide)
        show(tool, found["seconds"], "s", tileloom=found["seconds"] / seconds)
        show(f"{tool}, peak memory", found["peak"], "MB", tileloom=found["peak"] / peak)
        show(f"{tool}, pixels that agree", 100 * np.mean(np.load(found["saved"]) == mask), "%")
