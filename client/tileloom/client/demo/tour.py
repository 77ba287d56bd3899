"""`tileloom demo`: one server, and each of its RPCs."""

import importlib.util
import io
import shutil
from pathlib import Path

import numpy as np
from PIL import Image

from tileloom.client import Client, Example
from tileloom.client.cli import extras
from tileloom.client.cli.options import Target
from tileloom.client.cli.reporting import ReportOptions
from tileloom.client.cli.terminal import say
from tileloom.client.datasets.examples import DataSet, segmentation_set
from tileloom.client.demo.vessels import generate_eye
from tileloom.client.fitting import FitSettings, fit_model, with_features
from tileloom.client.report.names import figure, interval
from tileloom.client.report.thumbnail import Thumbnail
from tileloom.wire.errors import InvalidSettings
from tileloom.wire.settings import HeadSettings

_EYES = 12
_SIDES = ("left", "right")
_MARKER = ".tileloom-demo"
_CAPTION = (
    "The network saw only generated pictures, and this one has no true mask, so it is not scored. "
    "Photograph by Mikael Häggström (CC0), as shipped with scikit-image."
)


def _write_data(folder: Path) -> dict[Path, str]:
    """Each photograph, with the side that its optic disc is on."""
    sides = {}
    for seed in range(_EYES):
        eye = generate_eye(seed)
        for kind, image in (("images", eye.photograph), ("truth", eye.vessels), ("region", eye.field_of_view)):
            (folder / kind).mkdir(parents=True, exist_ok=True)
            image.save(folder / kind / f"eye_{seed:02}.png", compress_level=1)
        sides[folder / "images" / f"eye_{seed:02}.png"] = eye.disc_side
    return sides


def _fit_side_classifier(models: Path, sides: dict[Path, str], target: Target) -> None:
    """What `tileloom fit --head eigenfaces` does, on all but the last few photographs."""
    converter, paths = extras.converter(), list(sides)[:-4]
    converter.write_pixel_model(models / "pixels", paths, "gray,resize=16x16,minmax")
    with target.connect(models / "pixels") as client:
        vectors = [(path, client.features("pixels", path).vector) for path in paths]
    data = with_features(DataSet([Example(path, label=[sides[path]]) for path in paths], [], _SIDES), vectors)
    fit_model(converter.fit, models / "pixels", models / "disc-side", data, FitSettings(HeadSettings("eigenfaces")))


def _real_photograph(client: Client) -> list[Thumbnail]:
    package = importlib.util.find_spec("skimage")
    path = Path(package.origin).parent / "data" / "retina.jpg" if package and package.origin else None
    if path is None or not path.is_file():
        say("note: with the `demo` extra, the report also shows a real photograph")
        return []
    photograph = Image.open(path).reduce(2)  # To about the scale of the generated vessels.
    mask = client.segment("vessels", photograph, region=np.asarray(photograph)[..., 0] > 40)
    jpeg = io.BytesIO()
    photograph.save(jpeg, "JPEG", quality=88)
    return [
        Thumbnail({"item": "On a real photograph", "caption": _CAPTION}, {"image": jpeg.getvalue(), "mask": mask.png})
    ]


def run_tour(out: Path, target: Target) -> dict[str, str]:
    """A line for each thing that was tried."""
    data, models = out / "data", out / "models"
    if (data.exists() or models.exists()) and not (out / _MARKER).exists():
        raise InvalidSettings(f"{out} has a data or models folder of its own; choose another --out")
    extras.server()
    out.mkdir(parents=True, exist_ok=True)
    (out / _MARKER).touch()
    sides = _write_data(data)
    shutil.copytree(
        Path(__file__).parent / "model", models / "vessels", dirs_exist_ok=True, copy_function=shutil.copyfile
    )
    _fit_side_classifier(models, sides, target)
    unseen = list(sides)[-4:]
    with target.connect(models) as client:
        device = client.models()[0].device
        masked = client.segment("vessels", unseen[0])
        called = client.classify("disc-side", unseen[0])
        vector = client.features("disc-side", unseen[0]).vector
        sided = client.evaluate("disc-side", [Example(path, label=sides[path]) for path in unseen])
        scored = segmentation_set(data / "images", data / "truth", data / "region")
        report = ReportOptions(pictures=4).run(client, "vessels", scored, task="segment")
        report.unscored = _real_photograph(client)
    page = report.save(out / "report")
    metrics = report.metrics
    return {
        "Served": f"{models}, on {device}",
        "Segment": f"{unseen[0].name} is {masked.mask.mean():.1%} vessel, from {masked.tiles} tiles",
        "Classify": f"its optic disc is on the {called.label} (score {called.score:.2f}); "
        f"accuracy {figure(sided.metrics['accuracy'])} on {len(unseen)} unseen pictures",
        "ExtractFeatures": f"{len(vector)} features",
        "Evaluate": f"F1 {figure(metrics['f1'])} ({interval(report.data, 'f1')}), "
        f"ROC AUC {figure(metrics['roc_auc'])}, on {report.data['count']} generated pictures",
        "Report": str(page),
    }
