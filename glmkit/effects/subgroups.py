"""Partitions of the fitted rows by their observed values, for averages within subgroups."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple, Protocol, Self

import numpy as np
import pandas as pd

from glmkit._typing import Floats
from glmkit.design.dataset import Chunk
from glmkit.effects.observed_values import ObservedValues
from glmkit.effects.settings import Value, build_labels, to_label, to_list
from glmkit.effects.variables import Predictors
from glmkit.errors import GlmkitError
from glmkit.formula.derived_columns import add_derived_columns
from glmkit.formula.selection import compute_row_frequencies
from glmkit.model.base_fit import BaseFit
from glmkit.observations.observations import Observations, check_same_rows
from glmkit.observations.updating import FormulaCall
from glmkit.tables import Column, Labels, Source, as_labels, open_table, take

_MAX_SUBGROUP_COUNT = 100

type ColumnReader = Callable[[Mapping[str, Column], int], Column]  # of a table and its row count
type SubgroupRows = Iterator[tuple[int, Chunk, Mapping[str, Column]]]


class RecordedCall(FormulaCall[BaseFit], Protocol):
    """The arguments of `glm` that a `Fit` records."""

    @property
    def scope(self) -> Mapping[str, object] | None: ...

    def _replace(self, *, table: object) -> Self: ...


def get_recorded_call(fit: BaseFit) -> RecordedCall | None:
    return getattr(fit, "call", None)  # `Fit` is in a higher layer


def open_fitted_table(fit: BaseFit, by: Iterable[str]) -> Source:
    """Open the in-memory table of ``fit``, with a column for each expression in ``by``."""
    call, frame = get_recorded_call(fit), fit.observations.frame
    assert frame is not None
    source = open_table(frame.table if call is None or call.table is None else call.table)
    counts = compute_row_frequencies(frame.input_options.get("freq_weights"))
    if texts := [text for text in by if text not in source.names]:
        check_same_rows(source.read([]).index, frame.index, texts)
    return add_derived_columns(source, texts, counts, call.scope if call else None)


class Subgroups(NamedTuple):
    """The observed combinations of some variables. With no variables, all rows are one subgroup."""

    labels: list[tuple[str, list[Value]]]  # each variable's name, and its value in each subgroup
    size: int
    observations: Observations  # the fit's, with any further columns that define the subgroups
    columns: set[str]  # those that `split_chunk` reads
    # Yields each of the given subgroups that occurs in a chunk, with its rows of the chunk and of the table.
    split_chunk: Callable[[Iterable[int], Chunk, Mapping[str, Column]], SubgroupRows]

    def cross_labels(self, labels: Iterable[tuple[str, Sequence[Value]]]) -> list[tuple[str, list[Value]]]:
        """Repeat ``labels`` within each subgroup, after the subgroups' own labels."""
        inner = [(name, list(values) * self.size) for name, values in labels]
        repeats = len(inner[0][1]) // self.size if inner else 1
        return [
            *((name, [v for v in values for _ in range(repeats)]) for name, values in self.labels),
            *inner,
        ]


def find_subgroups(fit: BaseFit, by: str | Iterable[str] | None) -> Subgroups:
    """Partition the fitted rows by variables of the model, or by columns or expressions of its table."""
    if not (names := to_list(by)):
        return Subgroups([], 1, fit.observations, set(), lambda _, chunk, table: iter([(0, chunk, table)]))
    if isinstance(by, dict) or not all(isinstance(name, str) for name in names):
        raise GlmkitError(f"by is a column name or a list of names, not {by!r}. Set values with at=.")
    if fit.model.metadata.spec is None:
        raise GlmkitError("by= needs a formula fit to a table, not a fit to arrays.")
    observed = ObservedValues(fit, Predictors(fit.model.metadata))
    readers, sources = zip(*(_build_reader(observed, name) for name in names))
    columns = set[str]().union(*sources)
    frame = fit.observations.frame
    data = open_fitted_table(fit, columns - frame.table.columns.keys()) if frame else None
    observations = fit.observations.add_columns(data, columns)

    def find_distinct(
        chunk: Chunk, table: Mapping[str, Column]
    ) -> tuple[Floats, list[tuple[Value, ...] | None]]:
        values = [read(table, len(chunk.y)) for read in readers]
        keys = _stack_keys(values)
        if (is_missing := np.isnan(keys).any(axis=1)).any():
            name = names[int(is_missing.argmax())]
            raise GlmkitError(
                f"by={name!r} is missing in some fitted rows. Give those rows a level of their own."
            )
        distinct = pd.DataFrame(keys.T).drop_duplicates().to_numpy()[: _MAX_SUBGROUP_COUNT + 1]
        return distinct, [column.levels if isinstance(column, Labels) else None for column in values]

    chunk_keys, chunk_levels = zip(*observations.map_table(columns, find_distinct))
    if len(keys := np.unique(np.vstack(chunk_keys), axis=0)) > _MAX_SUBGROUP_COUNT:
        raise GlmkitError(
            f"by={by!r} gives too many subgroups: the limit is {_MAX_SUBGROUP_COUNT}. Use a column with "
            "fewer distinct values, or set values with at=."
        )
    labels = []
    for name, values, levels in zip(names, keys.T, chunk_levels[0]):
        column = as_labels(values) if levels is None else Labels(values.astype(np.intp), levels)
        labels.append((name, [to_label(column.levels[code]) for code in column.codes]))
    return Subgroups(labels, len(keys), observations, columns, partial(_split_chunk, readers, keys))


def _build_reader(observed: ObservedValues, name: str) -> tuple[ColumnReader, set[str]]:
    """Return the reader of the variable or column ``name``, and the data columns that it needs."""
    predictors = observed.predictors
    if name not in predictors or not (levels := observed.get_levels(predictors[name])):
        return lambda table, _: table[name], {name}
    encode_cells = observed.build_cell_encoder([predictors[name]])
    return (
        lambda table, row_count: build_labels(encode_cells(table, row_count), levels),
        observed.get_source_columns([predictors[name]]),
    )


def _stack_keys(columns: Iterable[Column]) -> Floats:
    """Stack numbers and level codes as (columns, rows), with NaN for missing values."""
    return np.array(
        [np.where(c.codes < 0, np.nan, c.codes) if isinstance(c, Labels) else c for c in columns], float
    )


def _split_chunk(
    readers: Sequence[ColumnReader],
    keys: Floats,
    subgroups: Iterable[int],
    chunk: Chunk,
    table: Mapping[str, Column],
) -> SubgroupRows:
    row_keys = _stack_keys(read(table, len(chunk.y)) for read in readers)
    for subgroup in subgroups:
        if len(rows := np.flatnonzero((row_keys == keys[subgroup, :, None]).all(axis=0))):
            yield subgroup, chunk.take(rows), {name: take(column, rows) for name, column in table.items()}
