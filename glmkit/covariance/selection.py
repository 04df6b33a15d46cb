"""The choice of a covariance estimator: from the options, and then from the response and its weights."""

from dataclasses import replace

import numpy as np

from glmkit._typing import Floats
from glmkit.covariance.sandwich import ClusterCovariance, RowSandwich
from glmkit.design.dataset import Chunk, Dataset
from glmkit.errors import GlmkitError
from glmkit.families import NegativeBinomial
from glmkit.options import Options
from glmkit.solver.specification import CovarianceEstimator, FitSpecification, ModelCovariance
from glmkit.tables.row_options import get_option_name

COVARIANCE_NAMES = ("model", "HC0", "HC1", "HC2", "HC3", "cluster", "CR1", "CR3")
_CLUSTER_ESTIMATORS = {"cluster": "CR3", "CR3": "CR3", "CR1": "CR1"}


def resolve_covariance(options: Options) -> CovarianceEstimator:
    """Return the estimator that the options specify. ``cluster`` alone specifies CR3."""
    dimension_count = sum(get_option_name(key) == "cluster" for key in options.row_columns)
    cov = options.cov if options.cov is not None else "cluster" if dimension_count else "model"
    name = next((name for name in COVARIANCE_NAMES if name.lower() == str(cov).lower()), None)
    if name is None:
        raise GlmkitError(f"There is no cov={cov!r}. Choose one of {', '.join(map(repr, COVARIANCE_NAMES))}.")
    if name in _CLUSTER_ESTIMATORS:
        if not dimension_count:
            raise GlmkitError(f"cov={name!r} needs each row's cluster. Name their column with cluster=.")
        return ClusterCovariance(_CLUSTER_ESTIMATORS[name], dimension_count)
    if dimension_count:
        raise GlmkitError(f"cov={name!r} takes rows as independent. Remove either it or cluster=.")
    return ModelCovariance() if name == "model" else RowSandwich(name)


def adapt_to_response(
    specification: FitSpecification, options: Options, dataset: Dataset
) -> FitSpecification:
    """Recognize sampling weights, which get HC1 by default, and robust Poisson models of a 0/1 response."""
    family, estimator, penalty = specification.family, specification.covariance, specification.penalty
    likelihood = specification.likelihood
    is_default = options.cov is None and estimator.is_model_based
    has_weights = "weights" in options.per_row
    has_classes = family.has_class_codes
    if (
        not (family.predicts_labels or family.predicts_counts)
        or not (likelihood.has_independent_rows or likelihood.has_random_intercept)
        or (penalty and not penalty.supports_inference)
        or (estimator.is_model_based and not (is_default and has_weights))
        or not (has_weights or family.predicts_counts)
    ):
        return specification

    fractional_weights, fractional_responses, large_responses, offsets = dataset.sum_chunks(_count_properties)
    has_sampling_weights = has_weights and not fractional_responses and fractional_weights > 0
    if is_default and has_sampling_weights and not family.estimates_dispersion:
        if likelihood.has_random_intercept:
            raise GlmkitError(
                "The weights are fractional, like sampling weights, which a random intercept cannot take: "
                "its variance would depend on their scale. Replace the term with cluster= or survey=, or "
                "pass cov='model' if they are precisions."
            )
        estimator = RowSandwich("HC1")
    is_binary = not (fractional_responses or large_responses)
    if isinstance(estimator, RowSandwich | ClusterCovariance):
        # A row sandwich counts each row once, so even whole-number weights of single outcomes are not trials.
        is_single_outcome = is_binary or has_classes
        has_sampling_weights |= has_weights and is_single_outcome and isinstance(estimator, RowSandwich)
        estimator = replace(estimator, has_sampling_weights=has_sampling_weights)
    is_risk_model = is_binary and not offsets and not estimator.is_model_based
    if is_risk_model and family.predicts_counts and not isinstance(family, NegativeBinomial):
        family = family.as_risk_model()
    return replace(specification, family=family, covariance=estimator)


def _count_properties(chunk: Chunk) -> tuple[int, int, int, int]:
    """Count fractional prior weights, fractional responses, responses or trials above 1, and offsets."""
    trials = 1.0 if chunk.trials is None else chunk.trials
    return (
        _count_fractions(chunk.get_prior_weights() / trials),
        _count_fractions(chunk.y * trials),
        int(np.count_nonzero(np.maximum(chunk.y, trials) > 1)),
        int(chunk.offset is not None),
    )


def _count_fractions(values: Floats) -> int:
    return int(np.count_nonzero(np.abs(values - np.rint(values)) > 1e-12 * values))
