"""What is added to an estimate once the solver has ended: its method, its loss and its diagnostics."""

from dataclasses import replace

import numpy as np

from glmkit.design.dataset import Dataset
from glmkit.errors import ConvergenceWarning
from glmkit.families import Hessian
from glmkit.solver import matrix_free
from glmkit.solver.barrier import count_boundary_rows
from glmkit.solver.estimate import Diagnostic, Estimate, Method, Status
from glmkit.solver.specification import FitSpecification

LOCAL_OPTIMUM = Diagnostic(
    "local optimum",
    "This is a local maximum. The likelihood is higher elsewhere, but no maximum was reached there. Check "
    "for extreme values, or use the family's default link.",
)


def complete_estimate(estimate: Estimate, specification: FitSpecification, dataset: Dataset) -> Estimate:
    """Complete the estimate of ``specification`` from ``dataset``, whose labels are not smoothed."""
    penalty, method = estimate.penalty, estimate.method
    if estimate.likelihood.has_random_intercept:
        estimate = _make_group_sd_positive(estimate)
    if estimate.likelihood.is_diverging(estimate.coef):
        estimate = replace(estimate, status=Status.NOT_CONVERGED)
    if penalty:
        has_tests = penalty.supports_inference and penalty.has_objective
        method = Method(penalty.name, penalty.supports_inference, has_tests, is_penalized=True)
    estimate = replace(estimate, parameter_count=_count_parameters(estimate))
    if smoothing := specification.label_smoothing:
        # Smoothing only shapes the estimate. Its likelihood and residuals are those of the real labels.
        name = f"label smoothing ({smoothing:g})"
        method = Method(
            name if method.is_maximum_likelihood else f"{method.name} with {name}", False, False, True
        )
        working = estimate.basis.transform_dataset(dataset)
        likelihood = specification.likelihood(working, specification.family, estimate.likelihood.layout)
        estimate = replace(estimate, source=dataset, likelihood=likelihood)
    loss = estimate.value
    if method.is_penalized:
        loss = float(estimate.likelihood.evaluate(estimate.coef[None], Hessian.NONE).value[0])
    if penalty and not penalty.has_objective:  # the score's norm is no part of a likelihood
        estimate = replace(estimate, value=loss)
    diagnostics = estimate.diagnostics
    if estimate.status is Status.BOUNDARY:
        diagnostics = (_describe_boundary(estimate),)
    elif not estimate.converged and not any(each.category is ConvergenceWarning for each in diagnostics):
        diagnostics = (_describe_nonconvergence(estimate),)
    return replace(estimate, method=method, loss=loss, diagnostics=diagnostics)


def _make_group_sd_positive(estimate: Estimate) -> Estimate:
    """The likelihood is even in the last parameter. Estimates that are pooled must agree on its sign."""
    if not (estimate.likelihood.layout.get_auxiliary(estimate.coef) < 0).any():
        return estimate
    signs = np.append(np.ones(len(estimate.information) - 1), -1.0)
    coef = np.append(estimate.coef[:-1], -estimate.coef[-1])
    return replace(estimate, coef=coef, information=estimate.information * np.outer(signs, signs))


def _count_parameters(estimate: Estimate) -> float:
    if estimate.penalty is None or estimate.penalty.supports_inference:
        return len(estimate.coef)
    if estimate.penalty.lasso_strength:  # the solver knows which coefficients are not zero
        return estimate.parameter_count
    if estimate.information.size:
        return estimate.penalty.count_parameters(estimate.likelihood.layout, estimate.inverse_information)
    return matrix_free.count_parameters(estimate) if estimate.converged else np.nan


def _describe_nonconvergence(estimate: Estimate) -> Diagnostic:
    message = (
        f"The fit did not converge in {len(estimate.history)} iterations, so these are not the estimates, "
        "and they have no standard errors. Check for extreme values, simplify the model, or use the default "
        "link."
    )
    return Diagnostic("not converged", message, ConvergenceWarning)


def _describe_boundary(estimate: Estimate) -> Diagnostic:
    family = estimate.family
    alternative = ", or for risk ratios family='poisson' with cov='HC0'" if family.support == (0, 1) else ""
    message = (
        f"The estimate is on the boundary of its range: in {count_boundary_rows(estimate):,} rows the fitted "
        f"mean is as extreme as the {family.link_name} link allows. Standard errors do not hold there, and "
        f"none are given. Use the {family.links[0]} link{alternative}."
    )
    return Diagnostic("boundary", message)
