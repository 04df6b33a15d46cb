"""Standard errors, tests and intervals of averages, by the delta method."""

import numpy as np

from glmkit._typing import Bools, Floats
from glmkit.effects.averages import Averages
from glmkit.errors import GlmkitWarning, SeparationWarning, warn
from glmkit.model.coefficient_inference import check_alpha
from glmkit.model.model import Model


def find_estimable(model: Model, averages: Averages) -> Bools:
    """Return which averages do not depend on an aliased coefficient."""
    gradients = averages.gradients.reshape(averages.values.size, -1)
    return model.is_estimable(gradients).reshape(averages.values.shape) | np.isnan(averages.values)


def compute_errors(model: Model, averages: Averages, is_estimable: Bools) -> tuple[Floats, Floats]:
    """Return estimates and standard errors. Those that the data do not determine are NaN, with a warning."""
    values = np.where(is_estimable, averages.values, np.nan)
    with np.errstate(all="ignore"):
        working = model.to_working_contrasts(averages.gradients.reshape(values.size, -1))
        errors = model.compute_standard_errors(np.vecdot(working @ model.covariance, working)).reshape(
            values.shape
        )
    is_undefined = np.isnan(values) | averages.at_limit[..., None]
    if count := np.count_nonzero(is_undefined):
        errors[is_undefined] = np.nan
        category = GlmkitWarning
        if model.recession:
            aliased = ", or they need a coefficient that is aliased" * bool(model.aliased.any())
            cause, category = (
                f"the data are separated{aliased}. Try penalty={model.separation_remedy}",
                SeparationWarning,
            )
        elif not is_estimable.all():
            cause = "they need a coefficient that is aliased. Simplify the model"
        else:
            cause = "a term or the mean has no value or no slope in some rows. Choose values with between="
        warn(f"{count} of the averages or their standard errors are NaN: {cause}.", category)
    return values, errors


def compute_average_df(model: Model, averages: Averages) -> Floats:
    """Return the degrees of freedom of each average."""
    with np.errstate(all="ignore"):
        working = model.to_working_contrasts(averages.gradients.reshape(averages.values.size, -1))
        return model.compute_df(working).reshape(averages.values.shape)


def compute_wald_columns(
    model: Model, values: Floats, errors: Floats, df: Floats, alpha: float
) -> dict[str, Floats]:
    """Return the columns ``statistic``, ``p_value``, ``conf_low`` and ``conf_high``."""
    half_width = model.compute_critical_values(check_alpha(alpha), df) * errors
    with np.errstate(all="ignore"):
        statistics = values / errors
    tests = {"statistic": statistics, "p_value": model.compute_p_values(statistics, df)}
    return {**tests, "conf_low": values - half_width, "conf_high": values + half_width}


def compute_bounded_intervals(
    model: Model, means: Floats, errors: Floats, df: Floats, alpha: float
) -> dict[str, Floats]:
    """Return intervals within the response's support, computed on the link scale where that is unbounded."""
    family, half_width = model.metadata.family, model.compute_critical_values(check_alpha(alpha), df) * errors
    low, high, link = means - half_width, means + half_width, family.link
    if link.unitless:
        with np.errstate(all="ignore"):
            eta = link.predictor(means)
            half_width = half_width / link.derivatives(eta)[0]
            low, high = np.sort([link.mean(eta - half_width), link.mean(eta + half_width)], axis=0)
    return {"conf_low": np.clip(low, *family.support), "conf_high": np.clip(high, *family.support)}
