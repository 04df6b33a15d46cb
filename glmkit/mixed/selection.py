"""Which models can have a random intercept, and under which options."""

from dataclasses import replace

from glmkit.errors import GlmkitError
from glmkit.families import Bernoulli, Gaussian, Poisson
from glmkit.mixed.gaussian import GaussianLikelihood
from glmkit.mixed.marginal_likelihood import MarginalLikelihood
from glmkit.solver.specification import FitSpecification


def add_random_intercept(specification: FitSpecification, term: str) -> FitSpecification:
    """Return ``specification`` with the random intercept ``term``, or refuse the combination."""
    family = specification.family
    is_discrete = isinstance(family, Bernoulli | Poisson) and not family.estimates_dispersion
    if not (is_discrete or isinstance(family, Gaussian)):
        raise GlmkitError(
            f"{term} is not available for the {family.name} family. Use 'bernoulli', 'binomial', 'poisson', "
            "'negative_binomial' or 'gaussian', or replace the term with cluster=."
        )
    if not (family.is_quadratic or (is_discrete and not family.has_boundary and family.link.unitless)):
        raise GlmkitError(
            f"{term} is not available for the {family.name} family with the {family.link_name} link, whose "
            f"range does not suit a normal intercept. Use the {family.links[0]} link, or replace the term "
            "with cluster=."
        )
    if specification.solver or specification.label_smoothing:
        option = "a gradient solver" if specification.solver else "label_smoothing"
        raise GlmkitError(f"{term} cannot be combined with {option}. Leave that option out.")
    if not specification.covariance.is_model_based:
        raise GlmkitError(
            f"{term} cannot be combined with the covariance {specification.covariance.name!r}: the random "
            "intercept already models the correlation, and takes no sampling weights. Use cov='model' "
            "without cluster= or survey=, or remove the term."
        )
    return replace(
        specification, likelihood=GaussianLikelihood if family.is_quadratic else MarginalLikelihood
    )
