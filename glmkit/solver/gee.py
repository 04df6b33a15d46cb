"""GEE fits: the fit that takes rows as independent, continued under a working correlation."""

import math
from dataclasses import dataclass, replace

from glmkit.errors import ConvergenceWarning, GlmkitError
from glmkit.objectives.gee import AutoregressiveGee, ExchangeableGee, GeeLikelihood
from glmkit.options import Options
from glmkit.separation.detection import LimitingModel
from glmkit.solver.estimate import Diagnostic, Estimate, Method
from glmkit.solver.iteration import iterate
from glmkit.solver.specification import Correction, FitSpecification
from glmkit.tolerances import MAX_CORRELATION_REDUCTIONS, MAX_GEE_OUTER_ITERATIONS, MIN_GEE_RELATIVE_SCALE

_LIKELIHOODS: dict[str, type[GeeLikelihood]] = {"exchangeable": ExchangeableGee, "ar1": AutoregressiveGee}
_NOT_CONVERGED = Diagnostic(
    "not converged",
    "The estimating equations did not converge, so these are not the estimates, and they have no standard "
    "errors. The working correlation may fit badly: try another, or 'independence'.",
    ConvergenceWarning,
)


@dataclass(frozen=True)
class GeeCorrection(Correction):
    """Solves the equations from the independence fit, which supplies the separation and any θ."""

    likelihood: type[GeeLikelihood]

    @property
    def belongs_to_penalty(self) -> bool:
        return False

    def apply(self, estimate: Estimate) -> Estimate:
        name, independent = self.likelihood.correlation_type.name, estimate.likelihood
        if not independent.dataset.is_in_memory:
            raise GlmkitError(
                "A GEE needs the rows in memory. Call .compute() on the Dask table, or use "
                "correlation='independence', whose cluster-robust errors run on partitions."
            )
        if not estimate.has_standard_errors:
            raise GlmkitError(
                "A GEE starts from the fit with independent rows, which is on a boundary or "
                "did not converge. Fit without correlation= to see why, or use the family's default link."
            )
        if estimate.limiting_model and not len(estimate.free_coef):
            raise GlmkitError(
                "The data are separated so that no coefficient is finite, and a GEE has no "
                "residuals to use. Remove correlation=, and use penalty='firth'."
            )
        if estimate.family.is_quadratic:  # steps are measured against the residuals, whatever y's origin
            residual_sd = math.sqrt(estimate.compute_pearson_statistic() / independent.total_weight)
            scale = max(residual_sd, MIN_GEE_RELATIVE_SCALE * estimate.predictor_scale)
            estimate = replace(estimate, predictor_scale=scale)
        start, estimate = estimate, self._solve_equations(estimate)
        if not estimate.converged:
            # A strong, misspecified correlation can leave the equations without a root. Any working
            # correlation gives consistent estimates, and the root exists at 0.
            initial_coef = estimate.likelihood.layout.convert_from(independent.layout, start.coef)
            moment = value = _get_equations(estimate).compute_residuals(initial_coef).correlation.value
            for _ in range(MAX_CORRELATION_REDUCTIONS):
                value = math.tanh(math.atanh(value) / 2)
                if (estimate := self._solve_equations(start, value)).converged:
                    message = (
                        f"The estimating equations did not converge with the {name} correlation estimated "
                        f"({moment:.3g} at the independence fit), so the working correlation is fixed at "
                        f"{value:.3g}. Robust standard errors remain valid; another correlation= may fit "
                        "better."
                    )
                    estimate = estimate.add_diagnostic(Diagnostic("bounded correlation", message))
                    break

        _, loss, correlation = _get_equations(estimate).compute_residuals(estimate.coef)
        if not estimate.converged:
            estimate = estimate.add_diagnostic(_NOT_CONVERGED)
        elif correlation.is_bounded:
            message = (
                f"The moment estimate of the {name} correlation is at or beyond the end of its valid range, "
                f"so the working correlation is {correlation.value:.4g}. Robust standard errors remain "
                "valid; compare the fit with correlation='independence'."
            )
            estimate = estimate.add_diagnostic(Diagnostic("bounded correlation", message))
        method = Method(f"GEE with an {name} working correlation", has_likelihood_tests=False)
        return replace(estimate, method=method, loss=loss, value=loss)

    def _solve_equations(self, start: Estimate, fixed_correlation: float | None = None) -> Estimate:
        independent = start.likelihood
        likelihood = self.likelihood(independent.dataset, start.family, independent.layout, fixed_correlation)
        if limit := start.limiting_model:
            limit = LimitingModel(likelihood, limit.separated, limit.interior_point, limit.system)
        return iterate(
            replace(start, likelihood=likelihood, limiting_model=limit), None, MAX_GEE_OUTER_ITERATIONS
        )


def _get_equations(estimate: Estimate) -> GeeLikelihood:
    likelihood = estimate.limiting_likelihood
    assert isinstance(likelihood, GeeLikelihood)
    return likelihood


def add_working_correlation(specification: FitSpecification, options: Options) -> FitSpecification:
    """Validate ``correlation`` and ``time``, and return the specification with any GEE that they specify."""
    name, columns = options.correlation, options.row_columns
    if name not in (None, "independence", *_LIKELIHOODS):
        raise GlmkitError(f"correlation is 'independence', 'exchangeable' or 'ar1', not {name!r}.")
    if "time" in columns and name != "ar1":
        raise GlmkitError("time= applies only to correlation='ar1'. Add that, or remove time=.")
    if name is None or name == "independence":
        return specification
    if "cluster" not in columns:
        raise GlmkitError(f"correlation={name!r} is within clusters. Name exactly one column with cluster=.")
    if name == "ar1" and "time" not in columns:
        raise GlmkitError(
            "correlation='ar1' needs each row's time or visit number. Name their column with time=."
        )
    family = specification.family
    conflicts = {
        f"the {family.name} family": family.has_class_codes and not family.has_thresholds,
        "an ordinal, conditional or random-intercept model": not specification.likelihood.sums_family_losses,
        "survey=": options.survey,
        "penalty=": specification.penalty,
        "a gradient solver": specification.solver,
        "label_smoothing=": specification.label_smoothing,
    }
    if conflict := next((description for description, is_used in conflicts.items() if is_used), None):
        raise GlmkitError(
            f"A GEE (correlation={name!r}) cannot be combined with {conflict}. Remove correlation=: cluster= "
            "alone gives cluster-robust standard errors."
        )
    return replace(specification, correction=GeeCorrection(_LIKELIHOODS[name]))
