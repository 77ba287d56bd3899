"""`doctor`: what to run on a new GPU, and paste into a bug report."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from tileloom.client.cli import extras
from tileloom.client.cli.command import FAILED
from tileloom.client.cli.options import Device, Json, PrecisionOption, Target
from tileloom.client.cli.terminal import print_json, print_table, say
from tileloom.wire.errors import InvalidInput, TileloomError

_ALLOWED = {"fp32": 1e-3, "fp16": 0.1, "int8": 0.1}
"""The largest difference from the CPU in a probability, an ROC AUC, or a feature of a vector of length 1."""


@contextmanager
def _models(folder: Path | None) -> Iterator[Path]:
    """The user's folder, or the demo's network and a small generated classifier."""
    if folder:
        yield folder
        return
    from tileloom.client.demo.networks import write_networks

    with tempfile.TemporaryDirectory(prefix="tileloom-") as scratch:
        write_networks(Path(scratch))
        yield Path(scratch)


def _compare(folder: Path, target: Target, image: Path | None, found: dict[str, Any]) -> None:
    """Add each model's placement and each RPC's figures to what was found, as they become known."""
    import numpy as np

    from tileloom.client.checkup import check_model, generate_images

    with target.connect(folder) as client, Target(device="cpu", precision="fp32").connect(folder) as reference:
        for info in client.models():
            found["models"].append({key: getattr(info, key) for key in ("name", "device", "precision", "nodes_on_cpu")})
            images = [image] if image else generate_images(info)
            try:
                answers = check_model(client, info, images)
            except InvalidInput as error:
                raise InvalidInput(f"{error}; give an image that {info.name} takes, with --image") from None
            is_reference = (info.device, info.precision) in (("cpu", "fp32"), ("cpu", "int8"))
            expected = {} if is_reference else check_model(reference, info, images)
            for rpc, answer in answers.items():
                row = {"model": info.name, "rpc": rpc, "rate": answer.rate, "unit": f"{answer.unit}/s"}
                row |= {"cpu_rate": None, "difference": None}
                if expected:
                    difference = float(np.abs(answer.values - expected[rpc].values).max())
                    row |= {"cpu_rate": expected[rpc].rate, "difference": difference}
                    if difference > _ALLOWED[info.precision]:
                        found["problems"].append(f"{rpc} of {info.name} differs from the CPU by {difference:.2g}")
                found["calls"].append(row)


def _print(found: dict[str, Any]) -> None:
    def placement(model: dict[str, Any]) -> str:
        left = ", ".join(f"{count} {operator}" for operator, count in model["nodes_on_cpu"].items())
        return f"{model['device']}, {model['precision']}; " + (
            f"on the CPU: {left}" if left else "every node runs there"
        )

    facts = [*found["system"].items(), *((f"Model {model['name']}", placement(model)) for model in found["models"])]
    print_table([(f"{name}:", text) for name, text in facts])
    rows = [
        (
            call["model"],
            call["rpc"],
            f"{call['rate']:,.0f} {call['unit']}",
            *(("", "") if call["difference"] is None else (f"{call['cpu_rate']:,.0f}", f"{call['difference']:.1e}")),
        )
        for call in found["calls"]
    ]
    if rows:
        compared = any(row[-1] for row in rows)
        print()
        print_table(
            [("MODEL", "RPC", "RATE", *(("ON THE CPU", "LARGEST DIFFERENCE") if compared else ("", ""))), *rows]
        )
        print(
            ""
            if compared
            else "\nThe models run on the CPU as they are stored, so there is nothing to compare them with."
        )
    for problem in found["problems"]:
        print(f"Problem: {problem}")


def doctor(
    model: Annotated[Path | None, Argument(metavar="MODEL", help="A model folder. Default: two small ones.")] = None,
    image: Annotated[Path | None, Option(metavar="FILE", help="Try this image. Default: generated ones.")] = None,
    device: Device = "auto",
    precision: PrecisionOption = None,
    as_json: Json = False,
) -> None:
    """Show the versions and devices, and check each RPC on the device against the CPU."""
    server = extras.server()
    found: dict[str, Any] = {"system": server.describe_system(), "models": [], "calls": [], "problems": []}
    # Where there is a GPU, falling back to the CPU is the very problem to report.
    device = "cuda" if device == "auto" and server.has_gpu() else device
    say("Checking each RPC...")
    try:
        with _models(model) as folder:
            _compare(folder, Target(device=device, precision=precision), image, found)
    except TileloomError as error:
        found["problems"].append(str(error))
    (print_json if as_json else _print)(found)
    if found["problems"]:
        raise typer.Exit(FAILED)
