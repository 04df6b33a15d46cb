"""Detection of header rows, and lookup of the requested columns."""

import difflib
import statistics
import unicodedata
from collections.abc import Collection, Sequence

from glmkit.errors import GlmkitError, warn
from glmkit.files.numbers import is_number

type Rows = Sequence[Sequence[str]]


def count_matches(row: Sequence[str], requested_columns: Collection[str]) -> int:
    """Return how many of `requested_columns` are named in `row`."""
    return (
        len(set(map(_fold_name, row)) & set(map(_fold_name, requested_columns))) if requested_columns else 0
    )


def find_header(rows: Rows, requested_columns: Collection[str], source: str) -> int:
    """Return the index of the first of `rows` that names the requested columns."""
    match_counts = [count_matches(row, requested_columns) for row in rows]
    if any(match_counts) and not _continues_table(rows, index := match_counts.index(max(match_counts))):
        return index
    # Without names to match, titles and notes are the rows that end before the table's last column.
    filled_columns = [[column for column, cell in enumerate(row) if cell] for row in rows]
    tabular = [index for index, columns in enumerate(filled_columns) if len(columns) > 1]
    tabular = tabular or [index for index, columns in enumerate(filled_columns) if columns]
    last_column = min(statistics.multimode(filled_columns[i][-1] for i in tabular[len(tabular) // 2 :]))
    header = next(index for index in tabular if filled_columns[index][-1] >= last_column)
    skipped = [rows[index] for index in tabular if index < header]
    numeric_row_count = sum(any(map(is_number, row)) for row in skipped)
    if numeric_row_count > 2 or (skipped and any(map(is_number, rows[header]))):
        raise GlmkitError(
            f"The header of {source} is ambiguous: its first rows differ in width, as when a file has "
            "a second table. Give the line of the column names with --header-line."
        )
    return header


def _continues_table(rows: Rows, index: int) -> bool:
    """Return whether row `index` is a data row whose labels happen to equal the requested names."""
    row = rows[index]
    if index == 0 or sum(map(bool, rows[index - 1])) < sum(map(bool, row)):
        return False
    other_rows = [*rows[:index], *rows[index + 1 :]]
    return any(cell in get_column(other_rows, column) for column, cell in enumerate(row))


def get_column(rows: Rows, column: int) -> list[str]:
    """Return the non-empty cells of `column`."""
    return [row[column] for row in rows if column < len(row) and row[column]]


def is_numeric_column(cells: Sequence[str]) -> bool:
    return 2 * sum(map(is_number, cells)) > len(cells)


def resembles_header(
    row: Sequence[str], data_rows: Rows, following_rows: Rows, min_numeric_count: int
) -> bool:
    """Return whether `row` has only unique text, in columns where `data_rows` have numbers or levels."""
    numeric_count = factor_count = 0
    filled_cells = {column: cell for column, cell in enumerate(row) if cell}
    for column, cell in filled_cells.items():
        values = get_column(data_rows, column)
        is_value = is_number(cell) or cell.lower() in ("true", "false")
        if is_value or cell in values or cell in get_column(following_rows, column):
            return False
        if is_numeric_column(values):
            numeric_count += not any(map(str.isdigit, cell[:2]))  # Excludes typos such as 1O and <5.
        else:
            factor_count += len(values) >= 5 * len(set(values)) > 0
    return len(filled_cells) > 1 and (numeric_count >= min_numeric_count or factor_count >= 2)


def locate_columns(
    names: Sequence[str], requested_columns: Collection[str] | None, source: str
) -> dict[str, int]:
    """Return the index of each requested column (for None, of each named column), in file order."""
    names = list(map(_normalize_name, names))
    exact_indices: dict[str, list[int]] = {}
    for index, name in enumerate(names):
        exact_indices.setdefault(name, []).append(index)
    column_indices = {}
    for name in filter(None, names) if requested_columns is None else requested_columns:
        exact = exact_indices.get(_normalize_name(name))
        indices = exact or [i for i, other in enumerate(names) if _fold_name(other) == _fold_name(name)]
        if not indices:
            raise GlmkitError(f"{source} has no column {name!r}. {_suggest_column(name, names)}")
        if len(indices) > 1:
            numbers = " and ".join(str(index + 1) for index in indices)
            raise GlmkitError(f"Columns {numbers} of {source} are each named {name!r}. Rename all but one.")
        if not exact:
            warn(f"{source} has no column {name!r}, so its column {names[indices[0]]!r} is used.")
        column_indices[name] = indices[0]
    return dict(sorted(column_indices.items(), key=lambda item: item[1]))


def list_other_columns(names: Sequence[str], requested_columns: Collection[str]) -> list[str]:
    """Return the `names` that `locate_columns` does not match to `requested_columns`."""
    names, exact = (
        list(filter(None, map(_normalize_name, names))),
        set(map(_normalize_name, requested_columns)),
    )
    inexact = set(map(_fold_name, exact.difference(names)))
    return [name for name in names if name not in exact and _fold_name(name) not in inexact]


def _normalize_name(name: str) -> str:
    return unicodedata.normalize("NFC", name.strip())


def _fold_name(name: str) -> str:
    return "_".join(unicodedata.normalize("NFKC", name).casefold().split())


def _suggest_column(name: str, names: Sequence[str]) -> str:
    names_by_key = {_fold_name(other): other for other in names if other}
    listing = ", ".join(map(repr, list(names_by_key.values())[:12])) + ", ..." * (len(names_by_key) > 12)
    if len(names_by_key) == 1:
        return f"Its only column is {listing}. If that is wrong, give --sep or --header-line."
    if close_matches := difflib.get_close_matches(_fold_name(name), names_by_key, n=1):
        return f"Did you mean {names_by_key[close_matches[0]]!r}?"
    return f"Its columns are {listing}. If these are not the names, give --header-line or --sep."
