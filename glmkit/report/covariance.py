"""How summaries and footnotes describe a fit's covariance and its weights."""

import math
from collections.abc import Iterator

from glmkit.model.base_fit import BaseFit
from glmkit.model.gee import get_correlation_lag, get_qic, get_working_correlation
from glmkit.model.model import Model
from glmkit.report.format import format_count


def describe_standard_errors(model: Model) -> str:
    """Name the covariance, as in "cluster-robust standard errors (CR3, 17 clusters, 16 df)"."""
    name, description = model.cov_type, model.cov_description
    if model.metadata.is_survey:
        return f"design-based survey standard errors ({description}, {format_count(model.df_test)} df)"
    if model.cluster_counts:
        df = f", {format_count(model.df_test)} df" if math.isfinite(model.df_test) else ""
        return f"cluster-robust standard errors ({name}, {description}{df})"
    kind = {"model": "model-based", "cluster": "cluster-robust"}.get(name, f"robust ({name})")
    return f"{kind} standard errors {description}".strip()


def describe_working_correlation(fit: BaseFit, with_qic: bool = True) -> Iterator[tuple[str, str]]:
    """Yield the summary's line on a GEE's working correlation, if it has one."""
    if (correlation := get_working_correlation(fit)) is not None:
        lag, qic = get_correlation_lag(fit), get_qic(fit) if with_qic else None
        pairs = "within clusters" if lag is None else f"at a lag of {lag:g}"
        yield (
            "GEE",
            f"working correlation {correlation:.4g} {pairs}" + ("" if qic is None else f"; QIC {qic:,.2f}"),
        )


def build_weight_note(fit: BaseFit) -> str:
    """State how many observations the weights of a discrete response claim, where they act as counts."""
    model, total_weight = fit.model, fit.totals.weight
    acts_as_counts = model.has_model_covariance and not fit.family.estimates_dispersion
    # Binomial and Poisson weights can instead be trials and exposures.
    has_unit_rows = model.metadata.levels or fit.theta is not None
    if not (has_unit_rows and acts_as_counts and model.has_standard_errors) or total_weight == fit.nobs:
        return ""
    return (
        f"The weights count as repeated observations, so the standard errors assume "
        f"{format_count(total_weight)} observations, not {fit.nobs:,}."
    )
