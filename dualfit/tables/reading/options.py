"""What the user has said of how a file is written."""

import codecs
import dataclasses
from typing import Self

from dualfit.errors import SettingError
from dualfit.tables.columns.numbers import GROUP_MARKS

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

    def remembered(self) -> dict[str, str | int]:
        """Return what a model keeps of these options. Its columns keep the rest."""
        names = ("sep", "skip_rows", "header", "encoding", "sheet")
        return {
            name: value
            for name in names
            if (value := getattr(self, name)) is not getattr(Format, name)
        }

    def completed(self, remembered: dict[str, str | int]) -> Self:
        """Return these options, with those that are not given taken from an earlier file's."""
        unset = [field.name for field in dataclasses.fields(self)]
        unset = [name for name in unset if getattr(self, name) is getattr(Format, name)]
        earlier = {name: value for name, value in remembered.items() if name in unset}
        return dataclasses.replace(self, **earlier)  # type: ignore[arg-type]
