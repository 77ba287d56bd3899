"""What every command shares: groups of options, and the exit status of each kind of failure."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any

import typer

from tileloom.client.cli.terminal import say
from tileloom.wire.errors import InvalidSettings, TileloomError

FAILED, WRONG_CALL, GATE_MISSED = 1, 2, 3


def add_command(app: typer.Typer, function: Callable[..., None]) -> None:
    """Register a command. A parameter that is a dataclass stands for one option for each of its fields."""
    parameters = inspect.signature(function).parameters
    groups: dict[str, Any] = {n: p.annotation for n, p in parameters.items() if dataclasses.is_dataclass(p.annotation)}
    flat = [parameter for name, parameter in parameters.items() if name not in groups]
    flat += [field for group in groups.values() for field in inspect.signature(group).parameters.values()]

    @functools.wraps(function)
    def run(**values: Any) -> None:
        try:
            for name, group in groups.items():
                values[name] = group(**{field.name: values.pop(field.name) for field in dataclasses.fields(group)})
            function(**values)
        except BrokenPipeError:
            raise
        except (TileloomError, OSError) as error:
            say(f"error: {error}")
            raise typer.Exit(WRONG_CALL if isinstance(error, InvalidSettings) else FAILED) from None

    run.__signature__ = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in flat])  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    app.command()(run)
