"""Residual and influence plots. The number of markers is bounded for any row count."""

from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np
from scipy import special
lazy from matplotlib.axes import Axes
lazy from matplotlib.colors import LinearSegmentedColormap

from glmkit._typing import Floats, Ints
from glmkit.covariance.leverage import compute_unit_scores
from glmkit.diagnostics.influence import influence
from glmkit.diagnostics.ordinal import build_probability_function
from glmkit.diagnostics.residuals import compute_means, gather_row_values, residuals
from glmkit.errors import GlmkitError
from glmkit.model.base_fit import BaseFit
from glmkit.report.plots.canvas import (
    GUIDE_COLOR,
    LEGEND_ABOVE,
    LITERAL_TEXT,
    TEXT_COLOR,
    add_legend,
    create_axes,
    get_color,
    get_marker,
    prepare_axes,
    set_axis_labels,
    truncate_label,
)

_MAX_POINTS, _MAX_BINS, _LABELED_ROW_COUNT = 3000, 40, 3


def plot_diagnostics(
    fit: BaseFit, kind: str | None = None, *, ax: Axes | Sequence[Axes] | None = None
) -> Any:
    """Draw the residuals against the fitted values, their normal quantile plot, and each row's influence.

    Parameters
    ----------
    kind : {"residuals", "qq", "influence"}, optional
        One panel. By default, all that are defined for the fit. Residuals of a binary or categorical
        response are averaged in bins, about 95% of which should lie in the grey band.
    ax : matplotlib.axes.Axes or a sequence of them, optional
        One for each panel.

    Returns
    -------
    matplotlib.axes.Axes
        Without ``kind``, an array of them.
    """
    fit.model.metadata.check_unconditional("plot_diagnostics()")
    # A frequency-weighted row has only one randomized residual, which would distort the quantile plot.
    has_qq = fit.estimate.dataset.row_count == fit.nobs and fit.family.has_likelihood
    is_available = {"residuals": True, "qq": has_qq and not fit.model.metadata.has_classes}
    is_available["influence"] = fit.has_likelihood_tests and not fit.model.random_intercept
    kinds = [name for name in is_available if is_available[name]]
    if kind is not None:
        if kind not in kinds:
            raise GlmkitError(f"This fit has no plot of kind {kind!r}. Choose from {', '.join(kinds)}.")
        panel = prepare_axes(cast("Axes | None", ax))
        _PANELS[kind](fit, panel)
        return panel
    all_axes = create_axes((0.3 + 3.1 * len(kinds), 3.2), len(kinds)) if ax is None else ax
    panels = np.array(all_axes, dtype=object).ravel()
    if len(panels) != len(kinds):
        raise GlmkitError(f"Give ax one Axes for each of {', '.join(kinds)}, or choose one with kind=.")
    for name, panel in zip(kinds, panels):
        _PANELS[name](fit, prepare_axes(panel))
    return panels


