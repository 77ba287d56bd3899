"""One case whose channels are separate images."""

from collections.abc import Sequence

import numpy as np

from tileloom.core.io.alignment import align
from tileloom.core.io.source import ImageSource, Pixels, Shortcut
from tileloom.core.types import Array
from tileloom.wire.errors import InvalidInput


class JoinedChannels(ImageSource):
    """It lies on the grid of its first image."""

    kind = "channels"

    def __init__(self, parts: Sequence[ImageSource], what: str) -> None:
        if not parts:
            raise InvalidInput(f"the {what} has no channels")
        self._parts, self._what = parts, what
        self.size, self.geometry = parts[0].size, parts[0].geometry
        self.channels = sum(part.channels for part in parts)
        self.itemsize = max(part.itemsize for part in parts)
        for index, part in enumerate(parts):  # Refuses from the headers, with an array that takes no memory.
            self._align(index, np.broadcast_to(np.uint8(0), (*part.size, 1)))

    def _align(self, index: int, values: Array) -> Array:
        return align(values, self._parts[index].geometry, self.size, self.geometry, f"{self._what}'s channel {index}")

    def _join(self, arrays: Sequence[Array]) -> Array:
        return np.concatenate([self._align(index, values) for index, values in enumerate(arrays)], axis=-1)

    def read(self) -> Array:
        return self._join([part.read() for part in self._parts])

    def read_pixels(self, raw: bool, shortcut: Shortcut | None) -> Pixels:
        parts = [part.read_pixels(raw, None) for part in self._parts]
        values = self._join([part.values for part in parts])
        if len({(part.values.dtype, part.full_scale) for part in parts}) == 1:
            return self._pixels(values, parts[0].full_scale)
        # Channels of different depths share no full scale, so they must not take on that of the deepest.
        return self._pixels(values.astype(np.float32))
