"""Fitting a head on a backbone's features, and storing the two as one model."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tileloom.client.datasets.examples import DataSet
from tileloom.wire.errors import InvalidSettings
from tileloom.wire.settings import FeatureSettings, HeadSettings


@dataclass(frozen=True)
class FitSettings:
    head: HeadSettings
    extraction: FeatureSettings = field(default_factory=FeatureSettings)
    threshold: float | None = None
    far: float | None = None
    """The share of impostors that may be accepted. It sets the threshold."""
    seed: int = 0

    def __post_init__(self) -> None:
        if self.far is not None and (not 0 < self.far < 1 or self.threshold is not None):
            raise InvalidSettings("--far is a share between 0 and 1, and sets the threshold itself")


@dataclass(frozen=True)
class FittedModel:
    folder: Path
    images: int
    far: float | None
    threshold: float | None

    def annotate(self, report: dict[str, Any]) -> None:
        """Say in the hold-out's report how the stored model differs from the one that was scored."""
        report["notes"].append(
            f"These figures are for the hold-out; the model is fitted on all {self.images:,} images."
        )
        if self.far:
            report["settings"] |= {"far": self.far, "stored_threshold": self.threshold}
            report["notes"].append(f'It answers "unknown" below {self.threshold:.4f}, which these figures leave out.')


def with_features(data: DataSet, vectors: Iterable[tuple[Any, NDArray[np.float32]]]) -> DataSet:
    """The examples whose images have a vector, which becomes their prediction, and those that have failed already."""
    found = dict(vectors)
    kept = (example for example in data.examples if example.error or example.image in found)
    return replace(data, examples=[replace(example, prediction=found.get(example.image)) for example in kept])


def fit_model(fit: Callable[..., Any], backbone: Path, out: Path, data: DataSet, settings: FitSettings) -> FittedModel:
    """Fit on all of the examples from `with_features`, and write the model. `fit` is the converter's."""
    examples = [example for example in data.examples if not example.error]
    done = fit(
        backbone,
        out,
        [example.image for example in examples],
        np.stack([np.asarray(example.prediction) for example in examples]),
        [example.label for example in examples],
        labels=data.labels,
        multilabel=data.task == "multilabel",
        **vars(settings),
    )
    return FittedModel(out, len(examples), settings.far, done.manifest.threshold)
