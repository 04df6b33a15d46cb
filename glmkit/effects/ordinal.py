"""Predictions of an ordinal model: class probabilities, their intervals and their derivatives."""

from typing import NamedTuple

import numpy as np
from scipy import special

from glmkit._typing import Bools, Floats
from glmkit.design.blocks import Block
from glmkit.design.dataset import Chunk
from glmkit.design.matrix import Coding
from glmkit.families import Ordinal
from glmkit.families.ordinal import build_class_intervals
from glmkit.model.model import Model
from glmkit.model.thresholds import build_cut_point_contrasts, build_intercept_contrast


class OrdinalRows(NamedTuple):
    values: Floats  # class probabilities, or Xβ without the intercept
    bounds: Floats  # the arguments of F, (thresholds, rows), with their limits; or Xβ again
    covariance: Floats | None  # the bounds' variances, then the covariances of neighbors
    is_divergent: Bools


class OrdinalPredictor:
    """Predicts rows in the working basis, with the quantities that all chunks share precomputed.

    Both scales are differences between η and a contrast: a cut point, or the intercept.
    """

    def __init__(self, model: Model, coding: Coding, scale: str, errors: bool) -> None:
        self.model, self.coding, self.scale, self.errors = model, coding, scale, errors
        count, is_link = model.coefficient_count, scale == "link"
        self.contrasts = (
            build_intercept_contrast(model)[None] if is_link else build_cut_point_contrasts(model)
        )
        self.stored_coef = coding.expand_coefficients(model.coef[None, None, :count])
        if errors:
            products = self.contrasts @ model.covariance
            self.gram_covariance = coding.expand_matrices(model.covariance[None, :count, :count])
            self.cross_covariance = coding.expand_coefficients(products[:, :count])
            self.variances = np.vecdot(products, self.contrasts)[:, None]
            self.covariances = np.vecdot(products[1:], self.contrasts[:-1])[:, None]

    def predict_chunk(self, chunk: Chunk) -> OrdinalRows:
        model, family = self.model, self.model.metadata.family
        assert isinstance(family, Ordinal)
        bounds = (self.contrasts @ model.coef)[:, None] - chunk.compute_predictor(self.stored_coef)[0]
        is_divergent = np.zeros(len(chunk.y), bool)
        if model.recession:
            directions, cone = model.recession
            projections = (
                directions.project_rows(chunk.X, self.coding, -np.ones((1, 1)), c) for c in self.contrasts
            )
            signs = np.array([cone.compute_signs(projection) for projection in projections])
            bounds, is_divergent = (
                np.where(signs == 0, bounds, signs * np.inf + 0 * bounds),
                (signs != 0).any(axis=0),
            )
        covariance = self.compute_covariance(chunk.X) if self.errors else None
        if self.scale == "link":
            return OrdinalRows(-bounds, -bounds, covariance, is_divergent)
        return OrdinalRows(family.compute_probabilities(bounds), bounds, covariance, is_divergent)

    def compute_covariance(self, X: Block) -> Floats:
        shared = X.compute_quadratic_diagonal(self.gram_covariance) / 2 - X.multiply_coefficients(
            self.cross_covariance
        )
        return np.vstack([self.variances + 2 * shared, self.covariances + shared[1:] + shared[:-1]])


def compute_log_probability_variances(family: Ordinal, bounds: Floats, covariance: Floats) -> Floats:
    """Compute the variance of the log of each class's probability, by the delta method."""
    classes = family.latent.evaluate_intervals(build_class_intervals(bounds), False)
    variances, covariances = (np.pad(part, [(1, 1), (0, 0)]) for part in np.split(covariance, [len(bounds)]))
    own = classes.lower_score**2 * variances[:-1] + classes.upper_score**2 * variances[1:]
    return np.asarray(own - 2 * classes.coupling * covariances)


def compute_class_intervals(
    model: Model, bounds: Floats, covariance: Floats, critical: Floats
) -> dict[str, Floats]:
    """Compute Wald intervals for each class's log-odds against all the others, and transform them."""
    family = model.metadata.family
    assert isinstance(family, Ordinal)
    classes = family.latent.evaluate_intervals(build_class_intervals(bounds), False)
    log_error = model.compute_standard_errors(compute_log_probability_variances(family, bounds, covariance))
    probabilities = np.exp(-classes.loss)
    # The other classes are summed, since 1 − p loses its digits.
    padded = np.pad(probabilities, [(1, 1), (0, 0)])
    complement = padded.cumsum(axis=0)[:-2] + padded[::-1].cumsum(axis=0)[::-1][2:]
    log_odds = -classes.loss - np.log(complement)
    half_width = np.where(log_error == 0, 0.0, critical * log_error / complement)
    return {
        "std_error": probabilities * log_error,
        "conf_low": special.expit(log_odds - half_width),
        "conf_high": special.expit(log_odds + half_width),
    }


def compute_densities(family: Ordinal, bounds: Floats) -> tuple[Floats, Floats]:
    """Compute F′ and F″ at the ``bounds``. Both are zero at an infinite one."""
    first, second = family.link.derivatives(bounds)
    is_infinite = np.isinf(bounds)
    first[is_infinite] = second[is_infinite] = 0.0
    return first, second


def difference_by_class(values: Floats) -> Floats:
    """Subtract the value at each class's lower threshold from that at its upper, along the first axis."""
    return np.diff(values, axis=0, prepend=0.0, append=0.0)
