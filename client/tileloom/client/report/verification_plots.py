"""The plots of false accepts and false rejects."""

from statistics import NormalDist
from typing import Any

import numpy as np
from matplotlib.axes import Axes

_DET_TICKS = (0.0001, 0.001, 0.01, 0.05, 0.2, 0.5, 0.8)


def _error_rates(axes: Axes, data: dict[str, Any]) -> None:
    curve, metrics = data["verification"]["curve"], data["metrics"]
    axes.plot(curve["threshold"], curve["far"], label="FAR")
    axes.plot(curve["threshold"], curve["frr"], label="FRR")
    axes.plot(metrics["eer_threshold"], metrics["eer"], "ko", markersize=4, label=f"equal at {metrics['eer']:.4f}")
    axes.set(title="False accepts and rejects", xlabel="Threshold", ylabel="Rate")
    axes.legend()


def _deviates(rates: Any) -> list[float]:
    return [NormalDist().inv_cdf(rate) for rate in np.clip(rates, 1e-7, 1 - 1e-7)]


def _det(axes: Axes, data: dict[str, Any]) -> None:
    curve, ticks = data["verification"]["curve"], _deviates(_DET_TICKS)
    axes.plot(_deviates(curve["far"]), _deviates(curve["frr"]))
    names, limits = [f"{100 * rate:g}" for rate in _DET_TICKS], (ticks[0], ticks[-1] + 0.5)
    axes.set_xticks(ticks, names)
    axes.set_yticks(ticks, names)
    axes.set(title="DET", xlabel="FAR (%)", ylabel="FRR (%)", xlim=limits, ylim=limits)


def _rank(axes: Axes, data: dict[str, Any]) -> None:
    rates = data["verification"]["rank_curve"][: len(data["labels"])]
    axes.plot(range(1, len(rates) + 1), rates, ".-")
    axes.locator_params(axis="x", integer=True)
    axes.set(title="Identification", xlabel="Rank k", ylabel="Right identity among the first k")


def _scores(axes: Axes, data: dict[str, Any]) -> None:
    verification = data["verification"]
    for kind in ("impostor", "genuine"):
        shares = np.divide(verification["histogram"][kind], verification[kind])
        axes.stairs(shares, verification["histogram"]["edges"], fill=True, alpha=0.6, label=kind)
    axes.set(title="Scores", xlabel="Score", ylabel="Share of the comparisons")
    axes.legend()


PLOTS = {"error_rates": _error_rates, "det": _det, "rank": _rank, "scores": _scores}
