"""Median bias reduction (Kenne Pagui, Salvan and Sartori 2017; Kosmidis, Kenne Pagui and Sartori 2020)."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from glmkit._typing import Floats
from glmkit.design.blocks import get_triangle_indices, split_row_range
from glmkit.design.dataset import Chunk
from glmkit.design.packing import compute_predictor_variances, flatten_batch_axes, pack_covariance
from glmkit.errors import GlmkitError
from glmkit.families import Family, Hessian
from glmkit.linalg import invert_symmetric
from glmkit.objectives.likelihood import Likelihood
from glmkit.objectives.objective import Evaluation
from glmkit.objectives.penalties import Penalty

_MAX_TEMPORARY_CELLS = 2**19  # rows × directions that are held at once


@dataclass(frozen=True)
class MedianBiasReduction(Penalty):
    """An adjusted score whose root overestimates each coefficient with probability ½, to third order.

    The adjusted score g is the gradient of no function, so the value is the squared score norm ½ g'I⁻¹g,
    with I the expected information. It is zero at the estimate, but has other local minima, so the
    solver also accepts a step that raises it without overshooting.
    """

    is_convex = has_objective = False
    depends_on_information = scales_with_dispersion = True

    @property
    def name(self) -> str:
        return "median bias reduction"

    def check_model(self, family: Family, likelihood_type: type[Likelihood]) -> None:
        if not family.has_likelihood:
            raise GlmkitError(
                f"penalty='median' needs the response's third cumulant, which the {family.name} family does "
                "not specify. Use penalty='firth', or a family with a likelihood."
            )
        if not (likelihood_type.sums_family_losses or likelihood_type.has_natural_parameters):
            raise GlmkitError(
                "penalty='median' is available for exponential families and matched sets, and not for "
                "ordinal, random-intercept or GEE models. Use penalty='firth' or gk.LogF(m) "
                "where the model supports them."
            )

    def adjust_derivatives(
        self, likelihood: Likelihood, evaluation: Evaluation, dispersion: float
    ) -> Evaluation:
        coef, is_same = evaluation.coef, likelihood.reports_observed_information
        information = (evaluation if is_same else likelihood.evaluate(coef, Hessian.EXPECTED)).get_hessian()
        covariance, _ = invert_symmetric(information)
        gradient = evaluation.gradient.copy()
        for index in range(len(coef) * (likelihood.layout.basis.rank > 0)):
            gradient[index] -= dispersion * _compute_adjustment(
                likelihood, coef[index], information[index], covariance[index]
            )
        score_norm = np.vecdot(gradient, np.matvec(covariance, gradient)) / 2
        return Evaluation(
            coef,
            np.where(np.isfinite(evaluation.value), score_norm, np.nan),
            gradient,
            evaluation.hessian,
            covariance if is_same else None,
        )


def _compute_adjustment(
    likelihood: Likelihood, coef: Floats, information: Floats, covariance: Floats
) -> Floats:
    """Compute the mean-bias adjustment of the score, plus the information times the shift to the median.

    The shift is defined for each of the model's own coefficients, and not for the working ones: medians are
    equivariant only under transformations of one parameter at a time.
    """
    basis, m = likelihood.layout.basis, likelihood.layout.predictor_count
    retained = (basis.column_count * np.arange(m)[:, None] + basis.retained_columns).ravel()
    directions = basis.to_model(covariance, m).T[retained]  # each coefficient's covariance with `coef`
    variances = basis.to_model(directions, m)[np.arange(len(retained)), retained]
    sum_moments = _sum_natural_moments if likelihood.has_natural_parameters else _sum_row_moments
    mean_adjustment, shifts = sum_moments(likelihood, coef, covariance, directions)
    model_shifts = np.zeros(m * basis.column_count)
    model_shifts[retained] = shifts / variances
    return mean_adjustment + information @ basis.from_model(model_shifts.reshape(m, -1)).ravel()


def _sum_natural_moments(
    likelihood: Likelihood, coef: Floats, covariance: Floats, directions: Floats
) -> tuple[Floats, Floats]:
    """Return what `_sum_row_moments` does, from third cumulants that are the information's gradient."""
    matrices = np.concatenate([covariance[None], directions[:, :, None] * directions[:, None]])
    contracted = likelihood.differentiate_log_determinant(np.tile(coef, (len(matrices), 1)), matrices)
    return contracted[0] / 2, -np.vecdot(contracted[1:], directions) / 3


def _sum_row_moments(
    likelihood: Likelihood, coef: Floats, covariance: Floats, directions: Floats
) -> tuple[Floats, Floats]:
    """Return the mean-bias adjustment, and the shift along each direction times its variance."""
    family, coding, m = likelihood.family, likelihood.dataset.coding, likelihood.layout.predictor_count
    stored_coef, stored_directions = map(likelihood.expand_coefficients, (coef[None], directions))
    blocks = pack_covariance(covariance[None], coding, m)

    def sum_chunk(chunk: Chunk) -> tuple[Floats, Floats]:
        contract_moments = _build_contraction(family, chunk.compute_predictor(stored_coef))
        derivatives = contract_moments(compute_predictor_variances(chunk.X, blocks), 1 / 2)
        mean_adjustment = chunk.X.multiply_transpose(flatten_batch_axes(chunk.apply_weights(derivatives)))
        first, second, _ = get_triangle_indices(m)
        shifts = np.empty(len(directions))
        batch_size = max(_MAX_TEMPORARY_CELLS // (len(first) * len(chunk.y)), 1)
        for batch in split_row_range(len(directions), batch_size):
            change = chunk.compute_predictor(stored_directions[batch], offset=False)
            products = change * change if m == 1 else change[:, first] * change[:, second]
            weighted = chunk.apply_weights(contract_moments(products, 1 / 3))
            shifts[batch] = -np.vecdot(change, weighted).sum(axis=1)
        return mean_adjustment, shifts

    mean_adjustment, shifts = likelihood.dataset.sum_chunks(sum_chunk)
    return coding.reduce_column_sums(mean_adjustment).ravel(), shifts


def _build_contraction(family: Family, eta: Floats) -> Callable[[Floats, float], Floats]:
    """Return a function that contracts c E[u³] + E[u u′]/2 with packed variances, given those and c.

    Here u is a row's score in η.
    """
    if family.predictor_count > 1:  # the link is canonical, and the cumulants are never formed
        return lambda variances, c: c * family.differentiate_weight(eta.repeat(len(variances), 0), variances)
    if family.is_canonical:
        cumulant = family.differentiate_weight(eta, np.ones_like(eta))
        return lambda variances, c: variances * (c * cumulant)
    theta, first, second = family.differentiate_natural(eta)
    cumulant, link_term = family.third_cumulant(theta) * first**3, family.variance(theta) * first * second
    return lambda variances, c: variances * (c * cumulant + link_term / 2)
