"""The pictures of a classification report: one for each class, and the worst items."""

from tileloom.core.io.decode import LazyImage
from tileloom.core.io.render import thumbnail
from tileloom.core.limits import Limits
from tileloom.core.types import Array
from tileloom.server.tasks.evaluate.records import Counts, Example, ItemResult, Thumbnails
from tileloom.server.tasks.evaluate.worst import Worst
from tileloom.wire.errors import TileloomError

_SIDE = 160
_MOST_CLASSES = 200


class Gallery:
    """Holds on to a bounded number of examples, and decodes only those that are left at the end."""

    def __init__(self, pictures: int, labels: tuple[str, ...], limits: Limits) -> None:
        self._limits = limits
        self._worst = Worst[Example](pictures)
        self._first = {label: Worst[Example](1) for label in labels[: _MOST_CLASSES if pictures else 0]}

    def offer(self, example: Example, quality: float) -> bool:
        """Whether the example is among those to show, so far."""
        if example.image is None:
            return False
        firsts = [
            self._first[label].offer((0, example.index), example)
            for label in example.truth_labels
            if label in self._first
        ]
        return self._worst.offer((quality, example.index), example) or any(firsts)

    def render(self) -> list[Thumbnails]:
        chosen = [("", example) for example in self._worst.items()]
        chosen += [(label, example) for label, first in self._first.items() for example in first.items()]
        drawn = [Thumbnails(example.index, _draw(example, self._limits), label) for label, example in chosen]
        return [thumbnails for thumbnails in drawn if thumbnails.panels]


def _draw(example: Example, limits: Limits) -> dict[str, bytes]:
    """Nothing for an image that cannot be read, which beside a ready prediction is no failure."""
    if example.counts:
        return example.counts.panels
    try:
        return {"image": thumbnail(LazyImage(example.need("image"), limits).decode(None).values, _SIDE)}
    except TileloomError:
        return {}


def to_counts(scored: list[tuple[Example, Array]], shown: list[bool], limits: Limits) -> list[ItemResult]:
    """Results for the counting stage: each example's scores or features, with a thumbnail if it may be shown."""
    return [
        ItemResult(example.index, example.id, Counts([values], _draw(example, limits) if show else {}))
        for (example, values), show in zip(scored, shown, strict=True)
    ]
