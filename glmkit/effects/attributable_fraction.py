"""The population attributable fraction, by standardization over the fitted rows."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from glmkit._typing import Bools
from glmkit.effects.averages import Averages, Scenario
from glmkit.effects.margins import build_frame, derive_means, prepare_variables
from glmkit.effects.measures import MeasureEstimates, infer_ratios
from glmkit.effects.response_scale import is_amount
from glmkit.effects.settings import Setting, Value, format_value
from glmkit.errors import GlmkitError
from glmkit.model.base_fit import BaseFit
from glmkit.model.model import Model


def compute_attributable_fraction(
    fit: BaseFit,
    variable: str,
    baseline: Value,
    at: Setting | None,
    by: str | Iterable[str] | None,
    alpha: float,
    method: str | None,
) -> pd.DataFrame:
    """Compute one minus the ratio of the average mean at ``baseline`` to that at the observed exposures.

    The result is indexed like that of `standardized_risks`. Intervals are those of the ratio's logarithm.
    """
    metadata = fit.model.metadata
    response = metadata.spec.response if metadata.spec else None
    if not (metadata.levels or (fit.family.support[0] == 0 and is_amount(response))):
        raise GlmkitError(
            "attributable_fraction=True needs a response that is a risk, a count or a non-negative amount, "
            f"which {metadata.response_name} in the {fit.family.name} family is not. Omit the option."
        )
    observed, fixed = prepare_variables(fit, [variable], at)
    name, rows = observed.predictors[variable].name, slice(None)

    def derive_ratio(model: Model, averages: Averages) -> tuple[Averages, Bools]:
        averages, is_estimable = derive_means(observed.predictors, [*fixed, name], model, averages)
        return averages.divide_by_first(), is_estimable[1:] & is_estimable[0]

    scenarios = [Scenario(fixed), Scenario({**fixed, name: baseline})]
    ratios = MeasureEstimates(fit, observed.predictors, scenarios, by, derive_ratio, rows)
    bounds = infer_ratios(fit.model, ratios, rows, alpha, fit.resolve_interval_method(method))
    with np.errstate(all="ignore"):
        columns = {
            "estimate": 1 - ratios.values,
            "std_error": ratios.errors * ratios.values,
            "conf_low": 1 - bounds["conf_high"],
            "conf_high": 1 - bounds["conf_low"],
        }
    labels = [("measure", ["attributable fraction"]), ("contrast", [f"observed vs {format_value(baseline)}"])]
    return build_frame(fit.model, ratios.subgroups, labels, columns)
