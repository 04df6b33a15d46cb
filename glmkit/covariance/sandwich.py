"""Sandwich covariances, which take the score's variance from the data and not from the model."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from glmkit._typing import Floats, Ints
from glmkit.covariance.clusters import (
    ClusterParts,
    ClusterReducer,
    ScoreReducer,
    combine_cluster_codes,
    sum_cluster_products,
)
from glmkit.covariance.jackknife import JackknifeReducer, compute_covariance_root
from glmkit.covariance.leverage import get_leverage_tolerance, inflate_scores
from glmkit.covariance.scores import linearize_estimate, sum_scores
from glmkit.design.blocks import compute_outer_products
from glmkit.design.dataset import Chunk
from glmkit.design.dependence import is_well_conditioned
from glmkit.design.packing import compute_predictor_variances, pack_covariance, unpack_information
from glmkit.design.threads import configure_numerics
from glmkit.errors import GlmkitError, SeparationWarning
from glmkit.objectives.linearization import LinearizedRows
from glmkit.solver.driver import fit_model
from glmkit.solver.estimate import Diagnostic, Estimate
from glmkit.solver.specification import Covariance, CovarianceEstimator, FitSpecification

_LEVERAGE_POWERS = {"HC2": 0.5, "HC3": 1.0}
_UNRELIABLE = "unreliable covariance"


@dataclass(frozen=True)
class RowSandwich(CovarianceEstimator):
    """HC0 to HC3, over a likelihood's independent units: observations, matched sets or groups."""

    name: str = "HC0"
    has_sampling_weights: bool = False

    def compute_covariance(
        self, estimate: Estimate, dispersion: float, degrees_of_freedom: float
    ) -> Covariance:
        with configure_numerics():
            meat, unit_count, exact_count = self._sum_units(estimate, dispersion)
        if unit_count <= len(meat) and len(estimate.free_coef):
            raise GlmkitError(
                f"cov={self.name!r} needs more observations ({unit_count:g} independent ones) than "
                f"coefficients ({len(meat)}), to leave residuals. Use cov='model', or give the counts of a "
                "table as freq_weights=."
            )
        if exact_count:
            message = (
                f"Observations with a leverage of 1 ({exact_count} here), such as a level's only row, have "
                f"no residual, so {self.name} substitutes a variance for them. Merge rare levels."
            )
        else:
            message = describe_singular_meat(
                estimate,
                meat,
                f"Some rows are fitted exactly, as a level's only row is. {self.name} counts them as free of "
                "error, so the standard errors that depend on them are too small. Merge rare levels, or use "
                "cov='HC3'.",
            )
        scale = unit_count / max(unit_count - len(meat), 1) if self.name == "HC1" else 1.0
        return build_sandwich(estimate, meat * scale, degrees_of_freedom, message)._replace(
            description="for sampling weights" * self.has_sampling_weights,
            has_sampling_weights=self.has_sampling_weights,
        )

    def _sum_units(self, estimate: Estimate, dispersion: float) -> tuple[Floats, float, int]:
        """Return the meat, the number of units, and the number of units with a leverage of 1."""
        power, (dataset, linearization) = _LEVERAGE_POWERS.get(self.name), linearize_estimate(estimate)
        coding, m = linearization.coding, linearization.predictor_count
        tolerance = get_leverage_tolerance(estimate)
        if power:
            blocks = pack_covariance(estimate.covariance[None], coding, m)
            jackknife = JackknifeReducer.from_estimate(estimate, linearization, power)
            to_scores = _invert_root(estimate, jackknife.root)

        def sum_single_rows(rows: LinearizedRows) -> tuple[Floats, float, int]:
            score, is_exact = rows.score, np.zeros(rows.X.shape[0], bool)
            if power:
                variances = compute_predictor_variances(rows.X, blocks)[0]
                score, is_exact = inflate_scores(score, rows.weight, variances, power, tolerance)
            squares = compute_outer_products(score)
            squares[:, is_exact] = dispersion * rows.weight[:, is_exact]
            grams = coding.reduce_matrices(rows.X.compute_gram(rows.apply_counts(squares)))
            unit_count = len(is_exact) if rows.counts is None else rows.counts.sum()
            return unpack_information(grams, m)[0], unit_count, int(is_exact.sum())

        def sum_chunk(chunk: Chunk) -> tuple[Floats, float, int]:
            rows = linearization.linearize_chunk(chunk)
            if rows.units is None:
                return sum_single_rows(rows)
            counts = np.zeros(len(chunk.y))
            counts[rows.units] = 1.0 if rows.counts is None else rows.counts
            if not power:
                sums = sum_scores(rows.X, rows.score * np.sqrt(counts[rows.units]), rows.units)
                return ScoreReducer(linearization).sum_products(sums).matrix, counts.sum(), 0
            parts = ClusterParts(((rows._replace(counts=None), rows.units),))
            matrix, exact_count = jackknife.sum_changes(jackknife.generate_changes(parts), counts)
            return to_scores.T @ matrix @ to_scores, counts.sum(), exact_count

        return dataset.sum_chunks(sum_chunk)


