"""Tables in CSV, as people and spreadsheets export them.

The `csv` module alone decides what a row is. The header is the first row that has the wanted
columns, and that settles the separator too. A row that could mean two things gives no value: to
look it up is an error that names its line, so its labels stay as they are.
"""

import csv
import io
import re
import unicodedata
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from capi_sync.api.text import count, some

MAX_COLUMNS = 256
HEADER_WITHIN = 20
"""The rows, not counting empty ones, among which the header is sought."""
SEPARATORS = ",;\t|"

_AS_TEXT_AGAIN = "Format the column as text, and export it again"
_AS_TEXT = re.compile(r'="(.*)"')
"""Spreadsheets are told in this way to keep a number's leading zeros."""
_INVISIBLE = re.compile("[\u200b-\u200f\u2060\ufeff\xad]")
_FORMULA_ERROR = re.compile(r"#[^#]{1,24}[!?]|#\w/\w|#NV|#{3,}|(Err|Fehler):[0-9]{3}")
"""Spreadsheets translate these, as in `#WERT!` and `#N/D`. A narrow column is saved as `###`."""
_ROUNDED = re.compile(r"[0-9]([.,][0-9]+)?e\+[0-9]+")


class TableError(Exception):
    """The message names the cause and the line."""


class Row(NamedTuple):
    line: int
    cells: tuple[str, ...]
    width: int
    """The number of cells, with the empty ones at its end, which `cells` leaves out."""

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


class Cell(NamedTuple):
    text: str
    line: int


class _Index:
    """The rows below a header, by their cell in one column."""

    def __init__(self, header: Row, rows: list[Row], place: int) -> None:
        self.rows: dict[str, list[Row]] = {}
        self.misaligned: dict[str, str] = {}
        """What is wrong with each row that does not line up, by every value in it."""
        names, width = [_folded(each) for each in header.cells], _width(header, rows)
        known = set(names) - {""}
        for row in rows:
            cells, value = {_folded(each) for each in row.cells}, _folded(row.cell(place))
            if names[place] in cells and len(cells & known) > 1:
                if [_folded(each) for each in row.cells] != names:
                    raise TableError(f"line {row.line} is a second header, with other columns")
            elif not _lines_up(row, len(names), width):
                # Where the widths agree, it is a cell under no name that is one too many.
                has, due = (
                    (row.width, header.width)
                    if row.width != width
                    else (len(row.cells), len(names))
                )
                why = (
                    f"line {row.line} has {count(has, 'cell')}, and the header has {due}. "
                    "Check its separators and quotes"
                )
                for each in (*cells, *re.split(f"[{SEPARATORS}]", ",".join(cells))):
                    self.misaligned.setdefault(each.strip(' "'), why)
            elif value:
                self.rows.setdefault(value, []).append(row)
        if not self.rows:
            empty = f"it has no row below the header on line {header.line}"
            raise TableError(next(iter(self.misaligned.values()), empty))
        lines = {value: found[0].line for value, found in self.rows.items()}
        self.bare = {_bare(value): line for value, line in lines.items()}
        self.rounded = [_rounded(line) for text, line in lines.items() if _ROUNDED.fullmatch(text)]


def _rounded(line: int) -> str:
    return f"line {line} has a number that a spreadsheet has rounded. {_AS_TEXT_AGAIN}"


class Columns:
    """One column to match, and one to take."""

    def __init__(self, index: _Index, take: int, name: str) -> None:
        self._index, self._take, self._name = index, take, name
        self._judged: dict[str, str] = {}

    def find(self, value: str) -> Cell | None:
        index, wanted = self._index, _folded(value)
        rows = index.rows.get(wanted)
        if why := index.misaligned.get(wanted) or (rows and self._flaw(wanted)):
            raise TableError(why)
        if rows:
            return Cell(rows[0].cell(self._take), rows[0].line)
        if index.rounded and wanted.isdigit():
            raise TableError(index.rounded[0])
        if line := index.bare.get(_bare(wanted)):
            why = f"line {line} has {value[:63]!r} but for leading zeros or an apostrophe"
            raise TableError(f"{why}. {_AS_TEXT_AGAIN}")
        return None

    def flaws(self) -> Iterator[str]:
        """Yield the mistakes in single rows. They matter only to a Node that looks one up."""
        yield from dict.fromkeys(self._index.misaligned.values())
        yield from self._index.rounded
        yield from filter(None, map(self._flaw, self._index.rows))

    def _flaw(self, value: str) -> str:
        if value not in self._judged:
            rows, why = self._index.rows[value], ""
            if len({row.cell(self._take) for row in rows}) > 1:
                lines = some([str(row.line) for row in rows], 10)
                why = (
                    f"lines {lines} give {value[:63]!r} different values of {self._name}. Keep one"
                )
            elif failed := _FORMULA_ERROR.fullmatch(rows[0].cell(self._take)):
                why = f"line {rows[0].line} has the spreadsheet's error {failed[0]}"
            elif _ROUNDED.fullmatch(rows[0].cell(self._take).lower()):
                why = _rounded(rows[0].line)
            self._judged[value] = why
        return self._judged[value]


