"""A timm model on a folder of JPEGs with a DataLoader, channels-last, at its best batch size and workers."""

import json
import os
import sys
import time
from pathlib import Path

import timm
import torch
from torchvision.datasets import ImageFolder


def untrained():
    """ResNet-50 with seeded weights, for timing alone."""
    torch.manual_seed(0)
    return timm.create_model("resnet50", zero_init_last=False).eval()


@torch.inference_mode()
def run(model, data, batch, workers):
    started, weight = time.perf_counter(), next(model.parameters())
    options = {"multiprocessing_context": "fork" if workers else None, "pin_memory": weight.is_cuda}
    labels = [
        model(pixels.to(weight.device, non_blocking=True).to(weight.dtype, memory_format=torch.channels_last)).argmax(1)
        for pixels, _ in torch.utils.data.DataLoader(data, batch, num_workers=workers, **options)
    ]
    labels = torch.cat(labels).tolist()
    return time.perf_counter() - started, labels


def main(name, folder, device):
    from torch_precisions import precisions

    model = untrained() if name == "untrained" else timm.create_model(name, pretrained=True).eval()
    images = ImageFolder(Path(folder), timm.data.create_transform(**timm.data.resolve_model_data_config(model)))
    cores, found = len(os.sched_getaffinity(0)), {}
    count, choices = (24, [(4, 0), (4, 1), (12, 1)]) if device == "cpu" else (2048, [(64, cores - 2), (64, cores)])
    part = torch.utils.data.Subset(images, range(count))
    for precision, dtype in precisions(device):
        model.to(device, dtype, memory_format=torch.channels_last)
        run(model, torch.utils.data.Subset(images, range(choices[0][0])), choices[0][0], 0)
        best = min(choices, key=lambda settings: run(model, part, *settings)[0])
        seconds, labels = run(model, images, *best)
        found[precision] = {"seconds": seconds, "labels": labels, "settings": "batch {}, {} workers".format(*best)}
    print(json.dumps(found))


if __name__ == "__main__":
    main(*sys.argv[1:])
