"""The settings that are worth trying."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

Table = dict[str, Any]
_TILING_KEYS = ("whole", "stride", "tta", "views")
_RUNTIME_KEYS = ("batch", "precision", "channels_last")
_STRIDE_SHARES = {2: (1, 0.5, 0.25), 3: (1, 0.75, 0.5)}
"""By the number of axes. Halving the stride of a volume takes eight times as long."""


@dataclass(frozen=True)
class Setting:
    tiling: Table = field(default_factory=dict)
    runtime: Table = field(default_factory=dict)
    int8: bool = False

    @property
    def name(self) -> str:
        words = [
            key if value is True else f"{key} {'x'.join(map(str, value)) if isinstance(value, list) else value}"
            for key, value in (self.tiling | self.runtime | {"int8": self.int8}).items()
            if value not in (False, "none")
        ]
        return ", ".join(words) or "default"

    @property
    def views(self) -> int:
        """A rank by the number of views, in which all flips come after four of them."""
        return int(self.tiling.get("views") or {"flips": 5, "d4": 8}.get(self.tiling.get("tta", "none"), 1))

    def without_views(self) -> "Setting":
        return replace(self, tiling={key: value for key, value in self.tiling.items() if key not in ("tta", "views")})

    def tables(self) -> dict[str, Table]:
        """The manifest's tables. Every key that `tune` decides is named, so that none is left from before."""
        runtime = {"runtime": dict.fromkeys(_RUNTIME_KEYS) | self.runtime}
        return runtime | {"tiling": dict.fromkeys(_TILING_KEYS) | self.tiling} if self.tiling else runtime


def stored_tiling(manifest: Table) -> Setting:
    return Setting({key: value for key, value in manifest.get("tiling", {}).items() if key in _TILING_KEYS})


def tilings(manifest: Table, tile: Sequence[int], takes_whole: bool) -> list[Setting]:
    """The manifest's own tiling, if it has one, and others under its preset."""
    stored, margin = manifest.get("tiling", {}), manifest["output"].get("margin", 0)
    strides = []
    for share in _STRIDE_SHARES[len(tile)]:
        sides = [max(int((side - 2 * margin) * share), 1) for side in tile]
        strides.append({"stride": sides[0] if len(set(sides)) == 1 else sides})
    base: Table = {"whole": True} if takes_whole else strides[0]
    flips = 2 ** len(stored.get("mirror_axes", tile))
    augmented: list[Table] = [{"tta": "flips", "views": views} for views in (2, 4) if views < flips]
    augmented += [{"tta": "flips"}] * (flips > 1)
    if len(tile) == 2 and not stored.keys() & {"preset", "mirror_axes"}:
        augmented += [{"tta": "d4", "views": 6}, {"tta": "d4"}]
    plain = {"tta": "none"} if "preset" in stored else {}  # A preset may have views of its own.
    tables = [stored_tiling(manifest).tiling, base | plain, *(base | views for views in augmented)]
    tables += [stride | plain for stride in strides]
    if "preset" in stored:  # The preset as the tool runs it.
        tables.append({"whole": False})
    return [Setting(table) for index, table in enumerate(tables) if table and table not in tables[:index]]


def runtimes(setting: Setting, axes: int, on_gpu: bool) -> list[Setting]:
    """Variants that change the speed, and at most the rounding."""
    batches = ((64, 256, 1024) if on_gpu else (1, 4, 64)) if axes == 2 else ((1, 4, 16) if on_gpu else (1, 2))
    tables: list[Table] = [] if setting.tiling.get("whole") else [{"batch": batch} for batch in batches]
    if on_gpu:  # The CPU has no float16 kernels, and picks its own layout.
        halves = [table | {"precision": "fp16"} for table in ({}, *tables)]
        tables += [{"channels_last": True}, *halves, *(half | {"channels_last": True} for half in halves)]
    return [replace(setting, runtime=table) for table in tables]
