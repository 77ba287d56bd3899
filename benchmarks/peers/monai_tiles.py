"""MONAI's sliding window at stride 5 in each precision, at its best batch size and layout."""

import itertools
import json
import sys
import time

import numpy as np
import torch
from monai.inferers import sliding_window_inference
from retina_weights import read_convolutions, unet
from torch.nn import functional
from torch_precisions import precisions

path, weights, device = sys.argv[1:]


@torch.inference_mode()
def run(image, dtype, batch, layout):
    def network(tiles):
        return unet(
            tiles.to(dtype, memory_format=layout),
            lambda x, n: functional.conv2d(x, *layers[n], padding="same").relu_(),
            lambda x: functional.max_pool2d(x, 2),
            lambda coarse, fine: torch.cat([functional.interpolate(coarse, scale_factor=2), fine], 1),
        ).float().softmax(1)  # fmt: skip

    layers = [[torch.from_numpy(array).to(device, dtype) for array in pair] for pair in read_convolutions(weights)]
    layers = [(kernel.to(memory_format=layout), bias) for kernel, bias in layers]
    started = time.perf_counter()
    result = sliding_window_inference(torch.from_numpy(image)[None, None].to(device), 48, batch, network, 1 - 5.5 / 48)
    result = result[0, 1].cpu().numpy()
    return time.perf_counter() - started, result


image, found = np.load(path), {}
if device == "cpu":
    part, sizes, layouts, repeats = image[:83, :363].copy(), (4, 8, 16, 32, 64), [torch.channels_last], 1
else:
    part, sizes, layouts, repeats = image, (256, 1024), [torch.channels_last, torch.contiguous_format], 3
for name, dtype in precisions(device):
    best = min(itertools.product(sizes, layouts), key=lambda each: min(run(part, dtype, *each)[0] for _ in range(2)))
    seconds, result = min((run(image, dtype, *best) for _ in range(repeats)), key=lambda pair: pair[0])
    np.save(saved := f"{path}.monai.{name}.npy", result)
    found[name] = {"seconds": seconds, "saved": saved, "settings": "batch {}, {}".format(*best)}
print(json.dumps(found))
