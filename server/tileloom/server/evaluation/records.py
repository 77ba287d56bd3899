"""What goes into an evaluation, and what comes out."""

from dataclasses import dataclass, field
from typing import Any, Protocol

from tileloom.server.imaging.files import ImageData
from tileloom.wire.errors import InvalidInput, TileloomError

Row = dict[str, Any]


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
    outcome: Row | TileloomError | None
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


class Evaluation(Protocol):
    """The state of one Evaluate stream."""

    window: int
    """How many messages may be in work at once."""

    async def score(self, examples: list[Example]) -> list[ItemResult]: ...

    async def summarize(self) -> Summary: ...
