"""Design-based covariances of a survey fit: by Taylor linearization, or from replicate weights."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from glmkit._typing import Floats, Ints
from glmkit.covariance.clusters import ScoreReducer, sum_cluster_products
from glmkit.covariance.sandwich import build_sandwich, describe_singular_meat
from glmkit.covariance.scores import linearize_estimate, reduce_scores, sum_group_scores, sum_scores
from glmkit.design.blocks import compute_outer_products
from glmkit.design.dataset import Chunk, Dataset
from glmkit.design.packing import unpack_information
from glmkit.design.threads import configure_numerics
from glmkit.errors import GlmkitError
from glmkit.families.categorical import list_levels
from glmkit.objectives.reweighting import WeightReader
from glmkit.observations.survey_design import SurveyDesign, find_single_psu_strata
from glmkit.solver.estimate import Diagnostic, Estimate
from glmkit.solver.resampling import refit_with_weights
from glmkit.solver.specification import Covariance, CovarianceEstimator, FitSpecification, ModelCovariance
from glmkit.tolerances import REPLICATE_PREDICTOR_TOLERANCE, REPLICATE_RANK_TOLERANCE

_SINGLE_PSU_NOTES = {
    "adjust": "centered at the overall mean",
    "average": "given the average variance",
    "certainty": "given no variance",
}


def apply_survey_design(specification: FitSpecification, design: SurveyDesign) -> FitSpecification:
    """Return ``specification`` with the covariance estimator of ``design``."""
    if design.settings.replicate_scales:
        refit_specification = replace(specification, covariance=ModelCovariance())
        return replace(specification, covariance=ReplicateCovariance(design, refit_specification))
    return replace(specification, covariance=LinearizedCovariance(design))


@dataclass(frozen=True, eq=False)
class LinearizedCovariance(CovarianceEstimator):
    """The sandwich whose meat is the variance of the PSUs' total scores within strata (Binder 1983).

    A PSU without fitted rows has a total of zero.
    """

    design: SurveyDesign
    name: str = "survey"

    def compute_covariance(
        self, estimate: Estimate, dispersion: float, degrees_of_freedom: float
    ) -> Covariance:
        design, counts = self.design, self.design.psu_counts
        domain_df = int(np.maximum(design.domain_psu_counts - 1, 0).sum())
        df = _resolve_degrees_of_freedom(design, domain_df, "The fitted rows lie in one PSU of each stratum")
        factors = _compute_stratum_factors(design)
        if design.psu_strata is None:
            squares = _sum_row_squares(estimate, factors)
            strata, totals = sum_group_scores(estimate, _get_strata)
        else:
            psu_strata, (dataset, linearization) = design.psu_strata, linearize_estimate(estimate)
            reducer = ScoreReducer(linearization, np.sqrt(factors)[psu_strata])
            with configure_numerics():
                squares = sum_cluster_products(dataset, linearization, _get_psus, reducer)[0].matrix
            strata, totals = sum_group_scores(
                estimate, lambda chunk: psu_strata[_get_psus(chunk) % len(psu_strata)]
            )
        # A single PSU is centered at the overall mean of the scores, which is zero.
        centering = np.where(counts > 1, factors / counts, 0.0)[strata]
        meat = squares - totals.T * centering @ totals
        message = _describe_singularity(estimate, domain_df)
        if not message and factors.any():
            message = describe_singular_meat(
                estimate,
                meat,
                "Some coefficients are identified by a single PSU, so their standard errors are too small. "
                "Merge rare levels, or rely only on terms that span many PSUs.",
            )
        return build_sandwich(estimate, meat, df, message)._replace(description=_describe_design(design))


def _compute_stratum_factors(design: SurveyDesign) -> Floats:
    """Compute the factor of each stratum's sum of squares."""
    counts, method, is_single = design.psu_counts, design.settings.single_psu, find_single_psu_strata(design)
    factors = (1 - design.sampling_fractions) * counts / np.maximum(counts - 1, 1)
    if method != "adjust":
        factors[is_single] = 0.0
    if method == "average":
        stratum_count = int(np.count_nonzero(design.domain_psu_counts))
        factors *= stratum_count / max(stratum_count - int(is_single.sum()), 1)
    return factors


def _get_psus(chunk: Chunk) -> Ints:
    assert chunk.clusters is not None
    return chunk.clusters


def _get_strata(chunk: Chunk) -> Ints:
    return np.zeros(len(chunk.y), np.intp) if chunk.survey_strata is None else chunk.survey_strata


def _sum_row_squares(estimate: Estimate, factors: Floats) -> Floats:
    """Sum the outer products of the rows' scores, each times its stratum's factor."""
    dataset, linearization = linearize_estimate(estimate)
    coding, m = linearization.coding, linearization.predictor_count

    def sum_chunk(chunk: Chunk) -> tuple[Floats]:
        if chunk.counts is not None:
            raise GlmkitError(
                "A row of class counts is one sampling unit. Give the survey psu=, with a column that "
                "numbers the rows."
            )
        rows, row_factors = linearization.linearize_chunk(chunk), factors[_get_strata(chunk)]
        if rows.units is None:
            grams = rows.X.compute_gram(compute_outer_products(rows.score) * row_factors)
            return (unpack_information(coding.reduce_matrices(grams), m)[0],)
        sums = sum_scores(rows.X, rows.score * np.sqrt(row_factors[rows.units]), rows.units)
        return (ScoreReducer(linearization).sum_products(sums).matrix,)

    with configure_numerics():
        return dataset.sum_chunks(sum_chunk)[0]


