"""A table of predictions, as examples to score: a score for each class, one probability, or only the labels."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tileloom.client.datasets.examples import DataSet, with_labels
from tileloom.client.datasets.files import File, Specs, natural_order
from tileloom.client.datasets.folders import truth_from_folders
from tileloom.client.datasets.labels import LabelIndex, Labels, Truth, as_id, match_labels, numbers, spaced
from tileloom.client.datasets.rows import path_parts
from tileloom.client.datasets.score_columns import (
    PREDICTED_COLUMNS,
    choose_scores,
    class_names,
    columns_for,
    is_generic,
    numeric_columns,
    without_affix,
)
from tileloom.client.datasets.tables import Row, Table, as_flag, as_float, plain_name, read_tables
from tileloom.client.datasets.truth import LABEL_COLUMNS, TRUTH_COLUMNS, label_reader, task_of, truth_from_tables
from tileloom.client.evaluation import Example
from tileloom.wire.errors import InvalidInput, InvalidSettings, listing
from tileloom.wire.settings import UNKNOWN, Task

Scores = NDArray[Any]


def _distinct_rows(table: Table) -> dict[str, Row]:
    rows: dict[str, Row] = {}
    for row in table.rows:
        if not row.file:
            raise InvalidInput(f"{table.path}, line {row.line}: the row has scores, but names no file")
        earlier = rows.setdefault("/".join(path_parts(row.file)), row)
        if earlier.cells != row.cells:
            raise InvalidInput(f"{table.path}: lines {earlier.line} and {row.line} give {row.file} different scores")
    return rows


def _sigmoid(logits: Scores) -> Scores:
    return np.asarray(np.exp(-np.logaddexp(0, -logits)))


def _softmax(logits: Scores) -> Scores:
    return np.asarray(np.exp(logits - np.logaddexp.reduce(logits)))


@dataclass(frozen=True)
class _Reading:
    table: Table
    rows: dict[str, Row]
    truth_tables: list[Table]
    ignore: Collection[str]
    task: Task | None
    logits: bool

    def truth(self, labels: Sequence[str]) -> Truth:
        """With no table of truth, the folder in each file's path is its class."""
        if self.truth_tables:
            return truth_from_tables(self.truth_tables, list(self.rows), labels, self.task)
        if not any("/" in name for name in self.rows):
            raise InvalidSettings(
                f"the files in {self.table.path} have no class folders; give --truth, or head its column 'truth'"
            )
        homes = [name.rpartition("/")[0] for name in self.rows]
        samples = dict(zip(homes, self.rows, strict=True))  # One file stands for its folder, since paths are slow.
        files = {home: File(Path(name), tuple(name.split("/")[-2:-1])) for home, name in samples.items()}
        return truth_from_folders([files[home] for home in homes], labels, self.ignore)

    def class_index(self, given: Labels) -> LabelIndex:
        """Of every name that is known to be a class."""
        names = {name.split("/")[-2] for name in self.rows if "/" in name} if not self.truth_tables else set()
        for table in self.truth_tables:
            columns = table.named(TRUTH_COLUMNS) or table.named(LABEL_COLUMNS)
            cells = {row.cells[column] for row in table.rows for column in columns}
            names |= (
                {*cells, *(tag for cell in cells for tag in re.split(r"[;|, ]+", cell))}
                if columns
                else {*table.columns}
            )
        return LabelIndex(given or sorted(names - {""}))

    def data_set(self, truth: Truth, labels: Labels, labelled: bool, read: Callable[[Row, Task], Scores]) -> DataSet:
        task = self.task or task_of(truth)

        def predicted(row: Row) -> Example:
            try:
                return Example(name=row.file, prediction=read(row, task))
            except InvalidInput as error:
                return Example(name=row.file, error=str(error))

        data = DataSet(list(map(predicted, self.rows.values())), [])
        return with_labels(data, truth, labels, labelled, self.ignore, self.task)

    def probabilities(self, row: Row, columns: Sequence[int], independent: bool) -> Scores:
        try:
            values = list(map(float, map(row.cells.__getitem__, columns)))
        except ValueError:  # Decimal commas, or a cell to complain of.
            values = [self.table.number(row, column) for column in columns]
        scores = np.array(values)
        if self.logits:
            return _sigmoid(scores) if independent else _softmax(scores)
        if min(values) < -1e-6 or max(values) > 1 + 1e-6:
            column = columns[int(np.abs(scores - 0.5).argmax())]
            complaint = self.table.complain(row, column, "a probability from 0 to 1")
            raise InvalidInput(f"{complaint}; if the scores are logits, add --logits")
        return scores

    def of_scores(self, columns: list[int], given: Labels) -> DataSet:
        """One score column for each label."""
        notes: list[str] = []
        if given:
            labels, (columns, notes) = given, columns_for(self.table, columns, given)
        else:
            labels, columns = class_names(self.table, columns)
        if "" in labels or len(set(labels)) < len(labels):
            raise InvalidSettings(f"{self.table.path} has {len(labels)} score columns; head each, or use --labels")
        truth = self.truth(labels)
        headings = tuple(self.table.columns[column] for column in columns)
        if not given and headings != labels and set(truth.names) <= set(headings):  # Classes such as class_a.
            labels = headings
        if not given and not self.logits and all(as_id(name) is not None for name in truth.names):
            self._check_sums(columns, labels)
        labelled = bool(given) or labels != numbers(len(labels))
        data = self.data_set(
            truth, labels, labelled, lambda r, task: self.probabilities(r, columns, task == "multilabel")
        )
        return replace(data, notes=notes + data.notes)

    def _check_sums(self, columns: list[int], labels: Labels) -> None:
        """Where the truth holds only ids, this is the one sign that named columns are its classes."""
        sums = [sum(as_float(row.cells[c]) or 0 for c in columns) for row in islice(self.rows.values(), 20)]
        if as_id(labels[0]) is None and self.task != "multilabel" and abs(float(np.median(sums)) - 1) > 0.02:
            raise InvalidSettings(
                f"{self.table.path}: the columns {listing(labels, 6)} do not add up to 1, so some may be no class; "
                "name the classes' columns in the order of their ids with --labels, or add --logits"
            )

    def of_probability(self, column: int, given: Labels) -> DataSet:
        """One probability for two classes: of the class that heads it, or else of the second."""
        heading = self.table.columns[column]
        truth = self.truth(given)
        names = tuple(name for name in truth.names if name not in self.ignore)
        are_flags = all(as_flag(name) is not None for name in names)
        if not given and are_flags:
            flags = {as_flag(name): name for name in names}
            given = (flags.get(False, "0"), flags.get(True, "1"))
        labels = given or names
        if len(labels) != 2:
            raise InvalidSettings(
                f"{self.table.path} has one score column, which serves for two classes, and there are {len(labels)} "
                f"({listing(labels, 6)}); give a score column for each class, or name the two with --labels"
            )
        index = LabelIndex(labels)
        positive = index.find(heading) or index.find(without_affix(heading)) or (given and labels[1])
        if not positive:
            raise InvalidSettings(
                f"{self.table.path} does not say which class {heading or 'its score'} is the probability of; name that "
                f"class second: --labels {','.join(labels)} or --labels {','.join(labels[::-1])}"
            )
        labels = given or (labels if positive == labels[1] else labels[::-1])

        def read(row: Row, _: Task) -> Scores:
            (score,) = self.probabilities(row, [column], independent=True)
            return np.array([score if label == positive else 1 - score for label in labels])

        data = self.data_set(truth, labels, True, read)
        return replace(
            data, notes=[f"The column {heading or column + 2} is the probability of {positive}.", *data.notes]
        )

    def of_labels(self, column: int, given: Labels) -> DataSet:
        """Only the predicted labels, which give no curves."""
        truth = self.truth(given)
        task: Task | None = self.task or ("multilabel" if truth.tagged else None if truth.units else "classify")
        read_names, tagged = label_reader(self.table, column, task, LabelIndex(given or truth.names))
        predicted = {row.line: read_names(row) for row in self.rows.values()}
        known = LabelIndex(given or truth.names)
        answers = Truth(
            [tuple(n for n in names or () if n != UNKNOWN or known.find(n)) for names in predicted.values()]
        )
        strangers = [name for name in answers.names if known.find(name) is None]
        unseen = list({spaced(name): name for name in strangers}.values())
        if not given and (
            strangers == list(answers.names) or len({as_id(n) is None for n in (*unseen, *truth.names)}) > 1
        ):
            raise InvalidSettings(
                f"{self.table.path} predicts {listing(answers.names, 6)}, and the truth has {listing(truth.names, 6)}; "
                "if one of them holds class ids, give the classes in that order with --labels"
            )
        labels = given or tuple(sorted({*truth.names, *unseen} - {*self.ignore} | {*unseen}, key=natural_order))
        places = {label: place for place, label in enumerate(labels)}
        renamed = match_labels(replace(answers, other_names=truth.names), labels, True, self.ignore)

        def read(row: Row, _: Task) -> Scores:
            names = predicted[row.line]
            if names is None:
                raise self.table.complain(row, column, "a label")
            chosen = np.zeros(len(labels), bool)
            chosen[[places[renamed[name]] for name in names if name in renamed]] = True
            return chosen

        data = self.data_set(replace(truth, tagged=truth.tagged or tagged), labels, True, read)
        note = f"The predictions have classes that the truth has not: {listing(map(repr, unseen), 6)}."
        return replace(data, notes=[*data.notes, note]) if unseen and not given else data


