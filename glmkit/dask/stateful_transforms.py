"""Fit stateful transforms (centres, knots and levels) to a whole table by reducing over its partitions."""

from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from glmkit._typing import Bools, Floats
from glmkit.dask.levels import (
    ColumnEncoder,
    ColumnSummary,
    check_level_count,
    merge_summaries,
    summarize_column,
)
from glmkit.dask.partitions import Partitions
from glmkit.errors import GlmkitError
from glmkit.formula.arguments import as_factor, as_numeric_column, is_column
from glmkit.formula.expression import Call, Constant, Expression, evaluate
from glmkit.formula.selection import compute_row_frequencies
from glmkit.formula.stateful_transforms import FittedExpression, TransformFitter, apply_user_function
from glmkit.formula.summaries import InMemorySample, Sample, TrainingColumn, require_nonempty
from glmkit.tables import Column, Table
from glmkit.tables.columns import Level
from glmkit.tables.metadata import ColumnMetadata

# A function of one partition's values and frequency weights.
type ValueTask[Result] = Callable[[Column, Floats | None], Result]

_BIN_COUNT = 256  # into which one pass divides the interval that contains a quantile


class TablePartition(NamedTuple):
    """A partition's columns and per-row options, with partition-local levels."""

    table: Table
    options: dict[str, Column]
    subset: Bools | None  # if the `subset` option was passed as a mask
    letter_case: str  # the policy for labels that differ only in case

    @property
    def counts(self) -> Floats | None:
        return compute_row_frequencies(self.options.get("freq_weights"))

    def encode_table(self, encoders: Mapping[str, ColumnEncoder]) -> Table:
        columns = {name: encoders[name].encode_column(column) for name, column in self.table.columns.items()}
        return Table(columns, self.table.index)


class PartitionedTable(NamedTuple):
    """The partitions of a table, with the encoders that give them common levels."""

    partitions: Partitions[TablePartition]
    encoders: dict[str, ColumnEncoder]
    metadata: Mapping[str, ColumnMetadata]

    def map_values[Result](self, expression: Expression, task: ValueTask[Result]) -> list[Result]:
        """Run ``task`` on the values of ``expression`` in each non-empty partition."""
        return self.map_tables(lambda table, counts: task(evaluate(expression, table.columns), counts))

    def map_tables[Result](self, task: Callable[[Table, Floats | None], Result]) -> list[Result]:
        encoders = self.encoders

        def run_on_partition(partition: TablePartition, _: int) -> list[Result]:
            return [task(partition.encode_table(encoders), partition.counts)] if len(partition.table) else []

        return self.partitions.flat_map(run_on_partition)


class PartitionedTransformFitter(TransformFitter):
    """Traverses the formula with empty columns, and queries the partitions for each statistic."""

    def __init__(
        self, table: PartitionedTable, names: tuple[str, ...], scope: Mapping[str, object] | None
    ) -> None:
        columns = {name: encoder.empty_column for name, encoder in table.encoders.items()}
        super().__init__(columns, names, None, scope, table.metadata)
        self.partitioned_table = table

    def get_training_column(self, operand: FittedExpression) -> TrainingColumn:
        return (
            _PartitionedColumn(self.partitioned_table, *operand)
            if is_column(operand[1])
            else super().get_training_column(operand)
        )

    def apply_user_defined(
        self,
        function: Callable[..., Any],
        args: list[FittedExpression],
        keywords: dict[str, FittedExpression],
    ) -> FittedExpression:
        if not any(is_column(value) for _, value in (*args, *keywords.values())):
            return super().apply_user_defined(function, args, keywords)
        call = Call(function, tuple(e for e, _ in args), {key: e for key, (e, _) in keywords.items()})

        def summarize_result(table: Table, _: Floats | None) -> ColumnSummary | None:
            arguments = [(e, evaluate(e, table.columns)) for e in call.args]
            named_values = {key: (e, evaluate(e, table.columns)) for key, e in call.keywords.items()}
            expression, value = apply_user_function(function, arguments, named_values, None)
            if isinstance(expression, Constant):
                raise GlmkitError(
                    "your function summarizes all rows, but on Dask it receives one partition. Use mean(), "
                    "sd(), quantile() or another built-in, or compute the value before the fit."
                )
            return summarize_column(value)

        name, summaries = (
            getattr(function, "__name__", "the function"),
            self.partitioned_table.map_tables(summarize_result),
        )
        return call, merge_summaries(name, summaries, drop_unused=False).empty_column


