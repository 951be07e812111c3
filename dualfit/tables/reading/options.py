"""What the user has said of how a file is written."""

import codecs
import dataclasses
from typing import Any, Self

from dualfit.errors import SettingError
from dualfit.tables.columns.numbers import GROUP_MARKS

REMEMBERED = {"sep": str, "skip_rows": int, "header": bool, "encoding": str, "sheet": str}
SAVED = REMEMBERED | {"signature": int}

_SEPARATORS = {"tab": "\t", "\\t": "\t", " ": "space", "comma": ",", "semicolon": ";"}


@dataclasses.dataclass(frozen=True)
class Format:
    """The command's options for a file. None leaves one to be worked out."""

    sep: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    skip_rows: int = 0
    header: bool | None = None
    encoding: str | None = None
    day_first: bool | None = None
    missing: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()
    sheet: str | None = None

    def __post_init__(self) -> None:
        if self.separator not in (None, "space") and (
            len(self.separator or "") != 1 or self.separator in ('"', "\n", "\r")
        ):
            raise SettingError("--sep takes one character, or tab, or space for runs of spaces.")
        if self.decimal not in (None, ".", ",") or self.thousands not in (
            None,
            *".,",
            *GROUP_MARKS,
        ):
            raise SettingError("--decimal takes . or , and --thousands also a space or '.")
        if self.decimal and self.decimal == self.thousands:
            raise SettingError("--decimal and --thousands must differ.")
        try:
            codecs.lookup(self.encoding or "utf-8")
            "".encode(self.encoding or "utf-8")  # which refuses a codec that is not for text
        except (LookupError, UnicodeError):
            raise SettingError(
                f"--encoding {self.encoding} is unknown; try utf-8 or cp1252."
            ) from None

    @property
    def separator(self) -> str | None:
        """One character, or "space" for runs of spaces."""
        return _SEPARATORS.get(self.sep or "", self.sep)

    @property
    def decimal_mark(self) -> str | None:
        """The decimal mark, which the mark for thousands also settles."""
        return self.decimal or {".": ",", ",": "."}.get(self.thousands or "")

    def remembered(self, signature: int) -> dict[str, str | int]:
        """Return what a model keeps of a file and its options. Its columns keep the rest."""
        given = {name: getattr(self, name) for name in REMEMBERED if self._is_given(name)}
        return given | {"signature": signature} if given else {}

    def _is_given(self, name: str) -> bool:
        return getattr(self, name) is not getattr(Format, name)

    def completed(self, earlier: dict[str, Any]) -> Self:
        """Return these options, with those that are not given taken from an earlier file's."""
        return dataclasses.replace(
            self, **{name: value for name, value in earlier.items() if not self._is_given(name)}
        )
