"""A small U-Net over a slide, file to file, with MONAI or TIAToolbox. `export` writes the same network as ONNX."""

import json
import re
import sys
import time
from pathlib import Path

import numpy as np
import torch

TILE, STRIDE, BATCH = 256, 224, 4


def export(path, slide):
    """Random weights, with the bias that gives each class half of a sample of the slide."""
    from monai.networks.nets import UNet
    from openslide import OpenSlide

    torch.manual_seed(0)
    network = UNet(2, 3, 2, (16, 32, 64, 128, 256), (2, 2, 2, 2), num_res_units=2, norm="batch").eval()
    pixels = np.array(OpenSlide(slide).read_region((1024, 1024), 0, (TILE, TILE)).convert("RGB"))
    sample = torch.from_numpy(pixels).permute(2, 0, 1)[None] / 255
    with torch.no_grad():
        logits = network(sample)
        [*network.parameters()][-1][1] -= (logits[:, 1] - logits[:, 0]).median()
    torch.save(network, path.with_suffix(".pt"))
    torch.onnx.export(network, (sample,), path, dynamo=False, input_names=["x"], dynamic_axes={"x": {0: "N"}})


def probabilities(network, tiles):
    """For uint8 (N, 3, H, W). Channels-last is PyTorch's faster layout on a CPU."""
    with torch.inference_mode():
        return network((tiles / 255).contiguous(memory_format=torch.channels_last)).softmax(1)


def with_monai(network, slide, out):
    import tifffile
    from monai.inferers import PatchInferer, WSISlidingWindowSplitter

    started = time.perf_counter()
    splitter = WSISlidingWindowSplitter(TILE, overlap=TILE - STRIDE, reader="openslide", level=0)
    scores = PatchInferer(splitter, batch_size=BATCH)(str(slide), lambda tiles: probabilities(network, tiles))
    mask = (scores[0, 1] >= 0.5).numpy().view(np.uint8)
    tifffile.imwrite(out.with_suffix(".tif"), mask, tile=(256, 256), compression="zlib", compressionargs={"level": 1})
    return time.perf_counter() - started, lambda: mask


def with_tiatoolbox(network, slide, out):
    import zarr
    from tiatoolbox.models.engine.io_config import IOSegmentorConfig
    from tiatoolbox.models.engine.semantic_segmentor import SemanticSegmentor
    from tiatoolbox.models.models_abc import ModelABC

    class Model(ModelABC):
        def forward(self, tiles):
            return probabilities(network, tiles)

        @staticmethod
        def infer_batch(model, batch_data, *, device):
            return model(batch_data.permute(0, 3, 1, 2)).permute(0, 2, 3, 1).numpy()

        def postproc(self, image):
            return image.argmax(axis=-1).astype(np.uint8)

    started = time.perf_counter()
    finest = {"units": "baseline", "resolution": 1.0}
    sides = {"patch_input_shape": (TILE, TILE), "patch_output_shape": (TILE, TILE), "stride_shape": (STRIDE, STRIDE)}
    config = IOSegmentorConfig(input_resolutions=[finest], output_resolutions=[finest], save_resolution=finest, **sides)
    segmentor = SemanticSegmentor(Model(), batch_size=BATCH, verbose=False)
    options = {"patch_mode": False, "auto_get_mask": False, "output_type": "zarr", "overwrite": True}
    (saved,) = segmentor.run([slide], ioconfig=config, save_dir=out.with_suffix(".out"), **options).values()
    return time.perf_counter() - started, lambda: zarr.open(str(saved), mode="r")["predictions"][:]


tool, model, slide = sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3])
if tool == "export":
    export(model, slide)
    print("{}")
else:
    network = torch.load(model.with_suffix(".pt"), weights_only=False).to(memory_format=torch.channels_last)
    saved = model.with_name(f"{tool}.npy")
    seconds, read_mask = {"monai": with_monai, "tiatoolbox": with_tiatoolbox}[tool](network, slide, saved)
    # getrusage would count the peak of the process that started this one.
    peak = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6
    ended = time.time()
    np.save(saved, read_mask())
    print(json.dumps({"seconds": seconds, "ended": ended, "peak": peak, "saved": str(saved)}))
