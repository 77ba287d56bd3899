"""`evaluate` and `score`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from tileloom.client.cli.options import (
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

Truth = Annotated[
    str | None,
    Option(metavar="MASKS|TABLE", help="The true masks, or a table of labels. Default: sub-folders."),
]


def _check_masks(segments: bool, truth: str | None, region: str | None) -> None:
    if segments and not truth:
        raise InvalidSettings("scoring a segmentation needs the true masks; give them with --truth")
    if region and not segments:
        raise InvalidSettings("--region applies only to segmentation")


def evaluate(
    model: Model,
    images: Images,
    tiling: TilingOptions,
    extraction: FeatureOptions,
    reporting: ReportOptions,
    target: Target,
    truth: Truth = None,
    region: Region = None,
    labels: Labels = None,
) -> None:
    """Run a model on labelled images, and report how good it is."""
    from tileloom.client.datasets.examples import labelled_set, segmentation_set

    names = read_labels(labels)
    with target.open_model(model) as (client, info):
        _check_masks(info.task == "segment", truth, region)
        if info.task == "segment":
            data = segmentation_set(images, truth, region, reporting.out)
        else:
            labelled = bool(names) or info.labelled
            data = labelled_set(images, truth, names or info.labels, labelled, reporting.ignore, reporting.out)
        report = reporting.run(
            client, info.name, data, task=info.task, labels=names, features=extraction.settings(), **tiling.keywords()
        )
    reporting.conclude(report)


def score(
    predictions: Annotated[
        list[str], Argument(metavar="PREDICTIONS", help="Masks or .npy probabilities, or a table of scores.")
    ],
    reporting: ReportOptions,
    target: Target,
    truth: Truth = None,
    task: Annotated[
        Literal["segment", "classify", "multilabel"] | None, Option(help="Default: what the files hold.")
    ] = None,
    labels: Labels = None,
    region: Region = None,
) -> None:
    """Report on saved predictions, from any model."""
    from tileloom.client.datasets.examples import saved_masks, saved_scores
    from tileloom.client.datasets.files import TABLES

    names = read_labels(labels)
    segments = task == "segment" if task else Path(predictions[0]).suffix.lower() not in {*TABLES, ".txt"}
    _check_masks(segments, truth, region)
    if segments and truth:
        data = saved_masks(predictions, truth, region, reporting.out)
    else:
        data = saved_scores(predictions, truth, names, reporting.ignore)
    with target.connect(None) as client:
        report = reporting.run(client, None, data, task=task or data.task, labels=names or data.labels)
    reporting.conclude(report)
