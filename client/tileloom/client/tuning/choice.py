"""Choosing a setting on some images, and confirming it on others."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, TypeVar

from tileloom.client.tuning.candidates import Setting

T = TypeVar("T")

_NOISE = 1.1
"""Each change, of tiling, runtime or precision, must gain this much, since two runs of one setting differ as much."""
_FEWEST_TO_SPLIT = 4
"""An interval needs two groups, and the choice should have as many."""


@dataclass(frozen=True)
class Trial:
    setting: Setting
    seconds: float
    """For each image."""
    quality: float


@dataclass(frozen=True)
class Confirmation:
    """A setting's quality less that of the best one, on images that played no part in the choice."""

    name: str
    against: str
    difference: float
    interval: Sequence[float] | None

    def verdict(self, loss: float) -> Literal["confirmed", "unsettled", "rejected"]:
        if self.difference < -loss:
            return "rejected"
        return "confirmed" if self.interval and self.interval[0] >= -loss else "unsettled"


def _evenly(items: Sequence[T], count: int) -> list[T]:
    count = min(count, len(items))
    return [items[index * len(items) // count] for index in range(count)]


def split(items: Sequence[T], group_of: Callable[[T], str | None], sample: int) -> tuple[list[T], list[T]]:
    """Up to `sample` items to choose on, and as many from other groups to confirm on.

    Both are spread evenly over the list, so that each gets its share of a list that is sorted by class.
    """
    groups: dict[str | int, list[T]] = {}
    for index, item in enumerate(items):
        groups.setdefault(group_of(item) or index, []).append(item)
    if len(groups) < _FEWEST_TO_SPLIT:
        return _evenly(items, sample), []
    first, second = ([item for group in [*groups.values()][start::2] for item in group] for start in (0, 1))
    return _evenly(first, sample), _evenly(second, sample)


def best(trials: Sequence[Trial]) -> Trial:
    """The one to measure the loss from. Where int8 scores higher than its float model, that is by chance."""
    return max((trial for trial in trials if not trial.setting.int8), key=lambda t: (t.quality, not t.setting.runtime))


def acceptable(trials: Sequence[Trial], loss: float) -> list[Trial]:
    """Those within the loss of the best, from the fastest. The first trial's tiling stays if none is faster."""
    floor = best(trials).quality - loss
    within = [trial for trial in trials if trial.quality >= floor]

    def changes(setting: Setting) -> int:
        return (setting.tiling != trials[0].setting.tiling) + bool(setting.runtime) + setting.int8

    def cost(trial: Trial) -> tuple[float, int]:
        """More views of the same tiling are never faster, whatever the clock said on a busy machine."""
        own = trial.setting
        fewer = (t for t in within if t.setting.without_views() == own.without_views() and t.setting.views <= own.views)
        return max(t.seconds * _NOISE ** changes(t.setting) for t in fewer), own.views

    return sorted(within, key=cost)


def choose(
    trials: Sequence[Trial], loss: float, confirm: Callable[[Setting, Setting], Confirmation] | None
) -> tuple[Trial, list[Confirmation]]:
    """The fastest acceptable trial that the other images do not reject. `confirm` takes a setting and the best one."""
    reference, checks = best(trials), list[Confirmation]()
    rejected: list[Setting] = []
    for trial in acceptable(trials, loss):
        numerics = _numerics(trial.setting)
        if not confirm or numerics == _numerics(reference.setting):
            return trial, checks
        if numerics not in rejected:
            checks.append(confirm(trial.setting, reference.setting))
            if checks[-1].verdict(loss) != "rejected":
                return trial, checks
            rejected.append(numerics)
    raise AssertionError("the best trial is always acceptable")


def _numerics(setting: Setting) -> Setting:
    """Without what changes only the speed."""
    return Setting(setting.tiling, {"precision": setting.runtime.get("precision")}, setting.int8)
