"""The ratio along a numeric variable, against a reference value."""

import math
import textwrap
from collections.abc import Iterable, Mapping
from itertools import product
from typing import Any

import numpy as np
lazy from matplotlib.axes import Axes

from glmkit._typing import Floats
from glmkit.effects.contrasts import Comparison, EffectQuery, build_contrasts, evaluate_contrasts
from glmkit.effects.observed_values import GridOption
from glmkit.effects.settings import Setting, Variable, format_value, to_float, to_list
from glmkit.errors import GlmkitError
from glmkit.inference.exact import EXACT_METHODS
from glmkit.model.base_fit import BaseFit
from glmkit.model.coefficient_inference import check_alpha
from glmkit.report.display_options import DisplayOptions, Footnotes, select_footnotes
from glmkit.report.effects import get_outcomes
from glmkit.report.footnotes import build_diagnostic_note, build_method_note, get_estimate_heading
from glmkit.report.labels import Labeler, LevelLabels
from glmkit.report.plots.canvas import (
    GUIDE_COLOR,
    LEGEND_BESIDE,
    LITERAL_TEXT,
    TEXT_COLOR,
    add_legend,
    get_color,
    get_line_style,
    prepare_axes,
    set_axis_labels,
)
from glmkit.report.plots.ratio_axis import compute_limits, set_ratio_ticks
from glmkit.report.render.layout import sanitize_text

_MAX_CURVES, _MAX_BINS, _MAX_HISTOGRAM_VALUES = 12, 50, 2000
_GRID_SIZES = {"wald": 100, "profile": 25}  # each point of a profile band costs two searches
_TAIL_PROBABILITY = 0.01  # beyond it, a few rows would set both axes' limits
_HISTOGRAM_HEIGHT = 0.14  # as a fraction of the axes
_NOTE_FONT_SIZE = 7.5  # points