def _label_column(table: Table, numeric: list[int], is_truth: bool) -> int | None:
    """The column of predicted labels, where the table has no scores to go by."""
    stated = [column for column in table.named(PREDICTED_COLUMNS) if column not in numeric]
    usual = [c for c in table.named(LABEL_COLUMNS) if plain_name(table.columns[c]) not in TRUTH_COLUMNS]
    usual = (
        [] if is_truth else [c for c in usual if c not in numeric or all(r.cells[c].isdecimal() for r in table.rows)]
    )
    scores = [column for column in numeric if column not in usual]
    names_class = scores and not is_generic(name := table.columns[scores[0]]) and without_affix(name) != name
    if len(scores) > 1 or names_class:
        return None
    if scores and (stated or usual) and plain_name(table.columns[scores[0]]) not in ("score", "confidence", "conf"):
        heading = table.columns[scores[0]]
        raise InvalidSettings(
            f"{table.path}: {heading} may be the confidence in the label beside it, or one class's probability; "
            f'head it "confidence", or with its class, as in {heading}_1; '
            'if the label is the true one, head that "truth"'
        )
    if found := stated or usual:
        return found[0]
    only_ids = len(table.columns) == 1 and all(row.cells[0].isdecimal() for row in table.rows)
    return 0 if only_ids or (len(table.columns) == 1 and not scores) else None