class Table:
    def __init__(self, text: str) -> None:
        self._text = text.removeprefix("\ufeff")
        self._top: list[tuple[str, Row]] = []
        """The rows that may be the header, as each separator divides them."""
        self._errors: list[str] = []
        for separator in SEPARATORS:
            try:
                for row in islice(_rows(self._text, separator), HEADER_WITHIN):
                    self._top.append((separator, row))
            except TableError as error:
                self._errors.append(str(error))
        self._indexes: dict[tuple[str, int, int], _Index] = {}
        self._known: dict[tuple[str, str], Columns | str] = {}

    def columns(self, match: str, take: str) -> Columns:
        if (match, take) not in self._known:
            try:
                self._known[match, take] = self._columns(match, take)
            except TableError as error:
                self._known[match, take] = str(error)
        if isinstance(known := self._known[match, take], str):
            raise TableError(known)
        return known

    def _columns(self, match: str, take: str) -> Columns:
        def likeness(row: Row) -> tuple[int, ...]:
            """The header is the first row with the names. Without any, it is a widest one."""
            named = len({_folded(match), _folded(take)} & set(map(_folded, row.cells)))
            return (named, -row.line, len(row.cells)) if named else (0, len(row.cells), -row.line)

        best = max(self._top, key=lambda each: likeness(each[1]), default=None)
        if best is None or (len(self._errors) == len(SEPARATORS) and not best[1].cells[1:]):
            raise TableError(self._errors[0] if self._errors else "it is empty")
        separator, header = best
        matched, taken = _place(header, match), _place(header, take)
        if (key := (separator, header.line, matched)) not in self._indexes:
            rows = [row for row in _rows(self._text, separator) if row.line > header.line]
            self._indexes[key] = _Index(header, rows, matched)
        return Columns(self._indexes[key], taken, take)


def _rows(text: str, separator: str) -> Iterator[Row]:
    file, line = io.StringIO(text, newline=""), 1
    reader = csv.reader(file, delimiter=separator, skipinitialspace=True, strict=True)
    try:
        for raw in reader:
            cells = [_cleaned(each) for each in raw]
            while cells and not cells[-1]:
                cells.pop()
            if len(cells) > MAX_COLUMNS:
                raise TableError(f"line {line} has more than {MAX_COLUMNS} columns")
            if cells:
                yield Row(line, tuple(cells), len(raw))
            line = reader.line_num + 1
    except csv.Error as error:
        raise TableError(f"line {line} is not CSV: {error}. Check its quotes") from None


def _place(header: Row, name: str) -> int:
    places = [place for place, cell in enumerate(header.cells) if _folded(cell) == _folded(name)]
    if not places:
        found = some([repr(each[:63]) for each in header.cells], 12)
        raise TableError(f"it has no column {name!r}. Line {header.line} has {found}")
    if places[1:]:
        raise TableError(f"line {header.line} has the column {name!r} twice. Rename one")
    return places[0]


def _width(header: Row, rows: list[Row]) -> int:
    """Some exports end every row with a separator, but not the header."""
    widths = [row.width for row in rows if row.width > 1]
    return max(header.width, widths[0]) if widths[1:] and len(set(widths)) == 1 else header.width


def _lines_up(row: Row, named: int, width: int) -> bool:
    """A row that fills the last named column needs no separator after that."""
    return len(row.cells) <= named and (row.width == width or row.width == len(row.cells) == named)


def _bare(value: str) -> str:
    value = value.lstrip("'")
    return (value.lstrip("0") or "0") if value.isdigit() else value


def _folded(text: str) -> str:
    return unicodedata.normalize("NFC", text.strip().casefold())


def _cleaned(cell: str) -> str:
    cell = (cell if cell.isascii() else _INVISIBLE.sub("", cell)).strip()
    return wrapped[1].strip() if (wrapped := _AS_TEXT.fullmatch(cell)) else cell
