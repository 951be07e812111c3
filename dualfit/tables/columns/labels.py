"""Categories. Distinct labels stay distinct: only plain slips are merged, and then it is said."""

import collections
import numbers
import re
import unicodedata
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from dualfit.graph.checks import Array
from dualfit.tables.columns.cells import MISSING_SIGNS, MISSING_WORDS, Notation
from dualfit.tables.columns.names import counted, listed, shown
from dualfit.tables.columns.values import MISSING, UNSEEN, Values

WORD_LETTERS = 3  # different ones; a label with fewer is a code
SLIP_SHARE = 1 / 3  # a spelling this much rarer than a word's usual one is a slip

# Words whose case never carries a meaning.
_CASELESS = ("yes", "no", "true", "false", "male", "female")
_REGIONS = ("EMEA", "APAC", "LATAM")  # beside which NA is North America
_NUMBER = re.compile(r"([+-]?)0*(\d+?)(?:(\.\d*[1-9])0*|\.0*)?")


def spelling(value: Any) -> str:
    """Write a value as a label. A whole number is written one way, whatever its type."""
    if isinstance(value, bool | np.bool_):
        return str(bool(value))
    if isinstance(value, numbers.Real) and np.isfinite(float(value)) and value % 1 == 0:
        return str(int(value))  # type: ignore[call-overload]
    text = value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)
    return text.encode(errors="backslashreplace").decode()


def exact_labels(name: str, column: pa.Array) -> Values:
    """Return a column as labels, just as they are."""
    if pa.types.is_nested(column.type) or pa.types.is_null(column.type):
        column = pa.array([v if v is None else str(v) for v in column.to_pylist()], pa.string())
    encoded = column.dictionary_encode()
    found = encoded.dictionary.to_pylist()
    labels = [None if value is None or value != value else spelling(value) for value in found]
    codes = encoded.indices.cast(pa.int64()).fill_null(MISSING).to_numpy()
    return _relabelled(Values(name, "category", codes), labels).take(np.arange(len(codes)))


def tidy_labels(values: Values, notation: Notation) -> Values:
    """Take the words for a missing value out of a column of text, and merge its slips."""
    counts = np.bincount(values.data + 1, minlength=len(values.labels) + 1)[1:]
    trimmed = [_trimmed(label) for label in values.labels]
    totals: collections.Counter[str] = collections.Counter()
    for label, count in zip(trimmed, counts.tolist(), strict=True):
        totals[label] += count
    missing = _missing_words(totals, notation)
    usual, apart = _usual_spellings({k: n for k, n in totals.items() if k not in missing})
    result = _relabelled(values, [None if t in missing else usual.get(t, t) for t in trimmed])
    result.spellings = sorted(set(values.labels) - set(result.labels))
    name = shown(values.name)
    if words := sorted(missing - {"", *notation.missing}):
        rows = counted(sum(totals[word] for word in words), "row")
        cure = "--label keeps a word" if notation.strict else "a categorical type keeps a word"
        result.notes.append(f"In {name}, {listed(words)} counts as missing ({rows}); {cure}.")
    if usual:
        slip = min(usual)
        result.notes.append(
            f"In {name}, {shown(slip)} is read as {shown(usual[slip])}"
            + (f", and {len(usual) - 1:,} more likewise." if len(usual) > 1 else ".")
        )
    if len(set(trimmed) - missing) < sum(label not in missing for label in trimmed):
        result.notes.append(f"In {name}, labels that differ only in spacing are read as one.")
    if apart:
        result.notes.append(f"In {name}, {listed(apart)} are much alike, but are kept apart.")
    return result


