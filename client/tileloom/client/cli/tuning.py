"""`tune`: the fastest settings that cost little quality, on the user's own images and hardware."""

import shutil
import tempfile
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

from tileloom.client.cli import extras
from tileloom.client.cli.options import Device, Images, Json, Region, Target, Threshold
from tileloom.client.cli.reporting import Ignore
from tileloom.client.cli.terminal import print_json, print_table, progress, say
from tileloom.wire.errors import InvalidInput, InvalidSettings, ModelFailure

if TYPE_CHECKING:
    from tileloom.client import Example

_NOISE = 1.03
"""A change of runtime must be this much faster to count as faster."""


@dataclass(frozen=True)
class Trial:
    tiling: dict[str, Any]
    runtime: dict[str, Any] = field(default_factory=dict)
    seconds: float = 0
    """For each image."""
    quality: float = 0

    @property
    def name(self) -> str:
        chosen = {key: value for key, value in (self.tiling | self.runtime).items() if value not in (None, "none")}
        return ", ".join("whole" if key == "whole" else f"{key} {value}" for key, value in chosen.items())

    def tables(self) -> dict[str, dict[str, Any]]:
        """Every key that `tune` decides, so that none is left from before."""
        return {
            "tiling": dict.fromkeys(("whole", "stride", "tta")) | self.tiling,
            "runtime": dict.fromkeys(("batch", "precision", "channels_last")) | self.runtime,
        }


@dataclass(frozen=True)
class Bench:
    """Tries settings on a copy of the model."""

    model: Path
    examples: list["Example"]
    device: str
    metric: str
    options: dict[str, Any]

    def run(self, trial: Trial) -> Trial:
        with tempfile.TemporaryDirectory(prefix="tileloom-") as scratch:
            copy = Path(shutil.copytree(self.model, Path(scratch) / "model", copy_function=shutil.copyfile))
            extras.server().update_manifest(copy, trial.tables())
            with (
                Target(device=self.device).connect(copy) as client,
                progress(trial.name, len(self.examples)) as advance,
            ):
                if client.models()[0].device != "cpu":  # A GPU searches for kernels on each new shape.
                    client.evaluate("model", self.examples[:1], **self.options)
                report = client.evaluate("model", self.examples, on_item=lambda _: advance(), **self.options)
        if report.failed:
            kind = ModelFailure if trial.runtime else InvalidInput
            raise kind(f"{report.failed[0]['item']}: {report.failed[0]['error']}")
        quality = report.metrics[self.metric]
        if quality is None:
            raise InvalidInput(f"{self.metric} is undefined on these images")
        return Trial(trial.tiling, trial.runtime, report.data["seconds"] / len(self.examples), quality)


def _tilings(side: int, whole: bool) -> list[Trial]:
    strides = [{"stride": stride} for stride in sorted({max(side // part, 1) for part in (1, 2, 4)}, reverse=True)]
    base = {"whole": True} if whole else strides[0]
    augmented = [base | {"tta": tta} for tta in ("flips", "d4")]
    return [Trial(tiling) for tiling in (*([base] if whole else []), *augmented, *strides)]


def _runtimes(tiling: dict[str, Any], on_gpu: bool) -> list[Trial]:
    batches = () if tiling.get("whole") else (64, 256, 1024) if on_gpu else (1, 4, 64)
    runtimes: list[dict[str, Any]] = [{"batch": batch} for batch in batches]
    if on_gpu:  # The CPU has no float16 kernels, and picks its own layout.
        halves = [runtime | {"precision": "fp16"} for runtime in ({}, *runtimes)]
        runtimes += [{"channels_last": True}, *halves, *(half | {"channels_last": True} for half in halves)]
    return [Trial(tiling, runtime) for runtime in runtimes]


def fastest_within(trials: list[Trial], loss: float) -> Trial:
    floor = max(trial.quality for trial in trials) - loss
    return min((t for t in trials if t.quality >= floor), key=lambda t: t.seconds * (_NOISE if t.runtime else 1))


def tune(
    model: Annotated[Path, Argument(metavar="MODEL", help="A segmentation model's folder.")],
    images: Images,
    truth: Annotated[str, Option(metavar="MASKS", help="The true masks. Keep your test set out of this.")],
    region: Region = None,
    metric: Annotated[Literal["roc_auc", "pr_auc", "f1", "iou"], Option(help="What quality means.")] = "roc_auc",
    loss: Annotated[float, Option(min=0, help="How much of the best quality may be given up.")] = 0.0005,
    sample: Annotated[int, Option(min=1, help="How many of the images to use, evenly spaced.")] = 8,
    write: Annotated[bool, Option("--write", help="Store the choice in the model's manifest.")] = False,
    out: Annotated[Path, Option(metavar="DIR", help="Where the plot goes.")] = Path("tileloom-tune"),
    threshold: Threshold = None,
    ignore: Ignore = None,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Find the fastest tiling, batch size and precision within a stated loss of the best quality."""
    from tileloom.client.datasets.examples import segmentation_set
    from tileloom.client.report.plots import draw_tuning

    examples = segmentation_set(images, truth, region).examples
    examples = [
        examples[index * len(examples) // min(sample, len(examples))] for index in range(min(sample, len(examples)))
    ]
    with Target(device=device).open_model(str(model)) as (_, info):
        if info.task != "segment":
            raise InvalidSettings(f"tune is for segmentation, and the task of {info.name} is {info.task}")
    bench = Bench(model, examples, device, metric, {"threshold": threshold, "ignore": ignore})
    trials = [bench.run(trial) for trial in _tilings(min(info.usual_tile), info.takes_whole)]
    for trial in _runtimes(fastest_within(trials, loss).tiling, info.device != "cpu"):
        try:
            trials.append(bench.run(trial))
        except (InvalidInput, ModelFailure) as error:
            say(f"note: {trial.name} does not work: {error}")
    chosen = fastest_within(trials, loss)
    rows = [asdict(trial) | {"name": trial.name, "chosen": trial is chosen} for trial in trials]
    out.mkdir(parents=True, exist_ok=True)
    (out / "tune.png").write_bytes(draw_tuning({"trials": rows, "metric": metric, "loss": loss}))
    if write:
        extras.server().update_manifest(model, chosen.tables())
    if as_json:
        print_json({"metric": metric, "loss": loss, "images": len(examples), "trials": rows, "written": write})
    else:
        lines = [(t.name, f"{t.seconds:.3f}", f"{t.quality:.5f}", "chosen" * (t is chosen)) for t in trials]
        print_table([("Setting", "Seconds an image", metric, ""), *sorted(lines, key=lambda line: float(line[1]))])
    say(f"Plot: {out / 'tune.png'}\n{'Stored' if write else 'Add --write to store'}: {chosen.name}")
