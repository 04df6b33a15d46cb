"""The likelihood of conditional logistic regression (Cox 1970; Breslow and Day 1980, chapter 7)."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Self

import numpy as np

from glmkit._typing import Floats
from glmkit.design.blocks import DenseBlock, split_row_range
from glmkit.design.dataset import Chunk, Dataset, InMemoryDataset, concatenate_chunks
from glmkit.design.matrix import Coding
from glmkit.errors import GlmkitError
from glmkit.families import Family, Hessian
from glmkit.objectives.conditional.moments import FourierMoments, SetMoments, SingleCaseMoments
from glmkit.objectives.conditional.pairs import Pairs, list_pairs
from glmkit.objectives.conditional.sets import (
    MatchedDataset,
    SetBatch,
    build_matched_dataset,
)
from glmkit.objectives.layout import ParameterLayout
from glmkit.objectives.likelihood import ConstraintIndices, Likelihood, SeparationConstraints, UnitScores
from glmkit.objectives.linearization import Linearization, LinearizedRows
from glmkit.objectives.objective import Evaluation

_MAX_EVALUATED_MEMBERS = 2**15  # members × parameter vectors whose moments are held at once
_MIN_QUASI_NEWTON_CELLS = 2**17  # members × coefficients below which a Hessian is not worth avoiding


class ConditionalLikelihood(Likelihood):
    """The probability of each set's cases given their number, which is free of the sets' intercepts."""

    has_independent_rows = False
    has_exact_hessian = has_natural_parameters = True

    def __init__(self, dataset: Dataset, family: Family, layout: ParameterLayout) -> None:
        if not isinstance(dataset, MatchedDataset):
            raise GlmkitError("This analysis samples rows, which would break up the sets of strata().")
        self.dataset, self.family, self.layout = dataset, family, layout
        self.sets = dataset  # the same object, under its own type
        is_large = dataset.row_count * layout.parameter_count >= _MIN_QUASI_NEWTON_CELLS
        self.hessian_cost = dataset.gram_cost if is_large else 0.0

    @classmethod
    def prepare_dataset(cls, dataset: Dataset) -> Dataset:
        return build_matched_dataset(dataset)

    def build_start(self, coef: Floats) -> Floats:
        return np.zeros_like(coef)

    @cached_property
    def _columns(self) -> dict[int, Floats]:
        """Each chunk's working columns as (columns, members, sets), by `Chunk.start`."""
        dataset = self.sets
        return {
            chunk.start: dataset.batches[chunk.start].reshape(dataset.coding.expand_columns(chunk.X))
            for chunk in dataset.chunks
        }

    def _iterate_moments(self, chunk: Chunk, coef: Floats) -> Iterator[tuple[slice, SetMoments]]:
        """Yield parts of the batch ``coef``, each with the moments of the chunk's sets."""
        batch, x = self.sets.batches[chunk.start], _flatten_members(self._columns[chunk.start])
        for part in split_row_range(len(coef), _MAX_EVALUATED_MEMBERS // len(chunk.y)):
            eta = coef[part] @ x
            yield part, compute_moments(chunk, batch, eta if chunk.offset is None else eta + chunk.offset)

    def evaluate(self, coef: Floats, hessian: Hessian = Hessian.OBSERVED) -> Evaluation:
        columns, (batch_size, size) = self._columns, coef.shape

        def evaluate_chunk(chunk: Chunk) -> tuple[Floats, Floats, Floats]:
            x = columns[chunk.start]
            block, value = DenseBlock(_flatten_members(x).T, is_slice=True), np.empty(batch_size)
            gradient = np.empty(coef.shape)
            matrices = np.empty((batch_size * (hessian is not Hessian.NONE), size, size))
            for part, moments in self._iterate_moments(chunk, coef):
                value[part] = moments.loss.sum(axis=1)
                gradient[part] = -block.multiply_transpose(_flatten_members(moments.score))
                if hessian is not Hessian.NONE:
                    weights, vectors, signs = moments.compute_information(x)
                    matrices[part] = block.compute_gram(_flatten_members(weights))
                    matrices[part] += np.einsum("j,bjpq->bpq", signs, vectors @ vectors.mT)
            return value, gradient, matrices

        value, gradient, matrices = self.dataset.sum_chunks(evaluate_chunk)
        return Evaluation(coef, value, gradient, None if hessian is Hessian.NONE else matrices)

    def differentiate_log_determinant(self, coef: Floats, covariance: Floats) -> Floats:
        columns = self._columns

        def differentiate_chunk(chunk: Chunk) -> tuple[Floats]:
            x, gradient = columns[chunk.start], np.empty(coef.shape)
            flat = _flatten_members(x)
            for part, moments in self._iterate_moments(chunk, coef):
                transformed = self.sets.batches[chunk.start].reshape(covariance[part] @ flat)
                gradient[part] = _flatten_members(moments.contract_third_cumulant(x, transformed)) @ flat.T
            return (gradient,)

        return self.dataset.sum_chunks(differentiate_chunk)[0]

    def compute_unit_scores(self, coef: Floats) -> Callable[[Chunk], UnitScores]:
        raise GlmkitError(
            "Leverage and influence need each row's own likelihood, but in conditional logistic regression "
            "(strata()) a set's rows enter only jointly. Use residuals('response') or residuals('pearson')."
        )

    def linearize(self, coef: Floats) -> Linearization:
        """Take each set as a unit, with further rows for the covariances among its members."""

        def linearize_chunk(chunk: Chunk) -> LinearizedRows:
            x, [(_, moments)] = self._columns[chunk.start], self._iterate_moments(chunk, coef[None])
            weights, [vectors], signs = moments.compute_information(x)
            set_count = x.shape[2]
            rows = _flatten_members(np.concatenate([x, vectors.swapaxes(0, 1)], axis=1))
            units = np.arange(rows.shape[1]) % set_count
            return LinearizedRows(
                DenseBlock(rows.T, is_slice=True),
                np.append(moments.score, np.zeros(len(signs) * set_count))[None],
                np.append(weights, signs.repeat(set_count))[None],
                units=units,
                members=units[: len(chunk.y)],
            )

        return Linearization(linearize_chunk, Coding(self.layout.parameter_count))

    def _gather_source_columns(self) -> tuple[Floats, Floats | None]:
        """Return the columns before the change of basis, which are the last stored ones, and the offset."""
        count = self.layout.basis.column_count

        def read_chunk(chunk: Chunk) -> tuple[Floats, Floats | None]:
            stored_count = chunk.X.shape[1]
            return Coding(stored_count).expand_columns(chunk.X)[stored_count - count :], chunk.offset

        columns, offset = self.dataset.gather_chunks(read_chunk)
        return columns, offset

    @cached_property
    def _pairs(self) -> Pairs:
        return list_pairs(self.sets, self._gather_source_columns()[0])

    def build_separation_constraints(self) -> SeparationConstraints:
        differences = self._pairs.build_dataset(*self._gather_source_columns())
        return SeparationConstraints(
            self.layout.basis.transform_dataset(differences), self.family, self.layout
        )

    def build_leverage_rows(self) -> SeparationConstraints:
        """Compare each member with its set's first case. With one case in a set, these are all its pairs."""
        whole = concatenate_chunks(self.sets.chunks)
        whole = whole.take(np.flatnonzero(whole.get_weights()))
        return SeparationConstraints(
            InMemoryDataset.split(whole, self.dataset.coding), self.family, self.layout
        )

    def exclude_constraints(self, separated: ConstraintIndices) -> Self:
        is_separated = self._pairs.find_separated_members(separated.rows)

        def mark_members(chunk: Chunk) -> Chunk:
            return chunk._replace(separated=is_separated[None, chunk.start : chunk.start + len(chunk.y)])

        return self.with_dataset(self.dataset.transform_chunks(mark_members))

    def locate_source_rows(self, separated: ConstraintIndices) -> ConstraintIndices:
        [weights] = self.dataset.gather_chunks(lambda chunk: (chunk.weights,))
        rows = np.concatenate([batch.rows.ravel() for batch in self.sets.batches.values()])
        rows = np.unique(rows[self._pairs.find_separated_members(separated.rows) & (weights > 0)])
        return ConstraintIndices(rows, np.zeros_like(rows))


def compute_moments(chunk: Chunk, batch: SetBatch, eta: Floats) -> SetMoments:
    """Compute the moments of a chunk of a `MatchedDataset` at η, (batch, rows), without separated members."""
    counts = chunk.get_weights() if chunk.separated is None else chunk.get_weights() * ~chunk.separated[0]
    if batch.has_one_case:
        return SingleCaseMoments(batch.reshape(eta), batch.reshape(counts))
    return FourierMoments(batch.reshape(eta), batch.reshape(counts), batch.reshape(chunk.y))


def _flatten_members(values: Floats) -> Floats:
    return values.reshape(*values.shape[:-2], values.shape[-2] * values.shape[-1])
