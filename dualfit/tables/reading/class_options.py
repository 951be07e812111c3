"""The options --threshold and --class-weight, which name classes as a file wrote them."""

from collections.abc import Sequence
from typing import Any

from dualfit.errors import SettingError, nearest
from dualfit.graph import checks
from dualfit.tables.decisions import check_threshold


def read_threshold(text: str | None, labels: Sequence[str] | None) -> float | None:
    """Read --threshold, as 0.3 or as yes=0.3. Return the one for the second class."""
    if text is None:
        return None
    if not labels:
        raise SettingError("--threshold is for classes, and this is a regression; leave it out.")
    place, value = (
        _class_and_number("--threshold", text, labels)
        if "=" in text
        else (1, _number("--threshold", text))
    )
    check_threshold(value, len(labels))
    return value if place else round(1 - value, 15)


def read_class_weight(texts: Sequence[str], labels: Sequence[str] | None) -> Any:
    """Read --class-weight, as balanced or as yes=5. Return weights by the classes' numbers."""
    if not texts:
        return None
    if not labels:
        raise SettingError("--class-weight is for classes, and this is a regression; leave it out.")
    if list(texts) == ["balanced"]:
        return "balanced"
    if not all("=" in text for text in texts):
        raise SettingError(f"--class-weight takes balanced, or CLASS=WEIGHT, as in {labels[-1]}=5.")
    given = dict(_class_and_number("--class-weight", text, labels) for text in texts)
    return {n: checks.positive("--class-weight", given.get(n, 1)) for n in range(len(labels))}


def _class_and_number(option: str, text: str, labels: Sequence[str]) -> tuple[int, float]:
    label, _, number = text.rpartition("=")
    if label not in labels:
        raise SettingError(f"{option} names {label!r}, which is no class. {nearest(label, labels)}")
    return labels.index(label), _number(option, number)


def _number(option: str, text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise checks.refuse(option, "a number", text) from None
