"""The diagnosis of separation, in terms of the variables and their levels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from glmkit._typing import Floats, Ints
from glmkit.design.dataset import Chunk
from glmkit.objectives.likelihood import ConstraintIndices
from glmkit.observations.metadata import ModelMetadata
from glmkit.observations.observations import ContingencyTable, Observations
from glmkit.separation.detection import LimitingModel

_MAX_LISTED_ITEMS = 6


@dataclass(frozen=True)
class Separation:
    """Whether the maximum-likelihood estimate exists, and if not, why.

    Attributes
    ----------
    kind : {"none", "quasi-complete", "complete"}
    terms : tuple of str
        The terms with a coefficient that is not finite.
    coefficients : dict
        Those coefficients: +inf, -inf, or NaN where the data leave the sign open.
    levels : tuple of str
        The levels, and combinations of levels, in which an outcome never occurs.
    n_rows : int
        The number of observations in which the fit rules out an outcome.
    rows : pandas.Index
        Their labels. A saved model does not keep them.
    """

    kind: str = "none"
    terms: tuple[str, ...] = ()
    coefficients: dict[str, float] = field(default_factory=dict)
    levels: tuple[str, ...] = ()
    n_rows: int = 0
    nobs: int = 0
    rows: pd.Index[Any] = field(default_factory=lambda: pd.RangeIndex(0), compare=False)

    def __bool__(self) -> bool:
        return self.kind != "none"

    def __repr__(self) -> str:
        if not self:
            return "No separation: the maximum-likelihood estimate exists."
        where = f" ({_format_list(self.levels, '; ')})" if self.levels else ""
        limits = [
            f"{name} is {'undetermined' if np.isnan(v) else f'{v:+}'}"
            for name, v in self.coefficients.items()
        ]
        return (
            f"{self.kind.capitalize()} separation by {_format_list(self.terms)}: the fit is perfect for "
            f"{self.n_rows:,} of {self.nobs:,} rows{where}. The maximum-likelihood estimate is not finite: "
            f"{_format_list(limits)}."
        )


def diagnose_separation(
    observations: Observations, limiting_model: LimitingModel, signs: Floats
) -> Separation:
    """Describe a limit. ``signs`` are the coefficients' limits, as (m, columns)."""
    metadata, system, constraints = observations.metadata, limiting_model.system, limiting_model.separated
    separated = limiting_model.full_likelihood.locate_source_rows(constraints)
    constraint_count = metadata.family.constraint_count

    def count_remaining(chunk: Chunk) -> tuple[int]:
        exists = system.family.build_separation_constraints(chunk.y)[0].any(axis=1)
        is_separated = constraints.build_mask(chunk, system.family.constraint_count)
        return (int(np.count_nonzero(exists & ~is_separated)),)

    def read_separated_rows(chunk: Chunk) -> tuple[Ints, Floats]:
        rows = chunk.take(np.flatnonzero(separated.build_mask(chunk, constraint_count).any(axis=0)))
        return rows.y.astype(int), np.array([rows.observation_count])

    with np.errstate(all="ignore"):
        [remaining_count] = system.dataset.sum_chunks(count_remaining)
    responses, row_counts = map(np.concatenate, zip(*observations.dataset.map_chunks(read_separated_rows)))
    is_infinite = signs != 0
    names = np.array(metadata.column_names, dtype=object)
    prefixes = (
        [f"{level}: " for level in metadata.levels[1:]] if metadata.has_classes and metadata.levels else [""]
    )
    coefficients = {
        prefixes[k] + names[j]: float(signs[k, j] * np.inf) for k, j in zip(*np.nonzero(is_infinite))
    }
    terms = [name for name, columns in metadata.terms.items() if is_infinite[:, columns].any()]
    terms = [name for name in terms if metadata.terms[name].start != metadata.intercept] or terms
    return Separation(
        "quasi-complete" if remaining_count else "complete",
        tuple(terms),
        coefficients,
        tuple(_describe_levels(observations, separated, responses, terms)),
        int(row_counts.sum()),
        metadata.nobs,
        observations.get_row_labels(np.unique(separated.rows)),
    )


def _describe_levels(
    observations: Observations, constraints: ConstraintIndices, responses: Ints, terms: list[str]
) -> Iterator[str]:
    """Describe the cells in which every row is separated in the same way, the simplest terms first."""
    metadata, (rows, offsets) = observations.metadata, constraints
    row_indices, row_positions = np.unique(rows, return_inverse=True)
    tables = tabulate_terms(observations, terms, row_indices)
    if not tables:
        return
    outcomes = offsets if metadata.has_classes else responses[row_positions]
    for outcome in np.unique(outcomes):
        separated = row_positions[outcomes == outcome]
        is_unexplained = np.ones(len(separated), bool)
        for factors, table in tables:
            cells, sizes = table.row_cells[separated], table.sizes
            is_full = (np.bincount(cells, minlength=len(sizes)) == sizes)[cells]
            for cell in np.unique(cells[is_full & is_unexplained]):
                description = describe_cell(factors, table, int(cell))
                yield f"{_describe_outcome(metadata, int(outcome))} where {description}"
            is_unexplained &= ~is_full


def tabulate_terms(
    observations: Observations, terms: Sequence[str], row_indices: Ints
) -> list[tuple[tuple[str, ...], ContingencyTable]]:
    """Cross-tabulate the factors of each term that has only discrete ones, and locate these rows."""
    spec = observations.metadata.spec
    factor_sets = [term.factors for term in spec.terms if term.name in terms and term.factors] if spec else []
    return [
        (factors, table)
        for factors in factor_sets
        if (table := observations.tabulate_factors(factors, row_indices))
    ]


def describe_cell(factors: Sequence[str], table: ContingencyTable, cell: int) -> str:
    codes = np.unravel_index(cell, [len(levels) for levels in table.levels])
    return " and ".join(f"{name} = {levels[k]}" for name, levels, k in zip(factors, table.levels, codes))


def _describe_outcome(metadata: ModelMetadata, outcome: int) -> str:
    if metadata.has_classes and metadata.levels:
        return f"{metadata.response_name} is never {metadata.levels[outcome]}"
    if metadata.levels:
        return f"{metadata.response_name} is always {metadata.levels[outcome]}"
    return "there are no failures" if outcome else "there are no events"


def _format_list(items: Sequence[str], separator: str = ", ") -> str:
    more = f" and {len(items) - _MAX_LISTED_ITEMS} more" if len(items) > _MAX_LISTED_ITEMS + 1 else ""
    return separator.join(items[:_MAX_LISTED_ITEMS] if more else items) + more