def saved_scores(
    predictions: Specs,
    truth: Specs | None,
    labels: Sequence[str] = (),
    ignore: Collection[str] = (),
    task: Task | None = None,
    logits: bool = False,
) -> DataSet:
    """The rows of a table of predictions, with their truth."""
    table, *others = read_tables(predictions, TRUTH_COLUMNS)
    if others:
        raise InvalidSettings(f"give one table of predictions; found {len(others) + 1}")
    numeric = numeric_columns(table)
    has_truth = len(table.columns) > 1 and any(column not in numeric for column in table.named(TRUTH_COLUMNS))
    has_truth |= bool(table.named(("label",)) and set(table.named(PREDICTED_COLUMNS)) - set(numeric))
    truth_tables = read_tables(truth) if truth else [table] * has_truth
    is_truth = any(other.path.samefile(table.path) for other in truth_tables)
    reading = _Reading(table, _distinct_rows(table), truth_tables, ignore, task, logits)
    numeric = choose_scores(table, numeric, reading.class_index(tuple(labels)))
    if not any(any(row.cells) for row in table.rows):
        raise InvalidInput(f"{table.path} names files, but holds no predictions")
    if (column := _label_column(table, numeric, is_truth)) is not None:
        return reading.of_labels(column, tuple(labels))
    if not numeric:
        raise InvalidInput(f'{table.path} has no column of scores; if one holds the labels, head it "prediction"')
    heading = table.columns[numeric[0]]
    same_unit = any(t.columns == (heading,) for t in truth_tables) and plain_name(heading) not in LABEL_COLUMNS
    if len(numeric) == 1 and not (task == "multilabel" or len(labels) == 1 or (same_unit and not labels)):
        return reading.of_probability(numeric[0], tuple(labels))
    return reading.of_scores(numeric, tuple(labels))
