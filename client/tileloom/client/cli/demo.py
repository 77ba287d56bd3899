"""`demo`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from tileloom.client.cli.options import Device, Json, Target
from tileloom.client.cli.terminal import print_json, print_table


def demo(
    out: Annotated[Path, Option(metavar="DIR", help="Where its data, models and reports go.")] = Path("tileloom-demo"),
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Serve a small vessel network, try it over gRPC, and write its report."""
    from tileloom.client.demo.tour import run_tour

    results = run_tour(out, Target(device=device))
    if as_json:
        print_json(results)
    else:
        print_table([(f"{name}:", text) for name, text in results.items()])
