"""One slide and one network, beside MONAI's PatchInferer and TIAToolbox's SemanticSegmentor."""

import time
from functools import partial

import numpy as np
import tifffile
from PIL import Image

from harness import command, peer, show
from tileloom.convert import convert, quantize

TILING = ("--tile", 256, "--stride", 224, "--blend", "mean", "--edge", "pad")
"""The peers' own way to place and blend tiles."""


def write_mosaic(run, side):
    """A real slide's pixels, repeated, in the JPEG tiles of an Aperio file."""
    pixels = tifffile.imread(run.data / "slides/CMU-1-Small-Region.svs")
    pixels = np.pad(pixels, [(0, side - length) for length in pixels.shape[:2]] + [(0, 0)], "wrap")
    path, description = run.scratch / "mosaic.svs", "Aperio Image Library|AppMag = 20|MPP = 0.5"
    tifffile.imwrite(path, pixels, tile=(256, 256), compression="jpeg", description=description, metadata=None)
    return path


def in_int8(run, model, slide):
    pixels, patches = tifffile.imread(slide), [run.scratch / f"patch-{index}.png" for index in range(16)]
    for index, patch in enumerate(patches):
        top, left = (512 * place for place in divmod(index, 4))
        Image.fromarray(pixels[top : top + 512, left : left + 512]).save(patch)
    return quantize(model, patches, run.scratch / "unet-int8").folder


def slide_peers(run, side=6144, rounds=3):
    """`segment` on the CPU, file to file: whole commands, each the shortest of three, taken in turns"""
    slide, source = write_mosaic(run, side), run.scratch / "unet.onnx"
    peer("slides", "slide_tools.py", "export", source, slide)
    model = convert(source, run.scratch / "unet", task="segment", preprocess="rescale", activation="softmax").folder

    def ours(folder):
        out = run.scratch / "masks"
        seconds, peak = command("segment", folder, slide, "--out", out, "--force", "--device", "cpu", *TILING)
        return {"command": seconds, "peak": peak, "mask": tifffile.imread(out / "mosaic.tif")}

    def theirs(tool):
        started, found = time.time(), peer("slides", "slide_tools.py", tool, source, slide)
        return found | {"command": found["ended"] - started, "mask": np.load(found["saved"])}

    tools = {"MONAI": partial(theirs, "monai"), "TIAToolbox": partial(theirs, "tiatoolbox")}
    tools |= {"tileloom": partial(ours, model), "tileloom in int8": partial(ours, in_int8(run, model, slide))}
    runs = [{name: tool() for name, tool in tools.items()} for _ in range(rounds)]
    best = {name: min((each[name] for each in runs), key=lambda found: found["command"]) for name in tools}
    for name, found in best.items():
        agree = np.mean(found["mask"] == best["tileloom"]["mask"])
        label = f"{name}, in {found['peak']:.0f} MB; {agree:.3%} of pixels as ours"
        ratios = {"MONAI": best["MONAI"]["command"], "MONAI_less_its_start": best["MONAI"]["seconds"]}
        show(label, found["command"], "s", **{other: seconds / found["command"] for other, seconds in ratios.items()})
        if "seconds" in found:
            show("    less its imports and the loading of its model", found["seconds"], "s")
