"""`classify` and `features`."""

import json
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from tileloom.client.cli.batches import Resume, Run, check_version, chunk_files
from tileloom.client.cli.options import FeatureOptions, Force, Images, Json, Model, Target, Threshold
from tileloom.client.cli.terminal import print_json, printable, say_notes
from tileloom.client.journal import file_key, open_journal
from tileloom.core.outputs import check_not_inputs, check_replaceable, writing
from tileloom.wire.errors import InvalidInput, TileloomError

if TYPE_CHECKING:
    from tileloom.client import Classification
    from tileloom.client.datasets.inputs import Inputs

_CALL_SCORES = 2**17
"""The most scores to ask for in one call, so that replies stay small for a model of many classes."""


def _find(images: list[str], out: Path | None, force: bool) -> "Inputs":
    from tileloom.client.datasets.inputs import find_images

    found = find_images(images)
    if out:
        check_not_inputs([*found.paths, *map(Path, images)], [out])
        check_replaceable([out], force)
    return found


def _print_line(row: dict[str, Any], with_scores: bool) -> None:
    label = row["label"]
    cells = [row["item"], label if isinstance(label, str) else ",".join(label), f"{row['score']:.4f}"]
    cells += [f"{name}={score:.4f}" for name, score in row["scores"].items()] if with_scores else []
    print("\t".join(map(printable, cells)))


def classify(
    model: Model,
    images: Images,
    target: Target,
    top_k: Annotated[int | None, Option(min=1, help="Print only so many of the best classes.")] = None,
    out: Annotated[Path | None, Option(metavar="FILE.csv", help="Save every class's score here.")] = None,
    threshold: Threshold = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Label each image."""
    from tileloom.client.datasets.tables import open_table, write_rows, write_scores

    found = _find(images, out, force)
    run, shown = Run("Classifying", len(found.files)), top_k or (None if as_json else 1)

    def describe(result: "Classification") -> dict[str, Any]:
        label = list(result.labels) if info.task == "multilabel" else result.label
        row = {"label": label, "score": result.score, "scores": dict(islice(result.scores.items(), shown))}
        if out:  # Nine digits bring a float32 back exactly.
            row["cells"] = ",%.9g" * len(info.labels) % tuple(map(result.scores.__getitem__, info.labels))
        return row

    def call(paths: list[Path]) -> list[dict[str, Any] | TileloomError]:
        results = client.classify_many(info.name, paths, top_k=None if out else shown, threshold=threshold)
        check_version(info.version, results)
        return [result if isinstance(result, TileloomError) else describe(result) for result in results]

    with target.open_model(model) as (client, info), ExitStack() as stack:
        say_notes(found.notes)
        journal = stack.enter_context(open_journal(out, (info, threshold, shown))) if out else None
        table = stack.enter_context(open_table(stack.enter_context(writing(out.parent))(out))) if out else None
        if table:
            write_rows(table, [["file", *info.labels]])
        resume: Resume[Path, Any] = Resume(
            journal, lambda p: file_key([p]), lambda r: json.dumps(r).encode(), json.loads
        )
        per_call = min(64, _CALL_SCORES // len(info.labels) + 1) if out or not shown else 64
        opening = "["
        for path, row in run.results(call, chunk_files(found.paths, per_call), resume):
            if table:
                write_scores(table, str(path), row.pop("cells"))
            if as_json:
                print(opening + json.dumps({"item": str(path), **row}))
                opening = ","
            elif not table:
                _print_line({"item": str(path), **row}, bool(top_k))
        if as_json:
            print("[]" if opening == "[" else "]")
        if out and len(run.failed) == len(found.files):
            raise InvalidInput(f"no image could be read, so {out} was not written")
    if out and not as_json:
        print(printable(str(out)))
    run.exit()


def features(
    model: Model,
    images: Images,
    out: Annotated[Path, Option(metavar="FILE.npz", help="Where features, paths and labels go.")],
    settings: FeatureOptions,
    target: Target,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Save a layer's values for each image."""
    import numpy as np

    from tileloom.client.datasets.feature_files import write_features
    from tileloom.client.datasets.folders import folder_names

    found = _find(images, out, force)
    labels = dict(zip(found.paths, folder_names(found.files), strict=True))
    run = Run("Extracting", len(found.files))

    def call(paths: list[Path]) -> list[Any]:
        results = client.features_many(info.name, paths, **vars(settings))
        check_version(info.version, results)
        return [getattr(result, "vector", result) for result in results]

    with target.open_model(model) as (client, info), open_journal(out, (info, settings)) as journal:
        say_notes(found.notes)
        resume: Resume[Path, Any] = Resume(journal, lambda p: file_key([p]), bytes, lambda v: np.frombuffer(v, "f4"))
        vectors = run.results(call, chunk_files(found.paths, 16), resume)
        count, length = write_features(out, ((str(path), labels[path], vector) for path, vector in vectors))
    layer = settings.layer or info.feature_layer
    if as_json:
        print_json({"out": str(out), "count": count, "length": length, "layer": layer, "failed": run.failed})
    else:
        print(printable(f"{out}: {count:,} images, {length:,} features each, from the layer {layer}"))
    run.exit()
