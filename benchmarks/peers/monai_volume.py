"""MONAI from a NIfTI file to a NIfTI mask, with its usual networks and seeded weights."""

import json
import sys
import time

import torch
from monai import transforms
from monai.inferers import sliding_window_inference
from monai.networks import nets

NETWORKS = {
    "UNet": lambda: nets.UNet(3, 1, 3, (16, 32, 64, 128, 256), (2, 2, 2, 2), num_res_units=2, norm="batch"),
    "DynUNet": lambda: nets.DynUNet(3, 1, 3, [3] * 5, [1, 2, 2, 2, 2], [2] * 4, filters=[16, 32, 64, 128, 256]),
}


def network(name):
    torch.manual_seed(0)
    return NETWORKS[name]().eval()


@torch.inference_mode()
def segment(model, volume, out, batch):
    started, weight = time.perf_counter(), next(model.parameters())
    image = transforms.LoadImage(ensure_channel_first=True)(volume).to(weight.device)
    image = transforms.ScaleIntensityRange(-1000, 1000, 0, 1, clip=True)(image)
    logits = sliding_window_inference(image[None], 96, batch, lambda tiles: model(tiles.to(weight.dtype)).float())
    transforms.SaveImage(out, "", output_dtype="uint8", separate_folder=False, resample=False, print_log=False)(
        logits[0].argmax(0, keepdim=True)
    )
    return time.perf_counter() - started


def main(name, volume, out, device):
    from torch_precisions import precisions

    found = {}
    for precision, dtype in precisions(device):
        model = network(name).to(device, dtype)
        if precision == "fp16":
            model.to(memory_format=torch.channels_last_3d)
        batches = [1] if device == "cpu" else [7, 7, 7]  # The first run on a GPU searches for kernels.
        found[precision] = min(segment(model, volume, f"{out}/{precision}", batch) for batch in batches)
    print(json.dumps(found))


if __name__ == "__main__":
    main(*sys.argv[1:])
