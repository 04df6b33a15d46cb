"""The thresholds of an ordinal model, as contrasts of its intercept and its cut points."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd

from glmkit._typing import Floats
from glmkit.model.frames import as_index
from glmkit.model.model import Model
from glmkit.separation.recession import Directions


def build_intercept_contrast(model: Model) -> Floats:
    return model.to_working_contrasts(np.eye(1, model.shape[1]))[0]


def build_cut_point_contrasts(model: Model) -> Floats:
    return np.vstack([np.zeros(len(model.coef)), model.auxiliary_contrasts])


def build_threshold_contrasts(model: Model) -> Floats:
    return build_cut_point_contrasts(model) - build_intercept_contrast(model)


def estimate_thresholds(model: Model) -> tuple[Floats, Floats]:
    """Return the thresholds (±inf or NaN where they are not finite) and their standard errors."""
    return model.estimate_contrasts(build_threshold_contrasts(model))


def build_threshold_index(model: Model) -> pd.Index:
    return as_index(
        (f"{lower}|{upper}" for lower, upper in pairwise(model.metadata.levels or ())), "threshold"
    )


def shift_cut_points(model: Model, multiple: float) -> Model:
    """Add this ``multiple`` of the intercept to each auxiliary parameter. With −1 they become thresholds."""
    transform = np.eye(len(model.coef))
    transform[model.coefficient_count :] += multiple * build_intercept_contrast(model)
    recession = model.recession
    if recession:
        directions = recession.directions
        error_bounds = directions.rounding_error_bound @ np.abs(transform).T
        recession = recession._replace(
            directions=Directions(directions.project_contrasts(transform).T, error_bounds)
        )
    covariance = transform @ model.covariance @ transform.T
    return replace(model, coef=transform @ model.coef, covariance=covariance, recession=recession)
