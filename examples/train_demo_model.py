"""Train the demo's vessel network on generated pictures, and write its model folder.

Needs the `torch` extra, and takes a few minutes on two cores:

    python examples/train_demo_model.py client/tileloom/client/demo/model
"""

import sys
from pathlib import Path

import numpy as np
import torch
from torch import nn

from tileloom.client.demo.vessels import generate_eye
from tileloom.core.io.decode import Pixels
from tileloom.core.transforms.preprocess import Preprocessor

PREPROCESS = ["gray", "minmax", "clahe", "rescale"]
PICTURES, STEPS, BATCH, PATCH = 200, 2000, 16, 64


def block(inputs: int, outputs: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for channels in (inputs, outputs):
        layers += [nn.Conv2d(channels, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()]
    return nn.Sequential(*layers)


class UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.fine, self.middle, self.coarse = block(1, 8), block(8, 16), block(16, 32)
        self.up_middle, self.up_fine = block(48, 16), block(24, 8)
        self.logit = nn.Conv2d(8, 1, 1)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        fine = self.fine(image)
        middle = self.middle(nn.functional.max_pool2d(fine, 2))
        coarse = self.coarse(nn.functional.max_pool2d(middle, 2))
        middle = self.up_middle(torch.cat([nn.functional.interpolate(coarse, scale_factor=2), middle], 1))
        fine = self.up_fine(torch.cat([nn.functional.interpolate(middle, scale_factor=2), fine], 1))
        return self.logit(fine)


def train() -> UNet:
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    preprocess = Preprocessor(PREPROCESS, channels=1)
    # The demo scores seeds below 1000, so it never sees a training picture.
    eyes = [generate_eye(1000 + index, spots=index % 20) for index in range(PICTURES)]
    pairs = [(preprocess(Pixels(np.asarray(eye.photograph)))[..., 0], np.asarray(eye.vessels)) for eye in eyes]
    data = torch.from_numpy(np.array(pairs, np.float32))

    network = UNet().to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=STEPS)
    for step in range(STEPS):
        room = data.shape[-1] - PATCH
        places = rng.integers(0, (PICTURES, room, room), (BATCH, 3))
        batch = torch.stack([data[index, :, y : y + PATCH, x : x + PATCH] for index, y, x in places])
        loss = nn.functional.binary_cross_entropy_with_logits(network(batch[:, :1]), batch[:, 1:])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        if step % 200 == 0:
            print(f"step {step}: loss {loss.item():.4f}", flush=True)
    return network.to(memory_format=torch.contiguous_format).eval()


if __name__ == "__main__":
    from tileloom.convert import convert

    convert(
        train(),
        Path(sys.argv[1]),
        task="segment",
        preprocess=PREPROCESS,
        labels=["background", "vessel"],
        tile=128,
        force=True,
    )
