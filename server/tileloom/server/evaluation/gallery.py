"""The pictures of a classification report: one for each class, and the worst items."""

from tileloom.server.evaluation.records import Example, Thumbnails
from tileloom.server.evaluation.worst import Worst
from tileloom.server.imaging.decode import Picture
from tileloom.server.imaging.render import thumbnail
from tileloom.server.limits import Limits
from tileloom.wire.errors import TileloomError, attempt

_SIDE = 160
_MOST_CLASSES = 200


class Gallery:
    """Holds on to a bounded number of examples, and decodes only those that are left at the end."""

    def __init__(self, pictures: int, labels: tuple[str, ...], limits: Limits) -> None:
        self._limits = limits
        self._worst = Worst[Example](pictures)
        self._first = {label: Worst[Example](1) for label in labels[: _MOST_CLASSES if pictures else 0]}

    def offer(self, example: Example, quality: float) -> None:
        if example.image is None:
            return
        self._worst.offer((quality, example.index), example)
        for label in example.truth_labels:
            if label in self._first:
                self._first[label].offer((0, example.index), example)

    def render(self) -> list[Thumbnails]:
        chosen = [("", example) for example in self._worst.items()]
        chosen += [(label, example) for label, first in self._first.items() for example in first.items()]
        drawn = [(label, example, attempt(self._draw, example)) for label, example in chosen]
        return [
            Thumbnails(example.index, {"image": image}, label)
            for label, example, image in drawn
            if not isinstance(image, TileloomError)
        ]

    def _draw(self, example: Example) -> bytes:
        return thumbnail(Picture(example.need("image"), self._limits).decode(None).values, _SIDE)
