"""The results that belong to a GEE: its working correlation, and the criterion for choosing one."""

import numpy as np

from glmkit.covariance.sandwich import ClusterCovariance
from glmkit.design.threads import configure_numerics
from glmkit.families import Hessian
from glmkit.model.base_fit import BaseFit
from glmkit.objectives.exponential_family import ExponentialFamilyLikelihood
from glmkit.objectives.gee import GeeLikelihood


def get_working_correlation(fit: BaseFit) -> float | None:
    """A GEE's correlation: of any two rows of a cluster, or for AR(1) of two rows `correlation_lag` apart."""
    return _get_correlation_and_lag(fit)[0]


def get_correlation_lag(fit: BaseFit) -> float | None:
    """The difference in ``time`` to which an AR(1) `working_correlation` refers; None for other fits."""
    return _get_correlation_and_lag(fit)[1]


def _get_correlation_and_lag(fit: BaseFit) -> tuple[float | None, float | None]:
    def estimate_correlation() -> tuple[float | None, float | None]:
        if fit.imputations:
            values, lags = zip(*map(_get_correlation_and_lag, fit.imputations))
            return None if values[0] is None else float(np.mean(values)), lags[0]
        likelihood = fit.training and fit.training.estimate.limiting_likelihood
        if not isinstance(likelihood, GeeLikelihood):
            return None, None
        with configure_numerics():
            value = likelihood.compute_residuals(fit.model.coef).correlation.value
        return value, None if np.isnan(lag := likelihood.correlation.lag) else lag

    return fit.results.get_or_compute("working_correlation", estimate_correlation)


def get_qic(fit: BaseFit) -> float | None:
    """Pan's (2001) criterion, lower being better; None unless the fit is unpenalized, with one-way clusters.

    It is −2Q + 2 tr(X'WX V), with the quasi-likelihood Q and X'WX of independent rows at unit dispersion,
    and the sandwich V with no small-sample correction.
    """

    def compute_qic() -> float | None:
        model = fit.model
        if len(model.cluster_counts) != 1 or model.method.is_penalized or fit.training is None:
            return None
        estimate, [count] = fit.estimate, model.cluster_counts
        likelihood = estimate.limiting_likelihood
        if not isinstance(likelihood, ExponentialFamilyLikelihood):
            return None
        independent = ExponentialFamilyLikelihood(likelihood.dataset, likelihood.family, likelihood.layout)
        with configure_numerics():
            evaluation = independent.evaluate(estimate.coef[None], Hessian.EXPECTED)
        sandwich = ClusterCovariance("CR1").compute_covariance(estimate, 1.0, np.inf).matrix
        return 2 * float(
            evaluation.value[0] + np.vdot(evaluation.get_hessian(), sandwich) * (count - 1) / count
        )

    return fit.results.get_or_compute("qic", compute_qic)
