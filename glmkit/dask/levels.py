"""Merge the levels that each partition found for a column."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from glmkit._typing import Bools, Ints
from glmkit.errors import GlmkitError
from glmkit.files.cells import fold_label
from glmkit.tables import Column, Labels, take
from glmkit.tables.columns import Level, get_row_count, recode, select_code_dtype

type Levels = tuple[Level, ...]

_MAX_TOTAL_LEVELS = 1_000_000  # over all partitions; bounds the memory of the client
MAX_PARTITION_LEVELS = 50_000  # always accepted from one partition


class ColumnSummary(NamedTuple):
    """The type and levels of a column in one partition."""

    levels: Levels | None  # None for a numeric column
    counts: Ints | None = None  # of each level
    row_shape: tuple[int, ...] = ()  # of a numeric column


def summarize_column(column: Column, rows: Bools | None = None) -> ColumnSummary | None:
    """Summarize ``column``. Return None if every value is missing, since its type is then unknown."""
    if not isinstance(column, Labels):
        is_all_missing = np.isnan(column[:1]).all() and np.isnan(column).all()
        return None if is_all_missing else ColumnSummary(None, None, column.shape[1:])
    codes = column.codes if rows is None else column.codes[rows]
    counts = np.bincount(codes[codes >= 0], minlength=len(column.levels))
    return ColumnSummary(column.levels, counts) if column.levels else None


def check_level_count(name: str, summary: ColumnSummary | None, partition_count: int) -> ColumnSummary | None:
    """Reject an ID column on the worker, before its levels exhaust the client's memory."""
    level_count = len(summary.levels or ()) if summary else 0
    if level_count > max(_MAX_TOTAL_LEVELS // partition_count, MAX_PARTITION_LEVELS):
        raise GlmkitError(
            f"{name} has {level_count:,} levels in one partition alone. Leave out identifiers, merge rare "
            "levels, and convert any numbers that were read as text."
        )
    return summary


class ColumnEncoder:
    """Gives a column the same type and the same codes in every partition."""

    def __init__(self, levels: Levels | None, row_shape: tuple[int, ...] = ()) -> None:
        self.levels, self.row_shape = levels, row_shape
        self.aliases: dict[Level, Level] = {}  # from case variants to their level

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_level_index"}

    @cached_property
    def _level_index(self) -> pd.Index[Any]:
        return pd.Index(self.levels, dtype=object)

    @property
    def example_column(self) -> Column:
        """A column with one row per level; empty if it is numeric."""
        if self.levels is None:
            return np.zeros((0, *self.row_shape))
        return Labels(np.arange(len(self.levels)), self.levels)

    @property
    def empty_column(self) -> Column:
        return take(self.example_column, slice(0))

    def encode_column(self, column: Column) -> Column:
        # A column of the other type has only missing values: `merge_summaries` rejects any other mismatch.
        if self.levels is None:
            return np.full(get_row_count(column), np.nan) if isinstance(column, Labels) else column
        if not isinstance(column, Labels):
            return Labels(np.full(len(column), -1, select_code_dtype(len(self.levels))), self.levels)
        if column.levels == self.levels:
            return Labels(column.codes, self.levels)
        levels = (
            [self.aliases.get(level, level) for level in column.levels] if self.aliases else column.levels
        )
        return recode(
            column.codes, self._level_index.get_indexer(pd.Index(levels, dtype=object)), self.levels
        )


def merge_summaries(
    name: str,
    summaries: Iterable[ColumnSummary | None],
    *,
    drop_unused: bool = True,
    letter_case: str = "keep",
) -> ColumnEncoder:
    """Build the encoder of the column ``name`` from its summary in each partition."""
    known = {index: summary for index, summary in enumerate(summaries) if summary is not None}
    numeric = [index for index, summary in known.items() if summary.levels is None]
    if len(numeric) == len(known):
        return ColumnEncoder(None, known[numeric[0]].row_shape if numeric else ())
    if numeric:
        index, label = next((index, summary.levels[0]) for index, summary in known.items() if summary.levels)
        raise GlmkitError(
            f"{name!r} holds numbers in partition {numeric[0]}, but labels such as {label!r} in "
            f"partition {index}. Give it one type throughout: for files, with --na or --as-text."
        )
    counts_by_order: dict[Levels, Ints] = {}
    for order, order_counts, _ in known.values():
        assert order is not None and order_counts is not None
        counts_by_order[order] = order_counts + counts_by_order.get(order, 0)
    counts: Counter[Level] = Counter()
    for order, order_counts in counts_by_order.items():
        counts.update(dict(zip(order, order_counts.tolist())))
    aliases = {} if letter_case == "keep" else _find_case_aliases(name, counts, letter_case)
    orders = [tuple(dict.fromkeys(aliases.get(level, level) for level in order)) for order in counts_by_order]
    encoder = ColumnEncoder(
        tuple(level for level in _merge_orders(orders) if counts[level] or not drop_unused)
    )
    encoder.aliases = aliases
    return encoder


def _merge_orders(orders: Sequence[Levels]) -> Sequence[Level]:
    """Sort the levels topologically by the partitions' orders. Ties and cycles resolve to sorted order."""
    if len(orders) == 1:
        return orders[0]
    levels = sorted({level for order in orders for level in order}, key=lambda x: (isinstance(x, str), x))
    ranks = {level: rank for rank, level in enumerate(levels)}
    edges = {(ranks[before], ranks[after]) for order in orders for before, after in pairwise(order)}
    if all(before < after for before, after in edges):
        return levels
    successors, in_degrees = defaultdict(list), Counter(after for _, after in edges)
    for before, after in edges:
        successors[before].append(after)
    heap, merged = [rank for rank in range(len(levels)) if not in_degrees[rank]], []
    while heap:
        merged.append(rank := heapq.heappop(heap))
        for successor in successors[rank]:
            in_degrees[successor] -= 1
            if not in_degrees[successor]:
                heapq.heappush(heap, successor)
    return [levels[rank] for rank in merged] if len(merged) == len(levels) else levels


def _find_case_aliases(name: str, counts: Counter[Level], letter_case: str) -> dict[Level, Level]:
    """Map each label to the most frequent label that differs from it only in letter case."""
    most_frequent: dict[str, str] = {}
    labels = [level for level, _ in counts.most_common() if isinstance(level, str)]
    canonical = {label: most_frequent.setdefault(fold_label(label), label) for label in labels}
    aliases: dict[Level, Level] = {label: level for label, level in canonical.items() if label != level}
    if aliases and letter_case != "merge":
        alias, level = next(iter(aliases.items()))
        raise GlmkitError(
            f"Column {name!r} has {alias!r} in one file but {level!r} elsewhere. Give --letter-case merge if "
            "these are one level, or --letter-case keep if they are two."
        )
    return aliases
