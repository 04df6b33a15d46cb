"""Predictions of conditional logistic regression, which compare the rows of a set."""

import numpy as np

from glmkit._typing import Bools, Floats, Ints
from glmkit.design.dataset import Chunk, Dataset, InMemoryDataset
from glmkit.design.matrix import Coding, ModelMatrix
from glmkit.errors import GlmkitError, SeparationWarning, warn
from glmkit.formula.expression import list_variables
from glmkit.model.base_fit import BaseFit
from glmkit.model.matched_sets import compute_case_probabilities, compute_fitted_probabilities
from glmkit.model.model import Model
from glmkit.objectives.conditional.sets import Members, build_matched_dataset
from glmkit.separation.recession import Directions, RecessionCone
from glmkit.tables import Labels, Source, as_labels, find_missing_mask
from glmkit.tables.columns import find_level_indices

LINK_REMEDY = "Use scale='link' for each row's log odds, up to a constant for its set."


def predict_fitted_rows(fit: BaseFit, row_count: int) -> Floats:
    """Return each input row's probability of being a case, given its set's cases; NaN if it is unused."""
    indices, values = fit.observations.input_indices, np.full(row_count, np.nan)
    values[slice(None) if indices is None else indices] = compute_fitted_probabilities(fit.estimate)[1]
    return values


def predict_new_sets(
    fit: BaseFit, source: Source, matrix: ModelMatrix, offset: Floats | None, complete: Bools | None
) -> Floats:
    """Do the same for the sets of ``source``, whose ``complete`` rows have ``matrix`` and ``offset``."""
    model, spec, matched_sets = fit.model, fit.model.metadata.spec, fit.matched_sets
    assert spec and spec.grouping and matched_sets
    if missing_columns := [name for name in spec.grouping.variables if name not in source.names]:
        raise GlmkitError(
            f"A conditional model predicts which rows of a set are its cases, so the new rows need the "
            f"column {missing_columns[0]!r} of {spec.grouping.name}. {LINK_REMEDY}"
        )
    if matched_sets.has_row_weights:
        raise GlmkitError(
            "The model was fitted with freq_weights= or weights=, so the sizes of new sets are unknown. Call "
            f"predict() without data, or fit cbind(cases, controls). {LINK_REMEDY}"
        )
    indices = np.arange(source.row_count) if complete is None else np.flatnonzero(complete)
    groups = spec.evaluate_groups(source).codes[indices]
    y, totals = _read_outcomes(fit, source, groups, indices)
    used = np.flatnonzero((groups >= 0) & (totals > 0))
    rows = Chunk(matrix.block, y, totals, offset, groups=groups).take(used)
    values = np.full(source.row_count, np.nan)
    values[indices[used]] = _compute_probabilities(model, rows, matrix.coding)
    return values


def find_incomparable_rows(
    model: Model, source: Source, matrix: ModelMatrix, complete: Bools | None
) -> Bools:
    """Return which rows are in sets whose log odds ratios need an aliased coefficient, and warn of them."""
    spec, is_incomparable = model.metadata.spec, np.zeros(source.row_count, bool)
    assert spec and spec.grouping
    if not set(spec.grouping.variables) <= set(source.names):
        return is_incomparable
    all_groups = spec.evaluate_groups(source).codes
    groups = all_groups if complete is None else all_groups[complete]
    rows = Chunk(matrix.block, _assign_single_cases(groups), groups=groups).take(np.flatnonzero(groups >= 0))
    if rows.y.all():  # no set has two rows
        return is_incomparable
    dataset = build_matched_dataset(InMemoryDataset([rows], matrix.coding))
    return np.isin(all_groups, _find_aliased_sets(model, dataset))


def _assign_single_cases(groups: Ints) -> Floats:
    """Make each set's first row its case, where only the set's total matters."""
    y = np.zeros(len(groups))
    y[np.unique(groups, return_index=True)[1]] = 1
    return y


def _read_outcomes(fit: BaseFit, source: Source, groups: Ints, indices: Ints) -> tuple[Floats, Floats]:
    """Return the proportion of cases and the number of subjects in the rows ``indices``; 0 if missing."""
    metadata, spec = fit.model.metadata, fit.model.metadata.spec
    assert spec and fit.matched_sets
    if not set(list_variables(spec.response)) <= set(source.names):
        if not (fit.matched_sets.has_single_cases and metadata.levels):
            raise GlmkitError(
                f"The fitted sets have several cases or counts, so the new rows need the response "
                f"{metadata.response_name!r} to give each set's number of cases. {LINK_REMEDY}"
            )
        return _assign_single_cases(groups), np.ones(len(groups))
    response = spec.evaluate_response(source)
    if not isinstance(response, Labels) and response.ndim == 2:
        counts = response[indices] * np.isfinite(response[indices]).all(axis=1, keepdims=True)
        if (counts < 0).any():
            raise GlmkitError(f"The response {metadata.response_name!r} has a negative count. Correct it.")
        cases, totals = np.nan_to_num([counts[:, 0], counts.sum(axis=1)])
        return cases / np.where(totals > 0, totals, 1), totals
    is_missing, labels = find_missing_mask(response), as_labels(response)
    outcomes = find_level_indices(labels.levels, metadata.levels or ())
    if -1 in outcomes:
        raise GlmkitError(
            f"The response {metadata.response_name!r} has the value {labels.levels[outcomes.index(-1)]!r}, "
            "which the fit never saw. Recode or drop those rows."
        )
    y = np.array([*outcomes, 0], float)[labels.codes[indices]]
    return y, np.ones(len(y)) if is_missing is None else 1.0 * ~is_missing[indices]