def plot_ratio(
    fit: BaseFit,
    variable: str,
    reference: float | None = None,
    *,
    by: GridOption = None,
    values: Iterable[float] | None = None,
    at: Setting | None = None,
    labels: Mapping[str, str] | None = None,
    levels: LevelLabels | None = None,
    alpha: float = 0.05,
    method: str | None = None,
    ratio_name: str | None = None,
    footnotes: Footnotes = True,
    ax: Axes | None = None,
) -> Axes:
    """Draw the ratio at each value of a variable against a reference value, with a band and a histogram.

    Each point is ``odds_ratios(between={variable: (reference, value)})``. If the family has no ratio,
    differences on the link scale are drawn on a linear axis.

    Parameters
    ----------
    variable : str
        A numeric column of the data, such as ``"age"`` for ``ns(age, 3)``.
    reference : float, optional
        The value at which the ratio is 1. By default, the median.
    by, at
        As in `odds_ratios`. There is a curve for each stratum of the variables that interact with
        ``variable``, and for each non-reference class of a categorical response.
    values : sequence of float, optional
        Where to evaluate the curve. By default, from the 1st to the 99th percentile.
    labels, levels, ratio_name, footnotes
        As in `Fit.table`.
    alpha : float
        One minus the band's pointwise coverage.
    method : {"wald", "profile"}, optional
        The band's method. By default, the fit's own.
    ax : matplotlib.axes.Axes, optional
        The footnotes are outside the axes, so create their figure with ``layout="constrained"``.

    Returns
    -------
    matplotlib.axes.Axes
    """
    DisplayOptions(ratio_name=ratio_name)
    if method in EXACT_METHODS:
        raise GlmkitError(f"plot_ratio() has no {method} band. Use Wald or profile intervals.")
    labeler, query = Labeler([fit], labels, levels), EffectQuery(fit, [variable], by=by, at=at)
    [target], observed = query.variables, query.observed
    _check_target(query, target)
    if not observed.has_variables and (reference is None or values is None):
        raise GlmkitError(
            f"This fit holds no table to take the range of {variable} from. Give reference= and values=."
        )
    reference = to_float(
        observed.compute_median(target) if reference is None else target.validate_value(reference)
    )
    sample = observed.sample_values(target, _MAX_HISTOGRAM_VALUES) if observed.has_variables else np.zeros(0)
    grid = _build_grid(target, reference, values, sample, _GRID_SIZES[fit.resolve_interval_method(method)])
    strata = query.build_strata(target)
    curves = list(product(get_outcomes(fit), strata))
    if len(curves) > _MAX_CURVES:
        raise GlmkitError(f"{len(curves):,} curves would not be legible. Choose fewer with at= or by=.")
    link_values = _evaluate_curves(query, fit, strata, grid, reference, check_alpha(alpha), method)

    response_name = fit.model.metadata.response_name
    names = [
        labeler.format_setting(stratum if outcome is None else {response_name: outcome, **stratum})
        for outcome, stratum in curves
    ]
    notes = [
        f"At {names[0]}." if len(curves) == 1 and names[0] else "",
        f"Shaded: pointwise {100 * (1 - alpha):g}% confidence interval." * fit.model.has_standard_errors,
        "Bars: distribution of the observations." * bool(len(sample)),
        "A curve is omitted where it is infinite or undetermined." * (not np.isfinite(link_values[0]).all()),
        build_method_note(fit, [], method, False),
        build_diagnostic_note(fit, []),
    ]
    note_lines = textwrap.wrap(sanitize_text(" ".join(select_footnotes(notes, footnotes))), 78)

    ax = prepare_axes(ax, (7.0 if len(curves) > 1 else 5.2, 3.8 + 0.13 * len(note_lines)))
    _draw_curves(ax, grid, link_values, reference, names, bool(fit.family.ratio), bool(len(sample)))
    _draw_histogram(ax, sample, grid[0], grid[-1])
    heading = ratio_name or (fit.family.ratio or get_estimate_heading(fit)).capitalize()
    set_axis_labels(ax, labeler.get_variable_label(target.name), f"{heading} vs {format_value(reference)}")
    if note_lines:
        style: dict[str, Any] = LITERAL_TEXT | {"va": "top", "fontsize": _NOTE_FONT_SIZE, "color": TEXT_COLOR}
        ax.annotate(
            "\n".join(note_lines),
            (0, 0),
            (0, -6),
            ("axes fraction", ax.xaxis.label),
            "offset points",
            **style,
        )
    return ax


def _check_target(query: EffectQuery, target: Variable) -> None:
    if query.observed.get_levels(target):
        raise GlmkitError(
            f"plot_ratio() needs a continuous variable, and the model has {target.name} in levels. Use "
            "plot_forest()."
        )
    if target.name in query.by or target.name in query.at:
        raise GlmkitError(f"{target.name} is on the x axis. Remove it from by= and at=.")
    moderators = {variable.name for variable in query.predictors.get_moderators(target)}
    if unrelated := query.by.keys() - moderators:
        raise GlmkitError(
            f"{target.name} does not interact with {min(unrelated)}, so its curve is the same at each value. "
            "Add the interaction, or omit by=."
        )


def _build_grid(
    target: Variable, reference: float, values: Iterable[float] | None, sample: Floats, size: int
) -> Floats:
    """Return the sorted x values. They include `reference` if it is in their range: the band closes there."""
    if values is None:
        low, high = np.quantile(sample, [_TAIL_PROBABILITY, 1 - _TAIL_PROBABILITY])
        low, high = (low, high) if low < high else sample[[0, -1]]
        grid = np.linspace(min(low, reference), max(high, reference), size)
    else:
        grid = np.unique([to_float(target.validate_value(value)) for value in to_list(values)])
    if len(grid) < 2 or grid[0] == grid[-1]:
        raise GlmkitError(f"A curve needs at least two distinct values of {target.name}. Give values=.")
    return np.union1d(grid, [reference] * bool(grid[0] <= reference <= grid[-1]))


