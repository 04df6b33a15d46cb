"""The validated rows of a model, with the mapping back to the input rows."""

import sys
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd

from glmkit._typing import Floats, Ints
from glmkit.design.dataset import Chunk, Dataset, InMemoryDataset
from glmkit.design.matrix import assemble_model_matrix
from glmkit.errors import GlmkitError
from glmkit.formula import FormulaSpec, ModelFrame
from glmkit.formula.expression import evaluate
from glmkit.formula.summaries import InMemorySample, Sample
from glmkit.observations.arrays import InputMatrix
from glmkit.observations.encoding import DesignNames, concatenate_columns
from glmkit.observations.metadata import ModelMetadata
from glmkit.observations.survey_design import SurveyDesign
from glmkit.tables import Column, Table, as_labels, open_table, take
from glmkit.tables.columns import Level, find_level_indices

# A function of some rows and of the formula's variables in those rows.
type TableTask[Result] = Callable[[Chunk, Mapping[str, Column]], Result]
# Computes the values of a formula's factors from its variables and the row count.
type FactorEvaluator = Callable[[Mapping[str, Column], int], Mapping[str, Column]]

_CHECKSUM_TOLERANCE = 1e-13  # relative; BLAS rounding may depend on memory alignment


class ContingencyTable(NamedTuple):
    """The contingency table of some factors, with cells numbered as by `np.ravel_multi_index`."""

    levels: list[tuple[Level, ...]]
    row_cells: Ints  # the cell of each requested row
    sizes: Ints  # the number of dataset rows in each cell


class ExcludedRows(NamedTuple):
    """The numbers of input rows that were left out for other reasons than missing values."""

    outside_subset: int
    zero_weight: int

    @classmethod
    def from_counts(cls, partitions: Iterable[Sequence[int]]) -> ExcludedRows:
        """Sum each partition's numbers of rows: input, in the subset, incomplete and selected."""
        input_count, subset_count, incomplete_count, selected_count = map(sum, zip(*partitions))
        return cls(input_count - subset_count, subset_count - incomplete_count - selected_count)


