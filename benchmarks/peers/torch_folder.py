"""A timm model on a folder of JPEGs with a DataLoader, channels-last, at its best batch size and workers."""

import json
import sys
import time
from pathlib import Path

import timm
import torch
from torchvision.datasets import ImageFolder

name, folder = sys.argv[1:]
model = timm.create_model(name, pretrained=True).eval().to(memory_format=torch.channels_last)
images = ImageFolder(Path(folder), timm.data.create_transform(**timm.data.resolve_model_data_config(model)))


@torch.inference_mode()
def run(data, batch, workers):
    started = time.perf_counter()
    loader = torch.utils.data.DataLoader(
        data, batch, num_workers=workers, multiprocessing_context="fork" if workers else None
    )
    labels = [model(pixels.to(memory_format=torch.channels_last)).argmax(1) for pixels, _ in loader]
    return time.perf_counter() - started, torch.cat(labels).tolist()


part = torch.utils.data.Subset(images, range(24))
run(part, 4, 0)
best = min([(4, 0), (4, 1), (12, 1)], key=lambda settings: run(part, *settings)[0])
seconds, labels = run(images, *best)
print(json.dumps({"seconds": seconds, "labels": labels, "settings": "batch {}, {} workers".format(*best)}))
