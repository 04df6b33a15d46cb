"""Generalized linear models from R-style formulas."""

from glmkit import datasets
from glmkit._version import __version__
from glmkit.api import glm, glm_arrays
from glmkit.design.threads import set_threads
from glmkit.errors import ConvergenceWarning, GlmkitError, GlmkitWarning, SeparationWarning
from glmkit.families import Family
from glmkit.inference.compare import compare
from glmkit.objectives.elastic_net import ElasticNet
from glmkit.objectives.log_f import LogF
from glmkit.objectives.penalties import Ridge
from glmkit.pooling import pool
from glmkit.report.publication_table import side_by_side
from glmkit.report.table_one import table_one
from glmkit.results import Fit, load
from glmkit.scan.api import scan
from glmkit.scan.plots import plot_manhattan, plot_qq, plot_volcano
from glmkit.solver.first_order import GradientDescent
from glmkit.solver.sgd import SGD
from glmkit.tables.survey import Survey
from glmkit.tuning import elastic_net_path, ridge_path

__all__ = [
    "SGD",
    "ConvergenceWarning",
    "ElasticNet",
    "Family",
    "Fit",
    "GlmkitError",
    "GlmkitWarning",
    "GradientDescent",
    "LogF",
    "Ridge",
    "SeparationWarning",
    "Survey",
    "__version__",
    "compare",
    "datasets",
    "elastic_net_path",
    "glm",
    "glm_arrays",
    "load",
    "plot_manhattan",
    "plot_qq",
    "plot_volcano",
    "pool",
    "ridge_path",
    "scan",
    "set_threads",
    "side_by_side",
    "table_one",
]
