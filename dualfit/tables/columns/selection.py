"""Leaving out the columns that nothing true can be learned from."""

import re
from dataclasses import replace

import numpy as np

from dualfit.errors import DataError
from dualfit.graph.checks import Array
from dualfit.tables.columns.names import listed
from dualfit.tables.columns.values import Table, Values

FEW_LABELS = 10  # a column with no more is kept, even if most of them occur once
LEAST_ROWS = 3  # to call a column unique
NEARLY_ALL = 0.9  # a few row numbers may repeat, or be skipped
LONG_RUN = 50  # rows in which classes would not follow a counter by chance

EMPTY, CONSTANT = "it is empty", "it never changes"
UNCHANGING = (EMPTY, CONSTANT)
UNIQUE_TEXT = "it is text that is mostly unique"
STORED_INDEX, COUNTER = "it is a stored index", "it numbers the rows"
SORTED_COUNTER = "it numbers the rows, which are sorted by class"
ROW_NUMBERS = (STORED_INDEX, COUNTER, SORTED_COUNTER)

_INDEX = re.compile(r"__index_level_\d+__")
_ID = re.compile(
    r"(.* )?(id|uid|key)|index|idx|row ?(names?|numbers?|id)?|unnamed: 0(\.\d+)?|level 0|"
)
_SERIAL = re.compile(
    r"(.* )?(no|nr|num|number)\.?|.*id|#|s/n|seq"
    r"|(obs|observation|record|sample|case|serial)( code)?"
)
_PEOPLE = re.compile(r"(subject|patient|person|participant|user|customer)( code| name)?|name")
_MEASURE = re.compile(r"[ntx]|.*(time|hour|day|week|month|year|step|age|dose|count|size).*")


def _words(name: str) -> str:
    """Split a name such as PassengerId or passenger_id into words, in lower case."""
    if re.fullmatch(r"(?i)unnamed: .*", name):
        return name.lower()
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|[_.-](?=.)", " ", name)
    return " ".join(spaced.split()).lower()


def is_named_as_group(name: str) -> bool:
    """Whether a column's name says that it identifies something, such as a person."""
    return any(pattern.fullmatch(_words(name)) for pattern in (_ID, _SERIAL, _PEOPLE))


def select(table: Table, rows: Array, classes: Array | None, spare: tuple[str, ...] = ()) -> Table:
    """Leave out what some rows of a table show to be useless, except for the `spare` reasons.

    `classes` has each row's class, in a classification.
    """
    reasons = {}
    for place, values in table.columns.items():
        own = values if len(rows) == len(values.data) else values.take(rows)
        ordered = classes[rows] if classes is not None and place == 0 else None
        if (reason := why_useless(own) or why_row_numbers(own, ordered)) and reason not in spare:
            reasons[place] = reason
    if len(reasons) == len(table.columns):
        # With nothing else to go by, a counter is the input; and constants give the average.
        reasons = {place: why for place, why in reasons.items() if why == UNIQUE_TEXT}
    left_out = {table.columns[place].name: reason for place, reason in reasons.items()}
    kept = {place: values for place, values in table.columns.items() if place not in reasons}
    if not kept:
        raise DataError(f"No column is left to learn from. {' '.join(left_out_notes(left_out))}")
    return replace(table, columns=kept, left_out=table.left_out | left_out, selected=True)


def left_out_notes(left_out: dict[str, str]) -> list[str]:
    """Say which columns are left out, in a sentence for each reason."""
    by_reason: dict[str, list[str]] = {}
    for name, reason in left_out.items():
        by_reason.setdefault(reason, []).append(name)
    return [f"Left out {listed(names)}: {reason}." for reason, names in by_reason.items()]


def why_useless(values: Values) -> str | None:
    """Return why a column's values say nothing of other rows, if they do not."""
    present = values.data[~values.missing]
    if _INDEX.fullmatch(values.name):
        return STORED_INDEX
    if not len(present):
        return EMPTY
    if len(present) == len(values.data) and (present == present[0]).all():
        return CONSTANT
    if values.kind != "category":
        return None
    counts = np.bincount(present)
    distinct, once = np.count_nonzero(counts), np.count_nonzero(counts == 1)
    if once > len(present) / 2 and (
        distinct > FEW_LABELS or once == len(values.data) >= LEAST_ROWS
    ):
        return UNIQUE_TEXT
    return None


def is_informative(values: Values) -> bool:
    """Whether a column plainly varies: any numbers do, but labels must also recur."""
    recur = values.kind != "category" or len(values.labels) <= len(values.data) / 2
    return recur and why_useless(values) is None


def why_row_numbers(values: Values, classes: Array | None) -> str | None:
    """Return why a column is taken for row numbers, which give a sorted table's targets away.

    Given each row's class, a counter needs no telling name.
    """
    name, present = _words(values.name), ~values.missing
    named, serial = _ID.fullmatch(name), _SERIAL.fullmatch(name)
    suspect = classes is not None and len(present) >= LONG_RUN and not _MEASURE.fullmatch(name)
    if values.kind != "number" or not (named or serial or suspect):
        return None
    data = values.data[present]
    if len(data) < LEAST_ROWS or (data % 1).any():
        return None
    if name in ("", "unnamed: 0") and data.min() == 0:  # which repeats, in tables that were joined
        return STORED_INDEX
    distinct = len(np.unique(data))
    if distinct < NEARLY_ALL * len(data):
        return None
    counts = distinct >= NEARLY_ALL * (np.ptp(data) + 1)
    if named or (serial and counts):
        return COUNTER
    if suspect and counts and data.min() <= 1 and classes is not None:
        changes = np.count_nonzero(np.diff(classes[present][np.argsort(data)]))
        if 0 < changes < len(np.unique(classes)):
            return SORTED_COUNTER
    return None
