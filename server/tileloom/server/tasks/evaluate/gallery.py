"""The pictures of a report: the worst items, and for classification one of each class."""

import bisect
import math
import threading
from collections.abc import Sequence

from tileloom.server.tasks.evaluate.records import ItemState, Thumbnails

_MOST_CLASSES = 200
Rank = tuple[float, int]
"""An item's quality, then its index, so that ties do not depend on which item finished first."""


class _Lowest:
    """The few states of lowest rank so far."""

    def __init__(self, most: int) -> None:
        self._most = most
        self.kept: list[tuple[Rank, ItemState]] = []

    def wants(self, rank: Rank) -> bool:
        return len(self.kept) < self._most or (self._most > 0 and rank < self.kept[-1][0])

    def offer(self, rank: Rank, state: ItemState) -> bool:
        wanted = self.wants(rank)
        if wanted:
            bisect.insort(self.kept, (rank, state), key=lambda entry: entry[0])
            del self.kept[self._most :]
        return wanted


def _rank(quality: float, index: int) -> Rank:
    return math.inf if math.isnan(quality) else quality, index


class Gallery:
    """Holds on to a bounded number of states, and draws only those that are left at the end."""

    def __init__(self, pictures: int, labels: Sequence[str]) -> None:
        self._lock = threading.Lock()
        self._worst = _Lowest(pictures)
        self._first = {label: _Lowest(1) for label in labels[: _MOST_CLASSES if pictures else 0]}

    def wants(self, quality: float, index: int) -> bool:
        """Whether an item would be among the worst so far."""
        with self._lock:
            return self._worst.wants(_rank(quality, index))

    def offer(self, state: ItemState) -> None:
        """A state that has a rank, and is not among those to show, loses its picture."""
        if state.draw is None or state.quality is None:
            return
        example, shown = state.example, ItemState(state.example, {}, draw=state.draw)
        with self._lock:
            lists = [self._first[label] for label in example.truth_labels if label in self._first]
            firsts = [first.offer((0, example.key.index), shown) for first in lists]
            if not self._worst.offer(_rank(state.quality, example.key.index), shown) and not any(firsts):
                state.draw = None

    def render(self) -> list[Thumbnails]:
        chosen = [(label, state) for label, own in [("", self._worst), *self._first.items()] for _, state in own.kept]
        drawn = [Thumbnails(state.example.key.index, state.draw(), label) for label, state in chosen if state.draw]
        return [thumbnails for thumbnails in drawn if thumbnails.panels]
