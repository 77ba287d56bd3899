"""Which columns of a table of predictions hold scores, and which class each is."""

import re
from collections.abc import Sequence

from tileloom.client.datasets.files import fold
from tileloom.client.datasets.labels import LabelIndex, Labels, as_id, describe_matches, numbers, spaced
from tileloom.client.datasets.tables import Table, as_float, plain_name
from tileloom.client.datasets.truth import TRUTH_COLUMNS
from tileloom.wire.errors import InvalidSettings, listing

PREDICTED_COLUMNS = ("prediction", "pred", "predicted", "ypred", "predlabel", "predictedlabel", "predictedclass")
"""Headings of the predicted label."""

_NOT_SCORES = (*TRUTH_COLUMNS, *PREDICTED_COLUMNS, "label", "id", "index", "fold", "group", "split", "unnamed:0")
_WORD = r"(?:pred_?proba?|prob(?:a|s|ability)?|p|scores?|pred|logits?|conf(?:idence)?|class|is)"
_AFFIX = re.compile(rf"{_WORD}(?:[ _.:-]+(.+)|(\d+)|\s*[(\[](.+)[)\]])|(.+?)[ _.:-]+{_WORD}", re.IGNORECASE)
_GENERIC = re.compile(rf"(y|pred(icted)?|model|pos(itive)?)?({_WORD}|hat|prediction|output)")
_SAMPLED_ROWS = 20
_SUM_TOLERANCE = 0.02


def without_affix(heading: str) -> str:
    """`prob_cat`, `P(cat)` and `cat_score` are all about cats."""
    match = _AFFIX.fullmatch(heading)
    return next(part for part in match.groups() if part) if match else heading


def numeric_columns(table: Table) -> list[int]:
    """Those that may hold scores. A class may be called "index", so that counts if its cells have decimals."""
    rows = table.rows[:: max(len(table.rows) // _SAMPLED_ROWS, 1)]

    def holds_scores(column: int) -> bool:
        values = [value for row in rows if (value := as_float(row.cells[column])) is not None]
        if plain_name(table.columns[column]) in _NOT_SCORES:
            return any(value % 1 for value in values) or any("." in row.cells[column] for row in rows if values)
        return 2 * len(values) >= sum(bool(row.cells[column]) for row in rows) > 0

    return list(filter(holds_scores, range(len(table.columns))))


def is_generic(heading: str) -> bool:
    """Such as `y_prob` or `score`, which name no class."""
    return bool(_GENERIC.fullmatch(plain_name(heading)))


def choose_scores(table: Table, numeric: list[int], classes: LabelIndex) -> list[int]:
    """The score columns among the numeric ones, given the names that the truth has. Ids, ages and the like stay out."""
    headings = {column: table.columns[column] for column in numeric}
    proved = {c for c, name in headings.items() if classes.find(name) or classes.find(without_affix(name))}
    generic = [column for column in numeric if column not in proved and is_generic(headings[column])]
    if generic and not proved:
        if len(generic) > 1:
            names = listing(headings[column] for column in generic)
            raise InvalidSettings(
                f"{table.path}: any of {names} could be the score; keep one, or head each with its class"
            )
        return generic
    columns = [column for column in numeric if column not in generic]
    rows = table.rows[:: max(len(table.rows) // _SAMPLED_ROWS, 1)]
    if all(abs(sum(as_float(row.cells[column]) or 0 for column in columns) - 1) < _SUM_TOLERANCE for row in rows):
        return columns

    def is_whole(column: int) -> bool:
        cells = (row.cells[column] for row in table.rows)
        return all(re.fullmatch(r"-?\d*", cell) for cell in cells) and any(
            r.cells[column].strip("0") for r in table.rows
        )

    return [column for column in columns if column in proved or not headings[column] or not is_whole(column)] or columns


def class_names(table: Table, columns: Sequence[int]) -> tuple[Labels, list[int]]:
    """The classes that the headings name, with their columns. Numbered columns are put in their numbers' order."""
    bare = {column: without_affix(table.columns[column]) for column in columns}
    marked = [column for column in columns if bare[column] != table.columns[column]]
    # Beside prob_cat and prob_dog, a column such as "age" is no class.
    prefixes = {table.columns[column].replace(bare[column], "", 1) for column in marked}
    if len(prefixes) == 1 and 2 * len(marked) > len(columns):
        columns = marked
    else:
        bare = {column: table.columns[column] for column in columns}
    if all(as_id(bare[column]) is not None for column in columns):
        columns = sorted(columns, key=lambda column: as_id(bare[column]) or 0)
    return tuple(bare[column] for column in columns), list(columns)


def _resembles(heading: str, label: str) -> bool:
    pairs = ((ours, theirs) for ours in spaced(heading).split() for theirs in spaced(label).split())
    return any(ours[:3] == theirs[:3] or (len(theirs) > 2 and theirs in ours) for ours, theirs in pairs)


def columns_for(table: Table, columns: Sequence[int], labels: Sequence[str]) -> tuple[list[int], list[str]]:
    """Each label's column, and any note: by name where the headings are those names, else by position."""
    names, ordered = class_names(table, columns)
    index = LabelIndex(labels)
    if names != numbers(len(names)):
        for headings in (enumerate(table.columns), zip(ordered, names, strict=True)):
            found = [(label, column) for column, name in headings if (label := index.find(name)) is not None]
            if len(dict(found)) == len(found) == len(labels):
                return list(map(dict(found).__getitem__, labels)), []
    if len(labels) != len(ordered):
        raise InvalidSettings(
            f"{table.path} has {len(ordered)} score columns ({listing(names, 6)}) for {len(labels)} labels; "
            "head each score column with its label"
        )
    named = [name for name in names if name and as_id(name) is None]
    places = {fold(label): place for place, label in enumerate(labels)}
    for place, name in enumerate(names if named else ()):
        rivals = (label for label in labels[:1000] if _resembles(name, label))
        if places.get(fold(name), place) != place or (not _resembles(name, labels[place]) and any(rivals)):
            raise InvalidSettings(
                f"{table.path}: the column {table.columns[ordered[place]]} would be read as {labels[place]}, but looks "
                "like another label's; head each score column with its label, or give --labels in the columns' order"
            )
    return ordered, describe_matches(zip(names, labels, strict=True), "The score columns were read as") * bool(named)