def _compute_probabilities(model: Model, rows: Chunk, coding: Coding) -> Floats:
    """Compute the probabilities, or their limits; NaN in the sets in which the fit determines neither."""
    if not _has_discordant_set(rows):
        return rows.y
    assert rows.groups is not None
    basis, dataset = model.basis, build_matched_dataset(InMemoryDataset([rows], coding))
    is_undefined = np.isin(rows.groups, _find_aliased_sets(model, dataset))
    if model.recession:
        columns = basis.transform_coding(coding).expand_columns(basis.transform_block(rows.X, coding)).T
        rows, undetermined = _split_sets_at_limit(model.recession, rows, columns)
        is_undefined |= undetermined
        if count := np.count_nonzero(undetermined):
            warn(
                f"{count:,} predictions are NaN: the data are separated, and do not determine the limit in "
                "their sets. penalty='firth' predicts every row.",
                SeparationWarning,
            )
        if not _has_discordant_set(rows):
            return np.where(is_undefined, np.nan, rows.y)
        dataset = build_matched_dataset(InMemoryDataset([rows], coding))
    probabilities = compute_case_probabilities(rows, basis.transform_dataset(dataset), model.coef)
    return np.where(is_undefined, np.nan, probabilities)


def _has_discordant_set(rows: Chunk) -> bool:
    return bool(len(rows.y) and np.minimum(*Members.from_chunk(rows).count_outcomes()).any())


def _split_sets_at_limit(recession: RecessionCone, rows: Chunk, columns: Floats) -> tuple[Chunk, Bools]:
    """Split each set into subsets within which η differs finitely, and give its cases to the highest.

    ``columns`` are the working columns of ``rows``. Also return which rows are in a set whose cases depend on
    the direction in which the coefficients diverge.
    """
    assert rows.groups is not None
    directions, cone = recession
    rates = directions.project_contrasts(columns)
    order = np.lexsort([*rates.T, -rates @ cone.interior_point, rows.groups])
    sets, x, totals = rows.groups[order], columns[order], rows.get_weights()[order]
    is_set_start = np.append(True, np.diff(sets) != 0)
    is_subset_start = is_set_start | np.append(
        True, directions.project_contrasts(np.diff(x, axis=0)).any(axis=1)
    )
    preceding = totals.cumsum() - totals
    preceding -= np.maximum.accumulate(preceding * is_set_start)
    cases = np.clip(
        np.rint(np.bincount(rows.groups, rows.y * rows.get_weights()))[sets] - preceding, 0, totals
    )

    # A subset with a case must exceed each other subset with a control in every direction.
    starts, is_undetermined = np.flatnonzero(is_subset_start), np.zeros(sets[-1] + 1, bool)
    if len(directions.vectors) > 1:
        upper, lower = (starts[np.add.reduceat(counts, starts) > 0] for counts in (cases, totals - cases))
        first, stop = (sets[lower].searchsorted(sets[upper], side) for side in ("left", "right"))
        for offset in range((stop - first).max(initial=0)):
            has_pair = first + offset < stop
            signs = recession.compute_signs(x[upper[has_pair]] - x[lower[first[has_pair] + offset]])
            is_undetermined[sets[upper[has_pair][~(signs >= 0)]]] = True
    inverse = np.argsort(order)
    subsets = is_subset_start.cumsum() - 1
    return rows._replace(y=(cases / totals)[inverse], groups=subsets[inverse]), is_undetermined[rows.groups]


def _find_aliased_sets(model: Model, dataset: Dataset) -> Ints:
    """Return the sets of a `MatchedDataset` within which an aliased combination changes η, and warn."""
    if not len(model.basis.aliased):
        return np.zeros(0, int)
    directions = Directions(model.basis.aliases, 1e-8 * np.abs(model.basis.aliases))

    def find_in_chunk(chunk: Chunk) -> Ints:
        assert chunk.groups is not None
        return chunk.groups[directions.project_rows(chunk.X, dataset.coding, np.ones((1, 1))).any(axis=1)]

    if len(sets := np.unique(np.concatenate(dataset.map_chunks(find_in_chunk)))):
        warn(f"Predictions are NaN in {len(sets):,} sets, in which a column that is not estimable varies.")
    return sets
