"""MONAI's sliding window at stride 5, channels-last, at its best batch size; in float16 on a GPU."""

import json
import sys
import time

import numpy as np
import torch
from monai.inferers import sliding_window_inference
from retina_weights import read_convolutions, unet
from torch.nn import functional

path, weights, device = sys.argv[1:]
dtype = torch.float32 if device == "cpu" else torch.float16
torch.backends.cudnn.benchmark = True
layers = [[torch.from_numpy(array).to(device, dtype) for array in pair] for pair in read_convolutions(weights)]
layers = [(kernel.to(memory_format=torch.channels_last), bias) for kernel, bias in layers]


def network(tiles):
    return unet(
        tiles.to(dtype, memory_format=torch.channels_last),
        lambda x, n: functional.conv2d(x, *layers[n], padding="same").relu_(),
        lambda x: functional.max_pool2d(x, 2),
        lambda coarse, fine: torch.cat([functional.interpolate(coarse, scale_factor=2), fine], 1),
    ).float().softmax(1)  # fmt: skip


@torch.inference_mode()
def run(image, batch):
    started = time.perf_counter()
    result = sliding_window_inference(torch.from_numpy(image)[None, None].to(device), 48, batch, network, 1 - 5.5 / 48)
    result = result[0, 1].cpu().numpy()
    return time.perf_counter() - started, result


image = np.load(path)
part, sizes = (image[:83, :363].copy(), (4, 8, 16, 32, 64)) if device == "cpu" else (image, (256, 1024, 4096))
best = min(sizes, key=lambda size: min(run(part, size)[0] for _ in range(2)))
seconds, result = run(image, best)
np.save(saved := f"{path}.monai.npy", result)
print(json.dumps({"seconds": seconds, "saved": saved, "settings": f"batch {best}, {dtype}"}))
