"""Adjusted predictions along one variable."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import product

import numpy as np
lazy from matplotlib.axes import Axes

from glmkit._typing import Floats
from glmkit.effects.margins import adjusted_predictions
from glmkit.effects.observed_values import ObservedValues
from glmkit.effects.settings import Setting
from glmkit.effects.variables import Predictors
from glmkit.errors import GlmkitError
from glmkit.model.base_fit import BaseFit
from glmkit.report.labels import Labeler, LevelLabels
from glmkit.report.level_order import sort_levels
from glmkit.report.plots.canvas import (
    GUIDE_COLOR,
    LEGEND_BESIDE,
    LITERAL_TEXT,
    add_legend,
    get_color,
    get_line_style,
    get_marker,
    prepare_axes,
    set_axis_labels,
    truncate_label,
)

_MAX_CURVES, _MAX_LEVELS, _MAX_RUG_TICKS, _MAX_TICK_LABELS = 12, 100, 300, 25


def plot_effect(
    fit: BaseFit,
    variable: str,
    *,
    by: str | Mapping[str, Sequence[Hashable]] | None = None,
    values: Iterable[Hashable] | None = None,
    at: Setting | None = None,
    labels: Mapping[str, str] | None = None,
    levels: LevelLabels | None = None,
    alpha: float = 0.05,
    ax: Axes | None = None,
) -> Axes:
    """Draw `adjusted_predictions` along a variable: a curve with a band, or a point for each level.

    Parameters
    ----------
    variable : str
        A column of the data, such as ``"age"`` for ``ns(age, 3)``.
    by : str or dict, optional
        A second variable, with a curve for each level or quartile, or as in ``{"lwt": [100, 150]}``.
    values : sequence, optional
        Where to predict. By default, at each level or over the variable's range.
    at : dict, optional
        Values to give other variables. By default, predictions are averaged over the fitted rows.
    labels, levels : dict, optional
        Labels of the variables and the response, and of their levels, as in `Fit.table`.
    alpha : float
        One minus the intervals' coverage.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    fit.model.metadata.check_unconditional("plot_effect()")
    metadata, labeler = fit.model.metadata, Labeler([fit], labels, levels)
    observed = ObservedValues(fit, Predictors(metadata))
    target, groups = observed.predictors[variable], observed.build_grid(by)
    if len(groups) > 1 or target.name in groups:
        raise GlmkitError(f"by must name one variable other than {target.name}.")
    if not isinstance(by, Mapping):
        groups = {name: sort_levels(group_values) for name, group_values in groups.items()}
    target_levels, rug = observed.get_levels(target), np.zeros(0)
    if target_levels:
        values = sort_levels(target_levels) if values is None else values
    elif observed.has_variables:
        rug = observed.compute_order_statistics(target, _MAX_RUG_TICKS)
        if values is None:  # each grid point costs a pass over the rows, or two profiles for each class
            is_cheap = observed.fit.observations.dataset.row_count < 100_000 and fit.interval_method == "wald"
            has_class_profiles = fit.interval_method != "wald" and metadata.predicts_classes
            values = np.linspace(rug[0], rug[-1], 60 if is_cheap else 13 if has_class_profiles else 25)
    if values is None:
        raise GlmkitError(f"This fit holds no table to take the range of {variable} from. Give values=.")
    x_values = observed.build_grid({target.name: list(values)})[target.name]
    positions = np.arange(len(x_values), dtype=float) if target_levels else np.sort(np.array(x_values, float))
    x_values = x_values if target_levels else positions.tolist()
    classes = list(metadata.levels or ()) if metadata.predicts_classes else []
    curves = _cross_levels(classes, *groups.values())
    if len(curves) > _MAX_CURVES or (target_levels and len(x_values) > _MAX_LEVELS):
        raise GlmkitError(
            f"{len(curves):,} series of {len(x_values):,} points would not be legible. Choose fewer with "
            "values= or by={name: [...]}, or use adjusted_predictions()."
        )
    frame = adjusted_predictions(fit, {**groups, target.name: x_values}, at=at, alpha=alpha)
    predictions = frame[["estimate", "conf_low", "conf_high"]].to_numpy().reshape(len(curves), -1, 3)
    series = dict(zip(curves, predictions.transpose(0, 2, 1)))
    classes = classes if fit.family.has_thresholds else sort_levels(classes)
    curves = _cross_levels(classes, *groups.values())

    ax, handles = prepare_axes(ax, (7.0 if len(curves) > 1 else 5.2, 3.6)), []
    for index, curve in enumerate(curves):
        (means, lower_bounds, upper_bounds), color = series[curve], get_color(index)
        if target_levels:
            dodged_positions = positions + 0.5 * ((index + 0.5) / len(curves) - 0.5)
            ax.vlines(dodged_positions, lower_bounds, upper_bounds, color=color, lw=1.4)
            handles += ax.plot(dodged_positions, means, get_marker(index), color=color, ms=5.5)
        else:
            ax.fill_between(positions, lower_bounds, upper_bounds, color=color, alpha=0.16, lw=0)
            handles += ax.plot(positions, means, get_line_style(index), color=color, lw=1.8)
    if target_levels:
        _set_level_ticks(ax, [truncate_label(labeler.get_level_label(target.name, x), 20) for x in x_values])
    else:
        _draw_rug(ax, rug[(rug >= positions[0]) & (rug <= positions[-1])])
    if len(curves) > 1:
        names = [metadata.response_name] * bool(classes) + list(groups)
        curve_labels = [", ".join(map(labeler.get_level_label, names, curve)) for curve in curves]
        add_legend(
            ax, handles, curve_labels, ", ".join(map(labeler.get_variable_label, names)), **LEGEND_BESIDE
        )
    set_axis_labels(ax, labeler.get_variable_label(target.name), _describe_prediction(fit, labeler))
    return ax


def _describe_prediction(fit: BaseFit, labeler: Labeler) -> str:
    metadata = fit.model.metadata
    response = labeler.get_variable_label(metadata.response_name)
    if not metadata.levels:
        return "Predicted proportion" if fit.family.support == (0, 1) else f"Mean {response}"
    if metadata.predicts_classes:
        return f"Probability of {response}"
    return (
        f"Probability of {response} = {labeler.get_level_label(metadata.response_name, metadata.levels[1])}"
    )


def _draw_rug(ax: Axes, positions: Floats) -> None:
    ax.vlines(positions, 0, 0.025, transform=ax.get_xaxis_transform(), color=GUIDE_COLOR, lw=0.6)


def _set_level_ticks(ax: Axes, labels: list[str]) -> None:
    step, style = -(-len(labels) // _MAX_TICK_LABELS), LITERAL_TEXT
    if len(labels) * max(map(len, labels)) > 40:
        style = style | {"rotation": 50, "ha": "right", "rotation_mode": "anchor", "fontsize": "small"}
    ax.set_xticks(range(0, len(labels), step), labels[::step], **style)
    ax.set_xlim(-0.6, len(labels) - 0.4)


def _cross_levels(*level_lists: Sequence[Hashable]) -> list[tuple[Hashable, ...]]:
    """List every combination of levels, ignoring empty lists."""
    return list(product(*(levels for levels in level_lists if levels)))
