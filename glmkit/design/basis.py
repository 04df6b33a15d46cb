"""Well-conditioned columns that span the same space as a model matrix."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from glmkit._typing import Floats, Ints
from glmkit.design.blocks import Block, DenseBlock, StackedBlock
from glmkit.design.dataset import Chunk, Dataset
from glmkit.design.dependence import Dependence, find_dependence
from glmkit.design.matrix import Coding


@dataclass(frozen=True)
class Basis:
    """Working columns Z = XT, whose coefficients γ give the model's as β = Tγ."""

    column_count: int
    dependence: Dependence

    @property
    def is_identity(self) -> bool:
        return not len(self.dependence.columns)

    @property
    def aliased(self) -> Ints:
        return self.dependence.columns[self.dependence.is_aliased]

    @property
    def aliases(self) -> Floats:
        """For each aliased column, the combination of columns that is zero in every row."""
        return self.dependence.residuals[self.dependence.is_aliased]

    @cached_property
    def retained_columns(self) -> Ints:
        return np.delete(np.arange(self.column_count), self.aliased)

    @property
    def rank(self) -> int:
        return self.column_count - len(self.aliased)

    @property
    def error_amplification(self) -> Floats:
        """How much larger each working column's rounding errors are than its size suggests."""
        amplification = np.ones(self.column_count)
        amplification[self.dependence.columns] = self.dependence.error_amplification
        return amplification[self.retained_columns]

    @property
    def rounding_error_bound(self) -> float:
        """How far from exact a unit vector made from the working rows can be."""
        return 1e-10 + 1e-14 * self.error_amplification.max()

    @cached_property
    def transform(self) -> Coding:
        """T: it expands γ into β, and reduces a contrast on β to one on γ."""
        if self.is_identity:
            return Coding(self.column_count)
        return (
            Coding(self.column_count)
            .prepend_combinations(self._residuals)
            .select_columns(self._get_source_columns())
        )

    def transform_block(self, block: Block, coding: Coding) -> Block:
        """Prepend the residual columns, as `transform_coding` expects."""
        if not len(self._residuals):
            return block
        # With integer data, such as powers of a year, products with the leading bits cancel exactly.
        mantissas, exponents = np.frexp(coef := coding.expand_coefficients(self._residuals))
        leading = np.ldexp(np.round(mantissas * 2**24), exponents - 24)
        residuals = block.multiply_coefficients(leading) + block.multiply_coefficients(coef - leading)
        return StackedBlock(DenseBlock(residuals.T), block)

    def transform_coding(self, coding: Coding) -> Coding:
        """Return the map from `transform_block`'s stored columns to the working ones."""
        if self.is_identity:
            return coding
        return coding.prepend_identity(len(self._residuals)).select_columns(self._get_source_columns())

    def build_untransformed_coding(self, coding: Coding) -> Coding:
        """Return the map from the same stored columns to the model's own, less the aliased."""
        if self.is_identity:
            return coding
        return coding.prepend_identity(len(self._residuals)).select_columns(
            self.retained_columns + len(self._residuals)
        )

    def transform_dataset(self, dataset: Dataset) -> Dataset:
        if self.is_identity:
            return dataset
        coding = dataset.coding
        return dataset.transform_chunks(
            lambda chunk: chunk._replace(X=self.transform_block(chunk.X, coding)),
            self.transform_coding(coding),
        )

    def append_columns(self, count: int) -> Basis:
        """Return the basis of a matrix with ``count`` more columns, which it leaves as they are."""
        residuals = np.pad(self.dependence.residuals.reshape(-1, self.column_count), [(0, 0), (0, count)])
        return Basis(self.column_count + count, self.dependence._replace(residuals=residuals))

    def to_model(self, coef: Floats, predictor_count: int) -> Floats:
        """Convert working coefficients to the model's, along the last axis. Any further entries stay."""
        if self.is_identity:
            return coef
        batch_shape, count = coef.shape[:-1], predictor_count * self.rank
        working = coef[..., :count].reshape(*batch_shape, predictor_count, self.rank)
        converted = self.transform.expand_coefficients(working)
        converted = converted.reshape(*batch_shape, predictor_count * self.column_count)
        return np.concatenate([converted, coef[..., count:]], axis=-1)

    def from_model(self, coef: Floats) -> Floats:
        """Invert `to_model`, for a batch of single predictors' coefficients."""
        replaced = self.residual_columns
        if not len(replaced):
            return coef[:, self.retained_columns]
        weights = np.linalg.solve(self._residuals[:, replaced].T, coef[:, replaced].T).T
        working = coef - weights @ self._residuals
        working[:, replaced] = weights
        return working[:, self.retained_columns]

    def recondition(self, dataset: Dataset, weights: Callable[[Chunk], Floats]) -> Basis:
        """Return a basis that aliases the same columns, and is well conditioned under these row weights."""
        retained, old = self.retained_columns, self.dependence
        dataset = dataset.select_columns(retained)
        gram = dataset.compute_gram(weights)
        new = find_dependence(dataset, gram, lambda chunk: np.sqrt(weights(chunk))[None, None])
        residuals = np.zeros((len(new.columns), self.column_count))
        residuals[:, retained] = new.residuals.reshape(-1, len(retained))
        # Over all rows alike, no combination cancels more than the columns were found to.
        amplification = np.minimum(new.error_amplification, max(self.error_amplification.max(), 1e2))
        old = old._replace(residuals=old.residuals.reshape(-1, self.column_count))
        new = Dependence(retained[new.columns], residuals, new.is_aliased, amplification)
        fields = (np.concatenate([a[old.is_aliased], b[~new.is_aliased]]) for a, b in zip(old, new))
        return Basis(self.column_count, Dependence._make(fields))

    @property
    def residual_columns(self) -> Ints:
        """The columns that a residual replaces."""
        return self.dependence.columns[~self.dependence.is_aliased]

    @property
    def _residuals(self) -> Floats:
        return self.dependence.residuals[~self.dependence.is_aliased]

    def _get_source_columns(self) -> Ints:
        """Return each working column's index among the residuals followed by X's columns."""
        replaced = self.residual_columns
        sources = np.arange(self.column_count) + len(replaced)
        sources[replaced] = np.arange(len(replaced))
        return sources[self.retained_columns]
