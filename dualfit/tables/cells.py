"""Deciding what each column of text cells holds, and how its numbers or dates are written."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from dualfit.errors import DataError, SettingError
from dualfit.tables.sheet import Format, Sheet, quoted
from dualfit.tables.values import MISSING

# What a spreadsheet shows for a formula that failed is a missing value too.
_ERRORS = ("#value!", "#div/0!", "#ref!", "#num!", "#name?", "#null!", "\u2014", "\u2013")
_GAPS = " '\u2019\u00a0\u202f"  # between groups of digits
_MONEY = "[$\u20ac\u00a3\u00a5\u20b9]"
_UNIT = r"\d\s*([\p{L}°][\p{L}°/²³]{0,7})$"
_TIMES = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
_DAY_FIRST = ("%d/%m/%y", "%d/%m/%Y", "%d-%m-%y", "%d-%m-%Y")
_MONTH_FIRST = ("%m/%d/%y", "%m/%d/%Y", "%m-%d-%y", "%m-%d-%Y")
_PLAIN_DATES = (
    "%d.%m.%y",
    "%d.%m.%Y",
    "%Y/%m/%d",
    "%d %b %Y",
    "%d %B %Y",
    "%d-%b-%y",
    "%d-%b-%Y",
    "%b %d, %Y",
    "%B %d, %Y",
)


@dataclass(frozen=True)
class Style:
    """How a column was written. A model keeps it, to settle what a later file leaves open."""

    decimal: str = ""
    unit: str = ""
    date_format: str = ""


@dataclass
class Reading:
    """How to read one column: its kind, and SQL for its values."""

    kind: str  # "number", "date" or "category"
    sql: str
    note: str | None = None
    style: Style = Style()


@dataclass
class _Survey:
    """Counts of a column's cells by what they could be."""

    text: str  # SQL for the cell, or NULL if it is missing
    present: int
    plain: int  # numbers as a program writes them
    bare: str = ""  # SQL for the cell without its unit
    point: int = 0  # numbers, if the decimal mark is a point
    comma: int = 0
    either: int = 0  # under one mark or the other
    unclear: int = 0  # under both, with different values: 1,234
    unit: str = ""


