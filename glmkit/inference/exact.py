"""Exact conditional inference on odds ratios and rate ratios (Cox 1970; Mehta and Patel 1995).

Given the sufficient statistics of all other parameters, that of a contrast has a distribution which depends
on the contrast alone.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from scipy import special
lazy from scipy import optimize

from glmkit._typing import Floats, Ints
from glmkit.design.dataset import Chunk
from glmkit.errors import GlmkitError, warn
from glmkit.inference.exact_constraints import SufficientStatistics, build_statistics
from glmkit.inference.exact_network import (
    ArcBudget,
    CountCells,
    Distribution,
    build_size_error,
    compute_distribution,
    estimate_log_size,
)
from glmkit.model.base_fit import BaseFit
from glmkit.model.coefficient_inference import check_alpha

# The weight of the observed value in a tail probability, by the `method` option.
EXACT_METHODS = {"exact": 1.0, "mid-p": 0.5}

_MAX_CELL_COUNT = 20_000
_MAX_REORDERED_CELL_COUNT = 200
_MAX_DESIGN_SIZE = 20_000_000  # cells × columns × contrasts


class _CellTable(NamedTuple):
    """The rows, summed within each combination of group, predictors and offset."""

    design: Floats  # (columns, cells), without the aliased columns
    groups: Ints | None
    cells: CountCells


def evaluate_exact_contrasts(fit: BaseFit, contrasts: Floats, alpha: float, method: str) -> Floats:
    """Return the estimates, lower bounds, upper bounds and p-values of contrasts, on the link scale."""
    check_alpha(alpha)
    _check_model(fit)
    retained, results = fit.model.basis.retained_columns, np.zeros((4, len(contrasts)))
    results[3] = np.nan
    table, budget = _tabulate_cells(fit, max(len(contrasts), 1)), ArcBudget()
    term_widths = np.ones(fit.model.shape[1])
    for columns in fit.model.metadata.terms.values():
        term_widths[columns] = columns.stop - columns.start
    degenerate_count = 0
    for index in np.flatnonzero(contrasts[:, retained].any(axis=1)):
        contrast = contrasts[index, retained]
        # Cells are sorted by the widest term first, so that its constraints are open one at a time.
        priorities = np.lexsort([np.arange(len(retained)), contrast == 0, term_widths[retained]])
        distribution, unit = _enumerate_contrast(table, contrast, priorities, budget)
        estimate, low, high, p_value = _invert_tests(distribution, alpha, EXACT_METHODS[method])
        results[:, index] = estimate / unit, *sorted([low / unit, high / unit]), p_value
        degenerate_count += len(distribution.support) == 1
    if degenerate_count:
        warn(
            f"{degenerate_count} exact estimates are NaN: given the other terms' sufficient statistics, no "
            "other outcome is possible. Adjust for fewer or coarser covariates, or use penalty='firth'."
        )
    return results


def _check_model(fit: BaseFit) -> None:
    family, model = fit.family, fit.model
    if family.name not in ("bernoulli", "poisson") or not family.is_canonical:
        raise GlmkitError(
            "Exact inference needs the binomial family with the logit link or the Poisson family with the "
            f"log link, and not the {family.name} family with the {family.link_name} link. Use "
            "penalty='firth'."
        )
    if not model.has_model_covariance or model.auxiliary_count:
        raise GlmkitError(
            "Exact inference assumes independent observations, so it does not apply with a robust "
            "covariance, clusters, a survey design or a random intercept. Use method='wald', or condition "
            "on the clusters with strata()."
        )
    if not model.has_standard_errors:
        raise GlmkitError(
            f"Exact inference needs a fit with standard errors, which this {model.method.name} fit lacks. "
            "Fit by maximum likelihood, or with penalty='firth'."
        )


def _tabulate_cells(fit: BaseFit, contrast_count: int) -> _CellTable:
    dataset, retained = fit.observations.dataset, fit.model.basis.retained_columns
    is_binomial, coding = fit.family.support[1] == 1, dataset.coding.select_columns(retained)
    projection = coding.expand_coefficients(np.random.default_rng(0).standard_normal((1, len(retained))))
    stored_columns = coding.expand_coefficients(np.eye(len(retained)))

    def check_size(cell_count: int) -> None:
        if cell_count > _MAX_CELL_COUNT:
            raise build_size_error(f"{_MAX_CELL_COUNT:,} distinct combinations of the predictors")
        if cell_count * len(retained) * contrast_count > _MAX_DESIGN_SIZE:
            raise build_size_error(f"{_MAX_DESIGN_SIZE:,} for combinations × columns × comparisons")

    def sum_chunk(chunk: Chunk) -> tuple[Floats, Floats]:
        """Return each cell's group, offset and predictors, and its count and trials or exposure."""
        weights, zeros = chunk.get_weights(), np.zeros(len(chunk.y))
        counts, offset = weights * chunk.y, zeros if chunk.offset is None else chunk.offset
        _check_integers(np.append(counts, weights) if is_binomial else counts)
        if not is_binomial:
            weights, offset = weights * np.exp(offset), zeros
        groups = zeros if chunk.groups is None else chunk.groups
        first, indices = _index_cells(np.vstack([groups, offset, chunk.X.multiply_coefficients(projection)]))
        check_size(len(first))
        design = chunk.X[first].multiply_coefficients(stored_columns)
        totals = [np.bincount(indices, values) for values in (counts, weights)]
        return np.vstack([groups[first], offset[first], design]), np.array(totals)

    keys, totals = (np.hstack(parts) for parts in zip(*dataset.map_chunks(sum_chunk)))
    first, indices = _index_cells(keys)
    check_size(len(first))
    keys, (counts, sizes) = keys[:, first], (np.bincount(indices, values) for values in totals)
    counts = np.rint(counts).astype(np.int64)
    if is_binomial:
        cells = CountCells(counts, np.rint(sizes).astype(np.int64), keys[1], True)
    else:
        cells = CountCells(counts, np.full(len(counts), counts.sum()), np.log(sizes), False)
    return _CellTable(keys[2:], keys[0].astype(np.int64) if fit.model.metadata.grouping else None, cells)


