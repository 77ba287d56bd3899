"""`tune`: the fastest settings that cost little quality, on the user's own images and hardware."""

import tempfile
import tomllib
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

from tileloom.client.cli import extras
from tileloom.client.cli.evaluating import TruthOptions
from tileloom.client.cli.options import Device, Force, Images, Json, Target, Threshold, read_labels
from tileloom.client.cli.reporting import Ignore, LabelMapOption, ReportOptions, read_label_map
from tileloom.client.cli.terminal import print_json, print_table, say, say_notes
from tileloom.client.tuning.candidates import Setting, runtimes, tilings
from tileloom.client.tuning.choice import Confirmation, Trial, acceptable, best, choose, split
from tileloom.wire.errors import InvalidInput, InvalidSettings, TileloomError

if TYPE_CHECKING:
    from tileloom.client import Example, ModelInfo
    from tileloom.client.tuning.bench import Bench

_Metric = Literal["roc_auc", "pr_auc", "f1", "iou", "mean_dice", "accuracy", "balanced_accuracy", "macro_f1"]
_INT8_TILINGS = 3
"""How many of the fastest acceptable tilings are tried in int8."""


@dataclass(frozen=True)
class Goal:
    metric: Annotated[
        _Metric | None,
        Option(help="What quality means. Default: roc_auc; mean_dice for a 3-D model; accuracy for a classifier."),
    ] = None
    loss: Annotated[
        float | None,
        Option(min=0, help="How much of the best quality may be given up. Default: 0.0005; 0.01 for a classifier."),
    ] = None
    sample: Annotated[
        int | None,
        Option(min=1, help="How many images to choose on, and to confirm on. Default: 8; 400 for a classifier."),
    ] = None

    def settle(self, info: "ModelInfo") -> tuple[str, float, int]:
        if info.task.startswith("segment"):
            metric, loss, sample = "mean_dice" if len(info.usual_tile) == 3 else "roc_auc", 0.0005, 8
        else:
            metric, loss, sample = "accuracy", 0.01, 400
        return self.metric or metric, loss if self.loss is None else self.loss, self.sample or sample


def _examples(info: "ModelInfo", images: list[str], given: TruthOptions, reading: ReportOptions) -> list["Example"]:
    from tileloom.client.datasets.examples import labelled_set, segmentation_set

    names = read_labels(given.labels)
    labels = names or info.labels
    if info.task.startswith("segment"):
        masks = given.annotations(labels, info.task, reading)
        data = segmentation_set(images, given.truth, given.region, channels=info.input_shape[-1], reading=masks)
    elif info.task == "embed":
        raise InvalidSettings(f"tune is for segmenters and classifiers, and the task of {info.name} is embed")
    else:
        given.refuse_region()
        data = labelled_set(images, given.truth, labels, bool(names) or info.labelled, reading.ignore or [], info.task)
    data = given.complete(data, "image", reading)
    say_notes(data.notes)
    for position, example in enumerate(data.examples):
        if example.error:
            raise InvalidInput(f"{example.describe(position)}: {example.error}")
    return data.examples


def _try(bench: "Bench", settings: Iterable[Setting]) -> list[Trial]:
    trials = []
    for setting in settings:
        try:
            trials.append(bench.run(setting))
        except TileloomError as error:
            say(f"note: {setting.name} does not work: {error}")
    return trials


def _suits_int8(info: "ModelInfo") -> bool:
    return info.device == "cpu" and info.precision != "int8"


def _search(bench: "Bench", info: "ModelInfo", manifest: dict[str, Any], loss: float) -> list[Trial]:
    """Tilings first, then runtimes under the fastest acceptable one, and then int8."""
    segments, on_gpu = info.task.startswith("segment"), info.device != "cpu"
    first, *others = tilings(manifest, info.usual_tile, info.takes_whole) if segments else [Setting()]
    trials = [bench.run(first), *_try(bench, others)]  # If the first fails, the fault is in the data.
    good = [trial.setting for trial in acceptable(trials, loss)]
    trials += _try(bench, runtimes(good[0], len(info.input_shape) - 1, on_gpu))
    if _suits_int8(info):
        try:
            bench.quantize()
        except TileloomError as error:
            say(f"note: int8 is left out: {error}")
        else:
            trials += _try(bench, [replace(setting, int8=True) for setting in good[:_INT8_TILINGS]])
    return trials


