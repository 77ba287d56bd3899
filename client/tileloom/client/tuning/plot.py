"""Quality against speed."""

from typing import Any

from matplotlib.axes import Axes

from tileloom.client.report.names import NAMES
from tileloom.client.report.plots import render


def _draw(axes: Axes, data: dict[str, Any]) -> None:
    for index, trial in enumerate(data["trials"]):
        marker, size = ("*", 16) if trial["chosen"] else ("osD"[index // 10 % 3], 7)  # There are ten colours.
        axes.plot(trial["seconds"], trial["quality"], marker, markersize=size, label=trial["name"])
    axes.axhline(data["best"] - data["loss"], label="allowed loss", color="#9aa1ad", linestyle="--", linewidth=1)
    metric = NAMES.get(data["metric"], data["metric"].replace("_", " ").capitalize())
    axes.set(title="Quality against speed (star: chosen)", xlabel="Seconds an image", ylabel=metric)
    axes.set_xlim(left=0)
    axes.ticklabel_format(useOffset=False)
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5))


def draw_tuning(data: dict[str, Any]) -> bytes:
    return render(_draw, data, (8, max(4.2, 0.24 * len(data["trials"]) + 0.6)))
