"""Convergence plots: the loss at each iteration."""

from collections.abc import Sequence

import numpy as np
lazy from matplotlib.axes import Axes

from glmkit.errors import GlmkitError
from glmkit.model.base_fit import BaseFit
from glmkit.report.plots.canvas import add_legend, get_color, get_line_style, prepare_axes, set_axis_labels


def plot_history(
    fit: BaseFit,
    *others: BaseFit,
    labels: Sequence[str] | None = None,
    excess: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """Draw the loss at each iteration, for one fit or several.

    Parameters
    ----------
    *others : Fit
        Fits to compare, such as the same model under other solvers.
    labels : sequence of str, optional
        One for each fit. By default, their methods.
    excess : bool
        Draw the loss minus the minimum over all fits, on a log axis, which shows the rates of
        convergence. The fits should then minimize the same objective.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    fits = [fit, *others]
    if not all(isinstance(each_fit, BaseFit) for each_fit in fits):
        raise GlmkitError("Give the fits one by one, as in first.plot_history(second, third).")
    if labels is not None and (isinstance(labels, str) or len(labels) != len(fits)):
        raise GlmkitError(f"labels needs a list with one name for each of the {len(fits)} fits.")
    losses = [each_fit.history["loss"].to_numpy() for each_fit in fits]
    minimum = min(np.nanmin(loss, initial=np.inf) for loss in losses)
    ax, handles = prepare_axes(ax), []
    for index, loss in enumerate(losses):
        y_values = np.where(loss > minimum, loss - minimum, np.nan) if excess else loss
        style = get_line_style(index) + ("o" if len(loss) <= 30 else "")
        handles += ax.plot(np.arange(1, len(loss) + 1), y_values, style, color=get_color(index), ms=4, lw=1.6)
    if max(map(len, losses)) > 20 * min(map(len, losses)):  # keeps a short history legible
        ax.set_xscale("log")
    else:
        ax.locator_params(axis="x", integer=True)
    if excess:
        ax.set_yscale("log")
    if others or labels:
        add_legend(ax, handles, labels or [each_fit.model.method.name for each_fit in fits])
    set_axis_labels(ax, "Iteration", "Mean loss above the minimum" if excess else "Mean loss")
    return ax
