"""The precisions in which a PyTorch peer is timed."""

import torch


def precisions(device):
    """Sets each in turn, and yields its name and its type. A GPU's default is TF32, which keeps 10 bits of 23."""
    torch.backends.cudnn.benchmark = True
    for name in ("fp32",) if device == "cpu" else ("fp32", "tf32", "fp16"):
        torch.backends.cudnn.allow_tf32 = name != "fp32"
        yield name, torch.float16 if name == "fp16" else torch.float32
