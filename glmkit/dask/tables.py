"""Apply a formula to a Dask table. The source is read once; later passes use the persisted columns."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from glmkit._typing import Bools
from glmkit.dask.columns import read_partitioned_table
from glmkit.dask.dataset import DesignPartition
from glmkit.dask.encoding import PartitionEncoder, PartitionSummary, summarize_partition
from glmkit.dask.levels import (
    ColumnEncoder,
    ColumnSummary,
    check_level_count,
    merge_summaries,
    summarize_column,
)
from glmkit.dask.observations import collect_observations, select_stored_variables
from glmkit.dask.partitions import report_partition_index
from glmkit.dask.sources import DaskCollection, get_column_names
from glmkit.dask.stateful_transforms import PartitionedTransformFitter, TablePartition
from glmkit.design.matrix import assemble_model_matrix
from glmkit.errors import GlmkitError
from glmkit.families import Family
from glmkit.formula import FormulaSpec
from glmkit.formula.expression import Expression, list_variables
from glmkit.formula.frame import check_arguments, prepare_formula
from glmkit.formula.rows import (
    RowSummary,
    check_finite,
    classify_missing_rows,
    sum_offsets,
    warn_unassigned_rows,
)
from glmkit.formula.selection import SelectionResult, check_rows, name_option_sources, select_formula_rows
from glmkit.formula.spec import evaluate_on_table
from glmkit.formula.spec_builder import build_spec, count_observations
from glmkit.formula.stateful_transforms import find_referenced_columns
from glmkit.formula.subset import convert_subset_mask, parse_subset
from glmkit.observations.encoding import DesignNames, IncompleteRows, RowEncoder, SelectedRows
from glmkit.observations.observations import ExcludedRows, Observations
from glmkit.options import Options
from glmkit.tables import Column, Table, take


def ingest_dask_table(
    formula: str,
    data: DaskCollection,
    options: Options,
    scope: Mapping[str, object] | None,
    max_columns: int | None,
) -> Observations:
    """Apply the steps of `ingest_table` to each partition of ``data``."""
    check_arguments(formula, options.missing)
    family, names, row_columns = options.resolve_family(), get_column_names(data), options.row_columns
    plan, nodes, needed = prepare_formula(
        formula, names, tuple(v for v in row_columns.values() if isinstance(v, str))
    )
    if plan.grouping:
        raise GlmkitError(
            f"{plan.grouping.name} is not supported on a Dask table, whose partitions can split a group. "
            "Load the model's columns into memory with data[columns].compute()."
        )
    condition_node = None
    if isinstance(condition := row_columns.get("subset"), str):
        del row_columns["subset"]
        condition_node = parse_subset(condition, names)
        needed = tuple(dict.fromkeys([*needed, *find_referenced_columns(condition_node, set(names))]))

    table = read_partitioned_table(data, needed, row_columns)
    fitter = PartitionedTransformFitter(table, names, scope)
    subset = (
        None if condition_node is None else fitter.fit_variable(f"subset={condition!r}", condition_node)[0]
    )
    expressions = {name: fitter.fit_variable(name, node)[0] for name, node in nodes.items()}
    option_names = name_option_sources(row_columns)
    evaluator = _FormulaEvaluator(
        table.encoders, expressions, option_names, subset, plan.response_name, bool(options.survey)
    )
    summaries = table.partitions.map(
        partial(evaluator.summarize_rows, family, table.partitions.partition_count)
    )
    present = [summary for summary in summaries if summary]
    incomplete, row_count = _check_row_counts(
        present, [*needed, *expressions, *option_names.values()], options.missing
    )

    encoders = {
        name: merge_summaries(name, [s.values[name] if s else None for s in summaries])
        for name in expressions
    }
    examples = {name: encoder.example_column for name, encoder in encoders.items()}
    variables = {
        name: merge_summaries(name, [s.variables[name] for s in present]).example_column
        for name in present[0].variables
    }
    example_table = Table(variables, pd.RangeIndex(0), table.metadata)
    observation_count = sum(summary.observation_count for summary in present)
    spec = build_spec(
        formula, plan, expressions, examples, example_table, None, max_columns, observation_count
    )
    encoder = PartitionEncoder.from_summaries(
        RowEncoder.from_spec(spec, options),
        options.survey,
        [s.encoding if s else None for s in summaries],
        table.partitions,
        evaluator.read_rows,
    )
    build_design = partial(evaluator.build_design, spec, encoders, encoder, row_count)
    partitions = table.partitions.transform(build_design, consume=True)
    excluded = ExcludedRows.from_counts(summary.row_counts for summary in present)
    return collect_observations(partitions, DesignNames.from_spec(spec), options, incomplete, excluded, data)


class _RowSummary(NamedTuple):
    """The row counts of a partition, and the levels in its selected rows."""

    row_counts: tuple[int, int, int, int]  # input, in the subset, incomplete and selected
    observation_count: float
    missing_rows: dict[str, RowSummary]
    unassigned_rows: dict[str, RowSummary]  # complete rows to which `cut` or `factor` assigns no level
    values: dict[str, ColumnSummary | None]
    variables: dict[str, ColumnSummary | None]
    encoding: PartitionSummary


def _check_row_counts(
    summaries: Sequence[_RowSummary], names: list[str], missing: str
) -> tuple[IncompleteRows, int]:
    """Apply the ``missing`` policy to all partitions. Return the incomplete rows and the selected count."""
    input_count, subset_count, incomplete_count, row_count = map(sum, zip(*(s.row_counts for s in summaries)))
    if not subset_count:
        raise GlmkitError(f"subset selects none of the {input_count:,} rows. Check its condition.")
    for name, rows in _merge_row_reports(names, [s.unassigned_rows for s in summaries]).items():
        warn_unassigned_rows(name, rows)
    missing_reports = _merge_row_reports(names, [s.missing_rows for s in summaries])
    check_rows(missing_reports, missing, subset_count, incomplete_count, row_count)
    missing_counts = tuple((name, report.row_count) for name, report in missing_reports.items())
    return IncompleteRows(incomplete_count, missing_counts), row_count


def _merge_row_reports(
    names: Iterable[str], partitions: Sequence[Mapping[str, RowSummary]]
) -> dict[str, RowSummary]:
    return {
        name: RowSummary(sum(report.row_count for report in reports), reports[0].first)
        for name in names
        if (reports := [partition[name] for partition in partitions if name in partition])
    }


class _EvaluatedPartition(NamedTuple):
    table: Table
    values: dict[str, Column]
    selection: SelectionResult


class _FormulaEvaluator(NamedTuple):
    """Evaluates a formula's fitted expressions on one partition."""

    encoders: dict[str, ColumnEncoder]
    expressions: dict[str, Expression]
    option_names: dict[str, str]
    subset: Expression | None
    response_name: str
    is_survey: bool

    def _evaluate_partition(self, partition: TablePartition) -> _EvaluatedPartition:
        table, counts, subset = partition.encode_table(self.encoders), partition.counts, partition.subset
        if self.subset is not None:
            condition = evaluate_on_table("subset", self.subset, table)
            subset, is_missing = (
                convert_subset_mask(condition),
                classify_missing_rows(self.subset, condition, table, None)[0],
            )
            subset = subset if is_missing is None else subset & ~is_missing
        values = {
            name: evaluate_on_table(name, expression, table) for name, expression in self.expressions.items()
        }
        selection = select_formula_rows(
            self.expressions, values, table, partition.options, self.option_names, subset, counts
        )
        return _EvaluatedPartition(table, values, selection)

    def read_rows(self, partition: TablePartition) -> tuple[Mapping[str, Column], Bools | None]:
        """Implement `RowReader`. Only a survey needs the mask, which costs an evaluation of the formula."""
        needs_mask = self.is_survey and len(partition.table)
        return partition.options, self._evaluate_partition(partition).selection.mask if needs_mask else None

    @report_partition_index()
    def summarize_rows(
        self, family: Family, partition_count: int, partition: TablePartition, _: int
    ) -> _RowSummary | None:
        if not len(partition.table):
            return None
        table, values, selection = self._evaluate_partition(partition)
        selected = selection.mask
        variables = {name for expression in self.expressions.values() for name in list_variables(expression)}
        response = take(values[self.response_name], selected)
        options = {key: take(column, selected) for key, column in partition.options.items()}
        return _RowSummary(
            (len(table), selection.subset_count, selection.incomplete_count, selection.selected_count),
            count_observations(response, options) if selection.selected_count else 0,
            selection.missing_rows,
            selection.unassigned_rows,
            {
                name: check_level_count(name, summarize_column(column, selected), partition_count)
                for name, column in values.items()
            },
            {name: summarize_column(table[name], selected) for name in variables},
            summarize_partition(
                family,
                self.is_survey,
                self.response_name,
                response,
                partition.options,
                selected,
                partition_count,
            ),
        )

    @report_partition_index()
    def build_design(
        self,
        spec: FormulaSpec,
        value_encoders: Mapping[str, ColumnEncoder],
        encoder: PartitionEncoder,
        total_row_count: int,
        partition: TablePartition,
        _: int,
    ) -> DesignPartition:
        if not len(partition.table):
            return DesignPartition()
        table, values, selection = self._evaluate_partition(partition)
        if not selection.selected_count:
            return DesignPartition()
        selected = selection.mask
        values = {name: value_encoders[name].encode_column(take(v, selected)) for name, v in values.items()}
        options = {key: take(column, selected) for key, column in partition.options.items()}
        for name, column in values.items():
            check_finite(name, self.expressions[name], column, table, selected)
        for key, column in options.items():
            check_finite(key, None, column, table, selected)
        matrix = assemble_model_matrix(
            spec.layout.build_term_factors(values), selection.selected_count, layout_rows=total_row_count
        )
        rows = SelectedRows(
            matrix, values[spec.response_name], options, sum_offsets(spec.offsets, values), selected
        )
        design = encoder.encode_partition(rows, table.index)
        if design.rows is None:
            return design
        indices = np.arange(len(table)) if design.input_indices is None else design.input_indices
        variables, offset = (
            select_stored_variables(spec, table.columns, indices),
            partition.options.get("offset"),
        )
        return replace(
            design, variables=variables, offset=None if offset is None else np.asarray(offset)[indices]
        )
