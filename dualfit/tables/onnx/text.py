"""ONNX nodes that read text: labels, dates and times. They give what `Column.codes` does."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from dualfit import ops
from dualfit.graph.context import Trace
from dualfit.graph.shapes import ROWS
from dualfit.graph.tensors import Tensor, Value
from dualfit.graph.tracing import trace_graph
from dualfit.porting.onnx_ops import Nodes
from dualfit.tables.columns import calendar
from dualfit.tables.columns.cells import MISSING_WORDS
from dualfit.tables.columns.labels import match_labels
from dualfit.tables.columns.plan import Column
from dualfit.tables.columns.values import UNSEEN

_CLOCK = r":[0-5]\d(:[0-5]\d(\.\d+)?)?"
_DAY = r"(0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31"
_FOURTH = r"(0[48]|[2468][048]|[13579][26])"
_LEAP_DAY = rf"(\d\d{_FOURTH}|{_FOURTH}00)-02-29"
_DATE = rf"(\d\d\d\d-({_DAY})|{_LEAP_DAY})([T ]([01]\d|2[0-3]){_CLOCK})?"
_TIME = rf"\d+{_CLOCK}"


def computed(
    g: Nodes, formula: Callable[..., Value], values: Sequence[str], dtypes: Sequence[str] = ()
) -> Any:
    """Add the nodes for a formula in ops, on some values that have a number for each row."""
    inputs = [Tensor((ROWS,), dtype) for dtype in dtypes or ["float64"] * len(values)]
    graph = trace_graph(lambda given: formula(*given), inputs, Trace("float64"))
    return graph.run(list(values), g.apply)(graph.outputs)


def label_codes(g: Nodes, x: str, column: Column, missing: Sequence[str]) -> str:
    """Look labels up. ONNX cannot tidy text, so the usual other spellings are listed too."""
    words = _spellings(
        [*column.labels, *column.spellings, *MISSING_WORDS, *missing, "True", "False", "1", "0"]
    )
    codes = match_labels(words, column.labels, missing)[0].tolist()
    return _look_up(
        g, x, {w: code for w, code in zip(words, codes, strict=True) if code != UNSEEN}, UNSEEN
    )


def days(g: Nodes, x: str, missing: Sequence[str]) -> str:
    """Read 2024-01-31, or 2024-01-31T08:30:15 with a T or a space, as days since 1970."""
    text, is_missing = _checked(g, x, _DATE, "1970-01-01", missing)
    before, after = _fields(g, g("StringConcat", text, _word("T")), "T", 2)
    spaced = g("StringConcat", g("StringConcat", before, _word(" ")), after)
    date, clock = _fields(g, g("StringConcat", spaced, _word(" 0:0")), "", 2)
    numbers = [g.cast(own, "float64") for own in _fields(g, date, "-", 3)]

    def formula(year: Value, month: Value, day: Value, hours: Value) -> Value:
        return calendar.days_of(ops, year, month, day) + hours / 24

    return g("Where", is_missing, np.nan, computed(g, formula, [*numbers, _hours(g, clock)]))


def hours(g: Nodes, x: str, missing: Sequence[str]) -> str:
    """Read 08:30 or 08:30:15 as hours."""
    text, is_missing = _checked(g, x, _TIME, "0:00", missing)
    return g("Where", is_missing, np.nan, _hours(g, text))


def _hours(g: Nodes, clock: str) -> str:
    fields = _fields(g, g("StringConcat", clock, _word(":0")), ":", 3)
    numbers = [g.cast(own, "float64") for own in fields]
    found: str = computed(g, lambda h, m, s: (3600 * h + 60 * m + s) / 3600, numbers)
    return found


def _checked(
    g: Nodes, x: str, pattern: str, filler: str, missing: Sequence[str]
) -> tuple[str, str]:
    """Return text that fits a pattern, and where it was missing. Any other text stops the run."""
    words = dict.fromkeys(_spellings([*MISSING_WORDS, *missing, "None", "NaT", "NaN"]), 1)
    is_missing = g.cast(_look_up(g, x, words, 0), "bool")
    text = g("Where", is_missing, _word(filler), x)
    # A cast reads the digits at the start of any text, so it would take 31/01/2024 for 31.
    is_wrong = g.cast(g("Not", g("RegexFullMatch", text, pattern=pattern)), "int64")
    passes = g("Gather", np.array([True]), is_wrong)  # ONNX has no assertion but an index's range
    g.nodes[-1].name += f": {x} must be written like {filler}"
    return g("Where", passes, text, _word(filler)), is_missing


def _fields(g: Nodes, text: str, delimiter: str, count: int) -> list[str]:
    """Split text, on any spaces if the delimiter is empty. Return its first fields."""
    parts = g("StringSplit", text, delimiter=delimiter)
    g.nodes[-1].output.append(f"{parts}_counts")
    return [g("Gather", parts, np.array(place), axis=1) for place in range(count)]


def _word(text: str) -> Any:
    return np.array(text, object)


def _spellings(words: Sequence[str]) -> list[str]:
    cased = {own for w in words for own in (w, w.lower(), w.upper(), w.title(), w.capitalize())}
    numbers = {f"{word}.0" for word in words if word.lstrip("-").isdecimal()}
    return sorted({own for w in cased | numbers for own in (w, f" {w}", f"{w} ")})


def _look_up(g: Nodes, x: str, codes: Mapping[str, int], default: int) -> str:
    table = {"keys_strings": list(codes), "values_int64s": list(codes.values())}
    return g("LabelEncoder", x, domain="ai.onnx.ml", default_int64=default, **table)
