"""The meaning of each entry of a parameter vector."""

from dataclasses import dataclass

import numpy as np

from glmkit._typing import Floats
from glmkit.design.basis import Basis
from glmkit.design.matrix import Coding


@dataclass(frozen=True, eq=False)
class ParameterLayout:
    """The working coefficients of each linear predictor in turn, and then any auxiliary parameters.

    Auxiliary parameters, such as thresholds and variance components, belong to no column of the design, and
    no change of basis touches them.
    """

    basis: Basis
    source_coding: Coding  # of the dataset that the basis transforms
    predictor_count: int = 1
    intercept: int | None = None  # the index of the model's constant column
    auxiliary_count: int = 0

    @property
    def coefficient_count(self) -> int:
        return self.predictor_count * self.basis.rank

    @property
    def parameter_count(self) -> int:
        return self.coefficient_count + self.auxiliary_count

    def get_coefficients(self, coef: Floats) -> Floats:
        """Return a batch's working coefficients, as (batch, predictors, columns)."""
        return coef[:, : self.coefficient_count].reshape(len(coef), self.predictor_count, self.basis.rank)

    def get_auxiliary(self, coef: Floats) -> Floats:
        return coef[..., self.coefficient_count :]

    def convert_from(self, other: ParameterLayout, coef: Floats) -> Floats:
        """Express parameters of the ``other`` layout in this one's basis, along the last axis."""
        batch = coef.reshape(-1, other.parameter_count)
        in_model = other.basis.transform.expand_coefficients(other.get_coefficients(batch))
        converted = self.basis.from_model(in_model.reshape(-1, self.basis.column_count))
        batch = np.hstack([converted.reshape(len(batch), -1), other.get_auxiliary(batch)])
        return batch.reshape(*coef.shape[:-1], self.parameter_count)