def _draw_residuals(fit: BaseFit, ax: Axes) -> None:
    estimate, metadata, family = fit.estimate, fit.model.metadata, fit.family
    score_chunk = compute_unit_scores(estimate)  # its η includes any group's effect
    mean = gather_row_values(
        estimate,
        build_probability_function(fit)
        if family.has_thresholds
        else lambda chunk: compute_means(family, chunk, score_chunk(chunk).eta),
    )
    weights = gather_row_values(estimate, lambda chunk: chunk.apply_weights(np.ones(len(chunk.y))))
    ax.axhline(0, color=GUIDE_COLOR, lw=0.8, ls="--")
    if not metadata.levels:
        values = np.asarray(residuals(fit, "pearson"), dtype=np.float64)
        _draw_scatter(ax, mean, values)
        if len(values) >= 120:
            bins = _assign_bins(mean, weights, min(len(values) // 40, 20))
            ax.plot(*_average_bins(bins, weights, mean, values)[1:], color=get_color(1), lw=1.4)
        set_axis_labels(ax, "Fitted mean", "Pearson residual")
        return
    errors, handles = np.atleast_2d(residuals(fit, "response").to_numpy().T), []
    for index, (probability, error) in enumerate(zip(np.atleast_2d(mean), errors)):
        bins = _assign_bins(probability, weights, min(int(np.sqrt(fit.nobs)), _MAX_BINS))
        bin_weights, center, average, variance = _average_bins(
            bins, weights, probability, error, probability * (1 - probability)
        )
        margin = 1.96 * np.sqrt(fit.dispersion * variance / bin_weights)
        ax.fill_between(center, -margin, margin, color=GUIDE_COLOR, alpha=0.2 / len(errors) ** 0.5, lw=0)
        handles += ax.plot(center, average, get_marker(index), color=get_color(index), ms=4)
    if 1 < len(handles) <= 8:
        add_legend(ax, handles, metadata.levels, ncols=3, columnspacing=0.6, handletextpad=0, **LEGEND_ABOVE)
    set_axis_labels(ax, "Fitted probability", "Observed − fitted, in bins")


def _assign_bins(x: Floats, weights: Floats, bin_count: int) -> Ints:
    """Assign `x` to bins of about equal weight. Ties share a bin, so row order has no effect on them."""
    sample = slice(None) if len(x) <= 50_000 else np.random.default_rng(0).integers(len(x), size=50_000)
    probabilities = np.arange(1, bin_count) / bin_count
    return np.searchsorted(
        np.quantile(x[sample], probabilities, weights=weights[sample], method="inverted_cdf"), x
    )


def _average_bins(bins: Ints, weights: Floats, *columns: Floats) -> list[Floats]:
    """Return each non-empty bin's total weight, and its weighted mean of each of `columns`."""
    bin_weights = np.bincount(bins, weights)
    return [
        bin_weights[bin_weights > 0],
        *(
            np.bincount(bins, weights * column)[bin_weights > 0] / bin_weights[bin_weights > 0]
            for column in columns
        ),
    ]


def _draw_qq(fit: BaseFit, ax: Axes) -> None:
    values = np.sort(residuals(fit, "quantile").to_numpy())
    row_count, ranks = len(values), np.arange(len(values))
    if row_count > _MAX_POINTS:  # subsample uniformly along the axis, which retains the tails
        lowest_quantile = special.ndtri(0.5 / row_count)
        ranks = np.unique(
            np.rint(
                row_count * special.ndtr(np.linspace(lowest_quantile, -lowest_quantile, 400)) - 0.5
            ).astype(int)
        )
    ax.axline((0, 0), slope=1, color=GUIDE_COLOR, lw=0.8, ls="--")
    _draw_scatter(ax, special.ndtri((ranks + 0.5) / row_count), values[ranks])
    set_axis_labels(ax, "Normal quantile", "Quantile residual")


def _draw_influence(fit: BaseFit, ax: Axes) -> None:
    frame = influence(fit)
    hat, distance = frame["hat"].to_numpy(), frame["cooks_distance"].to_numpy()
    _draw_scatter(ax, hat, distance)
    ax.margins(0.1)
    ax.locator_params(axis="x", nbins=4)
    ax.ticklabel_format(scilimits=(-3, 4), useMathText=True)
    finite_distances, labeled_points = np.nan_to_num(distance), list[Floats]()
    points = np.column_stack([hat / (np.ptp(hat) or 1), finite_distances / (finite_distances.max() or 1)])
    largest = np.argpartition(-finite_distances, min(_LABELED_ROW_COUNT, len(finite_distances) - 1))[
        :_LABELED_ROW_COUNT
    ]
    for row in sorted(largest[finite_distances[largest] > 0], key=lambda row: -finite_distances[row]):
        if all((np.abs(points[row] - other) > (0.2, 0.06)).any() for other in labeled_points):  # no overlap
            options: dict[str, Any] = {"textcoords": "offset points", "ha": "center", "fontsize": "small"}
            ax.annotate(
                truncate_label(frame.index[row], 16),
                (hat[row], finite_distances[row]),
                (0, 4),
                color=TEXT_COLOR,
                **options,
                **LITERAL_TEXT,
            )
            labeled_points.append(points[row])
    set_axis_labels(ax, "Leverage", "Cook's distance")


def _draw_scatter(ax: Axes, x: Floats, y: Floats) -> None:
    """Draw a scatter plot or, above `_MAX_POINTS`, a hexbin density in which single rows stay visible."""
    if len(x) <= _MAX_POINTS:
        ax.plot(x, y, "o", color=get_color(0), ms=3.5, alpha=0.6, mew=0)
        return
    is_finite = np.isfinite(x) & np.isfinite(y)
    colormap = LinearSegmentedColormap.from_list("", ["#9cc7e3", "#00304f"])
    ax.hexbin(x[is_finite], y[is_finite], gridsize=50, bins="log", mincnt=1, cmap=colormap, linewidths=0.2)


_PANELS: dict[str, Callable[[BaseFit, Axes], None]] = {
    "residuals": _draw_residuals,
    "qq": _draw_qq,
    "influence": _draw_influence,
}
