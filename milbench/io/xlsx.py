"""Reading an Excel workbook into columns of text."""

import re
import zipfile
from collections.abc import Collection
from pathlib import Path

import numpy as np
import pyarrow as pa
from python_calamine import CalamineSheet, CalamineWorkbook, SheetVisibleEnum

from milbench.errors import MilbenchError
from milbench.io.guards import check_read_size, convert_parser_errors
from milbench.io.header import Row, detect_layout
from milbench.io.table import Table

_MAX_EXPANDED_BYTES = 10**9
_SAMPLE_ROWS = 200
_MAX_BLANK_CELLS = 10**7
#: The start of a cell that has content, in the XML of a sheet.
_CELL = re.compile(rb' r="([A-Z]{1,3})([0-9]+)"[^>/]*>')


def read_xlsx(path: Path, expected_names: Collection[str]) -> Table:
    """Read the visible sheet with the most cells.

    Parameters
    ----------
    path
        The workbook.
    expected_names
        Likely column names, which help to detect the header.

    Returns
    -------
    Table
        Columns of text.
    """
    sheets = _read_sheets(path)
    title = max(sheets, key=lambda title: sum(len(cells) for _, cells in sheets[title]), default="")
    rows = sheets.get(title, [])
    width = max((len(cells) for _, cells in rows), default=0)
    check_read_size(16 * width * len(rows))
    rows = [(number, cells + [""] * (width - len(cells))) for number, cells in rows]
    layout = detect_layout(rows[:_SAMPLE_ROWS], expected_names)
    if len(sheets) > 1:
        layout.notes.append(f"Read only {title!r}, the fullest of {len(sheets)} sheets.")
    body = {number: cells for number, cells in rows if number > layout.preamble}
    columns = [pa.chunked_array([cells], pa.string()) for cells in zip(*body.values(), strict=True)]
    return Table(path, columns, layout.names, np.array(list(body)), layout.decimal, layout.notes)


def _read_sheets(path: Path) -> dict[str, list[Row]]:
    with convert_parser_errors("an .xlsx workbook"):
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > _MAX_EXPANDED_BYTES:
                raise MilbenchError("It expands beyond the limit of 1 GB. Save it as CSV.")
            for name in archive.namelist():
                if "worksheets/" in name:
                    _check_sheet_extent(archive.read(name))
        with CalamineWorkbook.from_path(path) as book:
            titles = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
            sheets = [book.get_sheet_by_name(title, load_merged_cells=False) for title in titles]
        return {sheet.name: rows for sheet in sheets if (rows := _read_nonblank_rows(sheet))}


def _check_sheet_extent(sheet: bytes) -> None:
    """Calamine allocates every cell up to the farthest one, and aborts if that fails."""
    if not (cells := _CELL.findall(sheet)):
        return
    letters = max({letters for letters, _ in cells}, key=lambda text: (len(text), text))
    width = sum((code - ord("A") + 1) * 26**power for power, code in enumerate(letters[::-1]))
    height = int(cells[-1][1])
    if width * height > _MAX_BLANK_CELLS + 10 * len(cells):
        raise MilbenchError(
            f"A sheet reaches column {letters.decode()} and row {height}, but is nearly empty. "
            "Delete the stray cells there."
        )


def _read_nonblank_rows(sheet: CalamineSheet) -> list[Row]:
    rows = []
    for number, values in enumerate(sheet.to_python(skip_empty_area=False), start=1):
        # A workbook holds every number as a float, and the id 7 must not become 7.0.
        cells = [str(v).removesuffix(".0") if isinstance(v, float) else str(v) for v in values]
        while cells and not cells[-1].strip():
            cells.pop()
        if cells:
            rows.append((number, cells))
    return rows
