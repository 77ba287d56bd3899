"""How much one request may ask for."""

import os
from dataclasses import dataclass, fields

from tileloom.wire.errors import InvalidSettings, LimitExceeded


@dataclass(frozen=True)
class Limits:
    """Each limit NAME has the flag --max-NAME on `serve`, and the variable TILELOOM_MAX_NAME."""

    bytes: int = 2**30
    """The size of one request message."""
    pixels: int = 150_000_000
    """The pixels of one image, as sent and after each resize."""
    tiles: int = 4_000_000
    """The tiles of one image, over all of its views."""
    items: int = 4096
    """The images of one message."""
    values: int = 2**30
    """The floats held for one call: an image's probabilities, or an evaluation's scores or features."""
    folds: int = 1000
    """The fits of one cross-validation."""

    @classmethod
    def from_environment(cls, **given: int | None) -> "Limits":
        """The limits given, else those in the environment, else the defaults."""
        chosen = {}
        for field in fields(cls):
            variable = f"TILELOOM_MAX_{field.name.upper()}"
            text = str(given.get(field.name) or os.environ.get(variable) or field.default)
            if not text.isdecimal() or not int(text):
                raise InvalidSettings(f"{variable} must be a whole number above 0; got {text!r}")
            chosen[field.name] = int(text)
        return cls(**chosen)

    def check(self, name: str, amount: int, what: str) -> None:
        if amount > getattr(self, name):
            raise self.exceeded(name, f"{what} comes to {amount:,} {name}")

    def exceeded(self, name: str, cause: str) -> LimitExceeded:
        return LimitExceeded(
            f"{cause}, past the limit of {getattr(self, name):,}; raise it with "
            f"`tileloom serve --max-{name}` or TILELOOM_MAX_{name.upper()}"
        )