class Reader:
    """Reads the columns of a tidied sheet."""

    def __init__(self, sheet: Sheet, form: Format, names: Mapping[int, str]) -> None:
        if form.decimal not in (None, ".", ",") or form.thousands not in (None, ".", ",", *_GAPS):
            raise SettingError("--decimal takes . or , and --thousands also a space or '.")
        if form.decimal and form.decimal == form.thousands:
            raise SettingError("--decimal and --thousands must differ.")
        self.sheet, self.form, self.names = sheet, form, names
        words = ", ".join(
            quoted(word.strip().lower()) for word in (*MISSING, *_ERRORS, *form.missing)
        )
        self._surveys = {}
        for place in names:
            cell = f"trim(c{place}, ' \t\u00a0')"
            text = f"CASE WHEN lower({cell}) IN ({words}) THEN NULL ELSE {cell} END"
            self._surveys[place] = self._survey(place, text)
        self.mark = form.decimal or {".": ",", ",": "."}.get(form.thousands or "")
        self._points = any(
            s.point > s.comma and s.either == s.present for s in self._surveys.values()
        )
        self._commas = any(
            s.comma > s.point and s.either == s.present for s in self._surveys.values()
        )

    def _survey(self, place: int, text: str) -> _Survey:
        ask = self.sheet.ask
        # Most columns hold only plain numbers, some surely with a decimal point; one pass says so.
        rows, plain, sure = ask(
            f"SELECT count(*), count(*) FILTER (isfinite(TRY_CAST(c{place} AS DOUBLE)) AND NOT "
            f"contains(c{place}, '_')), bool_or(contains(c{place}, '.')) FROM cells"
        )[0]
        if plain == rows and not self.form.missing:
            decimals = f"regexp_matches(c{place}, '\\.(\\d{{0,2}}|\\d{{4,}})$|^[+-]?0?\\.')"
            if not sure or ask(f"SELECT 1 FROM cells WHERE {decimals} LIMIT 1"):
                return _Survey(
                    f"c{place}", rows, rows, f"c{place}", rows, 0 if sure else rows, rows
                )
        present, suffixes, marked, unit = ask(
            f"SELECT count(t), count(DISTINCT u), count(u), min(u) FROM (SELECT t, nullif("
            f"regexp_extract(t, {quoted(_UNIT)}, 1), '') AS u FROM (SELECT {text} AS t FROM cells))"
        )[0]
        unit = unit if suffixes == 1 and marked > present / 2 else ""
        bare = f"replace(regexp_replace({text}, '^\\((.*)\\)$', '-\\1'), '\u2212', '-')"
        ending = f"(?:%|{unit})$" if unit else "%$"
        trimmings = quoted(f"[ \u00a0]*(?:{_MONEY}[ \u00a0]*|{ending})")
        bare = f"regexp_replace({bare}, {trimmings}, '', 'g')"
        point, comma = (f"regexp_full_match(b, {quoted(_number(mark))})" for mark in ".,")
        points, commas, either, unclear = ask(
            f"SELECT count(*) FILTER (p), count(*) FILTER (c), count(*) FILTER (p OR c), count(*) "
            f"FILTER (p AND c AND regexp_matches(b, '[.,]')) FROM (SELECT b, {point} AS p, {comma} "
            f"AS c FROM (SELECT {bare} AS b FROM cells))"
        )[0]
        return _Survey(text, present, plain, bare, points, commas, either, unclear, unit)

    def read(self, place: int, kind: str | None = None, earlier: Style | None = None) -> Reading:
        """Return how to read a column: as a given kind, or as what it seems to hold."""
        survey, name = self._surveys[place], self.names[place]
        earlier = earlier or Style()
        if earlier.unit and survey.unit not in ("", earlier.unit):
            raise DataError(
                f"Column {name!r} is in {survey.unit}, but the model was fitted on {earlier.unit}. "
                "Convert it."
            )
        if kind == "category":
            return Reading("category", survey.text)
        if kind == "number" or (survey.either == survey.present and kind is None):
            return self._numbers(name, survey, earlier)
        if dates := self._dates(name, survey, kind == "date", earlier):
            return dates
        if survey.either < survey.present / 2:
            return Reading("category", survey.text)
        words = f"SELECT count(DISTINCT {survey.text}) FROM cells WHERE {self._stray(survey)}"
        if survey.either >= 0.9 * survey.present or self.sheet.ask(words)[0][0] <= 2:
            return self._numbers(name, survey, earlier)  # which names the first word
        note = f"{name!r} mixes {survey.either:,} numbers with words, so it is read as text."
        return Reading("category", survey.text, note)

    def _stray(self, survey: _Survey, marks: str = ".,") -> str:
        pattern = "|".join(map(_number, marks))
        return f"NOT regexp_full_match({survey.bare}, {quoted(pattern)})"

    def _first(self, survey: _Survey, condition: str) -> str:
        """Name the first cell that meets a condition."""
        row, cell = self.sheet.ask(
            f"SELECT rowid, {survey.text} FROM cells WHERE {condition} ORDER BY rowid LIMIT 1"
        )[0]
        count = self.sheet.ask("SELECT count(*) FROM cells WHERE rowid <= ?", row)[0][0]
        return f"{cell[:40]!r} in data row {count:,}"

    def _numbers(self, name: str, survey: _Survey, earlier: Style) -> Reading:
        if survey.either < survey.present:
            odd = self._first(survey, self._stray(survey))
            raise DataError(
                f"Column {name!r} holds numbers, but also {odd}. Correct that cell, or pass "
                "--missing WORD; dualfit fit also takes --text COLUMN."
            )
        mark = self.mark or self._choose_mark(name, survey, earlier)
        if (survey.point if mark == "." else survey.comma) < survey.present:
            odd = self._first(survey, self._stray(survey, mark))
            raise DataError(
                f"Column {name!r} holds {odd}, which is no number if the decimal mark is '{mark}'. "
                "Correct that cell, or pass another --decimal."
            )
        marked = survey.point != survey.comma or survey.unclear
        style = Style(mark if marked else "", survey.unit)
        if mark == "." and survey.plain == survey.present and not self.form.missing:
            return Reading("number", f"TRY_CAST({survey.text} AS DOUBLE)", style=style)
        self._check_signs(name, survey)
        grouping = quoted(f"[{_GAPS}{',' if mark == '.' else '.'}]")
        digits = f"replace(regexp_replace({survey.bare}, {grouping}, '', 'g'), ',', '.')"
        percent = f"CASE WHEN ends_with({survey.text}, '%') THEN 100 ELSE 1 END"
        note = f"{name!r} is read as numbers, in {survey.unit}." if survey.unit else None
        return Reading("number", f"{digits}::DOUBLE / {percent}", note, style)

    def _check_signs(self, name: str, survey: _Survey) -> None:
        """Refuse a column in several currencies, or only partly in percent."""
        sign = f"regexp_extract({survey.text}, {quoted(f'{_MONEY}|%')})"
        nonzero = f"regexp_matches({survey.text}, '[1-9]')"
        signs = {
            row[0] for row in self.sheet.ask(f"SELECT DISTINCT {sign} FROM cells WHERE {nonzero}")
        }
        if len(signs if "%" in signs else signs - {""}) > 1:
            shown = " and ".join(sorted(sign or "bare numbers" for sign in signs))
            raise DataError(f"Column {name!r} mixes {shown}. Write all of it in one unit.")

    def _choose_mark(self, name: str, survey: _Survey, earlier: Style) -> str:
        """Go by the column's own numbers, then the file's other columns, then an earlier file."""
        if survey.point != survey.comma or not survey.unclear:
            return "." if survey.point >= survey.comma else ","
        plain, separator = survey.plain == survey.present, self.sheet.separator
        if plain and separator is None:  # a workbook or a Parquet file holds real numbers
            return "."
        if self._points != self._commas and not (plain and separator == ","):
            return "," if self._commas else "."
        if earlier.decimal and not self._points:
            return earlier.decimal
        round_thousands = f"SELECT 1 FROM cells WHERE ends_with({survey.bare}, '.000') LIMIT 1"
        grouped = survey.unclear < survey.present and self.sheet.ask(round_thousands)
        if plain and separator != ";" and not grouped:
            return "."
        example = self._first(survey, f"regexp_matches({survey.bare}, '[.,]')")
        raise DataError(
            f"Column {name!r} holds {example}, which could be thousands or decimals. Pass "
            "--decimal . or --decimal , to say which mark is the decimal one."
        )

    def _dates(self, name: str, survey: _Survey, required: bool, earlier: Style) -> Reading | None:
        ask, text = self.sheet.ask, survey.text
        sample = f"(SELECT DISTINCT {text} AS t FROM (FROM cells LIMIT 5000))"
        orders = {
            True: _DAY_FIRST,
            False: _MONTH_FIRST,
            None: (*_DAY_FIRST, *_MONTH_FIRST, "%y-%m-%d"),
        }
        forms: list[str | None] = [None]
        forms += [
            day + time for day in _PLAIN_DATES + orders[self.form.day_first] for time in _TIMES
        ]
        if not required and not ask(
            f"SELECT 1 FROM {sample} WHERE regexp_matches(t, '\\d\\D+\\d') LIMIT 1"
        ):
            return None
        tried = ", ".join(f"count({_date('t', form)})" for form in forms)
        distinct, *hits = ask(f"SELECT count(t), {tried} FROM {sample}")[0]
        if not required and max(hits) < max(1, 0.8 * distinct):
            return None
        likely = [form for form, count in zip(forms, hits, strict=True) if count == max(hits)]
        likely = [None] if likely[0] is None else likely  # the others add nothing to ISO's
        counts = ask(f"SELECT {', '.join(f'count({_date(text, f)})' for f in likely)} FROM cells")[
            0
        ]
        best, *others = (f for f, count in zip(likely, counts, strict=True) if count == max(counts))
        if earlier.date_format in (best, *others):
            best, others = earlier.date_format, []
        sql = _date(text, best)
        if max(counts) < survey.present:
            odd = self._first(survey, f"{text} IS NOT NULL AND {sql} IS NULL")
            raise DataError(
                f"Column {name!r} holds dates, but also {odd}. Write it as the others are, or "
                "pass --missing WORD."
            )
        for other in others:
            differs = f"{sql} != {_date(text, other)}"
            if (
                best
                and other
                and best[:2] != other[:2]
                and ask(f"SELECT 1 FROM cells WHERE {differs} LIMIT 1")
            ):
                raise DataError(
                    f"Column {name!r} holds {self._first(survey, differs)}, which could be either "
                    "way round. Pass --day-first or --month-first, or write it as 2024-12-31."
                )
        return Reading("date", sql, style=Style(date_format=best or ""))


def _number(mark: str) -> str:
    """Return the pattern of a number with a decimal mark, and perhaps groups of digits."""
    group, point = f"[{_GAPS}{',' if mark == '.' else '.'}]", re.escape(mark)
    whole = rf"\d+|[1-9]\d{{0,2}}(?:(?:{group}\d\d)*{group}\d{{3}})+"
    return rf"[+-]?(?:(?:{whole})(?:{point}\d*)?|{point}\d+)(?:[eE](?:-\d+|\+?0*\d\d?))?"


def _date(text: str, form: str | None) -> str:
    """Return SQL for some text as a time in ISO's format or another; NULL if it is neither."""
    moment = f"make_timestamp(epoch_us(TRY_CAST({text} AS TIMESTAMPTZ)))"
    other = f"try_strptime({text}, {quoted(form)})" if form else "NULL"
    return f"CASE WHEN regexp_matches({text}, '^\\d{{4}}-\\d') THEN {moment} ELSE {other} END"
