"""The descriptive table of a paper ("Table 1"): the distribution of each variable, by group."""

import math
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from glmkit._typing import Floats, Ints
from glmkit.effects.settings import to_list, validate_mapping
from glmkit.errors import GlmkitError
from glmkit.formula.derived_columns import add_derived_columns
from glmkit.formula.subset import read_subset
from glmkit.observations.observations import is_distributed
from glmkit.report.descriptive_statistics import (
    ContinuousSummary,
    average_pairwise,
    compute_categorical_smd,
    compute_continuous_smd,
    summarize_categorical,
    summarize_continuous,
)
from glmkit.report.display_options import Footnotes, select_footnotes
from glmkit.report.format import check_digits, format_count, format_number
from glmkit.report.labels import Labeler, LevelLabels
from glmkit.report.level_order import sort_levels
from glmkit.report.publication_table import PublicationTable
from glmkit.report.render import Row, Span
from glmkit.tables import Column, Labels, Source, Table, as_labels, open_table, read_row_option
from glmkit.tables.row_options import flatten_row_options
from glmkit.tables.survey import Survey, check_survey

_MAX_GROUPS, _MAX_LEVELS = 30, 300
_UNDEFINED = "—"
_FRAME_COLUMNS = [
    "variable",
    "level",
    "group",
    "n",
    "missing",
    "percent",
    "mean",
    "sd",
    "median",
    "q1",
    "q3",
    "smd",
]

type Selection = bool | str | Iterable[str]


class _Group(NamedTuple):
    """The rows behind one column of the table."""

    level: Hashable
    heading: str
    row_indices: Ints
    weights: Floats | None


