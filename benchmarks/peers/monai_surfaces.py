"""MONAI's HD95, ASSD and surface Dice for the classes that two label maps share. One-hot encoding is not timed."""

import json
import sys
import time

import numpy as np
import torch
from monai import metrics

saved = np.load(sys.argv[1])
classes, tolerance = saved["classes"], float(saved["tolerance"])
pair = [torch.from_numpy(saved[name] == classes[:, None, None, None])[None] for name in ("predicted", "truth")]
options = {"include_background": True, "spacing": saved["spacing"].tolist()}
started = time.perf_counter()
figures = [
    metrics.compute_hausdorff_distance(*pair, percentile=95, **options),
    metrics.compute_average_surface_distance(*pair, symmetric=True, **options),
    metrics.compute_surface_dice(*pair, [tolerance] * len(classes), **options),
]
print(json.dumps({"seconds": time.perf_counter() - started, "figures": [found[0].tolist() for found in figures]}))
