"""Select the rows to fit, and attribute each incomplete row to the columns that it lacks."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from glmkit._typing import Bools, Floats
from glmkit.errors import GlmkitError
from glmkit.formula.expression import Expression, Variable, list_variables
from glmkit.formula.rows import RowSummary, as_numbers, classify_missing_rows, combine_masks
from glmkit.tables import Column, Table, find_missing_mask


class SelectionResult(NamedTuple):
    """The outcome of selecting the rows of one table or partition."""

    mask: Bools | None  # None selects all rows
    subset_count: int
    incomplete_count: int
    selected_count: int
    missing_rows: dict[str, RowSummary]  # by the source of the missing value: a column, term or option
    unassigned_rows: dict[str, RowSummary]  # by term: complete rows to which `cut` or `factor` gives no level


def select_formula_rows(
    expressions: Mapping[str, Expression],
    values: Mapping[str, Column],
    table: Table,
    options: Mapping[str, Column],
    option_names: Mapping[str, str],
    subset: Bools | None,
    counts: Floats | None,
) -> SelectionResult:
    """Select the complete rows of `subset` that have nonzero weight.

    `values` are those of the `expressions` in every row of `table`, `option_names` come from
    `name_option_sources`, and `counts` from `compute_row_frequencies`.
    """
    if subset is not None:  # rows outside the subset cause no warning about their values
        counts = subset * (1.0 if counts is None else counts)
    sources = [(option_names[key], find_missing_mask(column)) for key, column in options.items()]
    unassigned_rows = {}
    for name, expression in expressions.items():
        missing, unassigned = classify_missing_rows(expression, values[name], table, counts)
        if missing is not None:
            sources += _attribute_missing_rows(name, expression, missing, table)
        if unassigned is not None:
            unassigned_rows[name] = unassigned
    masks: dict[str, Bools | None] = dict.fromkeys([*table.columns, *expressions, *option_names.values()])
    for name, mask in sources:
        masks[name] = combine_masks([masks[name], mask if mask is None or subset is None else mask & subset])
    selected, incomplete_count = select_rows_to_fit(masks.values(), options, subset)
    return SelectionResult(
        selected,
        len(table) if subset is None else int(np.count_nonzero(subset)),
        incomplete_count,
        len(table) if selected is None else int(np.count_nonzero(selected)),
        {
            name: RowSummary.from_mask(mask, None, table)
            for name, mask in masks.items()
            if mask is not None and mask.any()
        },
        unassigned_rows,
    )


def _attribute_missing_rows(
    name: str, expression: Expression, missing: Bools, table: Table
) -> list[tuple[str, Bools]]:
    """Attribute the `missing` rows of the term `name` to its columns, or to it if those are complete."""
    if isinstance(expression, Variable):
        return [(expression.name, missing)]
    inputs = {column: find_missing_mask(table[column]) for column in list_variables(expression)}
    explained = combine_masks(inputs.values())
    sources = [(column, mask & missing) for column, mask in inputs.items() if mask is not None]
    return [*sources, (name, missing if explained is None else missing & ~explained)]


def name_option_sources(options: Mapping[str, object]) -> dict[str, str]:
    """Map each per-row option to the column that it names, or to its own key if it was passed as values."""
    return {key: value if isinstance(value, str) else key for key, value in options.items()}


def compute_row_frequencies(freq_weights: Column | None) -> Floats | None:
    """Return each row's count in fitted transforms. Invalid `freq_weights` are rejected later."""
    if freq_weights is None:
        return None
    counts = as_numbers("freq_weights", freq_weights)
    return np.where(np.isfinite(counts) & (counts > 0), counts, 0.0)


def select_rows_to_fit(
    missing_masks: Iterable[Bools | None], row_options: Mapping[str, Column], subset: Bools | None = None
) -> tuple[Bools | None, int]:
    """Return the mask of the rows to fit (None for all), and the number of incomplete rows in `subset`."""
    incomplete = combine_masks(missing_masks)
    if incomplete is not None and subset is not None:
        incomplete = incomplete & subset
    incomplete_count = 0 if incomplete is None else int(np.count_nonzero(incomplete))
    weights = [
        as_numbers(name, row_options[name]) for name in ("weights", "freq_weights") if name in row_options
    ]
    excluded = combine_masks(
        [incomplete, None if subset is None else ~subset, *[column == 0 for column in weights]]
    )
    return None if excluded is None or not excluded.any() else ~excluded, incomplete_count


def check_rows(
    missing_summaries: Mapping[str, RowSummary],
    missing: str,
    input_row_count: int,
    incomplete_count: int,
    row_count: int,
) -> None:
    """Raise if no row can be fitted, or if a row is incomplete and `missing` is "raise"."""
    if missing_summaries and missing == "raise":
        name, (count, first_row) = next(iter(missing_summaries.items()))
        raise GlmkitError(
            f"{name} is missing in {count} of the rows, first in {first_row}. Fill them in, or use "
            "missing='drop'."
        )
    if incomplete_count == input_row_count:
        most_missing = sorted(missing_summaries, key=lambda name: -missing_summaries[name].row_count)[:5]
        counts = ", ".join(f"{name} in {missing_summaries[name].row_count}" for name in most_missing)
        raise GlmkitError(
            f"There are no complete rows among the {input_row_count}. Values are missing for {counts}. "
            "Leave out or fill in the variables with the most missing values."
        )
    if not row_count:
        raise GlmkitError("Every complete row has weight zero, so there is nothing to fit.")