def table_one(
    data: object,
    variables: str | Iterable[str] | None = None,
    by: str | None = None,
    *,
    weights: str | ArrayLike | None = None,
    survey: Survey | None = None,
    subset: object = None,
    categorical: Selection = False,
    median: Selection = False,
    single_row: Selection = False,
    overall: bool = True,
    smd: bool = True,
    labels: Mapping[str, str] | None = None,
    levels: LevelLabels | None = None,
    digits: int | None = None,
    title: str = "",
    footnotes: Footnotes = True,
) -> PublicationTable:
    """Describe a sample: counts and percentages, means or medians, missing counts and group differences.

    Parameters
    ----------
    data : table
        A pandas, Polars or Arrow table, or a dict of columns.
    variables : str or list of str, optional
        The columns to describe, in order. By default, all but `by` and those of `weights` or `survey`.
    by : str, optional
        The column whose levels become the table's columns. Rows where it is missing are excluded. Here and
        in `variables`, an expression such as ``"age >= 65"`` can replace a column.
    weights : str, Series or array, optional
        Survey weights. Counts stay unweighted, and all other statistics are weighted. Rows whose weight
        is zero or missing are excluded.
    survey : Survey, optional
        A sampling design, in place of `weights`. Only its weights matter, as there are no standard errors.
    subset : str, Series or array, optional
        The rows to describe, as in `glm`.
    categorical : bool, str or list of str
        Numeric columns to count by level; True selects all. Columns with only 0 and 1, and the keys of
        `levels`, are always categorical.
    median : bool, str or list of str
        Continuous variables to show as median and quartiles in place of mean and SD; True selects all.
    single_row : bool, str or list of str
        Two-level variables to show by their second level only; True selects all.
    overall, smd : bool
        With `by`, whether to show the column of all groups together, and the standardized differences.
    labels, levels, title, footnotes
        As in `Fit.table`.
    digits : int, optional
        Decimals of the continuous statistics. By default, chosen from each variable's spread.

    Returns
    -------
    PublicationTable
        ``to_frame()`` has one row for each variable, level and group: ``variable``, ``level``, ``group``,
        ``n``, ``missing``, ``percent``, ``mean``, ``sd``, ``median``, ``q1``, ``q3`` and ``smd``.
    """
    if digits is not None:
        check_digits(digits, "digits")
    if by is not None and not isinstance(by, str):
        raise GlmkitError(f"by must be the name of one column, not {type(by).__name__}.")
    if is_distributed(data):
        raise GlmkitError("table_one needs data in memory, not a Dask table. Pass data[columns].compute().")
    source = open_table(data)
    if survey is not None and weights is not None:
        raise GlmkitError("survey= has its own weights. Pass either it or weights=.")
    row_options = {"weights": weights} if survey is None else check_survey(survey).row_options
    if variables is None:
        reserved_names = {by, *(v for v in flatten_row_options(row_options).values() if isinstance(v, str))}
        variables = [name for name in source.names if name not in reserved_names]
    requested_names = to_list(variables)
    if not (names := list(dict.fromkeys(map(str, requested_names)))):
        raise GlmkitError("variables is empty. Name at least one column to describe.")
    source = add_derived_columns(source, [*names, *to_list(by)])
    table, row_weights, notes = _read_rows(source, names, by, row_options.get("weights"), subset)

    labels = _drop_unused_keys(validate_mapping(labels, "labels", "{'age': 'Age'}"), source, table)
    levels = _drop_unused_keys(
        validate_mapping(levels, "levels", "{'smoke': {0: 'No', 1: 'Yes'}}"), source, table
    )
    categorical_names = {*_select_names(categorical, names, "categorical", "variables"), *levels, by}
    columns = {name: _convert_column(name, table[name], name in categorical_names) for name in table.columns}
    labeler = Labeler([Table(columns, table.index, table.metadata)], labels, levels)
    level_counts = {name: len(column.levels) for name in names if isinstance(column := columns[name], Labels)}
    continuous_names = [name for name in names if name not in level_counts]
    binary_names = [name for name, level_count in level_counts.items() if level_count == 2]
    median_names = _select_names(median, continuous_names, "median", "continuous variables")
    single_row_names = _select_names(single_row, binary_names, "single_row", "two-level variables")

    groups = [] if by is None else _split_groups(by, as_labels(columns[by]), row_weights, labeler)
    total = (
        [_Group("Overall", "Overall", np.arange(len(table)), row_weights)] if overall or not groups else []
    )
    builder = _TableBuilder([*total, *groups], len(groups) if smd else 0, labeler)
    for name in names:
        if isinstance(column := columns[name], Labels):
            builder.add_categorical(name, column, name in single_row_names)
        else:
            builder.add_continuous(name, column, name in median_names, digits)

    header = ["Characteristic", *(group.heading for group in builder.groups), *["SMD"] * builder.has_smd]
    start = 1 + len(total)
    spans = [] if by is None else [Span(labeler.get_variable_label(by), start, start + len(groups))]
    notes = select_footnotes([*builder.generate_notes(), *notes], footnotes)
    return PublicationTable(header, builder.rows, title, spans, (), notes, builder.build_frame())


