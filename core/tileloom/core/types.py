"""The types that every part shares."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
ImageData = bytes | Array
"""An image as a caller sends it: a file's bytes, or a raw array."""
Size = tuple[int, int]
"""Height and width, in pixels."""
