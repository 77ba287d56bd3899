"""One item of an evaluation."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tileloom.client.inputs import Source, write_source
from tileloom.v1 import evaluate_pb2
from tileloom.wire.errors import InvalidInput, InvalidSettings, listing

Label = str | int


@dataclass(frozen=True)
class Example:
    """An image with its truth, or a ready prediction with its truth."""

    image: Source | None = None
    truth: Source | None = None
    """Segmentation: the true mask. Classification: a vector of 0 and 1, one for each class, in place of `label`."""
    region: Source | None = None
    """Segmentation: a binary mask of the pixels to score."""
    label: Label | Sequence[Label] | None = None
    """Other tasks: the true label or class id, or for multi-label every one that applies."""
    prediction: Source | None = None
    """With no model: a mask, probabilities or features."""
    group: Label | None = None
    """The patient, person or scene. Intervals resample whole groups, and cross-validation keeps each on one side."""
    name: str | None = None
    """What the report calls it. Default: its path, or its position."""
    error: str | None = None
    """Why it cannot be scored, if that is known already. It is then listed as failed."""
    columns: Mapping[str, Any] = field(default_factory=dict)
    """Whatever else is known of it, such as {"site": "A"}, for `evaluate(by=...)`."""
    part_of: str | None = None
    """Segmentation: examples with the same name here are windows of one large image, and count as one item."""
    preprocess: Sequence[str] = ()
    """Segmentation: steps that replace the model's own for this example."""

    def __post_init__(self) -> None:
        if not all(map(_is_label, self._labels())):
            raise InvalidSettings(
                f"an Example's label is a name, a class id or a list of those; got {self.label!r:.80}"
            )
        if self.group is not None and not _is_label(self.group):
            raise InvalidSettings(f"an Example's group is a name or a whole number; got {self.group!r:.80}")
        if not isinstance(self.columns, Mapping):
            raise InvalidSettings(f'an Example\'s columns are a dict, as in {{"site": "A"}}; got {self.columns!r:.80}')

    def _labels(self) -> list[Any]:
        if self.label is None:
            return []
        label = self.label.tolist() if hasattr(self.label, "tolist") else self.label
        return list(label) if isinstance(label, list | tuple | set | frozenset) else [label]

    def describe(self, position: int) -> str:
        paths = (source for source in (self.image, self.prediction) if isinstance(source, str | os.PathLike))
        return self.name or str(next(paths, position))

    def write(self, message: evaluate_pb2.Example, by: Sequence[str]) -> int:
        """Returns the bytes of its images."""
        if self.error:
            raise InvalidInput(self.error)
        sources = {"image": self.image, "prediction": self.prediction, "truth_mask": self.truth, "region": self.region}
        size = sum(write_source(getattr(message, name), _as_source(s)) for name, s in sources.items() if s is not None)
        for label in self._labels():
            if isinstance(label, str):
                message.truth_labels.append(label)
            else:
                message.truth_ids.append(int(label))
        if self.group is not None:
            message.group = str(self.group)
        for column in by:
            message.slices[column] = self.value(column)
        if self.part_of:
            message.part_of = self.part_of
        if self.preprocess:
            message.preprocess.extend(self.preprocess)
        return size

    def value(self, column: str) -> str:
        """The name of its slice by this column."""
        known = {"group": self.group, **self.columns} if self.group is not None else self.columns
        if column not in known:
            cure = (
                f"its columns are {listing(known)}" if known else "give a table with that column as IMAGES or --groups"
            )
            raise InvalidSettings(f"cannot report by {column!r}, which {self.describe(0)} does not have; {cure}")
        return "" if known[column] is None else str(known[column]).strip()


def _is_label(value: object) -> bool:
    return isinstance(value, str) or (isinstance(value, int | np.integer) and not isinstance(value, bool))


def _as_source(source: Any) -> Any:
    """Scores, features and one-hot truth may be plain lists of numbers."""
    numbers = isinstance(source, list | tuple) and all(
        isinstance(v, int | float | np.number | np.bool_) for v in source
    )
    return np.asarray(source) if numbers else source
