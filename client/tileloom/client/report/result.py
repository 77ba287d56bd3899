"""What `evaluate` and `score` return."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from tileloom.client.report import tables
from tileloom.client.report.thumbnail import Thumbnail

if TYPE_CHECKING:
    import pandas


@dataclass
class Report:
    data: dict[str, Any]
    """The content of report.json."""
    pictures: list[Thumbnail] = field(default_factory=list)
    unscored: list[Thumbnail] = field(default_factory=list)
    """Pictures that have no truth, to show beside the scored ones."""
    states: bytes = b""
    """The items' counts and scores as a .npz file, for `compare`."""
    source: str = ""
    """The name of the folder or file that it was loaded from."""

    @classmethod
    def of(cls, figures: dict[str, Any], rows: list[dict[str, Any]], states: bytes, pictures: list[Thumbnail]) -> Self:
        """From the figures, and a row for every item, whether scored, failed or ignored."""
        figures["failed"] = [{"item": row["item"], "error": row["error"]} for row in rows if "error" in row]
        figures["ignored"] = sum("ignored" in row for row in rows)
        figures["per_item"] = [row for row in rows if "error" not in row and "ignored" not in row]
        return cls(figures, pictures, states=states)

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> Self:
        """A saved report, from its folder or its report.json."""
        from tileloom.client.report.folder import read_report

        data, pictures, states = read_report(Path(folder))
        return cls(data, pictures, states=states, source=Path(folder).absolute().name)

    @property
    def metrics(self) -> dict[str, float | None]:
        return dict(self.data["metrics"])

    @property
    def failed(self) -> list[dict[str, str]]:
        return list(self.data["failed"])

    def save(self, folder: str | os.PathLike[str], force: bool = False) -> Path:
        """Write the report's files, all of them or none. Returns the page's path.

        Files of the same names that tileloom did not write are replaced only with `force`.
        """
        from tileloom.client.report.folder import write_report

        return write_report(Path(folder), self.data, self.pictures, self.unscored, self.states, force)

    def to_dataframe(self, table: Literal["items", "classes", "slices", "metrics"] = "items") -> "pandas.DataFrame":
        """One of the report's tables. It needs pandas."""
        return tables.to_dataframe(tables.REPORT_TABLES, table, self.data)

    def _repr_html_(self) -> str:
        from tileloom.client.report.page import in_frame, render_page
        from tileloom.client.report.plots import draw_plots

        return in_frame(render_page(self.data, self.pictures, self.unscored, draw_plots(self.data)))

    def __repr__(self) -> str:
        figures = ", ".join(f"{name}={value:.4g}" for name, value in self.metrics.items() if value is not None)
        return f"Report({self.data['task']}, {self.data['count']} scored, {len(self.failed)} failed: {figures})"
