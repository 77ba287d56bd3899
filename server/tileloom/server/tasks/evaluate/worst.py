"""Keeping the worst few of a stream of items."""

import bisect
from typing import Generic, TypeVar

T = TypeVar("T")
Rank = tuple[float, int]
"""An item's quality, then its index, so that ties do not depend on which item finished first."""


class Worst(Generic[T]):
    def __init__(self, most: int) -> None:
        self._most = most
        self._kept: list[tuple[Rank, T]] = []

    def wants(self, rank: Rank) -> bool:
        return len(self._kept) < self._most or (self._most > 0 and rank < self._kept[-1][0])

    def offer(self, rank: Rank, item: T) -> bool:
        wanted = self.wants(rank)
        if wanted:
            bisect.insort(self._kept, (rank, item), key=lambda entry: entry[0])
            del self._kept[self._most :]
        return wanted

    def items(self) -> list[T]:
        return [item for _, item in self._kept]
