"""`quantize`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tileloom.client.cli import extras
from tileloom.client.cli.options import Force, Images, Json
from tileloom.client.cli.terminal import print_json, print_table, without_native_logs


def quantize(
    model: Annotated[Path, Argument(metavar="MODEL", help="A model folder.")],
    images: Images,
    out: Annotated[Path, Option(metavar="MODEL", help="The model folder to write.")],
    max_loss: Annotated[
        float, Option(help="The accuracy, or a class's Dice, that the int8 model may be expected to lose.")
    ] = 0.01,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Make an int8 copy of a model for CPUs, and check it against the float model on held-out images."""
    import numpy as np

    from tileloom.client.datasets.inputs import find_images
    from tileloom.core.metrics.proportions import wilson_interval

    paths = [found.path for found in find_images(images).files]
    with without_native_logs():
        done = extras.converter().quantize(model, paths, out, max_loss=max_loss, force=force)
    manifest, figures = done.manifest, {"agreement": done.agreement.share, "loss": done.agreement.loss}
    count = np.array([done.held_out_images])
    intervals = {
        name: wilson_interval(value * count, count, grouped=False).tolist()
        for name, value in figures.items()
        if manifest.task == "classify"  # Only there is each a mean over the images.
    }
    if as_json:
        names = ("layers", "float_layers", "calibration_images", "held_out_images", "speedup")
        print_json({"model": str(out), **figures, "intervals": intervals, **{n: getattr(done, n) for n in names}})
        return
    share, loss = (
        f"{value:.4f}" + (" ({:.4f} to {:.4f})".format(*intervals[name]) if intervals else "")
        for name, value in figures.items()
    )
    measure = (
        "the worst class's Dice" if manifest.segments else "mean cosine" if manifest.task == "embed" else "equal labels"
    )
    print_table(
        [
            ("Layers in int8:", f"{done.layers - done.float_layers} of {done.layers}"),
            ("Calibrated on:", f"{done.calibration_images} images"),
            ("Agreement:", f"{share} with the float model on {done.held_out_images} other images, by {measure}"),
            ("Expected loss:", f"{loss}, where --max-loss is {max_loss}"),
            ("Speed:", f"{done.speedup:.2f} times the float network's, on this CPU"),
            ("Model:", str(out)),
        ]
    )
