"""A coefficient's profile likelihood, with and without Firth's penalty."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
lazy from matplotlib.axes import Axes
lazy from scipy.interpolate import PchipInterpolator

from glmkit._typing import Floats
from glmkit.errors import GlmkitError
from glmkit.formula import normalize_term
from glmkit.model.base_fit import BaseFit
from glmkit.model.coefficient_inference import check_alpha
from glmkit.model.model import Model
from glmkit.objectives.penalties import Firth
from glmkit.profile.intervals import compute_profile_bounds, compute_profile_statistics
from glmkit.report.covariance import describe_standard_errors
from glmkit.report.format import format_interval, format_number
from glmkit.report.plots.canvas import (
    GUIDE_COLOR,
    LEGEND_ABOVE,
    add_legend,
    get_color,
    get_line_style,
    prepare_axes,
    set_axis_labels,
)
from glmkit.solver.driver import fit_model
from glmkit.solver.estimate import Estimate
from glmkit.tables.table import format_suggestion

_COARSE_GRID_ROW_COUNT = 20_000


class _ProfileCurve(NamedTuple):
    estimate: Estimate
    contrast: Floats
    value: float
    bounds: Floats


def plot_profile(
    fit: BaseFit,
    term: str | tuple[Hashable, str],
    *,
    compare: bool | None = None,
    alpha: float = 0.05,
    ax: Axes | None = None,
) -> Axes:
    """Draw the likelihood-ratio statistic against a coefficient. Its interval is the part below the line.

    Parameters
    ----------
    term : str or tuple
        A name in ``params``; for a categorical response, ``(class, name)``.
    compare : bool, optional
        Whether to draw maximum likelihood and Firth's penalized likelihood together. By default they are
        for Firth fits and on separated data.
    alpha : float
        One minus the interval's coverage.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    model, fit_estimate = fit.model, fit.profiled_estimate
    if model.has_standard_errors and not model.has_model_covariance:
        raise GlmkitError(
            f"A profile takes the likelihood as correct, which {describe_standard_errors(model)} do not. "
            "Use plot_forest() or conf_int() for Wald intervals."
        )
    if not model.supports_profiles or not model.dispersion > 0:
        raise GlmkitError("A profile needs a converged maximum-likelihood, Firth or log-F fit.")
    coefficient_index = _find_coefficient(fit, term)
    critical = model.compute_critical_value(check_alpha(alpha), model.coefficient_df[coefficient_index])
    if compare and fit.family.extra_parameter_count:
        raise GlmkitError("Profiles are compared only where the dispersion is fixed. Leave out compare.")
    if compare and model.random_intercept:
        raise GlmkitError("A random intercept has no Firth fit to compare with. Leave out compare.")
    if compare is None and not model.random_intercept:
        is_firth_or_separated = model.method.is_penalized or bool(fit_estimate.limiting_model)
        compare = is_firth_or_separated and not fit.family.extra_parameter_count
    estimates = [fit_estimate]
    if compare:
        other = fit.specification.with_penalty(None if model.method.is_penalized else Firth())
        estimates.append(fit_model(other, fit.observations.dataset, model.metadata.intercept))
    curves = [
        _build_curve(fit, curve_estimate, coefficient_index, critical)
        for curve_estimate in sorted(estimates, key=lambda e: e.method.is_penalized)
    ]

    key_points = np.array([(curve.value, *curve.bounds) for curve in curves])
    finite = key_points[np.isfinite(key_points)] if np.isfinite(key_points).any() else np.zeros(1)
    span = np.ptp(finite) or 4.0
    minimum = finite.min() - span * (0.6 if -np.inf in key_points else 0.15)
    maximum = finite.max() + span * (0.6 if np.inf in key_points else 0.15)

    ax, handles, names, threshold = prepare_axes(ax), [], [], critical**2
    for curve in curves:
        index = int(curve.estimate.method.is_penalized)
        grid, y_values = _interpolate_statistic(curve, minimum, maximum, model.dispersion)
        handles += ax.plot(grid, y_values, get_line_style(index), color=get_color(index), lw=1.8)
        ax.plot(
            [*curve.bounds, curve.value],
            [threshold, threshold, 0],
            "o",
            color=get_color(index),
            ms=4.5,
            zorder=3,
        )
        estimate_text = "undetermined" if np.isnan(curve.value) else format_number(curve.value)
        names.append(
            f"{('ML', curve.estimate.method.name)[index]}: {estimate_text} "
            f"({format_interval(*curve.bounds, ratios=False)})"
        )
    handles.append(ax.axhline(threshold, color=GUIDE_COLOR, lw=0.8, ls=":"))
    ax.set(xlim=(minimum, maximum), ylim=(-0.04 * threshold, 2.2 * threshold))
    add_legend(ax, handles, [*names, f"{100 * (1 - alpha):g}% limit"], **LEGEND_ABOVE)
    name = f"{term[1]}, class {term[0]}" if model.metadata.has_classes else term
    set_axis_labels(ax, f"Coefficient of {name}", "Likelihood-ratio statistic")
    return ax


def _find_coefficient(fit: BaseFit, term: str | tuple[Hashable, str]) -> int:
    keys, metadata = list(fit.build_coefficient_index()), fit.model.metadata
    if term not in keys and isinstance(term, str):
        term = normalize_term(term)
    elif term not in keys and isinstance(term, tuple) and len(term) == 2:
        term = term[0], normalize_term(str(term[1]))
    if term not in keys:
        hint = "" if metadata.has_classes else format_suggestion(str(term), metadata.reported_names)
        raise GlmkitError(f"There is no coefficient {term!r}.{hint or f' Name one such as {keys[-1]!r}.'}")
    if fit.model.aliased[coefficient_index := keys.index(term) + metadata.reported.start]:
        raise GlmkitError(f"{term!r} is aliased, so it has no profile. Choose another coefficient.")
    return coefficient_index


def _build_curve(fit: BaseFit, estimate: Estimate, coefficient_index: int, critical: float) -> _ProfileCurve:
    if not estimate.converged:
        raise GlmkitError(f"The {estimate.method.name} fit does not converge here. Use compare=False.")
    model = Model.from_estimate(estimate, fit.model.metadata)
    contrast = model.to_working_contrasts(np.eye(1, len(model.aliased), coefficient_index))
    [bounds] = compute_profile_bounds(estimate, contrast, critical, fit.dispersion)
    return _ProfileCurve(estimate, contrast, model.coefficients[0][coefficient_index], bounds)


def _interpolate_statistic(
    curve: _ProfileCurve, minimum: float, maximum: float, dispersion: float
) -> tuple[Floats, Floats]:
    """Return a grid and the statistic on it, by interpolating its nearly linear signed root."""
    is_smooth = curve.estimate.dataset.row_count > _COARSE_GRID_ROW_COUNT and np.isfinite(curve.value)
    knots, grid = np.linspace(minimum, maximum, 7 if is_smooth else 41), np.linspace(minimum, maximum, 241)
    contrasts = np.repeat(curve.contrast, len(knots), axis=0)
    statistics = compute_profile_statistics(curve.estimate, contrasts, knots, dispersion)
    roots = np.sqrt(statistics) * np.where(knots < curve.value, -1, 1)
    if (is_finite := np.isfinite(roots)).sum() < 2:
        return knots, statistics
    return grid, PchipInterpolator(knots[is_finite], roots[is_finite], extrapolate=False)(grid) ** 2
