"""`segment`, `classify` and `features`."""

import json
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any, TypeVar

from typer import Option

from tileloom.client.cli.batches import Memory, Run, chunk_files
from tileloom.client.cli.journal import file_key, open_journal
from tileloom.client.cli.options import (
    FeatureOptions,
    Images,
    Json,
    Model,
    Region,
    Target,
    Threshold,
    TilingOptions,
)
from tileloom.client.cli.terminal import print_json, printable, say_notes
from tileloom.wire.errors import InvalidInput, Unavailable

R = TypeVar("R")


def _from_version(version: str, results: list[R]) -> list[R]:
    """One output must not mix two models, as it would if a server's were swapped during the run."""
    for result in results:
        if getattr(result, "version", version) != version:
            raise Unavailable(f"the model changed from version {version} during the run; run it again")
    return results


def segment(
    model: Model,
    images: Images,
    out: Annotated[Path, Option(metavar="DIR", help="Where STEM.png and STEM.npy go.")],
    tiling: TilingOptions,
    target: Target,
    region: Region = None,
    probabilities: Annotated[bool, Option("--probabilities", help="Also save (H, W, classes) as .npy.")] = False,
    threshold: Threshold = None,
    as_json: Json = False,
) -> None:
    """Write a mask for each image."""
    import numpy as np

    from tileloom.client.datasets.examples import with_masks
    from tileloom.client.datasets.files import find_files
    from tileloom.client.datasets.outputs import output_stems, protect, replacing

    found = find_files(images, skip=out)
    jobs = list(zip(with_masks(found.files, "image", None, region).examples, output_stems(found.files), strict=True))
    inputs = [path for example, _ in jobs for path in (example.image, example.region)]
    protect(inputs, (out / f"{stem}{suffix}" for _, stem in jobs for suffix in (".png", ".npy")))
    options = {"threshold": threshold, "probabilities": probabilities, **tiling.keywords()}

    def work(chunk: list[Any]) -> list[dict[str, Any]]:
        ((example, stem),) = chunk
        if example.error:
            raise InvalidInput(example.error)
        result = client.segment(info.name, example.image, region=example.region, **options)
        _from_version(info.version, [result])
        mask, array = out / f"{stem}.png", out / f"{stem}.npy"
        row = {"item": str(example.image), "mask": str(mask), "tiles": result.tiles}
        if result.probabilities is not None:
            with replacing(array) as path:
                np.save(path, result.probabilities)
            row["probabilities"] = str(array)
        elif array.exists():
            raise InvalidInput(f"{array} is from an earlier run, and `score` would prefer it; remove it first")
        with replacing(mask) as path:
            result.save(path)
        return [row]

    def key(job: Any) -> bytes:
        return file_key(job[0].image, job[0].region, out / f"{job[1]}.png", out / f"{job[1]}.npy")

    run, rows = Run("Segmenting", len(jobs), lambda job: str(job[0].image)), []
    with target.open_model(model) as (client, info), open_journal(out / "segment", (info, options)) as journal:
        say_notes(found.notes)
        memory: Memory[Any, Any] = Memory(journal, key, lambda row: json.dumps(row).encode(), json.loads)
        for _, row in run.results(work, ([job] for job in jobs), memory):
            rows.append(row)
            if not as_json:
                print(printable(row["mask"]))
    if as_json:
        print_json(rows + run.failed)
    run.exit()


def classify(
    model: Model,
    images: Images,
    target: Target,
    top_k: Annotated[int | None, Option(min=1, help="Print only so many of the best classes.")] = None,
    out: Annotated[Path | None, Option(metavar="FILE.csv", help="Save every class's score here.")] = None,
    threshold: Threshold = None,
    as_json: Json = False,
) -> None:
    """Label each image."""
    from tileloom.client import Classification
    from tileloom.client.datasets.files import find_files
    from tileloom.client.datasets.outputs import protect, replacing
    from tileloom.client.datasets.tables import open_table, write_rows

    found = find_files(images)
    protect(found.paths, [out] if out else [])
    run = Run("Classifying", len(found.files))
    with target.open_model(model) as (client, info), ExitStack() as stack:
        say_notes(found.notes)
        wanted = None if out or (as_json and not top_k) else top_k or 1
        journal = stack.enter_context(open_journal(out, (info, threshold)))
        table = stack.enter_context(open_table(stack.enter_context(replacing(out)))) if out else None
        if table:
            write_rows(table, [["file", *info.labels]])

        def call(paths: list[Path]) -> list[Any]:
            return _from_version(
                info.version, client.classify_many(info.name, paths, top_k=wanted, threshold=threshold)
            )

        memory: Memory[Path, Classification] = Memory(
            journal, file_key, lambda r: json.dumps(vars(r)).encode(), lambda data: Classification(**json.loads(data))
        )
        opening = "["
        for path, result in run.results(call, chunk_files(found.paths), memory):
            if table:  # Nine digits bring a float32 back exactly.
                write_rows(table, [[str(path), *(float(f"{result.scores[label]:.9g}") for label in info.labels)]])
            best = dict(list(result.scores.items())[:top_k])
            label = list(result.labels) if info.task == "multilabel" else result.label
            if as_json:
                print(opening + json.dumps({"item": str(path), "label": label, "score": result.score, "scores": best}))
                opening = ","
            elif not table:
                cells = [
                    str(path),
                    label if isinstance(label, str) else ",".join(label),
                    f"{result.score:.4f}",
                ]
                cells += [f"{name}={score:.4f}" for name, score in best.items()] if top_k else []
                print("\t".join(map(printable, cells)))
    if as_json:
        print("[]" if opening == "[" else "]")
    elif out:
        print(printable(str(out)))
    run.exit()


def features(
    model: Model,
    images: Images,
    out: Annotated[Path, Option(metavar="FILE.npz", help="Where features, paths and labels go.")],
    settings: FeatureOptions,
    target: Target,
    as_json: Json = False,
) -> None:
    """Save a layer's values for each image."""
    import numpy as np

    from tileloom.client.datasets.feature_files import write_features
    from tileloom.client.datasets.files import find_files
    from tileloom.client.datasets.outputs import protect
    from tileloom.client.datasets.truth import truth_from_folders

    found = find_files(images)
    protect(found.paths, [out])
    classes = dict(zip(found.paths, truth_from_folders(found.files).labels, strict=True))
    labels = {path: label[0] if isinstance(label, tuple) else "" for path, label in classes.items()}
    run = Run("Extracting", len(found.files))

    def call(paths: list[Path]) -> list[Any]:
        results = _from_version(info.version, client.features_many(info.name, paths, **vars(settings)))
        return [getattr(result, "vector", result) for result in results]

    with target.open_model(model) as (client, info), open_journal(out, (info, settings)) as journal:
        say_notes(found.notes)
        memory: Memory[Path, Any] = Memory(journal, file_key, bytes, lambda data: np.frombuffer(data, np.float32))
        vectors = run.results(call, chunk_files(found.paths, 16), memory)
        count, length = write_features(out, ((str(path), labels[path], vector) for path, vector in vectors))
    layer = settings.layer or info.feature_layer
    if as_json:
        print_json({"out": str(out), "count": count, "length": length, "layer": layer, "failed": run.failed})
    else:
        print(printable(f"{out}: {count:,} images, {length:,} features each, from the layer {layer}"))
    run.exit()
