"""Test-time augmentation: the flips and turns under which the network sees an image."""

import itertools
from dataclasses import dataclass

from tileloom.core.tiling.plans import Plan


@dataclass(frozen=True)
class TtaTransform:
    """One view of the image. Both tuples follow the image's own axes."""

    flips: tuple[bool, ...]
    shifts: tuple[int, ...] | None = None
    """The view has a grid of its own, which starts so many pixels before the flipped image.

    Each view then meets the network's pooling grid differently. With None, all share one grid of flipped tiles.
    """
    swapped: bool = False
    """The last two axes change places."""


def _shifted_view(number: int, leading: int) -> TtaTransform:
    """Bit 0 of the number mirrors the view's columns, bit 1 its rows, and bit 2 swaps the axes first."""
    swapped = bool(number & 4)
    order = -1 if swapped else 1
    flips = (bool(number & 2), bool(number & 1))[::order]
    shifts = (number % 4, (number + number // 4) % 4)[::order]
    return TtaTransform((False,) * leading + flips, (0,) * leading + shifts, swapped)


def tta_transforms(plan: Plan) -> list[TtaTransform]:
    axes = len(plan.input_tile)
    if plan.tta == "none":
        return [TtaTransform((False,) * len(plan.tile))]
    if plan.tta == "d4" or (axes == 2 and not plan.preset and plan.mirror_axes is None):
        return [_shifted_view(number, plan.sliced) for number in range(8 if plan.tta == "d4" else 4)]
    mirrored = range(axes) if plan.mirror_axes is None else plan.mirror_axes
    choices = [(False, True) if axis in mirrored else (False,) for axis in range(-plan.sliced, axes)]
    return [TtaTransform(flips) for flips in itertools.product(*choices)]
