"""`fit` and `crossval`."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option

from tileloom.client.cli import extras
from tileloom.client.cli.batches import Run, chunk_files
from tileloom.client.cli.options import (
    AllowMissing,
    Device,
    FeatureOptions,
    Force,
    Images,
    Json,
    Target,
    Threshold,
    read_labels,
)
from tileloom.client.cli.reporting import Gates, Ignore, ReportOptions, Seed
from tileloom.client.cli.terminal import say
from tileloom.wire.errors import InvalidSettings
from tileloom.wire.settings import CrossValidation, Head, HeadSettings, Scheme

if TYPE_CHECKING:
    from tileloom.client.datasets.examples import DataSet

TestShare = Annotated[float, Option(help="The share of the images that a random split holds out.")]


@dataclass(frozen=True)
class HeadOptions:
    head: Annotated[Head, Option(help="The classifier to fit on the features.")]
    backbone: Annotated[str | None, Option(metavar="MODEL", help="Take features from it. Default: pixels.")] = None
    preprocess: Annotated[str | None, Option(metavar="STEPS", help="For plain pixels. Default: rescale.")] = None
    truth: Annotated[str | None, Option(metavar="TABLE", help="A table of labels. Default: sub-folders.")] = None
    groups: Annotated[str | None, Option(metavar="TABLE", help="Keep each person or scene on one side.")] = None
    labels: Annotated[str | None, Option(metavar="A,B,...|FILE", help="The classes. Default: the truth's.")] = None
    task: Annotated[
        Literal["classify", "multilabel"] | None, Option(help="One label for each image, or any number.")
    ] = None
    allow_missing: AllowMissing = False
    hidden: Annotated[int, Option(help="The units of the MLP's hidden layer.")] = HeadSettings.hidden
    epochs: Annotated[int, Option(help="The MLP's most passes over the data.")] = HeadSettings.epochs

    def settings(self) -> HeadSettings:
        return HeadSettings(self.head, self.hidden, self.epochs)

    def load(self, images: list[str], reporting: ReportOptions) -> "DataSet":
        from tileloom.client.datasets.examples import labelled_set, with_columns, with_groups

        data = labelled_set(images, self.truth, read_labels(self.labels), True, reporting.ignore or [], self.task)
        if data.task == "classify" and len(data.labels) < 2:
            raise InvalidSettings("found only one class; give a folder with a sub-folder for each, or --truth")
        tables = [self.truth, self.groups] if reporting.by else []
        return with_columns(with_groups(data, self.groups), tables).with_missing(self.allow_missing)

    @contextmanager
    def source(self, data: "DataSet") -> Iterator[str]:
        """The backbone, or a model of plain pixels that lasts for the block."""
        if self.backbone and self.preprocess:
            raise InvalidSettings("--preprocess is for plain pixels; a backbone has its own preprocessing")
        if self.backbone:
            yield self.backbone
            return
        with tempfile.TemporaryDirectory(prefix="tileloom-") as scratch:
            folder, paths = Path(scratch) / "pixels", [example.image for example in data.examples if example.image]
            takes = extras.converter().write_pixel_model(folder, paths, self.preprocess).input
            say(
                f"The features are {takes.size[0]}x{takes.size[1]} {'grey' if takes.channels == 1 else 'colour'} pixels"
            )
            yield str(folder)


def crossval(
    images: Images,
    fitting: HeadOptions,
    extraction: FeatureOptions,
    reporting: ReportOptions,
    target: Target,
    scheme: Annotated[Scheme, Option(help="How images are held out.")] = CrossValidation.scheme,
    folds: Annotated[int, Option(help="The number of folds, or of random splits.")] = CrossValidation.folds,
    test_share: TestShare = CrossValidation.test_share,
    shuffle: Annotated[bool, Option("--shuffle", help="Shuffle before making k folds.")] = False,
) -> None:
    """Estimate how well a head would do, by fitting it many times."""
    plan = CrossValidation(fitting.settings(), scheme, folds, test_share, shuffle)
    if target.server and not fitting.backbone:
        raise InvalidSettings("with --server, name a served model with --backbone; plain pixels need no server")
    data = fitting.load(images, reporting)
    with fitting.source(data) as source, target.open_model(source) as (client, info):
        settings = {"task": data.task, "labels": data.labels, "features": extraction.settings()}
        report = reporting.run(client, info.name, data, cross_validation=plan, **settings)
    reporting.conclude(report)


def fit(
    images: Images,
    out: Annotated[Path, Option(metavar="MODEL", help="The model folder to write. Its report goes inside.")],
    fitting: HeadOptions,
    extraction: FeatureOptions,
    far: Annotated[float | None, Option(help='Answer "unknown" for all but this share of impostors.')] = None,
    test_share: TestShare = CrossValidation.test_share,
    threshold: Threshold = None,
    ignore: Ignore = None,
    require: Gates = None,
    seed: Seed = 0,
    device: Device = "auto",
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Fit a head on labelled images, test it on a hold-out, and write a model that is fitted on them all."""
    from tileloom.client.fitting import FitSettings, fit_model, with_features
    from tileloom.client.report.folder import REPORT_FILES
    from tileloom.core.outputs import check_replaceable

    converter = extras.converter()
    converter.check_destination(out, force)
    settings = FitSettings(fitting.settings(), extraction.settings(), threshold, far, seed)
    plan = CrossValidation(settings.head, "random", 1, test_share)
    reporting = ReportOptions(
        out / "report", threshold=threshold, ignore=ignore, require=require, seed=seed, force=force, as_json=as_json
    )
    check_replaceable([out / "report" / name for name in REPORT_FILES], force)
    data = fitting.load(images, reporting)
    left_out = [[label] for label in reporting.ignore or []]
    sources = [e.image for e in data.examples if e.image and not e.error and e.label not in left_out]
    run = Run("Extracting", len(sources))
    with fitting.source(data) as source, Target(device=device).open_model(source) as (client, info):
        results = run.results(partial(client.features_many, info.name, **vars(extraction)), chunk_files(sources, 16))
        data = with_features(data, ((image, result.vector) for image, result in results))
        hold_out = replace(reporting, out=None, pictures=24)  # So that a failure leaves no folder.
        report = hold_out.run(client, None, data, task=data.task, labels=data.labels, cross_validation=plan)
        fit_model(converter.fit, Path(source), out, data, settings).annotate(report.data)
    report.data["failed"] += run.failed
    report.data["model"] = {"name": out.name, "backbone": info.name, "device": info.device}
    say(f"Model: {out}")
    reporting.conclude(report)