def _evaluate_curves(
    query: EffectQuery,
    fit: BaseFit,
    strata: list[Setting],
    grid: Floats,
    reference: float,
    alpha: float,
    method: str | None,
) -> Floats:
    """Return the estimates, lower bounds and upper bounds on the link scale, as (3, curves, points)."""
    [target], class_count = query.variables, fit.model.shape[0]
    comparisons = [Comparison(target, x, reference, at, "range") for at in strata for x in grid.tolist()]
    contrasts = build_contrasts(query.predictors, comparisons)
    link_values = np.zeros((3, class_count, len(contrasts)))
    if (is_nonzero := contrasts.any(axis=1)).any():  # a zero contrast has no degrees of freedom or profile
        results = evaluate_contrasts(fit, contrasts[is_nonzero], alpha, method)
        if not results.estimable.any():
            raise GlmkitError(
                f"The effect of {target.name} is not estimable: its coefficients are aliased. Remove the "
                "terms that determine it."
            )
        if not np.isfinite(results.estimate).any():
            raise GlmkitError(
                f"The data are separated, and the effect of {target.name} is infinite or undetermined at "
                "every value. For a finite curve, use penalty='firth'."
            )
        link_values[..., is_nonzero] = np.reshape(results[:3], (3, class_count, -1))
    return link_values.reshape(3, -1, len(grid))


def _draw_curves(
    ax: Axes,
    grid: Floats,
    link_values: Floats,
    reference: float,
    names: list[str],
    as_ratios: bool,
    has_histogram: bool,
) -> None:
    low, high = compute_limits(link_values, as_ratios)
    bottom = low - has_histogram * (high - low) * _HISTOGRAM_HEIGHT / (1 - _HISTOGRAM_HEIGHT)
    null_value, handles = float(as_ratios), []

    def convert_to_axis(x: Floats) -> Floats:
        return np.exp(x) if as_ratios else x

    for index in range(len(names)):
        estimates, bounds, color = link_values[0, index], link_values[1:, index], get_color(index)
        ax.fill_between(grid, *convert_to_axis(np.clip(bounds, low, high)), color=color, alpha=0.16, lw=0)
        estimates = np.where((estimates >= low) & (estimates <= high), estimates, np.nan)
        handles += ax.plot(grid, convert_to_axis(estimates), get_line_style(index), color=color, lw=1.8)
    ax.axhline(null_value, color=GUIDE_COLOR, lw=0.8, ls="--", zorder=1)
    ax.plot(reference, null_value, "o", ms=5.5, color=TEXT_COLOR, mfc="white")
    if as_ratios:
        ax.set_yscale("log")
        set_ratio_ticks(ax.yaxis, (low, high))
    ax.set(xlim=(grid[0], grid[-1]), ylim=convert_to_axis(np.array([bottom, high])))
    if len(names) > 1:
        add_legend(ax, handles, names, **LEGEND_BESIDE)


def _draw_histogram(ax: Axes, sample: Floats, low: float, high: float) -> None:
    """Draw the histogram of `sample` along the x axis."""
    sample = sample[(sample >= low) & (sample <= high)]
    if not len(sample):
        return
    # Each bin holds equally many multiples of the data's resolution, or rounded data would look periodic.
    distinct = np.unique(sample)
    min_width = (high - low) / _MAX_BINS
    resolution = float(np.diff(distinct).min(initial=5 * min_width))
    resolution = max(resolution, 1e-6 * min_width)
    width = resolution * math.ceil(min_width / resolution)
    edges = np.arange(distinct[0] - resolution / 2, distinct[-1] + width, width)
    counts = np.histogram(sample, edges)[0]
    heights = 0.9 * _HISTOGRAM_HEIGHT * counts / counts.max()
    centers, transform = edges[:-1] + width / 2, ax.get_xaxis_transform()
    ax.bar(centers, heights, 0.9 * width, color=GUIDE_COLOR, alpha=0.5, lw=0, transform=transform)