class _TableBuilder:
    """Accumulates formatted rows and unrounded records. The last `compared_count` groups enter the SMD."""

    def __init__(self, groups: Sequence[_Group], compared_count: int, labeler: Labeler) -> None:
        self.groups, self.labeler, self.compared_count = groups, labeler, compared_count
        self.has_smd, self.compared = compared_count > 1, slice(len(groups) - compared_count, None)
        self.rows = [Row(["N", *(format_count(len(group.row_indices)) for group in groups)], "group")]
        self._records: list[dict[str, object]] = []
        self._abbreviations: dict[str, str] = {}
        self._has_missing_levels = False
        if total_weights := [group.weights.sum() for group in groups if group.weights is not None]:
            self.rows.append(Row(["Weighted N", *map(format_count, total_weights)], "group"))

    def add_continuous(self, name: str, values: Floats, use_median: bool, digits: int | None) -> None:
        summaries = [summarize_continuous(values[group.row_indices], group.weights) for group in self.groups]
        smd = average_pairwise(compute_continuous_smd, summaries[self.compared])
        digits = _choose_digits(summaries, use_median) if digits is None else digits
        cells = [_format_continuous(summary, use_median, digits) for summary in summaries]
        self._add_heading(name, "median (Q1, Q3)" if use_median else "mean (SD)", cells, smd)
        self._add_missing_row([summary.missing for summary in summaries])
        self._abbreviations |= {"Q1 and Q3": "quartiles"} if use_median else {"SD": "standard deviation"}
        self._records += [
            {"variable": name, "level": None, "group": group.level, "smd": smd, **summary._asdict()}
            for group, summary in zip(self.groups, summaries)
        ]

    def add_categorical(self, name: str, column: Labels, is_single_row: bool) -> None:
        summaries = [
            summarize_categorical(Labels(column.codes[group.row_indices], column.levels), group.weights)
            for group in self.groups
        ]
        smd = average_pairwise(compute_categorical_smd, summaries[self.compared])
        level_rows = []
        for level in sort_levels(column.levels):
            code, cells = column.levels.index(level), []
            for group, summary in zip(self.groups, summaries):
                count, percent = int(summary.level_counts[code]), 100 * summary.proportions[code]
                cells.append(f"{count:,} ({_format_statistic(percent, 1)})")
                key = {"variable": name, "level": level, "group": group.level}
                self._records.append(
                    {**key, "n": count, "missing": summary.missing, "percent": percent, "smd": smd}
                )
            level_rows.append((self.labeler.get_level_label(name, level), cells))
        if is_single_row:
            level_label, cells = level_rows[1]
            self._add_heading(name, "n (%)", cells, smd, f" = {level_label}")
        else:
            self._add_heading(name, "n (%)", [""] * len(self.groups), smd)
            self.rows += [Row([level_label, *cells], "indented") for level_label, cells in level_rows]
        self._add_missing_row([summary.missing for summary in summaries])
        self._has_missing_levels |= any(summary.missing for summary in summaries)

    def generate_notes(self) -> Iterator[str]:
        abbreviations = dict(self._abbreviations)
        if self.has_smd:
            averaged = ", averaged over all pairs of groups" * (self.compared_count > 2)
            abbreviations["SMD"] = f"absolute standardized mean difference{averaged}"
        if abbreviations:
            yield "; ".join(f"{short}, {meaning}" for short, meaning in abbreviations.items()) + "."
        if self._has_missing_levels:
            yield "Percentages exclude missing values."
        if self.groups[0].weights is not None:
            yield "Counts (N, n, Missing) are unweighted; all other statistics are weighted."

    def build_frame(self) -> pd.DataFrame:
        # Levels keep their types: inference would convert integers mixed with None to floats.
        frame = pd.DataFrame(self._records, columns=_FRAME_COLUMNS, dtype=object)
        dtypes = dict.fromkeys(_FRAME_COLUMNS[5:], "float64") | {
            "variable": "str",
            "n": "int64",
            "missing": "int64",
        }
        return frame.astype(dtypes)

    def _add_heading(self, name: str, statistic: str, cells: list[str], smd: float, suffix: str = "") -> None:
        label = f"{self.labeler.get_variable_label(name)}{suffix}, {statistic}"
        self.rows.append(Row([label, *cells, *[_format_statistic(smd, 2)] * self.has_smd], "group"))

    def _add_missing_row(self, missing_counts: list[int]) -> None:
        if any(missing_counts):
            self.rows.append(Row(["Missing, n", *map(format_count, missing_counts)], "indented"))


