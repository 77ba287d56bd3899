"""`serve` and `models`."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from tileloom.client.cli import extras
from tileloom.client.cli.options import Device, Json, PrecisionOption, Target, TokenFile
from tileloom.client.cli.terminal import print_json, print_table, printable
from tileloom.wire.access import read_token


@dataclass(frozen=True)
class LimitOptions:
    max_bytes: Annotated[str | None, Option(metavar="SIZE", help="The largest request, such as 500M.")] = None
    max_pixels: Annotated[int | None, Option(min=1, help="The most pixels in one image.")] = None
    max_tiles: Annotated[int | None, Option(min=1, help="The most tiles for one image.")] = None
    max_items: Annotated[int | None, Option(min=1, help="The most images in one message.")] = None
    max_values: Annotated[int | None, Option(min=1, help="The most scores or features held for one call.")] = None
    max_folds: Annotated[int | None, Option(min=1, help="The most folds of one cross-validation.")] = None
    max_calls: Annotated[int | None, Option(min=1, help="The most calls in flight.")] = None
    max_memory: Annotated[str | None, Option(metavar="SIZE", help="What calls in flight may need, such as 2G.")] = None
    max_idle: Annotated[int | None, Option(min=1, help="The seconds that a stream may keep the server waiting.")] = None


def serve(
    limits: LimitOptions,
    models: Annotated[
        Path | None, Argument(metavar="MODELS", help="A model folder or a folder of them; none only scores.")
    ] = None,
    listen: Annotated[str, Option(metavar="HOST:PORT")] = "127.0.0.1:50051",
    metrics_listen: Annotated[str, Option(metavar="HOST:PORT|off", help="For metrics and probes.")] = "127.0.0.1:9464",
    device: Device = "auto",
    precision: PrecisionOption = None,
    threads: Annotated[
        int | None, Option(min=1, help="How many compute at once. Default: the cores, within any CPU quota.")
    ] = None,
    workers: Annotated[int, Option(min=1, help="Processes that share the port, for many small calls.")] = 1,
    token_file: TokenFile = None,
    cert: Annotated[Path | None, Option(metavar="FILE", help="The server's certificate, for TLS.")] = None,
    key: Annotated[Path | None, Option(metavar="FILE", help="Its private key.")] = None,
    ca: Annotated[Path | None, Option(metavar="FILE", help="Require client certificates from this authority.")] = None,
    insecure: Annotated[bool, Option("--insecure", help="Let anyone on the network call.")] = False,
    reload: Annotated[
        float, Option(min=0, metavar="SECONDS", help="How often to look for changed models; 0: never.")
    ] = 2,
    drain: Annotated[float, Option(min=0, metavar="SECONDS", help="How long calls may go on after SIGTERM.")] = 25,
    log_level: Annotated[Literal["debug", "info", "warning", "error"], Option(help="debug logs every call.")] = "info",
    as_json: Annotated[bool, Option("--json", help="No effect: the log is always JSON.")] = False,
) -> None:
    """Serve models over gRPC until stopped."""
    from tileloom.core.limits import count_cores, set_threads

    set_threads(threads or count_cores())
    server = extras.server()
    server.log_as_json(log_level)
    chosen = server.Limits.from_environment(**{name.removeprefix("max_"): v for name, v in vars(limits).items()})
    access = server.Access(read_token(token_file), cert, key, ca, insecure)
    plain = None if metrics_listen == "off" else metrics_listen
    settings = server.ServerSettings(models, listen, device, chosen, access, precision, plain, reload, drain)
    if workers > 1:
        server.serve_workers(settings, workers, log_level)
    else:
        server.serve(settings)


def _shape(sides: tuple[int, ...]) -> str:
    return "x".join(str(side or "?") for side in sides)


def models(
    target: Target,
    folder: Annotated[Path | None, Argument(metavar="MODELS", help="List this folder, not a server.")] = None,
    as_json: Json = False,
) -> None:
    """List a server's models, with their layers and the device that they run on."""
    target = replace(target, server=None if folder else target.server or "localhost:50051")
    with target.connect(folder) as client:
        served = client.models()
    if as_json:
        print_json([asdict(info) for info in served])
        return
    rows = [(m.name, m.version, m.task, _shape(m.input_shape), str(len(m.labels) or ""), m.device) for m in served]
    print_table([("MODEL", "VERSION", "TASK", "INPUT", "CLASSES", "DEVICE"), *rows])
    for info in (info for info in served if info.nodes_on_cpu):
        nodes = ", ".join(f"{count} {operator}" for operator, count in info.nodes_on_cpu.items())
        print(printable(f"Nodes of {info.name} that run on the CPU: {nodes}"))
    for info in (info for info in served if info.layers):
        print(f"\nLayers of {printable(info.name)}:")
        marks = {info.feature_layer: "(default for features)"}
        print_table([("", name, _shape(shape), marks.get(name, "")) for name, shape in info.layers.items()])
