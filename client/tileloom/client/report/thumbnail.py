"""The pictures that a report shows."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Thumbnail:
    """Thumbnails of one item, as image files by name."""

    row: dict[str, Any]
    """The item's row of the report."""
    panels: dict[str, bytes]
    label: str = ""
    """Set if the picture stands for this class, and is not one of the worst."""