def _index_cells(keys: Floats) -> tuple[Ints, Ints]:
    """Return the first row of each distinct column of ``keys``, and each row's index among those."""
    order = np.lexsort(keys)
    is_first = np.append(True, np.diff(keys[:, order]).any(axis=0))
    indices = np.empty(len(order), np.intp)
    indices[order] = np.cumsum(is_first) - 1
    return order[is_first], indices


def _check_integers(values: Floats) -> None:
    if (is_fractional := np.abs(values - np.rint(values)) > 1e-3).any():
        raise GlmkitError(
            "Exact inference needs whole numbers of events and trials, but the response and its weights "
            f"give {values[is_fractional.argmax()]:g}. Use counts, or penalty='firth'."
        )


def _enumerate_contrast(
    table: _CellTable, contrast: Floats, priorities: Ints, budget: ArcBudget
) -> tuple[Distribution, float]:
    """Return the conditional distribution of a contrast's integer statistic, and the unit of that."""
    design, groups, cells = table

    def sort_cells(keys: Floats) -> tuple[CountCells, SufficientStatistics]:
        order = np.lexsort(keys if groups is None else [*keys, groups])
        sorted_groups = None if groups is None else groups[order]
        return cells.take(order), build_statistics(design[:, order], sorted_groups, contrast)

    candidates = [sort_cells(design[priorities])]
    if len(cells.counts) <= _MAX_REORDERED_CELL_COUNT:
        # The constraints determine the last cells' counts, so ending with the largest cells can be cheaper.
        sizes = cells.limits if cells.is_binomial else cells.log_rates
        with suppress(GlmkitError):  # this order can need larger integers
            candidates.append(sort_cells(sizes[None].astype(float)))
        candidates.sort(key=lambda pair: estimate_log_size(pair[0], pair[1].constraints, pair[1].scores))
    sorted_cells, statistics = candidates[0]
    if not (cells.is_binomial or statistics.fixes_total):
        raise GlmkitError(
            "Exact Poisson inference conditions on the total count, so it compares rates and cannot estimate "
            "one. Add an intercept to the model, or compare levels with variables=."
        )
    distribution = compute_distribution(sorted_cells, statistics.constraints, statistics.scores, budget)
    return distribution, statistics.score_unit


def _invert_tests(
    distribution: Distribution, alpha: float, observed_weight: float
) -> tuple[float, float, float, float]:
    """Return the estimate and bounds of the statistic's natural parameter, and the p-value of zero."""
    support, log_weights = distribution.support, distribution.log_weights - distribution.log_weights.max()
    if len(support) == 1:
        return np.nan, -np.inf, np.inf, 1.0

    def compute_tail(sign: int, parameter: float, weight: float) -> float:
        probabilities = special.softmax(log_weights + parameter * support)
        return float(probabilities @ np.where(support == 0, weight, sign * support > 0))

    def find_bound(sign: int, probability: float, weight: float) -> float:
        """Find the parameter at which the upper (``sign=1``) or lower tail has this probability."""
        if not (sign * support < 0).any():
            return -sign * np.inf
        return _find_rising_root(lambda value: sign * (compute_tail(sign, value, weight) - probability))

    if support[0] < 0 < support[-1]:
        estimate = _find_rising_root(lambda value: special.softmax(log_weights + value * support) @ support)
    else:  # the conditional estimate is infinite, and the median-unbiased one replaces it
        estimate = find_bound(1 if support[-1] == 0 else -1, 0.5, 1.0)
    low, high = (find_bound(sign, alpha / 2, observed_weight) for sign in (1, -1))
    return estimate, low, high, min(1.0, *(2 * compute_tail(sign, 0.0, observed_weight) for sign in (1, -1)))


def _find_rising_root(function: Callable[[float], float]) -> float:
    radius = 1.0
    while function(-radius) > 0 or function(radius) < 0:
        radius *= 4
    return optimize.brentq(function, -radius, radius, xtol=1e-14, maxiter=200)
