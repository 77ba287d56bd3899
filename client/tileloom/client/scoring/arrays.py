"""What callers have, as arrays whose rows and columns are known to line up."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from tileloom.core.types import Array
from tileloom.wire.errors import InvalidInput


def as_array(values: Any) -> Array:
    if hasattr(values, "detach"):  # A torch tensor, which may be on a GPU or in bfloat16.
        values = values.detach().cpu()
        values = values.float() if values.is_floating_point() else values
    try:
        return np.asarray(values)
    except ValueError:
        raise InvalidInput("the items have different lengths; give a 0 or 1, or a score, for each class") from None


def check_row_order(**named: Any) -> None:
    """Items are paired by position. That is in doubt where two pandas indexes differ only in their order."""
    indexes = {name: values.index for name, values in named.items() if hasattr(values, "iloc")}
    for (name, one), (other_name, other) in itertools.combinations(indexes.items(), 2):
        if not one.equals(other) and set(one) == set(other):
            raise InvalidInput(
                f"{name} and {other_name} have the same index in different orders; pair them by index with "
                f"{other_name}.loc[{name}.index], or by position with {other_name}.to_numpy()"
            )


def in_label_order(values: Any, labels: Sequence[str]) -> Array:
    """A DataFrame whose columns are the labels is read by name."""
    columns = list(map(str, getattr(values, "columns", ())))
    array = as_array(values)
    return (
        array[:, [columns.index(label) for label in labels]] if columns and sorted(columns) == sorted(labels) else array
    )
