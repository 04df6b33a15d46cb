"""The policy for summary rows in delimited text: which are dropped, and which are errors."""

import re
from collections.abc import Sequence
from functools import cache
from itertools import chain, islice, takewhile
from typing import Protocol

import numpy as np
import pandas as pd

from glmkit._typing import Floats
from glmkit.errors import GlmkitError, warn
from glmkit.files.header import is_numeric_column
from glmkit.files.numbers import is_number, parse_numbers
from glmkit.files.options import ReadOptions
from glmkit.files.records import RecordIndex
from glmkit.files.summary_rows import (
    STATISTIC_LABEL,
    SUMMARY_LABEL,
    SUMMARY_WORDS,
    find_labelled_summaries,
    find_unlabelled_summaries,
)

_MAX_FOOTER_ROW_COUNT = 20
_LABEL_COLUMN_SAMPLE_SIZE = 100


class _Reader(Protocol):
    records: RecordIndex
    options: ReadOptions
    decimal: str | None

    def read_all_columns(self) -> pd.DataFrame: ...
    def describe_row(self, row: int) -> str: ...


def drop_summary_rows(frame: pd.DataFrame, reader: _Reader, keeps_all_rows: bool) -> pd.DataFrame:
    """Return `frame`, which is indexed by record, without its labelled footer of summary rows.

    Any other summary row is an error, unless the option `summary_rows` or `keeps_all_rows` is set.
    """
    policy, decimal = reader.options.summary_rows, reader.decimal or "."
    if policy == "keep":
        return frame
    is_filled = reader.records.is_filled[frame.index]
    table = frame if is_filled.all() else frame[is_filled]
    checks_unlabelled = policy == "drop" or not keeps_all_rows
    # Reading the other columns is slow, so a label or a requested column must first suggest a summary row.
    has_label = _contains_summary_word(reader.records, table.index[0], table.index[-1] + 1)
    if not has_label and not (checks_unlabelled and _find_unlabelled(table, decimal, is_screening=True)):
        return frame
    table = reader.read_all_columns().loc[table.index]
    labels, footer = _find_labelled(table, reader) if has_label else ({}, [])
    embedded = sorted(set(labels).difference(footer)) if checks_unlabelled else []
    unlabelled = (
        _find_unlabelled(table.drop(index=[*{*labels, *footer}]), decimal) if checks_unlabelled else []
    )
    if policy != "drop" and (embedded or unlabelled):
        row = min(embedded + unlabelled)
        kind = f"a summary row labelled {labels[row]!r} among the data" if row in labels else "a summary row"
        raise GlmkitError(
            f"The numbers on {reader.describe_row(row)} are totals or means of other rows, so it may be "
            f"{kind}. Give --summary-rows drop to exclude such rows, or --summary-rows keep if they are data."
        )
    if not (dropped := sorted([*footer, *embedded, *unlabelled])):
        return frame
    label = f" ({labels[dropped[0]]!r})" if dropped[0] in labels else ""
    others = f", with {len(dropped) - 1:,} more summary rows or notes" if len(dropped) > 1 else ""
    warn(
        f"The row{label} on {reader.describe_row(dropped[0])} is a summary row, and is left out{others}. "
        "Give --summary-rows keep to read all rows as data."
    )
    frame = frame.drop(index=dropped)
    return frame[frame.index < footer[0]] if footer else frame


def _contains_summary_word(records: RecordIndex, start: int, stop: int) -> bool:
    data, (start, stop) = records.data, records.offsets[[start, stop]].tolist()

    @cache
    def contains_letter(letter: str) -> bool:
        return any(data.find(ord(variant), start, stop) >= 0 for variant in (letter, letter.upper()))

    # Searching for single bytes is far faster than for a word, and excludes most numeric files.
    words = [word.encode() for word in SUMMARY_WORDS if all(map(contains_letter, word))]
    text = data[start:stop].lower() if words else b""
    return any(re.search(word + rb"\b", text) for word in words)


def _find_labelled(table: pd.DataFrame, reader: _Reader) -> tuple[dict[int, str], list[int]]:
    """Return the label of each confirmed summary record, and the records of the table's footer."""
    columns = _parse_numeric_columns(table, reader.decimal or ".")
    levels = set(chain(*reader.options.known_levels.values()))
    labels: dict[int, str] = {}
    for _, column in table.select_dtypes(exclude=["number", "bool"]).items():
        matching = [cell for cell in column.dropna().unique() if SUMMARY_LABEL.fullmatch(cell.strip())]
        rows = np.flatnonzero(column.isin([cell for cell in matching if cell.strip() not in levels]))
        labels = dict(zip(rows.tolist(), column.iloc[rows].str.strip())) | labels
    if not columns or not labels:
        return {}, []
    tail = range(len(table) - 1, max(len(table) - _MAX_FOOTER_ROW_COUNT, 0), -1)
    tail_cells = {row: list(filter(None, reader.records.get_cells(table.index[row]))) or [""] for row in tail}
    statistic_rows = [row for row, cells in tail_cells.items() if STATISTIC_LABEL.fullmatch(cells[0])]
    notes = [row for row, cells in tail_cells.items() if len(cells) == 1 and not is_number(cells[0])]
    summaries = find_labelled_summaries(columns, labels, statistic_rows)
    footer = sorted(takewhile({*summaries, *statistic_rows, *notes}.__contains__, tail))
    confirmed = [row for row in footer if row in summaries]
    # Rows above the first summary row are data if that row aggregates them.
    if confirmed and confirmed[0] in find_labelled_summaries(columns, labels, []):
        footer = [row for row in footer if row >= confirmed[0]]
    return {table.index[row]: labels[row] for row in summaries}, table.index[
        footer
    ].tolist() if confirmed else []


def _find_unlabelled(table: pd.DataFrame, decimal: str, is_screening: bool = False) -> list[int]:
    """Return the records that are summary rows by arithmetic alone."""
    if not (columns := _parse_numeric_columns(table, decimal)):
        return []

    def is_label_blank(row: int) -> bool:
        above = table.iloc[max(row - _LABEL_COLUMN_SAMPLE_SIZE, 0) : row]
        return row > 2 and bool((table.iloc[row].isna() & above.notna().all()).any())

    rows = find_unlabelled_summaries(columns, is_label_blank, is_screening)
    return table.index[list(islice(rows, 1 if is_screening else None))].tolist()


def _parse_numeric_columns(table: pd.DataFrame, decimal: str) -> Sequence[Floats]:
    """Return the columns that consist mostly of numbers, with NaN for their other cells."""
    columns = []
    for _, column in table.items():
        if column.dtype.kind in "iuf":
            columns.append(column.to_numpy(float))
        elif is_numeric_column(list(map(str, column.iloc[:_LABEL_COLUMN_SAMPLE_SIZE].dropna()))):
            codes, distinct = pd.factorize(column)
            cells = pd.Series([str(cell).strip() for cell in distinct], dtype=object)
            columns.append(np.append(parse_numbers(cells, decimal), np.nan)[codes])
    return columns
