"""The classes of an evaluation, and which of them a mean takes in."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tileloom.core.types import Array
from tileloom.wire.settings import EvaluateSettings, Task


@dataclass(frozen=True)
class Classes:
    task: Task
    labels: tuple[str, ...]
    ignored: tuple[int, ...] = ()
    """The ids whose pixels or items are not scored. Their classes are in no mean."""

    @classmethod
    def of(cls, settings: EvaluateSettings) -> "Classes":
        """An ignored class is named by its label, or in a segmentation by its id."""
        assert settings.task
        labels, by_id = settings.labels, settings.task == "segment"
        ignored = [
            labels.index(name) if name in labels else int(name)
            for name in settings.ignore
            if name in labels or (by_id and name.isdecimal())
        ]
        return cls(settings.task, labels, tuple(ignored))

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def segments(self) -> bool:
        return self.task in ("segment", "segment-multilabel")

    @property
    def multilabel(self) -> bool:
        return self.task in ("multilabel", "segment-multilabel")

    @property
    def binary(self) -> bool:
        """Whether there are two exclusive classes. A figure is then the second's, and not a mean."""
        return len(self) == 2 and not self.multilabel

    @property
    def with_scores(self) -> range:
        """The classes whose scores are kept. The first of two follows from the second."""
        return range(self.binary, len(self))

    @cached_property
    def counted(self) -> Array:
        """bool (classes,): those that are not ignored."""
        return ~np.isin(np.arange(len(self)), self.ignored)

    @cached_property
    def background(self) -> int | None:
        """The class named "background", else the first of exclusive classes."""
        named = [index for index, label in enumerate(self.labels) if label.lower() == "background"]
        return named[0] if named else None if self.multilabel else 0

    @cached_property
    def foreground(self) -> Array:
        """bool (classes,): those that are neither ignored nor the background."""
        chosen: Array = self.counted & (np.arange(len(self)) != self.background)
        return chosen
