"""The `tileloom` command. Commands import what they need as they run, so that `--help` is quick."""

import typer

from tileloom.client.cli import convert, demo, evaluating, fitting, predicting, serving, tuning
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
    predicting.segment,
    predicting.classify,
    predicting.features,
    evaluating.evaluate,
    evaluating.score,
    fitting.fit,
    fitting.crossval,
    tuning.tune,
):
    add_command(app, _function)


def main() -> None:
    app(prog_name="tileloom")
