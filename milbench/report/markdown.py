"""Tables in Markdown, with all markup in names escaped."""

import re

from milbench.report.table import Cell, Table, to_printable

# An underscore inside a word is plain text. A colon, "www." or "@" could start an autolink.
MARKUP = re.compile(r"[\\`*\[\]<>|&~$#!@]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|(?<=www)\.", re.I)


def format_markdown(tables: list[Table], preface: str) -> str:
    """Format tables as a Markdown document.

    Parameters
    ----------
    tables : list of Table
    preface : str
    """
    blocks = ["# Leaderboard", _escape_text(preface)]
    for table in tables:
        alignments = [":--"] + ["--:"] * (len(table.header) - 1)
        rows = [map(_escape_text, table.header), alignments]
        rows += [map(_format_cell, row) for row in table.rows]
        blocks.append(f"## {_escape_text(table.title)}")
        blocks.append("\n".join(f"| {' | '.join(row)} |" for row in rows))
        blocks += map(_escape_text, table.notes)
    return "\n\n".join(blocks) + "\n"


def _format_cell(cell: Cell) -> str:
    text = _escape_text(cell.text)
    return f"**{text}**" if cell.is_bold else text


def _escape_text(text: str) -> str:
    return MARKUP.sub(r"\\\g<0>", to_printable(text))
