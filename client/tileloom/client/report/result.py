"""What `evaluate` returns."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tileloom.client.report.thumbnail import Thumbnail


@dataclass
class Report:
    data: dict[str, Any]
    """The content of report.json."""
    pictures: list[Thumbnail] = field(default_factory=list)
    unscored: list[Thumbnail] = field(default_factory=list)
    """Pictures that have no truth, to show beside the scored ones."""

    @property
    def metrics(self) -> dict[str, float | None]:
        return dict(self.data["metrics"])

    @property
    def failed(self) -> list[dict[str, str]]:
        return list(self.data["failed"])

    def save(self, folder: str | os.PathLike[str]) -> Path:
        """Write report.json, the per-item CSV, the plots and report.html. Returns the page's path."""
        from tileloom.client.report.folder import write_report

        return write_report(Path(folder), self.data, self.pictures, self.unscored)

    def __repr__(self) -> str:
        figures = ", ".join(f"{name}={value:.4f}" for name, value in self.metrics.items() if value is not None)
        return f"Report({self.data['task']}, {self.data['count']} scored, {len(self.failed)} failed: {figures})"
