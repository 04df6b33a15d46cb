"""Number parsing with either decimal mark and with digit grouping."""

import re
from collections.abc import Iterable

import pandas as pd


def _compile_number_pattern(decimal: str, grouping: str) -> re.Pattern[str]:
    lakhs = r"|[1-9]\d?(?:,\d\d)+,\d{3}" if grouping == "," else ""
    integer = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{grouping} '’\u00a0\u202f]\d{{3}})+{lakhs})"
    finite = rf"(?:{integer}(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:e[-+]?\d+)?"
    return re.compile(rf"[-+−]?(?:{finite}|inf|infinity)", re.IGNORECASE)


_NUMBER_PATTERNS = {".": _compile_number_pattern(".．", ","), ",": _compile_number_pattern(",", ".")}
_TO_FLOAT_SYNTAX = {
    ".": str.maketrans("−．", "-.", ", '’\u00a0\u202f"),
    ",": str.maketrans("−,", "-.", ". '’\u00a0\u202f"),
}


def is_number(cell: str) -> bool:
    """Return whether `cell` is a number under either decimal mark."""
    return any(pattern.fullmatch(cell.strip()) for pattern in _NUMBER_PATTERNS.values())


def parse_numbers(cells: pd.Series[str], decimal: str) -> pd.Series[float]:
    """Parse `cells` with the mark `decimal`. Cells that are not numbers become NaN."""
    numbers = cells[cells.str.fullmatch(_NUMBER_PATTERNS[decimal]).astype(bool)]
    return numbers.str.translate(_TO_FLOAT_SYNTAX[decimal]).astype(float).reindex(cells.index)


def infer_decimal_mark(cells: Iterable[str]) -> str | None:
    """Return the decimal mark that some cell requires (1,5 does; 1,500 does not) and none contradicts."""
    required_marks = set()
    for cell in {cell.strip() for cell in cells if "." in cell or "," in cell}:
        marks = [mark for mark, pattern in _NUMBER_PATTERNS.items() if pattern.fullmatch(cell)]
        if len(marks) == 1:
            required_marks.add(marks[0])
    return required_marks.pop() if len(required_marks) == 1 else None
