"""The types that every part shares."""

from typing import Any

from numpy.typing import NDArray

from tileloom.wire.geometry import Geometry as Geometry
from tileloom.wire.geometry import ImageData as ImageData
from tileloom.wire.geometry import SpatialImage as SpatialImage

Array = NDArray[Any]
Size = tuple[int, int]
"""Height and width, in pixels."""
Shape = tuple[Any, ...]
"""The sides of a picture, (height, width), or of a volume."""
