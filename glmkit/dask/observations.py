"""`Observations` whose row labels and variables stay in their partitions."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from glmkit._typing import Floats, Ints
from glmkit.dask.columns import read_partitioned_table
from glmkit.dask.dataset import DesignPartition, PartitionedDataset, RowLabels, can_concatenate
from glmkit.dask.merging import (
    concatenate_designs,
    concatenate_labels,
    concatenate_tables,
    group_small_partitions,
)
from glmkit.dask.partitions import Partitions
from glmkit.dask.stateful_transforms import PartitionedSample
from glmkit.design.dataset import sum_tuples
from glmkit.design.matrix import assemble_model_matrix
from glmkit.errors import GlmkitError
from glmkit.formula import FormulaSpec
from glmkit.formula.expression import Variable, list_variables
from glmkit.formula.summaries import Sample
from glmkit.observations.encoding import DesignNames, IncompleteRows, build_metadata
from glmkit.observations.metadata import ModelMetadata
from glmkit.observations.observations import (
    ExcludedRows,
    FactorEvaluator,
    Observations,
    TableTask,
    bind_table,
    check_same_rows,
)
from glmkit.options import Options
from glmkit.tables import Column, Table, take


def collect_observations(
    partitions: Partitions[DesignPartition],
    names: DesignNames,
    options: Options,
    incomplete: IncompleteRows,
    excluded: ExcludedRows,
    data: object,
) -> PartitionedObservations:
    """Combine the encoded ``partitions`` of the Dask collection ``data``."""
    shapes, optional_summaries = zip(
        *partitions.map(lambda partition, _: (partition.shape, partition.summary))
    )
    summaries = [summary for summary in optional_summaries if summary]
    metadata = build_metadata(names, summaries, options, incomplete)
    can_merge = partitions.is_local and can_concatenate(shapes)
    if groups := group_small_partitions(shapes) if can_merge else None:
        partitions = partitions.merge(groups, concatenate_designs)
        shapes = tuple(partitions.map(lambda partition, _: partition.shape))
    dataset = PartitionedDataset(partitions, shapes, summaries[0].coding, metadata.family.predictor_count)
    return PartitionedObservations(
        metadata,
        dataset,
        source=(data, options.per_row.get("offset")),
        survey_design=summaries[0].survey_design,
        excluded_rows=excluded,
        source_groups=groups,
    )


@dataclass(frozen=True, eq=False)
class PartitionedObservations(Observations):
    is_pickled_with_rows: ClassVar[bool] = False

    dataset: PartitionedDataset
    source: tuple[object, object] | None = None  # the result of `get_lazy_input`
    source_groups: Sequence[Sequence[int]] | None = None  # the source's partitions in each of the dataset's

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "index"} | {"source": None}

    @cached_property
    def index(self) -> RowLabels:
        def get_labels(partition: DesignPartition, _: int) -> list[RowLabels]:
            labels, indices = partition.labels, partition.input_indices
            return [] if labels is None else [labels if indices is None else labels[indices]]

        return concatenate_labels(self.dataset.partitions.flat_map(get_labels))

    def get_lazy_input(self) -> tuple[object, object]:
        if self.source is None:
            raise GlmkitError("A copy of a fit on Dask does not hold its data. Pass the rows to predict.")
        return self.source

    def get_row_labels(self, row_indices: Ints) -> RowLabels:
        offsets = self.dataset.row_offsets
        bounds = row_indices.searchsorted(offsets)

        def select_labels(partition: DesignPartition, index: int) -> RowLabels:
            assert partition.labels is not None
            rows, indices = (
                row_indices[bounds[index] : bounds[index + 1]] - offsets[index],
                partition.input_indices,
            )
            return partition.labels[rows if indices is None else np.unique(indices[rows])]

        return concatenate_labels(
            self.dataset.partitions.map(select_labels, np.flatnonzero(np.diff(bounds)).tolist())
        )

    def map_table[Result](self, names: Collection[str], task: TableTask[Result]) -> list[Result]:
        metadata, offsets = self.metadata, self.dataset.row_offsets

        def run_on_partition(partition: DesignPartition, index: int) -> list[Result]:
            if partition.rows is None:
                return []
            chunk = partition.rows._replace(start=int(offsets[index]))
            return [task(chunk, _read_variables(partition, metadata, names))]

        return self.dataset.partitions.flat_map(run_on_partition)

    def sum_table[Sums: tuple[Any, ...]](self, names: Collection[str], task: TableTask[Sums]) -> Sums:
        if not names:
            return self.dataset.sum_chunks(lambda chunk: task(chunk, {}))
        metadata = self.metadata

        def sum_partition(partition: DesignPartition, _: int) -> Sums | None:
            if partition.rows is None:
                return None
            return sum_tuples(
                map(bind_table(task, _read_variables(partition, metadata, names)), partition.chunks)
            )

        return self.dataset.partitions.sum(sum_partition)

    def add_columns(self, data: object, names: Collection[str]) -> Observations:
        spec = self.metadata.spec
        assert spec is not None
        if not (missing_names := tuple(name for name in names if name not in spec.variables)):
            return self
        lazy_table = self.get_lazy_input()[0]
        for name in missing_names:
            if not name.isidentifier() and name not in getattr(lazy_table, "columns", ()):
                raise GlmkitError(
                    f"The data has no column {name!r}, and by= takes no expression on a Dask table. "
                    "Add it as a column before fitting."
                )
        table = read_partitioned_table(lazy_table, missing_names, {})
        encoders = table.encoders
        tables = table.partitions.transform(lambda source, _: source.encode_table(encoders), consume=True)
        if self.source_groups:
            tables = tables.merge(self.source_groups, concatenate_tables)

        def add_variables(partition: DesignPartition, source: Table) -> DesignPartition:
            if partition.rows is None or partition.labels is None:
                return partition
            check_same_rows(source.index, partition.labels, missing_names)
            added = {name: take(source[name], partition.input_indices) for name in missing_names}
            return replace(partition, variables={**partition.variables, **added})

        partitions = self.dataset.partitions.join(tables, add_variables)
        return replace(self, dataset=self.dataset.with_partitions(partitions))

    def collect_sample(self, names: Collection[str], task: TableTask[tuple[Column, Floats | None]]) -> Sample:
        return PartitionedSample(lambda reduce: self.map_table(names, lambda *rows: reduce(*task(*rows))))

    def replace_terms(
        self, spec: FormulaSpec, names: Collection[str], evaluate_factors: FactorEvaluator
    ) -> Observations:
        original, total_row_count = self.metadata, self.dataset.row_count
        names = {*names, *_list_offset_columns(spec)}

        def rebuild_design(partition: DesignPartition, _: int) -> DesignPartition:
            if partition.rows is None or partition.summary is None:
                return partition
            table, row_count = _read_variables(partition, original, names), len(partition.rows.y)
            terms = spec.layout.build_term_factors(evaluate_factors(table, row_count))
            block, coding = assemble_model_matrix(terms, row_count, layout_rows=total_row_count)
            return replace(
                partition,
                rows=partition.rows._replace(X=block),
                summary=partition.summary._replace(coding=coding),
                variables=select_stored_variables(spec, table, np.arange(row_count)),
            )

        partitions = self.dataset.partitions.transform(rebuild_design)
        shapes, summaries = zip(*partitions.map(lambda partition, _: (partition.shape, partition.summary)))
        summary = next(filter(None, summaries))
        # The summary's family is the original one, without any estimated parameter.
        metadata = replace(self.metadata, family=summary.family, **DesignNames.from_spec(spec)._asdict())
        dataset = PartitionedDataset(partitions, shapes, summary.coding, summary.family.predictor_count)
        return replace(self, metadata=metadata, dataset=dataset)


def _find_design_columns(spec: FormulaSpec) -> dict[str, int]:
    """Return the column index of each numeric variable that the design contains untransformed."""
    main_effects = [(spec.factors[t.factors[0]], t.columns) for t in spec.terms if len(t.factors) == 1]
    return {
        factor.variables[0]: columns.start
        for factor, columns in main_effects
        if isinstance(factor.expression, Variable) and factor.levels is None and factor.width == 1
    }


def _list_offset_columns(spec: FormulaSpec) -> list[str]:
    return [name for expression in spec.offsets.values() for name in list_variables(expression)]


def select_stored_variables(spec: FormulaSpec, table: Mapping[str, Column], rows: Ints) -> dict[str, Column]:
    """Copy ``rows`` of those variables in ``table`` that cannot be recovered from the design."""
    names = ({*spec.variables, *_list_offset_columns(spec)} & table.keys()) - _find_design_columns(
        spec
    ).keys()
    return {name: take(table[name], rows) for name in names}


def _read_variables(
    partition: DesignPartition, metadata: ModelMetadata, names: Collection[str]
) -> dict[str, Column]:
    assert partition.summary is not None and metadata.spec is not None
    columns = dict(partition.variables)
    if isinstance(metadata.offset, str) and partition.offset is not None:
        columns[metadata.offset] = partition.offset
    if indices := {name: j for name, j in _find_design_columns(metadata.spec).items() if name in names}:
        coding = partition.summary.coding
        is_selected = np.equal.outer(list(indices.values()), np.arange(coding.column_count))
        selectors = coding.expand_coefficients(is_selected.astype(float))
        values = np.hstack([chunk.X.multiply_coefficients(selectors) for chunk in partition.chunks])
        columns.update(zip(indices, values))
    return {name: columns[name] for name in names}
