"""What goes into an evaluation, and what comes out."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from tileloom.core.metrics.report import ItemKey, Results, Row
from tileloom.core.metrics.segmentation import State
from tileloom.core.types import ImageData
from tileloom.wire.errors import InvalidInput, TileloomError

Panels = dict[str, bytes]
"""An item's thumbnails, as image files by name."""


@dataclass(frozen=True)
class Counts:
    """An item's state as it leaves a counting stream, and enters the merging one."""

    values: State
    quality: float | None
    panels: Panels
    origin: str


@dataclass(slots=True)
class Example:
    """evaluate.proto describes the fields. None is ever changed, but a frozen class is five times slower to make."""

    key: ItemKey
    id: str
    truth_labels: tuple[str, ...] = ()
    part_of: str = ""
    truth_ids: tuple[int, ...] = ()
    preprocess: tuple[str, ...] = ()
    counts: Counts | None = None
    error: TileloomError | None = None
    """Why the example could not be read from its message."""
    image: ImageData | None = None
    prediction: ImageData | None = None
    truth_mask: ImageData | None = None
    region: ImageData | None = None

    def need(self, name: str) -> ImageData:
        value: ImageData | None = getattr(self, name)
        if self.error or value is None:
            raise self.error or InvalidInput(f"the example has no {name}")
        return value

    def payload(self) -> list[object]:
        """Its files and arrays."""
        counts = self.counts.values.values() if self.counts else ()
        return [self.image, self.prediction, self.truth_mask, self.region, *counts]

    def without_payload(self) -> "Example":
        return Example(self.key, self.id, self.truth_labels, self.part_of)


@dataclass
class ItemState:
    """All that a report needs of one example."""

    example: Example
    """Without its payload."""
    values: State
    quality: float | None = None
    """Its rank among the pictures, lowest first. None until a head has been fitted."""
    draw: Callable[[], Panels] | None = None
    """None once it is known that the report will not show it."""
    preview: Panels = field(default_factory=dict)
    """Small thumbnails of a part, which go straight back to the caller."""


Outcome = ItemState | TileloomError


@dataclass(slots=True)
class ItemResult:
    example: Example
    outcome: Row | Counts | TileloomError | None
    """None if the example was ignored."""
    panels: Panels = field(default_factory=dict)


@dataclass(frozen=True)
class Thumbnails:
    index: int
    panels: Panels
    label: str = ""


@dataclass(frozen=True)
class Summary:
    results: Results
    pictures: list[Thumbnails]


class Evaluation(Protocol):
    """One task's two halves: making item states, and reducing them to a report."""

    window: int
    """How many messages may be in work at once."""
    quick_items: int
    """So many states are added in less time than it takes to hand them to a thread."""

    def resolve(self, example: Example) -> Example | None:
        """The example with its true labels as names, or None if it is to be ignored."""
        ...

    async def measure(self, examples: list[Example]) -> list[Outcome]: ...

    def check(self, state: ItemState) -> None:
        """Refuse a state from a counting stream that `measure` could not have made."""
        ...

    def add(self, states: list[ItemState], failed: list[Example]) -> list[ItemResult]:
        """The results that are known already. Threads call this at once, and in any order."""
        ...

    def report(self, check: Callable[[], None]) -> tuple[Results, list[ItemResult]]:
        """The report, and the results that waited for it. `check` raises if the caller has left."""
        ...
