"""CSV tables, as spreadsheets save them and for spreadsheets to open."""

import csv
import io
import numbers
import re
import unicodedata
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from hipjax._utils.paths import PathLike, write_atomic

_DELIMITERS = ",;\t|"
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
# Text that a spreadsheet would evaluate, that `read_table` would trim, or that looks like the escape of either.
_NEEDS_ESCAPE = re.compile(r"'*[\s=+\-@＝＋－＠].*|.*\s", re.DOTALL)
_WHOLE_NUMBER = re.compile(r"(?:\+|(-))?0*(\d+)(?:[.,]0{1,2})?")


def format_cell(value: object) -> str:
    """A value as text. A whole number has no decimals, whatever its type, and a missing value is empty."""
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if pd.isna(value) is True:
        return ""
    is_whole_float = isinstance(value, numbers.Real) and not isinstance(value, numbers.Integral) and value % 1 == 0
    return str(int(float(value))) if is_whole_float else str(value)  # type: ignore[arg-type]


def normalise_text(text: object) -> str:
    """A header or a label without its letter case and redundant whitespace."""
    return " ".join(unicodedata.normalize("NFKC", str(text)).split()).casefold()


def normalise_key(value: object) -> str:
    """A key under which the spellings of one label or identifier are equal.

    >>> {normalise_key(value) for value in (7, 7.0, "007", " 7.0", b"7")}
    {'7'}
    """
    text = normalise_text(format_cell(value)).removesuffix(".")
    match = _WHOLE_NUMBER.fullmatch(text)
    return "".join(match.groups("")) if match else text


def _escape_cell(value: object) -> object:
    """Prefix an apostrophe where text would not survive a spreadsheet or `read_table`."""
    if isinstance(value, numbers.Number) or pd.isna(value) is True:
        return value
    text = format_cell(value).encode(errors="backslashreplace").decode()  # a file name need not be valid UTF-8
    return f"'{text}" if _NEEDS_ESCAPE.fullmatch(text) and not _NUMBER.fullmatch(text) else text


def _unescape_cell(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _NEEDS_ESCAPE.fullmatch(cell[1:]) else cell.strip()


class _ParsedText(NamedTuple):
    delimiter: str
    rows: dict[int, list[str]]  # the non-empty rows, by the number of their first line
    unclosed_line: int | None  # of a quotation mark that is never closed


def _parse_rows(text: str, delimiter: str, path: PathLike) -> _ParsedText:
    reader = csv.reader([*io.StringIO(text, newline=""), "\n"], delimiter=delimiter, skipinitialspace=True)
    rows, line = {}, 1
    try:
        for row in reader:
            rows[line], line = [_unescape_cell(cell) for cell in row], reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"{path}, line {line}: {error}; is a quotation mark not closed?") from None
    last_line = max(rows)  # the appended empty line, unless an open quotation took it in
    non_empty_rows = {line: row for line, row in rows.items() if any(row)}
    return _ParsedText(delimiter, non_empty_rows, last_line if rows[last_line] else None)


def _find_header(text: str, path: PathLike, expected_names: Collection[str]) -> tuple[int, _ParsedText]:
    """The line of the header, and the text as parsed with the delimiter that reveals it."""
    names = set(map(normalise_text, expected_names))
    for min_cell_count in (2, 1):  # a title may equal a column's name
        for delimiter in _DELIMITERS:
            parsed = _parse_rows(text, delimiter, path)
            for line, row in parsed.rows.items():
                if sum(map(bool, row)) >= min_cell_count and not names.isdisjoint(map(normalise_text, row)):
                    return line, parsed
    accepted = list(dict.fromkeys(expected_names))
    raise ValueError(
        f"{path} has no column {accepted[0]!r}, and no header row with any of {', '.join(accepted)}; "
        "name another header with columns= (--column)"
    )


def read_table(path: PathLike, expected_names: Collection[str]) -> pd.DataFrame:
    """Read every cell as trimmed text, indexed by line number, and undo the escapes of `format_csv`.

    The header is the first row that has one of `expected_names`. That skips any title above it, and determines the
    delimiter, which is kept in `attrs`. The error for a table with no such row names the first of `expected_names`.
    """
    try:
        text = Path(path).read_text(encoding="utf-8-sig", newline="")
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text: save it as 'CSV UTF-8'") from None
    header_line, (delimiter, rows, unclosed_line) = _find_header(text, path, expected_names)
    if unclosed_line:
        raise ValueError(f"{path}, line {unclosed_line}: a quotation mark is not closed")
    header = rows[header_line]
    body = {line: row for line, row in rows.items() if line > header_line and row != header}
    for line, row in body.items():
        if any(row[len(header) :]):
            raise ValueError(f"{path}, line {line}: {len(row)} cells, but the header has {len(header)}")
    cells = [(row + [""] * len(header))[: len(header)] for row in body.values()]
    names = [name or f"Unnamed: {index}" for index, name in enumerate(header)]  # as pandas names them
    table = pd.DataFrame(cells, index=list(body), columns=names, dtype=object)
    table = table.loc[:, [bool(name) or any(row[index] for row in cells) for index, name in enumerate(header)]]
    check_column_names(table, path)
    table.attrs["delimiter"] = delimiter
    return table


def check_column_names(table: pd.DataFrame, origin: object) -> None:
    """Reject two headers that differ only in case or whitespace."""
    for name in table.columns[table.columns.map(normalise_text).duplicated()][:1]:
        raise ValueError(f"{origin} has two columns named {name!r}")


def format_csv(table: pd.DataFrame, header: bool = True) -> str:
    """CSV text, valid as UTF-8, in which no cell is a spreadsheet formula."""
    escaped = table.rename(columns=_escape_cell)
    for index, dtype in enumerate(table.dtypes):
        if not pd.api.types.is_numeric_dtype(dtype):
            escaped.isetitem(index, pd.Series(map(_escape_cell, table.iloc[:, index]), table.index, object))
    return escaped.to_csv(index=False, header=header, lineterminator="\n")


def write_table(path: PathLike, table: pd.DataFrame, sources: Iterable[PathLike] = ()) -> None:
    """Write `format_csv(table)` atomically, no more readable than the files in `sources`."""
    write_atomic(path, format_csv(table).encode(), sources)
