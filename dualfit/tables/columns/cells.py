"""A column of text as its distinct words, which is what the rules for reading it look at."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dualfit.graph.checks import Array
from dualfit.tables.columns.names import shown

# Ways of writing that a value is missing, in lower case, with what a failed formula shows.
MISSING_SIGNS = ("?", "-", "--", ".", "..", "\u2013", "\u2014")
MISSING_WORDS = frozenset(
    [
        *("", "na", "n/a", "n.a.", "nan", "null", "<na>", "nat", "\\n"),
        *MISSING_SIGNS,
        *("#n/a", "#value!", "#div/0!", "#ref!", "#num!", "#name?", "#null!"),
    ]
)
MOST = 0.5  # of a column's cells


@dataclass(frozen=True)
class Notation:
    """What is known of how a table is written. None leaves it to be worked out."""

    decimal: str | None = None
    day_first: bool | None = None
    missing: tuple[str, ...] = ()  # further words or numbers that mean a missing value
    labels: tuple[str, ...] = ()  # words that do not, though they look it
    separator: str | None = None  # of a text file
    from_workbook: bool = False  # whose numbers were real ones, and so have decimal points
    strict: bool = True  # whether a word among numbers is an error, or a missing value


class Cells:
    """The distinct `words` of a column, without padding or missing values, and their `counts`."""

    def __init__(self, name: str, text: pa.Array, missing: Sequence[str] = ()) -> None:
        self.name = name
        encoded = text.dictionary_encode()
        words = pc.utf8_trim_whitespace(encoded.dictionary)
        # "None" is often a real label, but is never a number or a date.
        missing = [*MISSING_WORDS, *(word.strip().lower() for word in missing)]
        absent = pc.or_(pc.is_in(pc.utf8_lower(words), pa.array(missing)), pc.equal(words, "None"))
        present = ~absent.to_numpy(zero_copy_only=False)
        places = np.append(np.where(present, present.cumsum() - 1, -1), -1)
        self.words = words.filter(present)
        self._codes = places[encoded.indices.fill_null(-1).to_numpy()]
        self.counts = np.bincount(self._codes + 1, minlength=len(self.words) + 1)[1:]

    def share(self, chosen: Array) -> float:
        """Return the share of the cells that hold some of the words."""
        return float(self.counts[chosen].sum() / self.counts.sum())

    def first(self, chosen: Array) -> str:
        """Name the first cell that holds one of some words."""
        row = int(np.append(chosen, False)[self._codes].argmax())
        return f"{shown(self.words[self._codes[row]].as_py())} in data row {row + 1:,}"

    def by_row(self, values: Array) -> Array:
        """Turn a value for each word into one for each row, with NaN where it is missing."""
        rows: Array = np.append(values, np.nan)[self._codes]
        return rows


def matches(words: pa.Array, pattern: str) -> Array:
    """Return whether each word is, as a whole, of a pattern."""
    return contains(words, f"^(?:{pattern})$")


def contains(words: pa.Array, pattern: str) -> Array:
    """Return whether each word has a pattern in it."""
    found: Array = pc.match_substring_regex(words, pattern).to_numpy(zero_copy_only=False)
    return found


def extract(words: pa.Array, pattern: str) -> list[pa.Array]:
    """Return what each named group of a pattern finds in each word, or ""."""
    return [part.fill_null("") for part in pc.extract_regex(words, pattern).flatten()]


def floats(words: pa.Array) -> Array:
    """Convert numbers, or text that plainly is numbers, to float64."""
    values: Array = pc.cast(words, pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    return values
