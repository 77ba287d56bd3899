"""How a slide or a map is to be read."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tileloom.wire.errors import InvalidInput, InvalidSettings

SMALLEST_WINDOW = 256


@dataclass(frozen=True)
class WindowSettings:
    mpp: float | None = None
    """The pixel size to run at: micrometres for a slide, metres for a map. Default: the model's, else the file's."""
    source_mpp: float | None = None
    """The size of the file's finest pixels, for a file that does not state it."""
    downsample: float | None = None
    """In place of `mpp`: run on pixels so many times as wide as the file's finest."""
    tissue: bool = False
    """Leave out a slide's empty glass."""
    window: int | None = None
    """The side of the part that one call answers for, a multiple of 256. Default: up to 4096."""

    def __post_init__(self) -> None:
        for name in ("mpp", "source_mpp", "downsample"):
            if (value := getattr(self, name)) is not None and not 0 < value < math.inf:
                raise InvalidSettings(f"--{name.replace('_', '-')} must be above 0; got {value}")
        if self.mpp and self.downsample:
            raise InvalidSettings("--mpp and --downsample both choose the resolution; give one")
        if self.window is not None and (self.window < SMALLEST_WINDOW or self.window % SMALLEST_WINDOW):
            raise InvalidSettings(f"--window is a multiple of {SMALLEST_WINDOW}; got {self.window}")

    def refuse_for_picture(self) -> None:
        """An ordinary picture has no stated pixel size, and is sent whole."""
        if self.mpp or self.source_mpp or self.downsample or self.tissue:
            raise InvalidInput("--mpp, --downsample and --tissue are for slides and TIFF files, and this is neither")

    @property
    def given(self) -> bool:
        return self != WindowSettings()


def whole_mask_option(options: Mapping[str, Any]) -> str | None:
    """The first of a call's options that cannot be done in windows."""
    names = (name for name in ("metrics", "min_size", "largest") if options.get(name))
    return next((f"--{name.replace('_', '-')}" for name in names), None)
