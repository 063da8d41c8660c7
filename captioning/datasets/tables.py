"""CSV, TSV, Excel and Parquet files."""

import csv
import io
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from typing import Any

from captioning.datasets.clips import Row
from captioning.datasets.columns import Chosen, find_columns, is_header
from captioning.datasets.files import check_size, numbered
from captioning.datasets.names import split_name
from captioning.datasets.records import Record, cell_text, rows_from
from captioning.datasets.splits import split_called
from captioning.errors import ReelcapError

HEADER_ROWS = 50  # how far down a header is looked for
_HEADER_CHARACTERS = 100_000
_DELIMITERS = ",;\t|"


def has_header(text: str, chosen: Chosen) -> bool:
    return any(_header_index(_top_rows(text, delimiter), chosen) is not None for delimiter in _DELIMITERS)


def read_delimited(text: str, chosen: Chosen) -> list[Row]:
    def fit(delimiter: str) -> tuple[bool, int]:
        top = _top_rows(text, delimiter)
        return _header_index(top, chosen) is not None, sum(len(cells) > 1 for cells in top)

    delimiter = max(_DELIMITERS, key=fit)
    try:
        return _read_grid(_cells(text, delimiter, csv.QUOTE_MINIMAL), chosen)
    except _BadQuotes:
        if delimiter != "\t":
            raise
        # Spreadsheets quote the cells of a TSV, and scripts do not.
        return _read_grid(_cells(text, delimiter, csv.QUOTE_NONE), chosen)


def read_excel(content: bytes, chosen: Chosen) -> list[Row]:
    import openpyxl

    with _refusing_damage("Excel workbook"):
        check_size(sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(content)).infolist()))
        workbook = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
        sheets = [sheet for sheet in workbook.worksheets if sheet.sheet_state == "visible"]
        tables = [sheet for sheet in sheets if _header_index(_sheet_cells(sheet), chosen) is not None]
        if len(tables) < 2:
            return _read_grid(_sheet_cells((tables or sheets)[0]), chosen)
        if not all(split_called(sheet.title) for sheet in tables):
            raise ReelcapError(
                f"has captions on the sheets {tables[0].title!r} and {tables[1].title!r}. "
                "Keep one, or call the sheets train, val and test."
            )
        return [
            row._replace(split=row.split or split_called(sheet.title))
            for sheet in tables
            for row in _read_grid(_sheet_cells(sheet), chosen)
        ]


def read_parquet(content: bytes, chosen: Chosen) -> list[Row]:
    from pyarrow.parquet import ParquetFile

    with _refusing_damage("Parquet file"):
        file = ParquetFile(io.BytesIO(content))
        check_size(sum(file.metadata.row_group(i).total_byte_size for i in range(file.num_row_groups)))
        columns = find_columns({name: name for name in file.schema_arrow.names}, chosen)
        batches = file.iter_batches(batch_size=256, use_threads=False)
        return rows_from(numbered(record for batch in batches for record in batch.to_pylist()), columns)


class _BadQuotes(ReelcapError):
    pass


@contextmanager
def _refusing_damage(kind: str) -> Iterator[None]:
    try:
        yield
    except ReelcapError:
        raise
    except Exception as error:  # these libraries raise whatever their zip, XML or Thrift parser does
        cause = " ".join(str(error).split())[:100]
        raise ReelcapError(f"is not a readable {kind} ({cause}). Save it again, or as CSV.") from None


def _top_rows(text: str, delimiter: str) -> list[list[str]]:
    lines = io.StringIO(text[:_HEADER_CHARACTERS], newline=None)
    return list(islice(csv.reader(lines, delimiter=delimiter, skipinitialspace=True), HEADER_ROWS))


def _cells(text: str, delimiter: str, quoting: Any) -> Iterator[list[str]]:
    # Strict, or an unclosed quote would swallow the rows after it.
    reader = csv.reader(
        io.StringIO(text, newline=None),
        delimiter=delimiter,
        quoting=quoting,
        skipinitialspace=True,
        strict=True,
    )
    last_good_line = 0
    try:
        for cells in reader:
            last_good_line = reader.line_num
            yield cells
    except csv.Error as error:
        raise _BadQuotes(
            f"line {last_good_line + 1}: a cell is too long or its quotes do not pair up ({error}). "
            'Write a quote inside a quoted cell as "".'
        ) from None


def _sheet_cells(sheet: Any) -> Iterator[list[str]]:
    from openpyxl.utils.escape import unescape

    sheet.reset_dimensions()  # other programs state a wrong size, which would hide rows
    for cells in sheet.iter_rows(values_only=True):
        yield [unescape(cell_text(cell)) for cell in cells]


def _header_index(grid: Iterable[Sequence[str]], chosen: Chosen) -> int | None:
    top = enumerate(islice(grid, HEADER_ROWS))
    return next((index for index, cells in top if is_header(dict(enumerate(cells)), chosen)), None)


def _read_grid(grid: Iterator[list[str]], chosen: Chosen) -> list[Row]:
    top = list(islice(grid, HEADER_ROWS))
    index = _header_index(top, chosen)
    if index is not None:
        header = top[index]
    else:
        # The widest row is the likeliest header, and the error shows its names.
        header = max(top, key=lambda cells: sum(map(bool, cells)), default=[])
        if len(header) == 2 and split_name(header[0])[1] and not chosen:
            header = ["video", "caption"]
    columns = find_columns(dict(enumerate(header)), chosen)
    below = islice(numbered(chain(top, grid)), 0 if index is None else index + 1, None)
    return rows_from(_records(below, header), columns)


def _records(grid: Iterable[tuple[int, list[str]]], header: list[str]) -> Iterator[tuple[int, Record]]:
    for number, cells in grid:
        if len(cells) > len(header) and any(map(str.strip, cells[len(header) :])):
            raise ReelcapError(
                f"row {number} has more cells than the header. Put quotes around a caption that holds "
                "the separator, or give the extra column a name."
            )
        if cells != header:  # files that were joined repeat it
            yield number, dict(enumerate(cells))
