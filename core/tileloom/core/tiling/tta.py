"""Test-time augmentation: the flips and turns of an image."""

from dataclasses import dataclass

import numpy as np

from tileloom.core.types import Array, Size
from tileloom.wire.settings import Tta


@dataclass(frozen=True)
class TtaTransform:
    """Bit 0 of the number mirrors left and right, bit 1 top and bottom, and bit 2 swaps the axes."""

    number: int

    @property
    def shift(self) -> Size:
        """Zeros added above and to the left, so that the views meet the model's pooling grid differently."""
        return self.number % 4, (self.number + self.number // 4) % 4

    def size(self, size: Size) -> Size:
        height, width = size[::-1] if self.number & 4 else size
        return height + self.shift[0], width + self.shift[1]

    def apply(self, image: Array) -> Array:
        """For (H, W) or (H, W, C)."""
        image = self._flip(image.swapaxes(0, 1) if self.number & 4 else image)
        if not self.number:
            return image
        return np.pad(image, [(self.shift[0], 0), (self.shift[1], 0), (0, 0)][: image.ndim])

    def undo(self, maps: Array) -> Array:
        """For (C, H, W)."""
        image = self._flip(maps.transpose(1, 2, 0)[self.shift[0] :, self.shift[1] :])
        return image.transpose(2, 1, 0) if self.number & 4 else image.transpose(2, 0, 1)

    def _flip(self, image: Array) -> Array:
        return image[:: -1 if self.number & 2 else 1, :: -1 if self.number & 1 else 1]


def views_for(tta: Tta) -> list[TtaTransform]:
    return [TtaTransform(number) for number in range({"none": 1, "flips": 4, "d4": 8}[tta])]
