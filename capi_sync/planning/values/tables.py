"""Tables in CSV, as people and spreadsheets export them.

A row that is not found gives the label its default. So whatever could hide a row is an error
instead, for the whole table or for the values that it may concern.
"""

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from capi_sync.planning.words import some

MAX_COLUMNS = 256
HEADER_WITHIN = 20
"""The rows, not counting empty ones, among which the header is sought."""

_AS_TEXT_AGAIN = "Format the column as text, and export it again"
_SEPARATORS = ",;\t"
_AS_TEXT = re.compile(r'="(.*)"')
"""Spreadsheets are told in this way to keep a number's leading zeros."""
_INVISIBLE = re.compile("[\u200b-\u200f\u2060\ufeff\xad]")
_FORMULA_ERROR = re.compile(r"#(N/A|NV|REF!|VALUE!|NAME\?|DIV/0!|NULL!|NUM!|ERROR!|SPILL!)")
_ROUNDED = re.compile(r"[0-9]([.,][0-9]+)?e\+[0-9]+")


class TableError(Exception):
    """The message names the cause and the line."""


class Row(NamedTuple):
    line: int
    cells: tuple[str, ...]
    width: int = 0
    """The number of cells, with the empty ones at its end."""

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


class Cell(NamedTuple):
    text: str
    line: int


class _Reading:
    """The table as one separator divides it."""

    def __init__(self, text: str, separator: str) -> None:
        self._text, self._separator = text, separator
        self.top: list[Row] = []
        self.error = ""
        try:
            for row in islice(self._rows(), HEADER_WITHIN):
                self.top.append(row)
        except TableError as error:
            self.error = str(error)
        self._all: list[Row] | None = None
        self._columns: dict[tuple[int, int], _Column] = {}

    def _rows(self) -> Iterator[Row]:
        file = io.StringIO(self._text, newline="")
        reader = csv.reader(file, delimiter=self._separator, skipinitialspace=True, strict=True)
        line = 1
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

    def column(self, header: Row, place: int) -> "_Column":
        if self._all is None and not self.error:
            try:
                self._all = list(self._rows())
            except TableError as error:
                self.error = str(error)
        if self._all is None:
            raise TableError(self.error)
        if (header.line, place) not in self._columns:
            rows = [row for row in self._all if row.line > header.line]
            self._columns[header.line, place] = _Column(rows, header, place, self._separator)
            if _is_cut(self._text, header, rows):
                self._columns[header.line, place].cut = rows[-1].line
        return self._columns[header.line, place]


class _Column:
    """Finds rows by their cell in one column."""

    def __init__(self, rows: list[Row], header: Row, place: int, separator: str) -> None:
        self.rows: dict[str, list[Row]] = {}
        self.doubtful: dict[str, str] = {}
        """By value, why its row cannot be trusted."""
        self.rounded = 0
        """The first line on which a spreadsheet has turned a long number into 1.2E+11."""
        self.cut = 0
        """The line in which the file seems to stop short."""
        self.respelt: dict[str, int] = {}
        """The line of each value by what is left of it without leading zeros and apostrophes."""
        names = [each.casefold() for each in header.cells]
        # Some exports end every row with a separator, but not the header.
        widths = {row.width for row in rows}
        widest = max(header.width, *widths) if rows[1:] and len(widths) == 1 else header.width
        others = re.compile(f"[{_SEPARATORS.replace(separator, '')}]")
        for row in rows:
            value, why, values = row.cell(place).casefold(), "", list(row.cells)
            if value != names[place] and _repeats(row, names, place):
                raise TableError(f"line {row.line} is a second header, in another order")
            if len(row.cells) > len(header.cells) or row.width > widest:
                why = f"has more cells than the header. Quote a cell that holds {separator!r}"
            elif (row.width < header.width or len(row.cells) == 1) and others.search(row.cells[0]):
                why = "has another separator than the header"
                values = [each for cell in row.cells for each in others.split(cell)]
            elif "\n" in value or "\r" in value:
                why, values = "has a cell of several lines", re.split(r"[\r\n,;\t]", value)
            if not why and (hidden := _hidden_rows(row, len(header.cells), separator)):
                why, values = "has a quoted cell that may hide rows. Check its quotes", hidden
            for each in values if why else ():
                self.doubtful.setdefault(each.strip(' \r"').casefold(), f"line {row.line} {why}")
            if value:
                self.rows.setdefault(value, []).append(row)
                if (bare := _bare(value)) != value:
                    self.respelt.setdefault(bare, row.line)
                self.rounded = self.rounded or (row.line if _ROUNDED.fullmatch(value) else 0)