def _read_rows(
    source: Source, names: list[str], by: str | None, weights: object, subset: object
) -> tuple[Table, Floats | None, list[str]]:
    """Return the included rows, their weights, and a note for each reason for which rows were excluded."""
    table = source.read(dict.fromkeys(names if by is None else [*names, by]))
    exclusion_masks, row_weights = {}, None
    if by is not None:
        exclusion_masks[f"a missing value of {by}"] = as_labels(table[by]).codes < 0
    if weights is not None:
        column = read_row_option(weights, "weights", source, source.index, source.row_count)
        if isinstance(column, Labels) or (column < 0).any() or np.isinf(column).any():
            raise GlmkitError("weights must be finite, non-negative numbers.")
        row_weights = column
        exclusion_masks["a zero or missing weight"] = ~(column > 0)
    is_included, notes = np.ones(len(table), bool), []
    if subset is not None:
        is_included &= read_subset(subset, source, None, None)
        notes += [f"Rows with {subset}."] * isinstance(subset, str)
    for reason, mask in exclusion_masks.items():
        if excluded_count := int((mask & is_included).sum()):
            notes.append(f"{excluded_count:,} row{'s' * (excluded_count != 1)} excluded for {reason}.")
        is_included &= ~mask
    if not is_included.any():
        raise GlmkitError(" ".join(["data has no rows to describe.", *notes]))
    return table.take(is_included), None if row_weights is None else row_weights[is_included], notes


def _drop_unused_keys[Value](mapping: Mapping[str, Value], source: Source, table: Table) -> dict[str, Value]:
    """Ignore columns of the data that are not displayed, so that tables can share one dict of labels."""
    return {name: value for name, value in mapping.items() if name in table or name not in source.names}


def _select_names(
    selection: Selection, eligible_names: list[str], option: str, description: str
) -> list[str]:
    if isinstance(selection, bool):
        return eligible_names if selection else []
    selected_names = list(to_list(selection))
    for name in selected_names:
        if name not in eligible_names:
            raise GlmkitError(
                f"{option} names {name!r}, which is not among the table's {description}: "
                f"{', '.join(eligible_names) or 'none'}."
            )
    return selected_names


def _convert_column(name: str, column: Column, is_categorical: bool) -> Column:
    """Return `column` as labels if it is categorical or a 0/1 indicator, and validate it."""
    if not isinstance(column, Labels) and not is_categorical:
        observed_values = column[~np.isnan(column)]
        if np.isinf(observed_values).any():
            raise GlmkitError(f"{name} has infinite values. Replace them, or set them to NaN.")
        if not len(observed_values) or not np.isin(observed_values, (0, 1)).all():
            return column
        return Labels(np.nan_to_num(column, nan=-1).astype(np.int8), (0, 1))
    column = as_labels(column)
    if len(column.levels) > _MAX_LEVELS:
        raise GlmkitError(
            f"{name} has {len(column.levels):,} levels, and the limit is {_MAX_LEVELS}. "
            "Merge its levels, or omit it."
        )
    return column


def _split_groups(by: str, column: Labels, weights: Floats | None, labeler: Labeler) -> list[_Group]:
    if len(column.levels) > _MAX_GROUPS:
        raise GlmkitError(
            f"by={by!r} has {len(column.levels)} levels, and the limit is {_MAX_GROUPS}. Merge them."
        )
    groups = []
    for level in sort_levels(column.levels):
        row_indices = np.flatnonzero(column.codes == column.levels.index(level))
        group_weights = None if weights is None else weights[row_indices]
        groups.append(_Group(level, labeler.get_level_label(by, level), row_indices, group_weights))
    return groups


def _choose_digits(summaries: Sequence[ContinuousSummary], use_median: bool) -> int | None:
    """Return decimals that give the spread at least two significant digits; None if it is tiny or zero."""
    spreads = [(summary.q3 - summary.q1) * use_median or summary.sd for summary in summaries]
    spread = max((spread for spread in spreads if spread > 0), default=0.0)
    if spread < 1e-5:
        return None
    return 0 if spread >= 100 else max(1 - math.floor(math.log10(spread)), 1)


def _format_continuous(summary: ContinuousSummary, use_median: bool, digits: int | None) -> str:
    if summary.n == 0:
        return _UNDEFINED
    values = (summary.median, summary.q1, summary.q3) if use_median else (summary.mean, summary.sd)
    center, *spread = (_format_statistic(value, digits) for value in values)
    return f"{center} ({', '.join(spread)})"


def _format_statistic(value: float, digits: int | None) -> str:
    return _UNDEFINED if math.isnan(value) else format_number(value, digits)
