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
def main(name, volume, out):
    model, started = network(name), time.perf_counter()
    image = transforms.LoadImage(ensure_channel_first=True)(volume)
    image = transforms.ScaleIntensityRange(-1000, 1000, 0, 1, clip=True)(image)
    logits = sliding_window_inference(image[None], 96, 1, model)
    transforms.SaveImage(out, "", output_dtype="uint8", separate_folder=False, resample=False, print_log=False)(
        logits[0].argmax(0, keepdim=True)
    )
    print(json.dumps({"seconds": time.perf_counter() - started}))


if __name__ == "__main__":
    main(*sys.argv[1:])