class Columns:
    """One column to match, and one to take."""

    def __init__(self, column: _Column, take: int, name: str) -> None:
        self._column, self._take, self._name = column, take, name
        self._repeated: dict[str, str] = {}

    def find(self, value: str) -> Cell | None:
        column, wanted = self._column, value.strip().casefold()
        if why := column.doubtful.get(wanted):
            raise TableError(why)
        if (rows := column.rows.get(wanted)) is None:
            if column.rounded and wanted.isdigit():
                raise TableError(_rounded(column.rounded))
            near = column.rows.get(bare := _bare(wanted))
            if line := near[0].line if near else column.respelt.get(bare):
                raise TableError(
                    f"line {line} has {value[:63]!r} but for leading zeros or an apostrophe. "
                    f"{_AS_TEXT_AGAIN}"
                )
            if column.cut:
                raise TableError(_cut(column.cut))
            return None
        if why := self._unusable(rows[0]):
            raise TableError(why)
        if rows[1:] and (why := self._disagreement(wanted, rows)):
            raise TableError(why)
        return Cell(rows[0].cell(self._take), rows[0].line)

    def flaws(self) -> Iterator[str]:
        yield from dict.fromkeys(self._column.doubtful.values())
        yield from [_rounded(self._column.rounded)] if self._column.rounded else []
        for value, rows in self._column.rows.items():
            if why := self._unusable(rows[0]) or (rows[1:] and self._disagreement(value, rows)):
                yield why

    def _unusable(self, row: Row) -> str:
        if row.line == self._column.cut and self._take >= row.width - 1:
            return _cut(row.line)
        failed = _FORMULA_ERROR.fullmatch(row.cell(self._take))
        return f"line {row.line} has the spreadsheet's error {failed[0]}" if failed else ""

    def _disagreement(self, value: str, rows: list[Row]) -> str:
        if value not in self._repeated:
            differ = len({row.cell(self._take) for row in rows}) > 1
            lines = some([str(row.line) for row in rows], 10)
            why = f"lines {lines} give {value[:63]!r} different values of {self._name}. Keep one"
            self._repeated[value] = why if differ else ""
        return self._repeated[value]


class Table:
    def __init__(self, text: str) -> None:
        self._readings = [_Reading(text.removeprefix("\ufeff"), each) for each in _SEPARATORS]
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

    def _columns(self, *names: str) -> Columns:
        wanted = [name.strip().casefold() for name in names]
        candidates = [
            (reading, row, [cell.casefold() for cell in row.cells])
            for reading in self._readings
            for row in reading.top
        ]

        def likeness(candidate: tuple[_Reading, Row, list[str]]) -> tuple[int, ...]:
            """The header is the first row with the names. Without any, it is a widest one."""
            _, row, cells = candidate
            named = sum(name in cells for name in wanted)
            return (named, -row.line, len(cells)) if named else (0, len(cells), -row.line)

        best = max(candidates, key=likeness, default=None)
        errors = [each.error for each in self._readings if each.error]
        if best is None:
            raise TableError(errors[0] if errors else "it is empty")
        reading, header, cells = best
        for name, folded in zip(names, wanted, strict=True):
            if folded not in cells:
                if len(errors) == len(self._readings) and len(cells) == 1:
                    raise TableError(errors[0])
                found = some([repr(each[:63]) for each in header.cells], 12)
                raise TableError(f"it has no column {name!r}. Line {header.line} has {found}")
            if cells.count(folded) > 1:
                raise TableError(f"line {header.line} has the column {name!r} twice. Rename one")
        column = reading.column(header, cells.index(wanted[0]))
        if not column.rows and not column.doubtful:
            raise TableError(f"it has no row below the header on line {header.line}")
        return Columns(column, cells.index(wanted[1]), names[1])


def _repeats(row: Row, names: list[str], place: int) -> bool:
    cells = [each.casefold() for each in row.cells if each]
    return names[place] in cells and sum(each in names for each in cells) > 1


def _bare(value: str) -> str:
    value = value.lstrip("'")
    return (value.lstrip("0") or "0") if value.isdigit() else value


def _rounded(line: int) -> str:
    return f"line {line} has a number that a spreadsheet has rounded. {_AS_TEXT_AGAIN}"


def _cut(line: int) -> str:
    return f"the file stops in the middle of line {line}. If it is whole, end it with a newline"


def _is_cut(text: str, header: Row, rows: list[Row]) -> bool:
    return bool(rows) and not text.endswith(("\n", "\r")) and rows[-1].width < header.width


def _hidden_rows(row: Row, width: int, separator: str) -> list[str]:
    """Two stray quotes make one cell of all between them. Return the cells that it swallowed."""
    lines = [line for cell in row.cells if "\n" in cell for line in cell.split("\n")]
    if sum(line.count(separator) for line in lines) < max(width - 1, 1):
        return []
    return [*row.cells, *(each for line in lines for each in line.split(separator))]


def _cleaned(cell: str) -> str:
    cell = (cell if cell.isascii() else _INVISIBLE.sub("", cell)).strip()
    return wrapped[1].strip() if (wrapped := _AS_TEXT.fullmatch(cell)) else cell
