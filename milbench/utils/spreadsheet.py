"""CSV output that is safe against spreadsheet formula injection."""

import re

import pandas as pd

_FORMULA_PATTERN = re.compile(r"(?![+-]?\d+(?:\.\d+)?\Z)[=+\-@\t\r']")


def format_csv(table: pd.DataFrame) -> str:
    """Format a table as CSV, prefixing an apostrophe to text that would parse as a formula.

    Parameters
    ----------
    table : DataFrame

    Returns
    -------
    str
    """
    text_columns = table.select_dtypes(exclude=["number", "bool"]).columns
    escaped = table.assign(**{name: table[name].map(_escape_formula) for name in text_columns})
    # With CRLF as the line end, a lone CR inside a value is quoted too.
    return escaped.rename(columns=_escape_formula).to_csv(index=False, lineterminator="\r\n")


def unescape_formula(value: str) -> str:
    """Remove the apostrophe that `format_csv` adds.

    Parameters
    ----------
    value : str

    Returns
    -------
    str
    """
    return value.removeprefix("'")


def _escape_formula(value: object) -> object:
    return f"'{value}" if isinstance(value, str) and _FORMULA_PATTERN.match(value) else value
