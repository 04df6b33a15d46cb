"""A fit's coefficients as a DataFrame."""

import numpy as np
import pandas as pd

from glmkit.errors import GlmkitError
from glmkit.model.base_fit import BaseFit
from glmkit.model.coefficient_inference import check_alpha
from glmkit.model.thresholds import build_threshold_contrasts, build_threshold_index, estimate_thresholds


def tidy(fit: BaseFit, alpha: float = 0.05, method: str | None = None) -> pd.DataFrame:
    """One row per coefficient.

    Parameters
    ----------
    alpha : float
        One minus the intervals' coverage.
    method : {"wald", "profile"}, optional
        For both tests and intervals. By default, the fit's own.

    Returns
    -------
    DataFrame
        ``estimate``, ``std_error``, ``statistic``, ``p_value``, ``conf_low``, ``conf_high`` and ``status``,
        which is "finite", "infinite", "undetermined", "aliased" or "not converged". The statistic is z or t;
        under the profile method, the signed root of the likelihood-ratio statistic. Where each
        coefficient has its own degrees of freedom, they are in ``df``. A pooled fit has the fraction of
        missing information in ``fmi``.
    """
    model = fit.model
    (low, high), statistics = fit.compute_bounds(alpha, method).T, fit.compute_test_statistics(method)
    values, errors = model.coefficients
    status = np.full(len(values), "finite" if model.converged else "not converged", object)
    status[model.signs != 0] = "infinite"
    status[np.isnan(model.signs)] = "undetermined"
    status[model.aliased] = "aliased"
    columns = {
        "estimate": values,
        "std_error": errors,
        "statistic": statistics,
        "p_value": model.compute_p_values(statistics, model.coefficient_df),
        "conf_low": low,
        "conf_high": high,
        "status": status,
    }
    if model.contrast_df:
        columns["df"] = np.where(model.aliased, np.nan, model.coefficient_df)
    columns = {name: column[model.metadata.reported] for name, column in columns.items()}
    if model.pooling:
        columns["fmi"] = fit.fmi.to_numpy().T.ravel()
    index = fit.build_coefficient_index()
    return pd.DataFrame(columns, index if model.metadata.has_classes else index.rename("term"))


def tidy_thresholds(fit: BaseFit, alpha: float = 0.05) -> pd.DataFrame:
    """One row per threshold of an ordinal fit.

    Parameters
    ----------
    alpha : float
        One minus the intervals' coverage.

    Returns
    -------
    DataFrame
        ``estimate``, ``std_error``, and Wald's ``conf_low`` and ``conf_high``.
    """
    if not fit.family.has_thresholds:
        raise GlmkitError(f"A {fit.family.name} fit has no thresholds. Use family='ordinal', or tidy().")
    values, errors = estimate_thresholds(fit.model)
    df = fit.model.compute_df(build_threshold_contrasts(fit.model))
    half_width = fit.model.compute_critical_values(check_alpha(alpha), df) * errors
    columns = {
        "estimate": values,
        "std_error": errors,
        "conf_low": values - half_width,
        "conf_high": values + half_width,
    }
    return pd.DataFrame(columns, build_threshold_index(fit.model))
