"""Fitting columns of unit variance, and reporting coefficients in the columns' own units."""

from dataclasses import replace

import numpy as np

from glmkit._typing import Floats
from glmkit.design.basis import Basis
from glmkit.design.dataset import Dataset
from glmkit.solver.estimate import Estimate
from glmkit.solver.preconditioning import ColumnMoments


def standardize_columns(dataset: Dataset, intercept: int | None) -> tuple[Dataset, Floats]:
    """Divide each column by its weighted standard deviation. Return those too; 1 for a constant column."""
    moments = uncentered = ColumnMoments.compute(dataset)
    if not (basis := moments.build_centering_basis(intercept)).is_identity:
        moments = ColumnMoments.compute(basis.transform_dataset(dataset))
    is_constant = moments.centered_squares <= 1e-13 * moments.squares + 1e-24 * uncentered.squares
    scales = np.where(is_constant, 1.0, np.sqrt(moments.centered_squares / moments.total_weight))
    return dataset.with_coding(dataset.coding.scale_columns(1 / scales)), scales


def restore_units(estimate: Estimate, dataset: Dataset, scales: Floats) -> Estimate:
    """Express a finished estimate of `standardize_columns`' result in the columns of ``dataset``."""
    likelihood, layout, dependence = (
        estimate.likelihood,
        estimate.likelihood.layout,
        estimate.basis.dependence,
    )
    residuals = dependence.residuals.reshape(-1, len(scales)) * scales[dependence.columns, None] / scales
    basis = Basis(len(scales), dependence._replace(residuals=residuals))
    working = basis.transform_dataset(likelihood.prepare_dataset(dataset))
    layout = replace(layout, basis=basis, source_coding=dataset.coding)
    scales = np.append(np.tile(scales, layout.predictor_count), np.ones(layout.auxiliary_count))
    return replace(
        estimate,
        source=dataset,
        likelihood=type(likelihood)(working, likelihood.family, layout),
        coef=estimate.coef / scales,
        null_coef=estimate.null_coef / scales,
        information=estimate.information * np.outer(scales, scales)
        if estimate.information.size
        else estimate.information,
        local_optima=None,
    )
