"""`evaluate` and `score`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

from tileloom.client.cli.options import (
    AllowMissing,
    CleaningOptions,
    FeatureOptions,
    Images,
    Labels,
    Model,
    Region,
    Target,
    TilingOptions,
    WindowOptions,
    read_labels,
)
from tileloom.client.cli.reporting import ReportOptions
from tileloom.wire.errors import InvalidSettings

if TYPE_CHECKING:
    from tileloom.client.datasets.examples import DataSet
    from tileloom.client.datasets.mask_sets import Annotations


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
    rle_order: Annotated[
        Literal["columns", "rows"] | None, Option(help="How a run-length table counts pixels. Default: columns.")
    ] = None

    def annotations(self, labels: Sequence[str], task: str, reporting: ReportOptions) -> "Annotations":
        from tileloom.client.datasets.mask_classes import MaskClasses
        from tileloom.client.datasets.mask_sets import Annotations

        return Annotations(MaskClasses(labels, bool(reporting.label_map), task != "segment"), self.rle_order)

    def refuse_region(self) -> None:
        if self.region:
            raise InvalidSettings("--region applies only to segmentation")

    def complete(self, data: "DataSet", lacking: str, reporting: ReportOptions, *tables: str) -> "DataSet":
        from tileloom.client.datasets.examples import with_columns, with_groups

        data = with_columns(with_groups(data, self.groups), [self.groups, self.truth, *tables] if reporting.by else [])
        return data.with_missing(self.allow_missing, lacking)


def evaluate(
    model: Model,
    images: Images,
    given: TruthOptions,
    tiling: TilingOptions,
    cleaning: CleaningOptions,
    windows: WindowOptions,
    extraction: FeatureOptions,
    reporting: ReportOptions,
    target: Target,
    pairs: Annotated[
        Path | None, Option(metavar="TABLE", help="For an embed model: pairs of files, and whether each matches.")
    ] = None,
) -> None:
    """Run a model on labelled images, and report how good it is."""
    from tileloom.client.datasets.examples import labelled_set, segmentation_set
    from tileloom.client.datasets.pair_lists import paired_set
    from tileloom.client.large.methods import in_windows

    names = read_labels(given.labels)
    settings: dict[str, Any] = {
        "labels": names,
        "features": extraction.settings(),
        **tiling.keywords(),
        **cleaning.keywords(),
    }
    with target.open_model(model) as (client, info):
        labels = names or info.labels
        if pairs:
            if info.task != "embed" or given.truth or given.region:
                raise InvalidSettings("--pairs is for an embed model, and takes the place of --truth")
            data, settings["pairs"] = paired_set(images, pairs)
        elif info.task.startswith("segment"):
            reading = given.annotations(labels, info.task, reporting)
            data = segmentation_set(images, given.truth, given.region, channels=info.input_shape[-1], reading=reading)
        else:
            given.refuse_region()
            data = labelled_set(
                images, given.truth, labels, bool(names) or info.labelled, reporting.ignore or [], info.task
            )
        data = given.complete(data, "image", reporting)
        with in_windows(info, data.examples, windows.settings(), settings | {"metrics": reporting.metrics}) as large:
            if large:
                data, settings = replace(data, examples=large.examples), settings | vars(large.tiling)
                settings["on_item"] = large.collect
            report = reporting.run(client, info.name, data, task=info.task, **settings)
            report = large.finish(report) if large else report
    del data  # In a large set the examples take as much memory as writing the report will.
    reporting.conclude(report)


def _holds_masks(prediction: str) -> bool:
    from tileloom.client.datasets.inputs import is_table
    from tileloom.client.datasets.tables import read_table
    from tileloom.client.datasets.truth import TRUTH_COLUMNS

    if not is_table(prediction):
        return True
    path = Path(prediction)
    return path.is_file() and bool(read_table(path, TRUTH_COLUMNS, for_headings=True).named(("mask", "maskpath")))


def score(
    predictions: Annotated[
        list[str], Argument(metavar="PREDICTIONS", help="Masks or .npy probabilities, or a table of scores or labels.")
    ],
    given: TruthOptions,
    reporting: ReportOptions,
    target: Target,
    task: Annotated[
        Literal["segment", "segment-multilabel", "classify", "multilabel"] | None,
        Option(help="Default: what the files hold."),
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
        task, labels = task or "segment", names or default_labels(found.files, task == "segment-multilabel")
        data = with_masks(found, "prediction", given.truth, given.region, given.annotations(labels, task, reporting))
        data = replace(check_masks(data), task=task, labels=labels)
        if reporting.threshold is None and (cut := stored_threshold(found.files)) is not None:
            reporting = replace(reporting, threshold=cut)
            data = replace(data, notes=[*data.notes, f"The threshold is {cut:g}, which gives the saved masks."])
    else:
        given.refuse_region()
        data = saved_scores(predictions, given.truth, names, reporting.ignore or [], task, logits)
    data = given.complete(data, "prediction", reporting, *predictions[:1])
    with target.connect(None) as client:
        report = reporting.run(client, None, data, task=data.task, labels=data.labels)
    del data
    reporting.conclude(report)
