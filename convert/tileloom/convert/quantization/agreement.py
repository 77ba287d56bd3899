"""How far a quantised model's answers are from the float model's."""

from dataclasses import dataclass

import numpy as np

from tileloom.core.model.manifest import Manifest
from tileloom.core.model.tensors import activate
from tileloom.core.tiling.kernels import Outputs
from tileloom.core.types import Array

_FEWEST_PIXELS = 100
"""A class with fewer pixels than this, in all the tiles together, says too little to be judged."""


@dataclass(frozen=True)
class Agreement:
    share: float
    """The share of equal labels. For masks it is the worst class's Dice, and for features the mean cosine."""
    loss: float
    """One less the share, where each changed answer counts by how sure of it the float model was.

    For a classifier whose probabilities are honest, that is the accuracy that it can be expected to lose.
    """


def _rows(outputs: Array, manifest: Manifest) -> Array:
    """(images or pixels, channels)."""
    channels = manifest.output.channels
    if not manifest.output.layout.endswith("C"):
        outputs = outputs.reshape(len(outputs), channels, -1).swapaxes(1, 2)
    return outputs.reshape(-1, channels)


def squared_error(expected: Array, found: Array, manifest: Manifest) -> float:
    """The mean, less any shift of all logits together, which a softmax does not see."""
    outputs, errors = Outputs.of(manifest, blends_logits=False), found - expected
    if manifest.task != "embed" and outputs.kind == "logits" and not outputs.independent:
        return float(_rows(errors, manifest).var(axis=1).mean())
    return float(np.square(errors).mean())


def _probabilities(outputs: Array, manifest: Manifest) -> Array:
    rows = _rows(outputs, manifest)
    if manifest.output.regions:
        return np.asarray((1 + np.tanh(rows / 2)) / 2)
    return activate(rows, manifest)


def measure(expected: Array, found: Array, manifest: Manifest) -> Agreement:
    """For the two models' outputs on the same inputs."""
    if manifest.task == "embed":
        first, second = (values.reshape(len(values), -1).astype(np.float64) for values in (expected, found))
        lengths = np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1)
        cosine = float(
            np.where((first == second).all(axis=1), 1, (first * second).sum(axis=1) / np.maximum(lengths, 1e-30)).mean()
        )
        return Agreement(cosine, 1 - cosine)
    before, after = _probabilities(expected, manifest), _probabilities(found, manifest)
    if before.shape[1] == 2 and manifest.threshold is not None and not manifest.multilabel:
        before, after = before[:, 1:], after[:, 1:]
    if manifest.multilabel or manifest.output.regions or before.shape[1] == 1:
        threshold = 0.5 if manifest.threshold is None else manifest.threshold
        old, new = before >= threshold, after >= threshold
        sureness = np.abs(before - threshold) / np.where(old, max(1 - threshold, 1e-6), threshold)
        if before.shape[1] == 1 and not manifest.multilabel:
            old, new = np.hstack([~old, old]), np.hstack([~new, new])
    else:
        old, new = (values.argmax(axis=1)[:, None] == np.arange(values.shape[1]) for values in (before, after))
        sureness = (before[old] - before[new])[:, None]
    changed, counts = old != new, old.sum(axis=0) + new.sum(axis=0)
    judged = counts >= min(2 * _FEWEST_PIXELS, counts.max())

    def part(amounts: Array) -> float:
        totals = amounts.sum(axis=0, dtype=np.float64)
        return float(
            (totals / np.maximum(counts, 1))[judged].max() if manifest.segments else totals.sum() / max(counts.sum(), 1)
        )

    return Agreement(1 - part(changed), part(changed * sureness) if np.isfinite(after).all() else 1.0)
