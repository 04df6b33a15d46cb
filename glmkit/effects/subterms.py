"""Subterms of a formula, and the model-matrix columns that are built from them."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from glmkit._typing import Floats, Ints
from glmkit.design.matrix import ModelMatrix, assemble_model_matrix
from glmkit.design.term_factors import Factor, TermFactors
from glmkit.tables import Column, Labels

type Members = tuple[tuple[str, Floats | None], ...]  # factor names, with contrast matrices if categorical


class Subterm(NamedTuple):
    """A product of factors, and its model-matrix columns. The first factor varies fastest."""

    members: Members
    columns: range

    @property
    def factor_names(self) -> tuple[str, ...]:
        return tuple(name for name, _ in self.members)

    def bind_values(self, values: Mapping[str, Column]) -> TermFactors:
        """Combine each factor's values with its contrast matrix."""
        columns = [(values[name], contrast) for name, contrast in self.members]
        return [
            Factor(column.codes, contrast) if isinstance(column, Labels) else column
            for column, contrast in columns
        ]


class Submatrix(NamedTuple):
    """Some columns of a model matrix. A single row is broadcast to all rows."""

    columns: Ints
    matrix: ModelMatrix

    @classmethod
    def from_subterms(
        cls, subterms: Iterable[Subterm], values: list[TermFactors], row_count: int
    ) -> Submatrix:
        columns = np.array([j for subterm in subterms for j in subterm.columns], np.intp)
        return cls(columns, assemble_model_matrix(values, row_count, layout_rows=row_count * 8))

    def multiply_coefficients(self, coef: Floats) -> Floats:
        block, coding = self.matrix
        return block.multiply_coefficients(coding.expand_coefficients(coef[:, self.columns]))

    def multiply_transpose(self, values: Floats) -> Floats:
        block, coding = self.matrix
        values = values.sum(axis=1, keepdims=True) if block.shape[0] == 1 else values
        return coding.reduce_column_sums(block.multiply_transpose(values))