def _describe_design(design: SurveyDesign) -> str:
    stratum_count, parts = len(design.psu_counts), ["Taylor linearization"]
    unit_name = "sampled rows" if design.psu_strata is None else "PSUs"
    parts.append(
        f"{design.psu_counts.sum():,} {unit_name}" + f" in {stratum_count:,} strata" * (stratum_count > 1)
    )
    if (domain_count := design.domain_psu_counts.sum()) < design.psu_counts.sum():
        parts.append(f"a domain of {domain_count:,} {unit_name}")
    if design.sampling_fractions.any():
        parts.append("finite-population correction")
    if count := find_single_psu_strata(design).sum():
        note = _SINGLE_PSU_NOTES[design.settings.single_psu]
        parts.append(f"{count:,} single-PSU {'stratum' if count == 1 else 'strata'} {note}")
    return ", ".join(parts)


@dataclass(frozen=True, eq=False)
class ReplicateCovariance(CovarianceEstimator):
    """The scaled sum of squares of the replicate estimates' deviations from the full sample's."""

    design: SurveyDesign
    specification: FitSpecification
    name: str = "survey"

    def compute_covariance(
        self, estimate: Estimate, dispersion: float, degrees_of_freedom: float
    ) -> Covariance:
        design, scales = self.design, np.array(self.design.settings.replicate_scales)
        rank_df = _compute_replicate_rank(estimate.dataset) - 1
        df = _resolve_degrees_of_freedom(
            design, rank_df, "The replicates are proportional in the fitted rows"
        )
        read_weights = partial(_read_replicate_weights, design.mean_weight)
        refits = refit_with_weights(
            self.specification, estimate, read_weights, len(scales), REPLICATE_PREDICTOR_TOLERANCE
        )
        deviations, approximated = refits.coef - estimate.coef, []
        for index, refit in refits.single_fits:
            if refit and refit.converged and len(refit.free_coef) == len(estimate.free_coef):
                coef = estimate.likelihood.layout.convert_from(refit.likelihood.layout, refit.coef)
                deviations[index] = coef - estimate.coef
            else:
                deviations[index] = _compute_one_step_deviation(estimate, read_weights, index)
                approximated.append(index + 1)
        messages = [_describe_singularity(estimate, rank_df)]
        if approximated:
            messages.append(
                f"{len(approximated)} of the {len(scales)} replicates (numbered {list_levels(approximated)}) "
                "have no finite, unique estimate, and contribute one Newton step from the full estimate. "
                "Standard errors that depend on rare levels can be too small: merge those levels."
            )
        diagnostics = tuple(Diagnostic("unreliable covariance", message) for message in messages if message)
        scaled = deviations * np.sqrt(scales)[:, None]
        return Covariance(scaled.T @ scaled, df, diagnostics, f"{len(scales):,} replicate weights")


def _read_replicate_weights(mean_weight: float, chunk: Chunk, indices: Ints) -> Floats:
    assert chunk.replicate_weights is not None
    weights = chunk.replicate_weights
    factors = chunk.apply_counts(np.ones(1) if chunk.trials is None else chunk.trials) / mean_weight
    return (weights if len(indices) == len(weights) else weights[indices]) * factors


def _compute_replicate_rank(dataset: Dataset) -> int:
    def compute_gram(chunk: Chunk) -> tuple[Floats]:
        assert chunk.replicate_weights is not None
        return (chunk.replicate_weights @ chunk.replicate_weights.T,)

    def compute_rank(gram: Floats) -> int:
        return int(np.linalg.matrix_rank(gram, hermitian=True, rtol=REPLICATE_RANK_TOLERANCE))

    with configure_numerics():
        # If a few rows have full rank, so have all.
        weights = dataset.get_probe_chunk().replicate_weights
        if weights is not None and compute_rank(weights @ weights.T) == len(weights):
            return len(weights)
        return compute_rank(*dataset.sum_chunks(compute_gram))


def _compute_one_step_deviation(estimate: Estimate, read_weights: WeightReader, index: int) -> Floats:
    """Linearize the replicate's estimating equations at the full estimate (Rao and Tausi 2004)."""
    dataset, linearization = linearize_estimate(estimate)

    def sum_chunk(chunk: Chunk) -> tuple[Floats]:
        rows = linearization.linearize_chunk(chunk)
        changes = read_weights(chunk, np.array([index]))[0] / chunk.get_weights() - 1
        changes = changes if rows.units is None else changes[rows.units]
        return (rows.X.multiply_transpose(rows.apply_counts(rows.score) * changes).reshape(1, -1),)

    with configure_numerics():
        return estimate.covariance @ reduce_scores(linearization, dataset.sum_chunks(sum_chunk)[0])[0]


def _resolve_degrees_of_freedom(design: SurveyDesign, df: int, cause: str) -> float:
    if design.settings.df is None and df < 1:
        raise GlmkitError(
            f"{cause}, which leaves no degrees of freedom. Use a larger domain, or merge strata."
        )
    return design.settings.df or df


def _describe_singularity(estimate: Estimate, df: int) -> str:
    if df + 1 >= len(estimate.free_coef):
        return ""
    return (
        f"The design has {df} degrees of freedom for {len(estimate.free_coef)} coefficients, so the "
        "covariance is singular, and terms with more coefficients than that cannot be tested."
    )
