"""The descriptions of a random intercept in the summary and in a table's footnote."""

from collections.abc import Iterator

import numpy as np

from glmkit.inference.group_variance import group_test, group_variation
from glmkit.model.base_fit import BaseFit
from glmkit.report.format import format_number, format_p_value

_MEASURE_NAMES = {"sd": "standard deviation", "icc": "intraclass correlation"}
_SHORT_NAMES = {"standard deviation": "Group SD", "intraclass correlation": "ICC"}
DEGREES_OF_FREEDOM_NOTE = "Satterthwaite's degrees of freedom"


def describe_groups(fit: BaseFit) -> str:
    """Name the grouping variables, and count the groups."""
    random_intercept, grouping = fit.model.random_intercept, fit.model.metadata.grouping
    assert random_intercept and grouping
    return f"{':'.join(grouping.expressions)} ({random_intercept.group_count:,} groups)"


def describe_quadrature(fit: BaseFit) -> str:
    """Return the clause that names the integration method; empty if the integral has a closed form."""
    return "" if fit.family.is_quadratic else ", by adaptive quadrature"


def describe_variation(fit: BaseFit, alpha: float) -> Iterator[tuple[str, str]]:
    """Yield the name and the formatted value of each measure of the variance between groups."""
    if np.isnan(fit.group_sd or 0.0):
        yield _MEASURE_NAMES["sd"], "undetermined, because the data are completely separated"
        return
    variation = group_variation(fit, alpha)
    for measure, (estimate, low, high) in zip(variation.index, variation.to_numpy()):
        interval = f" ({100 * (1 - alpha):g}% profile interval {format_number(low)} to {format_number(high)})"
        name = _MEASURE_NAMES.get(str(measure), str(measure).replace("_", " "))
        yield name, format_number(estimate) + interval * (not np.isnan([low, high]).all())


def describe_statistics(fit: BaseFit, alpha: float) -> Iterator[tuple[str, str]]:
    """Yield the summary's lines on the variance between groups."""
    for name, text in describe_variation(fit, alpha):
        yield _SHORT_NAMES.get(name) or f"M{name.split()[1][0].upper()}R", f"{name} {text}"
    yield "Group test", _describe_test(fit)


def _describe_test(fit: BaseFit) -> str:
    if fit.group_sd == 0:
        return "the variance is estimated at zero: the groups differ no more than chance explains"
    [(statistic, p_value)] = group_test(fit)[["statistic", "p_value"]].to_numpy()
    if np.isnan(statistic):
        return "none"
    result = f"chi-square {format_number(statistic)}, p {format_p_value(p_value)}"
    return f"{result} (likelihood ratio, boundary-corrected)"


def build_random_intercept_note(fit: BaseFit, alpha: float) -> str:
    """Describe the variance between groups in a sentence; empty without a random intercept."""
    if not fit.model.random_intercept:
        return ""
    if fit.model.pooling:
        measures = f"SD {format_number(fit.model.random_intercept.sd)} (mean over imputations)"
    else:
        measures = "; ".join(f"{name} {text}" for name, text in describe_variation(fit, alpha))
    return f"Random intercept for {describe_groups(fit)}{describe_quadrature(fit)}: {measures}."
