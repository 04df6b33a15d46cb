"""Choosing the working basis, at the start and again when the IRLS weights spoil its conditioning."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from glmkit._typing import Floats, Ints
from glmkit.design.basis import Basis
from glmkit.design.dataset import Chunk, Dataset
from glmkit.design.dependence import (
    NO_DEPENDENCE,
    Dependence,
    find_dependence,
    find_pivot_order,
    is_well_conditioned,
)
from glmkit.errors import GlmkitError
from glmkit.separation.detection import LimitingModel
from glmkit.solver.estimate import Estimate
from glmkit.tolerances import MAX_ERROR_AMPLIFICATION, MIN_RELATIVE_PIVOT


def check_overflow(squares: Floats) -> None:
    if not np.isfinite(squares).all():
        raise GlmkitError("Some predictors are so large that their squares overflow. Rescale them.")


def find_basis(
    dataset: Dataset,
    gram: Floats,
    weights: Callable[[Chunk], Floats],
    intercept: int | None = None,
    ridge_strength: float = 0.0,
) -> Basis:
    """Find a basis in which ``gram``, X'WX under these ``weights``, keeps its digits with any ridge added."""
    check_overflow(gram)
    size = len(gram)
    find_in_order = partial(find_dependence, dataset, gram, lambda chunk: np.sqrt(weights(chunk))[None, None])
    if not ridge_strength:
        return Basis(size, _find_aliases(find_in_order, gram))
    is_penalized = np.arange(size) != intercept
    # Newton's method corrects its own rounding, and no standard error depends on this matrix.
    if is_well_conditioned(gram + np.diag(ridge_strength * is_penalized), 10 * MIN_RELATIVE_PIVOT):
        return Basis(size, NO_DEPENDENCE)
    # Small columns are regressed on large ones. The other way round, the slopes would be huge, and the
    # penalty on the residuals nearly singular.
    dependence = find_in_order(np.lexsort([-gram.diagonal(), is_penalized]))
    # A combination that is zero in every row stays, and the penalty alone determines it.
    return Basis(size, dependence._replace(is_aliased=np.zeros_like(dependence.is_aliased)))


def _find_aliases(find_in_order: Callable[[Ints | None], Dependence], gram: Floats) -> Dependence:
    """Alias the later of dependent columns, as R does, unless the earlier ones are nearly dependent too.

    That happens to long polynomial contrasts on a run of levels. Pivoting then retains other columns, with
    the same span and a far better condition number.
    """
    try:
        dependence = find_in_order(None)
    except np.linalg.LinAlgError:
        return find_in_order(find_pivot_order(gram))
    amplification = dependence.error_amplification.max(initial=1.0)
    if not dependence.is_aliased.any() or amplification < MAX_ERROR_AMPLIFICATION:
        return dependence
    pivoted = find_in_order(find_pivot_order(gram))
    return pivoted if pivoted.error_amplification.max(initial=1.0) < amplification**0.5 else dependence


def recondition(estimate: Estimate) -> Estimate:
    """Return the same estimate in a basis that suits the rows that have weight now."""
    likelihood, limiting_model = estimate.likelihood, estimate.limiting_model
    old, source = likelihood.layout, likelihood.prepare_dataset(estimate.source)
    model_coef = old.basis.transform.expand_coefficients(old.get_coefficients(estimate.coef[None]))
    stored_coef = source.coding.expand_coefficients(model_coef)

    compute_weights = likelihood.build_row_weights(stored_coef, old.get_auxiliary(estimate.coef))

    weighted = source
    if limiting_model:
        weighted = likelihood.with_dataset(source).exclude_constraints(limiting_model.separated).dataset
    if estimate.ridge_strength:
        gram = weighted.compute_gram(compute_weights)
        basis = find_basis(weighted, gram, compute_weights, old.intercept, estimate.ridge_strength)
    else:
        basis = old.basis.recondition(weighted, compute_weights)
    likelihood = likelihood.with_dataset(basis.transform_dataset(source), replace(old, basis=basis))

    def convert(coef: Floats) -> Floats:
        return likelihood.layout.convert_from(old, coef)

    if limiting_model:
        limiting_model = LimitingModel(
            likelihood, limiting_model.separated, convert(limiting_model.interior_point)
        )
    return replace(
        estimate,
        likelihood=likelihood,
        limiting_model=limiting_model,
        coef=convert(estimate.coef),
        null_coef=convert(estimate.null_coef),
        local_optima=None if estimate.local_optima is None else convert(estimate.local_optima),
    )
