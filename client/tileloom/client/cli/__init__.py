"""The `tileloom` command. Commands import what they need as they run, so that `--help` is quick."""

import atexit
import gc
import io
import os
import signal
import sys
from typing import Annotated

import typer

from tileloom.client.cli import (
    comparing,
    convert,
    demo,
    doctor,
    evaluating,
    fitting,
    predicting,
    quantize,
    segmenting,
    serving,
    tuning,
)
from tileloom.client.cli.command import add_command

app = typer.Typer(
    help="Serve ONNX image models over gRPC, and score them with the code that serves them.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for _function in (
    demo.demo,
    convert.convert,
    serving.serve,
    serving.models,
    segmenting.segment,
    predicting.classify,
    predicting.features,
    evaluating.evaluate,
    evaluating.score,
    comparing.compare,
    fitting.fit,
    fitting.crossval,
    tuning.tune,
    quantize.quantize,
    doctor.doctor,
):
    add_command(app, _function)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"tileloom {version('tileloom')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
    pass


def main() -> None:
    gc.set_threshold(20_000)  # Imports make many objects and no garbage, and the default scans them over and over.
    atexit.register(gc.freeze)  # Nor need they be scanned on the way out.
    # By default OpenBLAS's idle threads spin for a tenth of a second after its import and after each product.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")
    # Unwind as on Ctrl-C, so that temporary files are removed and the run can be resumed.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    if isinstance(sys.stdout, io.TextIOWrapper):  # A label that the terminal cannot show must not end the run.
        sys.stdout.reconfigure(errors="backslashreplace")
    app(prog_name="tileloom")