def _describe(check: Confirmation, metric: str, loss: float, images: int) -> str:
    interval = " ({:+.5f} to {:+.5f})".format(*check.interval) if check.interval else ""
    verdict = {
        "confirmed": "which is within the loss",
        "unsettled": "which is unsettled: it does not rule out a larger loss; a larger --sample may",
        "rejected": "which is past the loss, so it is not chosen",
    }[check.verdict(loss)]
    change = f"changes {metric} by {check.difference:+.5f}{interval}"
    return f"On {images:,} other images, '{check.name}' {change} from '{check.against}', {verdict}."


def tune(
    model: Annotated[Path, Argument(metavar="MODEL", help="The folder of a segmenter or a classifier.")],
    images: Images,
    given: TruthOptions,
    goal: Goal,
    write: Annotated[bool, Option("--write", help="Store the choice in the model's manifest.")] = False,
    int8: Annotated[
        Path | None, Option(metavar="FOLDER", help="Let int8 be chosen. If it is, write that model here.")
    ] = None,
    out: Annotated[Path, Option(metavar="DIR", help="Where the plot goes.")] = Path("tileloom-tune"),
    threshold: Threshold = None,
    ignore: Ignore = None,
    label_map: LabelMapOption = None,
    device: Device = "auto",
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Find the fastest tiling, batch size and precision within a stated loss of the best quality."""
    from tileloom.client.tuning.bench import Bench
    from tileloom.client.tuning.plot import draw_tuning
    from tileloom.core.outputs import check_replaceable, writing

    with Target(device=device).open_model(str(model)) as (_, info):
        metric, loss, sample = goal.settle(info)
    examples = _examples(info, images, given, ReportOptions(ignore=ignore, label_map=label_map))
    choosing, confirming = split(
        examples, lambda example: None if example.group is None else str(example.group), sample
    )
    plot = out / "tune.png"
    check_replaceable([plot], force)
    if int8 and not _suits_int8(info):
        raise InvalidSettings(f"--int8 is for a float model on a CPU; {info.name} is {info.precision} on {info.device}")
    if int8:
        extras.converter().check_destination(int8, force, list(model.iterdir()))
    options = {"threshold": threshold, "ignore": ignore, "label_map": read_label_map(label_map)}
    options |= {"labels": read_labels(given.labels), "pictures": 0}
    with tempfile.TemporaryDirectory(prefix="tileloom-") as scratch:
        bench = Bench(model, Path(scratch), (choosing, confirming), device, metric, options)
        trials = _search(bench, info, tomllib.loads((model / "model.toml").read_text("utf-8-sig")), loss)
        allowed = [trial for trial in trials if int8 or not trial.setting.int8]
        chosen, checks = choose(allowed, loss, bench.confirm if confirming else None)
        target = int8 if chosen.setting.int8 else model if write else None
        if int8 and chosen.setting.int8:
            bench.save_int8(int8)
    if target:
        extras.server().update_manifest(target, chosen.setting.tables())
    rows = [
        asdict(t.setting) | {"seconds": t.seconds, "quality": t.quality, "name": t.setting.name, "chosen": t is chosen}
        for t in trials
    ]
    result = {"metric": metric, "loss": loss, "best": best(trials).quality, "images": len(choosing), "trials": rows}
    result |= {"confirmations": [asdict(c) | {"verdict": c.verdict(loss)} for c in checks], "written": bool(target)}
    with writing(out) as stage:
        stage(plot).write_bytes(draw_tuning(result))
    if as_json:
        print_json(result | {"other_images": len(confirming)})
    else:
        ranked = sorted(trials, key=lambda trial: trial.seconds)
        lines = [(t.setting.name, f"{t.seconds:.3g}", f"{t.quality:.5f}", "chosen" * (t is chosen)) for t in ranked]
        print_table([("Setting", "Seconds an image", metric, ""), *lines])
    for check in checks:
        say(_describe(check, metric, loss, len(confirming)))
    if not confirming:
        say("note: with fewer than four images or groups, none is left to confirm the choice on")
    if (fastest := acceptable(trials, loss)[0]).setting.int8 and not int8:
        gain = chosen.seconds / fastest.seconds
        say(f"'{fastest.setting.name}' is {gain:.1f} times as fast; allow it with --int8 FOLDER")
    say(f"Plot: {plot}\n{f'Stored in {target}' if target else 'Add --write to store'}: {chosen.setting.name}")