@dataclass(frozen=True, eq=False)
class Observations:
    """A dataset with its metadata and the input from which it was built."""

    is_pickled_with_rows: ClassVar[bool] = True

    metadata: ModelMetadata
    dataset: Dataset
    # The input row of each dataset row; None is the identity. A row of a count matrix occurs once per class.
    input_indices: Ints | None = None
    labels: pd.Index[Any] | None = None  # of the input rows
    offset: Floats | None = None  # the values of the `offset` option in the input rows
    frame: ModelFrame | None = None
    columns: InputMatrix | None = None
    checksum: Floats | None = None  # of `columns`, if they are borrowed
    survey_design: SurveyDesign | None = None
    excluded_rows: ExcludedRows | None = None

    @property
    def index(self) -> pd.Index[Any]:
        """The input label of each dataset row."""
        if self.labels is None:
            return (
                pd.RangeIndex(self.dataset.row_count)
                if self.input_indices is None
                else pd.Index(self.input_indices)
            )
        return self.labels if self.input_indices is None else self.labels[self.input_indices]

    def get_row_labels(self, row_indices: Ints) -> pd.Index[Any]:
        """Return the labels of the input rows behind the ascending dataset rows ``row_indices``."""
        input_indices = (
            row_indices if self.input_indices is None else np.unique(self.input_indices[row_indices])
        )
        return pd.Index(input_indices) if self.labels is None else self.labels[input_indices]

    def map_table[Result](self, names: Collection[str], task: TableTask[Result]) -> list[Result]:
        """Return the result of ``task`` for each chunk and its values of the variables ``names``."""
        return self.dataset.map_chunks(bind_table(task, self._read_variables(names)))

    def sum_table[Sums: tuple[Any, ...]](self, names: Collection[str], task: TableTask[Sums]) -> Sums:
        """Sum the results of `map_table`. ``names`` may include the columns that the offset reads."""
        return self.dataset.sum_chunks(bind_table(task, self._read_variables(names)))

    def _read_variables(self, names: Collection[str]) -> dict[str, Column]:
        def read_column(name: str) -> Column:
            assert self.frame is not None
            if name == self.metadata.offset and self.offset is not None:
                return self.offset
            return self.frame.table[name]

        return {name: take(read_column(name), self.input_indices) for name in names}

    def add_columns(self, data: object, names: Collection[str]) -> Observations:
        """Make ``names`` readable as variables. Those that the fit lacks are read from its table ``data``."""
        assert self.frame is not None
        table = self.frame.table
        if not (absent := [name for name in names if name not in table.columns]):
            return self
        added = table if data is None else open_table(data).read(absent)
        check_same_rows(added.index, table.index, absent)
        columns = {**table.columns, **{name: added[name] for name in absent}}
        return replace(self, frame=replace(self.frame, table=Table(columns, table.index, table.metadata)))

    def collect_sample(self, names: Collection[str], task: TableTask[tuple[Column, Floats | None]]) -> Sample:
        """Return the sample of the values and frequency weights that ``task`` computes."""
        values, counts = zip(*self.map_table(names, task))
        return InMemorySample.from_column(
            concatenate_columns(values), None if counts[0] is None else np.concatenate(counts)
        )

    def replace_terms(
        self, spec: FormulaSpec, names: Collection[str], evaluate_factors: FactorEvaluator
    ) -> Observations:
        """Return the same rows with the model matrix of ``spec``, which reads the variables ``names``."""
        assert self.frame is not None
        row_count = self.dataset.row_count
        values = evaluate_factors(self._read_variables(names), row_count)
        block, coding = assemble_model_matrix(spec.layout.build_term_factors(values), row_count)
        chunk = self.dataset.concatenate_rows(block)
        return replace(
            self,
            metadata=replace(self.metadata, **DesignNames.from_spec(spec)._asdict()),
            dataset=InMemoryDataset.split(chunk, coding, self.metadata.family.predictor_count),
            frame=replace(self.frame, spec=spec),
        )

    def tabulate_factors(self, factor_names: Sequence[str], row_indices: Ints) -> ContingencyTable | None:
        """Cross-tabulate factors, and locate the ascending dataset rows ``row_indices`` in the table.

        Return None unless every factor is categorical or has at most two distinct values.
        """
        assert self.metadata.spec is not None
        factors = [self.metadata.spec.factors[name] for name in factor_names]
        levels = [
            factor.levels or self._find_binary_levels(name) for name, factor in zip(factor_names, factors)
        ]
        if not all(levels):
            return None
        shape = tuple(map(len, levels))

        def tabulate_rows(chunk: Chunk, table: Mapping[str, Column]) -> tuple[Ints, Ints]:
            columns = [as_labels(evaluate(factor.expression, table)) for factor in factors]
            codes = [
                np.take(find_level_indices(column.levels, factor_levels), column.codes)
                for column, factor_levels in zip(columns, levels)
            ]
            cells = np.ravel_multi_index(codes, shape)
            first, stop = row_indices.searchsorted([chunk.start, chunk.start + len(chunk.y)])
            return cells[row_indices[first:stop] - chunk.start], np.bincount(cells, minlength=prod(shape))

        variables = {name for factor in factors for name in factor.variables}
        row_cells, sizes = zip(*self.map_table(variables, tabulate_rows))
        return ContingencyTable(levels, np.concatenate(row_cells), np.sum(sizes, axis=0))

    def _find_binary_levels(self, factor_name: str) -> tuple[Level, ...]:
        """Return the distinct values of a numeric factor if there are at most two, and otherwise ()."""
        assert self.metadata.spec is not None
        factor = self.metadata.spec.factors[factor_name]
        if factor.width != 1:
            return ()

        def find_distinct(_: Chunk, table: Mapping[str, Column]) -> Floats:
            return np.unique(evaluate(factor.expression, table))[:3]

        levels = as_labels(np.concatenate(self.map_table(factor.variables, find_distinct))).levels
        return levels if len(levels) <= 2 else ()

    def get_lazy_input(self) -> tuple[object, object] | None:
        """Return the fitted Dask collection and its ``offset`` option, or None for data in memory."""
        return None

    def is_unchanged(self) -> bool:
        """Check that a borrowed X still has the checksum that it had at ingestion."""
        if self.columns is None or self.checksum is None:
            return True
        tolerance = _CHECKSUM_TOLERANCE * np.abs(np.nan_to_num(self.checksum)).max(axis=0)
        return bool(
            np.isclose(self.columns.compute_checksum(), self.checksum, 0, tolerance, equal_nan=True).all()
        )


def bind_table[Result](task: TableTask[Result], table: Mapping[str, Column]) -> Callable[[Chunk], Result]:
    """Return the function that runs ``task`` on a chunk and on its rows of ``table``."""

    def run_on_chunk(chunk: Chunk) -> Result:
        rows = slice(chunk.start, chunk.start + len(chunk.y))
        return task(chunk, {name: take(column, rows) for name, column in table.items()})

    return run_on_chunk


def check_same_rows(labels: pd.Index[Any], expected: pd.Index[Any], names: Iterable[str]) -> None:
    """Check that the columns ``names``, which were read after the fit, have the ``expected`` row labels."""
    if not labels.equals(expected):
        raise GlmkitError(
            f"The table's rows changed after fitting, so {', '.join(map(repr, names))} cannot be read. Refit."
        )


def is_distributed(data: object) -> bool:
    """Check whether ``data`` is a Dask collection, without importing Dask."""
    dask_base = sys.modules.get("dask.base")
    return dask_base is not None and isinstance(data, dask_base.DaskMethodsMixin)
