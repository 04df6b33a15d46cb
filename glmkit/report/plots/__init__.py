"""Plots of a fit. Each takes a matplotlib ``ax`` and returns it, and imports matplotlib only when called."""

from glmkit.report.plots.diagnostics import plot_diagnostics
from glmkit.report.plots.effect import plot_effect
from glmkit.report.plots.forest import plot_forest
from glmkit.report.plots.history import plot_history
from glmkit.report.plots.profile import plot_profile
from glmkit.report.plots.ratio import plot_ratio

__all__ = ["plot_diagnostics", "plot_effect", "plot_forest", "plot_history", "plot_profile", "plot_ratio"]