class _PartitionedColumn(TrainingColumn):
    def __init__(self, table: PartitionedTable, expression: Expression, empty_column: Column) -> None:
        super().__init__(empty_column, None)
        self.table, self.expression = table, expression

    def get_sample(self) -> Sample:
        as_numeric_column(self.column)
        return require_nonempty(PartitionedSample(partial(self.table.map_values, self.expression)))

    def get_levels(self) -> tuple[Level, ...]:
        return self._merge_levels(drop_unused=True)

    def get_declared_levels(self) -> tuple[Level, ...] | None:
        return None if super().get_declared_levels() is None else self._merge_levels(drop_unused=False)

    def _merge_levels(self, drop_unused: bool) -> tuple[Level, ...]:
        partition_count = self.table.partitions.partition_count

        def summarize_values(column: Column, counts: Floats | None) -> ColumnSummary | None:
            summary = summarize_column(as_factor(column), None if counts is None else counts > 0)
            return check_level_count("it", summary, partition_count)

        summaries = self.table.map_values(self.expression, summarize_values)
        return merge_summaries("it", summaries, drop_unused=drop_unused).levels or ()


class PartitionedSample(Sample):
    """The values between ``low`` and ``high``. ``map_values`` runs a task on each partition."""

    def __init__(
        self, map_values: Callable[[ValueTask[Any]], list[Any]], low: float = -np.inf, high: float = np.inf
    ) -> None:
        self.map_values, self.bounds = map_values, (low, high)

    def _map_samples[Result](self, task: Callable[[InMemorySample], Result]) -> list[Result]:
        low, high = self.bounds

        def run_on_values(column: Column, counts: Floats | None) -> list[Result]:
            values = InMemorySample.from_column(column, counts).select_between(low, high)
            return [task(values)] if values.size else []

        return [result for results in self.map_values(run_on_values) for result in results]

    @cached_property
    def _statistics(self) -> Floats:
        """The size, sum, minimum and maximum of each partition, from one pass."""
        statistics = self._map_samples(lambda x: (x.size, x.compute_sum(lambda values: values), *x.range()))
        return np.array(statistics, float).reshape(-1, 4).T

    @property
    def size(self) -> float:
        return float(self._statistics[0].sum())

    def mean(self) -> float:
        return float(self._statistics[1].sum()) / self.size

    def range(self) -> tuple[float, float]:
        return float(self._statistics[2].min()), float(self._statistics[3].max())

    def compute_sum(self, terms: Callable[[Floats], Floats]) -> Floats:
        return np.sum(self._map_samples(lambda x: x.compute_sum(terms)), axis=0)

    def select_between(self, low: float, high: float) -> Sample:
        minimum, maximum = self.range()
        return self if low <= minimum and maximum <= high else PartitionedSample(self.map_values, low, high)

    def list_distinct(self, count: int) -> Floats:
        return np.unique(np.concatenate(self._map_samples(lambda x: x.list_distinct(count))))[:count]

    def get_order_statistics(self, ranks: Floats) -> Floats:
        """Return exact order statistics, by refining each rank's interval until it contains one value."""
        targets = np.minimum(ranks.ravel(), np.ceil(self.size) - 1)
        low, high = (np.full(len(targets), bound) for bound in self.range())
        while (is_unresolved := low < high).any():
            intervals = np.unique([low[is_unresolved], high[is_unresolved]], axis=1)
            edges, counts, below, above = self._compute_cumulative_histogram(intervals)
            bins = counts.searchsorted(targets, side="right").clip(max=len(edges) - 1)
            high = np.where(is_unresolved, below[bins], high)
            low = np.where(is_unresolved & (edges[bins] > low), above[bins - 1], low)
        return low.reshape(ranks.shape)

    def _compute_cumulative_histogram(self, intervals: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        """Return bin edges, the count at or below each edge, and the nearest values below and above it."""

        def count_partition(x: InMemorySample) -> Floats:
            order = None if x.counts is None else x.values.argsort()
            values = np.sort(x.values) if order is None else x.values[order]
            stops = values.searchsorted(_compute_bin_edges(intervals), side="right")
            counts = stops if x.counts is None else np.append(0, x.counts[order].cumsum())[stops]
            padded = np.concatenate([[-np.inf], values, [np.inf]])
            return np.array([counts, padded[stops], padded[stops + 1]])

        counts, below, above = np.swapaxes(self._map_samples(count_partition), 0, 1)
        return _compute_bin_edges(intervals), counts.sum(axis=0), below.max(axis=0), above.min(axis=0)


def _compute_bin_edges(intervals: Floats) -> Floats:
    low, high = intervals
    fractions = np.linspace(0, 1, max(min(_BIN_COUNT, 8 * _BIN_COUNT // len(low)), 16))[:, None]
    return np.unique(np.clip(low * (1 - fractions) + high * fractions, low, high))
