"""Class names."""

from collections import Counter
from collections.abc import Sequence


def distinct(labels: Sequence[str]) -> list[str]:
    """Add the class number to names that repeat, as ImageNet's bird and machine "crane" do."""
    counts = Counter(labels)
    return [label if counts[label] == 1 else f"{label} ({index})" for index, label in enumerate(labels)]
