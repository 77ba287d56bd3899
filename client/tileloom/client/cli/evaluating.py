"""`evaluate` and `score`."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from tileloom.client.cli.options import (
    AllowMissing,
    FeatureOptions,
    Images,
    Labels,
    Model,
    Region,
    Target,
    TilingOptions,
    read_labels,
)
from tileloom.client.cli.reporting import ReportOptions
from tileloom.wire.errors import InvalidSettings

if TYPE_CHECKING:
    from tileloom.client.datasets.examples import DataSet


@dataclass(frozen=True)
class TruthOptions:
    truth: Annotated[
        str | None, Option(metavar="MASKS|TABLE", help="The true masks, or a table of labels. Default: sub-folders.")
    ] = None
    region: Region = None
    labels: Labels = None
    groups: Annotated[
        str | None, Option(metavar="TABLE", help="Each item's patient or scene; intervals resample those.")
    ] = None
    allow_missing: AllowMissing = False

    def refuse_region(self) -> None:
        if self.region:
            raise InvalidSettings("--region applies only to segmentation")

    def complete(self, data: "DataSet", lacking: str) -> "DataSet":
        from tileloom.client.datasets.examples import with_groups

        return with_groups(data, self.groups).with_missing(self.allow_missing, lacking)


def ignored(reporting: ReportOptions) -> list[str]:
    return reporting.ignore or []


def evaluate(
    model: Model,
    images: Images,
    given: TruthOptions,
    tiling: TilingOptions,
    extraction: FeatureOptions,
    reporting: ReportOptions,
    target: Target,
) -> None:
    """Run a model on labelled images, and report how good it is."""
    from tileloom.client.datasets.examples import labelled_set, segmentation_set

    names = read_labels(given.labels)
    with target.open_model(model) as (client, info):
        if info.task.startswith("segment"):
            data = segmentation_set(images, given.truth, given.region)
        else:
            given.refuse_region()
            labelled = bool(names) or info.labelled
            data = labelled_set(images, given.truth, names or info.labels, labelled, ignored(reporting), info.task)
        data = given.complete(data, "image")
        report = reporting.run(
            client, info.name, data, task=info.task, labels=names, features=extraction.settings(), **tiling.keywords()
        )
    reporting.conclude(report)


def _holds_masks(prediction: str) -> bool:
    from tileloom.client.datasets.inputs import is_table
    from tileloom.client.datasets.tables import read_table

    if not is_table(prediction):
        return True
    return Path(prediction).is_file() and bool(read_table(Path(prediction)).named(("mask", "maskpath")))


def score(
    predictions: Annotated[
        list[str], Argument(metavar="PREDICTIONS", help="Masks or .npy probabilities, or a table of scores or labels.")
    ],
    given: TruthOptions,
    reporting: ReportOptions,
    target: Target,
    task: Annotated[
        Literal["segment", "classify", "multilabel"] | None, Option(help="Default: what the files hold.")
    ] = None,
    logits: Annotated[bool, Option("--logits", help="The table's scores are logits, not probabilities.")] = False,
) -> None:
    """Report on saved predictions, from any model."""
    from tileloom.client.datasets.examples import check_masks, with_masks
    from tileloom.client.datasets.saved_masks import default_labels, find_predictions, stored_threshold
    from tileloom.client.datasets.saved_scores import saved_scores

    names = tuple(read_labels(given.labels))
    if task.startswith("segment") if task else _holds_masks(predictions[0]):
        if logits:
            raise InvalidSettings("--logits is for a table of scores; save a segmentation's probabilities instead")
        found = find_predictions(predictions)
        data = check_masks(with_masks(found, "prediction", given.truth, given.region))
        data = replace(data, task=task or "segment", labels=names or default_labels(found.files))
        if reporting.threshold is None and (cut := stored_threshold(found.files)) is not None:
            reporting = replace(reporting, threshold=cut)
            data = replace(data, notes=[*data.notes, f"The threshold is {cut:g}, which gives the saved masks."])
    else:
        given.refuse_region()
        data = saved_scores(predictions, given.truth, names, ignored(reporting), task, logits)
    data = given.complete(data, "prediction")
    with target.connect(None) as client:
        report = reporting.run(client, None, data, task=data.task, labels=data.labels)
    reporting.conclude(report)
