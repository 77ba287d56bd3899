"""What goes into an evaluation, and what comes out."""

from dataclasses import dataclass, field
from typing import Any, Protocol

from tileloom.core.types import Array, ImageData
from tileloom.wire.errors import InvalidInput, TileloomError

Row = dict[str, Any]


@dataclass(frozen=True)
class Counts:
    """All that a report needs of one example, so that another stream can merge it."""

    arrays: list[Array]
    panels: dict[str, bytes] = field(default_factory=dict)
    origin: str = ""


@dataclass(frozen=True)
class Example:
    """evaluate.proto describes the fields."""

    index: int
    id: str
    image: ImageData | None = None
    prediction: ImageData | None = None
    truth_mask: ImageData | None = None
    region: ImageData | None = None
    truth_labels: tuple[str, ...] = ()
    group: str = ""
    counts: Counts | None = None
    error: TileloomError | None = None
    """Why the example could not be read from its message."""

    def need(self, name: str) -> ImageData:
        value: ImageData | None = getattr(self, name)
        if self.error or value is None:
            raise self.error or InvalidInput(f"the example has no {name}")
        return value


@dataclass(frozen=True)
class ItemResult:
    index: int
    id: str
    outcome: Row | Counts | TileloomError | None
    """None if the example was ignored."""


@dataclass(frozen=True)
class Thumbnails:
    index: int
    panels: dict[str, bytes]
    label: str = ""


@dataclass(frozen=True)
class Summary:
    figures: dict[str, Any]
    pictures: list[Thumbnails] = field(default_factory=list)
    results: list[ItemResult] = field(default_factory=list)
    """Those that could be known only once every example was in."""


class Evaluation(Protocol):
    """The state of one Evaluate stream."""

    window: int
    """How many messages may be in work at once."""

    async def score(self, examples: list[Example]) -> list[ItemResult]: ...

    async def summarize(self) -> Summary: ...


def split_failures(
    examples: list[Example], outcomes: list[Array | TileloomError]
) -> tuple[list[tuple[Example, Array]], list[ItemResult]]:
    """The examples that have an array, and the results of those that failed."""
    pairs = list(zip(examples, outcomes, strict=True))
    failed = [ItemResult(e.index, e.id, outcome) for e, outcome in pairs if isinstance(outcome, TileloomError)]
    return [(e, outcome) for e, outcome in pairs if not isinstance(outcome, TileloomError)], failed