@dataclass(frozen=True)
class ClusterCovariance(CovarianceEstimator):
    """CR1 or CR3 for independent clusters, in one dimension or in two (Cameron, Gelbach and Miller 2011)."""

    name: str = "CR3"
    dimension_count: int = 1
    has_sampling_weights: bool = False

    def compute_covariance(
        self, estimate: Estimate, dispersion: float, degrees_of_freedom: float
    ) -> Covariance:
        dimensions = [partial(_get_clusters, dimension) for dimension in range(self.dimension_count)]
        with configure_numerics():
            meats, counts, messages = zip(*(self._sum_clusters(estimate, each) for each in dimensions))
            meat, notes = meats[0], dict.fromkeys(messages)
            if len(meats) > 1:
                overlap = self._sum_clusters(estimate, _get_intersections)[0]
                meat, note = _combine_dimensions(estimate, np.array(meats), overlap, self.name == "CR3")
                notes[note] = None
        return build_sandwich(estimate, meat, min(counts) - 1.0, " ".join(filter(None, notes)))._replace(
            description=" by ".join(f"{count:,} clusters" for count in counts),
            cluster_counts=counts,
            has_sampling_weights=self.has_sampling_weights,
        )

    def _sum_clusters(
        self, estimate: Estimate, get_clusters: Callable[[Chunk], Ints]
    ) -> tuple[Floats, int, str]:
        """Return the scaled meat of one clustering, its cluster count, and any reason to distrust it."""
        dataset, linearization = linearize_estimate(estimate)
        jackknife = JackknifeReducer.from_estimate(estimate, linearization) if self.name == "CR3" else None
        reducer: ClusterReducer = jackknife or ScoreReducer(linearization)
        (meat, singular_count), count = sum_cluster_products(dataset, linearization, get_clusters, reducer)
        if count < 2:
            raise GlmkitError(
                "All rows are in one cluster, which shows no variation. Give two or more clusters."
            )
        if jackknife:
            to_scores = _invert_root(estimate, jackknife.root)
            meat = to_scores.T @ meat @ to_scores
        if singular_count:
            message = (
                "Some coefficients are identified by a single cluster, as those of the clustering variable "
                "are, so the data cannot measure their error. They get conservative standard errors, which "
                "count that cluster's whole effect as noise. The other coefficients are not affected."
            )
        elif count <= len(estimate.free_coef):
            message = (
                f"There are {count} clusters for {len(estimate.free_coef)} coefficients, so the covariance "
                "is singular and its standard errors are unreliable. Use fewer terms or more clusters."
            )
        else:
            message = describe_singular_meat(
                estimate,
                meat,
                "Some coefficients are identified by a single cluster, as those of the clustering variable "
                "are. Their cluster-robust standard errors are too small: rely only on terms that span many "
                "clusters.",
            )
        scale = (count - 1) / count if jackknife else count / (count - 1)
        return meat * scale, count, message


def build_sandwich(
    estimate: Estimate, meat: Floats, degrees_of_freedom: float, message: str = ""
) -> Covariance:
    """Build the covariance from ``meat``, the variance of the score. ``message`` becomes a diagnostic."""
    diagnostics = [Diagnostic(_UNRELIABLE, message)] if message else []
    if estimate.penalty and estimate.family.can_separate:
        unpenalized = FitSpecification(estimate.family.fix_parameters(), likelihood=type(estimate.likelihood))
        if fit_model(unpenalized, estimate.source).limiting_model:
            message = (
                "The data are separated, so the residuals behind robust standard errors are near zero for "
                "some coefficients, whose errors are far too small. Merge the levels or remove the terms "
                "that fit.separation names. Profile intervals are valid only for independent rows "
                "without sampling weights."
            )
            diagnostics.append(Diagnostic(_UNRELIABLE, message, SeparationWarning))
    sandwich = estimate.covariance @ meat @ estimate.covariance
    return Covariance((sandwich + sandwich.T) / 2, degrees_of_freedom, tuple(diagnostics))


def _get_clusters(dimension: int, chunk: Chunk) -> Ints:
    assert chunk.clusters is not None
    return np.atleast_2d(chunk.clusters)[dimension].astype(np.int64, copy=False)


def _get_intersections(chunk: Chunk) -> Ints:
    return combine_cluster_codes(_get_clusters(0, chunk), _get_clusters(1, chunk))


def _invert_root(estimate: Estimate, root: Floats) -> Floats:
    """Return the matrix that maps rows in the coordinates of ``root`` back to scores."""
    return estimate.embed(estimate.reduce(root) @ estimate.information)


def _combine_dimensions(
    estimate: Estimate, meats: Floats, overlap: Floats, should_repair: bool
) -> tuple[Floats, str]:
    """Add two ``meats`` less their ``overlap``, and describe any direction in which that is negative."""
    meat, root = meats.sum(axis=0) - overlap, compute_covariance_root(estimate)
    variances, vectors = np.linalg.eigh(root @ meat @ root.T)
    is_negative = variances < -1e-9 * variances.max(initial=0.0)
    if not is_negative.any():
        return meat, ""
    message = (
        f"The two-way variance was negative for {is_negative.sum()} of {len(root)} combinations of "
        "coefficients, as is common with few clusters."
    )
    if not should_repair:
        return meat, f"{message} Results with a negative variance are NaN. Use cov='CR3', which replaces it."
    contrasts, scores = vectors.T[is_negative] @ root, vectors.T[is_negative] @ _invert_root(estimate, root)
    increments = np.vecdot(contrasts @ meats, contrasts).max(axis=0) - variances[is_negative]
    meat += (scores.T * increments) @ scores
    return meat, f"{message} The larger one-way variance replaces it there."


def describe_singular_meat(estimate: Estimate, meat: Floats, singular_message: str) -> str:
    """Return ``singular_message`` if ``meat`` has no variance in some, but not all, estimated directions."""
    if estimate.limiting_model:
        meat = meat[np.ix_(estimate.limiting_model.free, estimate.limiting_model.free)]
    if not meat.size:
        return ""
    if not meat.any():
        return (
            "The model fits every row, or every cluster's total, exactly, so all robust standard errors "
            "are 0. Check that the response varies, and that no predictor is computed from it."
        )
    ratios = meat.diagonal() / estimate.information.diagonal()
    is_singular = ratios.min() < 1e-14 * ratios.max() or not is_well_conditioned(meat, 1e-12)
    return singular_message if is_singular else ""
