"""The result on the host: the mask, and the probabilities only if they were asked for."""

import math
from typing import Any

import numpy as np

from tileloom.core.decision import Rule
from tileloom.core.model.kernels import RunKernel
from tileloom.core.model.tensors import check_finite
from tileloom.core.tiling import kernels
from tileloom.core.tiling.blocks import Box
from tileloom.core.tiling.kernels import Outputs
from tileloom.core.types import Shape


class Canvas:
    def __init__(self, run: RunKernel, shape: Shape, outputs: Outputs, rule: Rule, with_scores: bool) -> None:
        self._run, self._kernel = run, kernels.decide(outputs, rule.multilabel, with_scores)
        self._threshold = np.array(0.5 if rule.threshold is None else rule.threshold, np.float32)
        self.mask = np.zeros((outputs.channels if rule.multilabel else 1, *shape), np.uint8)
        self.scores = np.zeros((outputs.kept, *shape), np.float32) if with_scores else None
        self._confidence, self._pixels = 0.0, 0

    def draw(self, box: Box, values: Any) -> None:
        """Choose the classes of a finished box on the device, and copy them in."""
        mask, confidence, *scores = self._run(self._kernel, values, self._threshold)
        check_finite(confidence)
        self.mask[:, *box] = mask
        if self.scores is not None:
            self.scores[:, *box] = scores[0]
        self._confidence += float(confidence)
        self._pixels += math.prod(mask.shape[1:])

    @property
    def confidence(self) -> float | None:
        """The mean of the best score, over the pixels that were run."""
        return self._confidence / self._pixels if self._pixels else None