def match_labels(
    labels: Sequence[str], known: Sequence[str], missing: Collection[str] = ()
) -> tuple[Array, list[tuple[str, str]]]:
    """Return the place of each label among a model's, or MISSING, or UNSEEN.

    A label may be spelled another way, if it can only mean one of them. Also return the matches
    that are in some doubt, such as "m" for "M".
    """
    exact = {label: place for place, label in enumerate(known)}
    places, doubtful = np.array([exact.get(label, UNSEEN) for label in labels], np.intp), []
    if (places == UNSEEN).any():
        trimmed, loose = _places(known, _trimmed), _places(known, _key)
        absent = {*MISSING_WORDS, *map(_key, missing)}
        for number in np.flatnonzero(places == UNSEEN).tolist():
            label, key = _trimmed(labels[number]), _key(labels[number])
            if label in trimmed:
                places[number] = trimmed[label]
            elif key in absent:
                places[number] = MISSING
            elif key in loose:
                places[number] = loose[key]
                decimals = "." in key and _NUMBER.fullmatch(key) and label != key
                if decimals or (key.isalpha() and not _is_word(key)):
                    doubtful.append((label, known[loose[key]]))
    return places, doubtful


def _places(labels: Sequence[str], key: Any) -> dict[str, int]:
    """Return the place of each key that only one label has."""
    keys = [key(label) for label in labels]
    counts = collections.Counter(keys)
    return {own: place for place, own in enumerate(keys) if counts[own] == 1}


def _relabelled(values: Values, labels: Sequence[str | None]) -> Values:
    """Give each of a column's labels a new one, or None for a missing value."""
    kept = sorted({label for label in labels if label is not None})
    places: dict[str | None, int] = {label: place for place, label in enumerate(kept)}
    codes = np.array([*(places.get(label, MISSING) for label in labels), MISSING], np.intp)
    return Values(values.name, "category", codes[values.data], kept)


def _trimmed(label: str) -> str:
    return " ".join(unicodedata.normalize("NFC", label).strip("\0").split())


def _plain(label: str) -> str:
    """Return a word without full-width letters, or a full stop after it."""
    plain = label if label.isascii() else unicodedata.normalize("NFKC", label)
    return plain[:-1] if plain.endswith(".") and plain[-2:-1].isalpha() else plain


def _key(label: str) -> str:
    """Spell a label one way, whatever its case, its spacing, or its type as a number."""
    key = _plain(_trimmed(label)).casefold()
    if number := _NUMBER.fullmatch(key):
        return "".join(number.groups("")).removeprefix("+")
    return {"true": "1", "false": "0"}.get(key, key)


def _is_word(key: str) -> bool:
    """Whether something is a word rather than a code, such as aa or mW, whose case matters."""
    return key in _CASELESS or len({letter for letter in key if letter.isalpha()}) >= WORD_LETTERS


def _missing_words(labels: Collection[str], notation: Notation) -> set[str]:
    """Return the labels that mean a missing value. One that looks like its fellows does not."""
    given = {_key(word) for word in notation.missing}
    missing = {label for label in labels if _key(label) in given} if given else set()
    usual = {label for label in labels if label.lower() in MISSING_WORDS} - {*notation.labels}
    if not usual - {""}:
        return missing | usual
    others = [label for label in labels if label not in usual and label.lower() not in _CASELESS]

    def has_fellows(pattern: str) -> bool:
        return any(re.fullmatch(pattern, label) for label in others)

    for word in usual:
        if word in ("NA", "na"):
            is_label = has_fellows(
                "|".join(("[A-Z]{2}", *_REGIONS)) if word == "NA" else "[a-z]{2}"
            )
        elif word in MISSING_SIGNS:
            is_label = has_fellows(r"[^\w\s]+")
        else:
            is_label = word in ("Na", "Nan", "Nat", "NAT", "nat")  # an element, names, codes
        if not is_label:
            missing.add(word)
    return missing


def _usual_spellings(counts: dict[str, int]) -> tuple[dict[str, str], list[str]]:
    """Return the usual spelling of each slip, and some spellings that are not slips."""
    spellings = collections.defaultdict(list)
    for label in counts:
        spellings[_plain(label).casefold()].append(label)
    usual: dict[str, str] = {}
    apart = []
    for key, variants in spellings.items():
        if len(variants) == 1:
            continue
        commonest, *others = sorted(variants, key=lambda label: (-counts[label], label))
        plain = {key, key.upper(), key.title(), key.capitalize()}
        rare = all(counts[label] <= SLIP_SHARE * counts[commonest] for label in others)
        if key in _CASELESS or (_is_word(key) and rare and plain.issuperset(map(_plain, others))):
            usual |= dict.fromkeys(others, commonest)
        else:
            apart = [commonest, *others]
    return usual, apart
