"""What all likelihoods with a random intercept share: groups, their effects and their information."""

from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from glmkit._typing import Floats, Ints
from glmkit.design.blocks import DenseBlock
from glmkit.design.dataset import Chunk, Dataset
from glmkit.design.groups import GroupBoundaries, GroupedDataset, sort_by_group
from glmkit.design.matrix import Coding
from glmkit.design.threads import configure_numerics
from glmkit.errors import GlmkitError
from glmkit.families import Family
from glmkit.linalg import solve_symmetric
from glmkit.mixed.quadrature import GroupIntegrand
from glmkit.mixed.variance import VarianceProblem
from glmkit.objectives.exponential_family import ExponentialFamilyLikelihood
from glmkit.objectives.layout import ParameterLayout
from glmkit.objectives.likelihood import Likelihood, UnitScores
from glmkit.solver.estimate import Estimate
from glmkit.tolerances import GROUP_EFFECT_DECREMENT

_CHUNK_ROW_COUNT = 6144  # a chunk's temporaries have a value for each row and node
_MAX_DENSE_COLUMN_COUNT = 32  # with fewer columns, sums over groups are faster without factors as codes


class ConditionalModes(NamedTuple):
    """The most probable intercept of each group, in ascending order of code."""

    codes: Ints
    values: Floats
    variances: Floats  # given the parameters, at unit dispersion
    gradients: Floats  # (groups, parameters)


class GroupMoments(NamedTuple):
    """Weighted cross-products of some columns, split into the parts within and between groups."""

    within: Floats
    means: Floats  # (columns, groups)
    weights: Floats  # each group's total

    @classmethod
    def from_rows(cls, columns: Floats, weights: Floats, boundaries: GroupBoundaries) -> GroupMoments:
        totals = boundaries.sum_rows(weights)
        means = boundaries.sum_rows(columns * weights) / np.maximum(totals, np.finfo(float).tiny)
        deviations = (columns - boundaries.repeat_groups(means)) * np.sqrt(weights)
        return cls(deviations @ deviations.T, means, totals)

    @classmethod
    def concatenate(cls, parts: list[GroupMoments]) -> GroupMoments:
        within, means, weights = zip(*parts)
        return cls(np.sum(within, axis=0), np.hstack(means), np.concatenate(weights))

    def compute_between(self, group_weights: Floats) -> Floats:
        """Compute the weighted cross-products of the groups' means."""
        return (self.means * group_weights) @ self.means.T

    def split_information(self, relative_sd: float) -> Floats:
        """Return the coefficients' information from between and from within groups."""
        between = self.compute_between(self.weights / (1 + relative_sd**2 * self.weights))
        return np.array([between, self.within])


class RandomInterceptLikelihood(Likelihood):
    """Rows that are independent given a normal intercept for each group, which is integrated out.

    `dataset` keeps the order of the observations, and `grouped` is a copy in the order of their groups.
    """

    has_independent_rows, has_exact_hessian, hessian_cost = False, True, 0.0
    has_random_intercept = True

    def __init__(self, dataset: Dataset, family: Family, layout: ParameterLayout) -> None:
        self.dataset, self.family, self.layout = dataset, family, layout

    @abstractmethod
    def get_relative_sd(self, coef: Floats) -> float:
        """Return the intercepts' standard deviation over the root of the dispersion. It may be negative."""

    @abstractmethod
    def build_variance_problem(self, estimate: Estimate) -> VarianceProblem:
        """Return the objective whose profile gives the standard deviation's interval and test."""

    @cached_property
    def grouped(self) -> GroupedDataset:
        [codes] = self.dataset.gather_chunks(lambda chunk: (chunk.groups,))
        grouped, coding = (
            sort_by_group(self.dataset, codes, max_row_count=_CHUNK_ROW_COUNT),
            self.dataset.coding,
        )
        if coding.column_count > _MAX_DENSE_COLUMN_COUNT:
            return grouped
        return grouped.transform_chunks(
            lambda chunk: chunk._replace(
                X=DenseBlock(np.ascontiguousarray(coding.expand_columns(chunk.X).T))
            ),
            Coding(coding.column_count),
        )

    @cached_property
    def observation_count(self) -> float:
        return float(self.dataset.sum_chunks(lambda chunk: (chunk.observation_count,))[0])

    def build_columns(self, chunk: Chunk) -> Floats:
        """Return the working columns of one of `grouped`'s chunks, as (columns, rows)."""
        return np.ascontiguousarray(self.grouped.coding.expand_columns(chunk.X))

    def compute_fixed_predictor(self, coef: Floats, chunk: Chunk) -> Floats:
        """Compute η without the random intercept, in one of `grouped`'s chunks."""
        stored_coef = self.grouped.coding.expand_coefficients(self.layout.get_coefficients(coef[None]))
        return chunk.compute_predictor(stored_coef)[0, 0]

    def build_integrand(self, coef: Floats, chunk: Chunk) -> GroupIntegrand:
        """Return the integrand of one of `grouped`'s chunks."""
        eta = self.compute_fixed_predictor(coef, chunk)
        boundaries = self.grouped.get_boundaries(chunk)
        return GroupIntegrand(self.family, chunk, boundaries, eta, self.get_relative_sd(coef))

    @configure_numerics()
    def find_conditional_modes(self, coef: Floats) -> ConditionalModes:
        def find_in_chunk(chunk: Chunk) -> tuple[Ints, Floats, Floats, Floats]:
            assert chunk.groups is not None
            integrand = self.build_integrand(coef, chunk)
            sd, boundaries = integrand.sd, integrand.boundaries
            u, precision = integrand.find_modes(GROUP_EFFECT_DECREMENT)
            weighted_sums = boundaries.sum_rows(
                self.build_columns(chunk) * integrand.evaluate_rows(u[None]).weight
            )
            gradients = np.vstack([-(sd**2) * weighted_sums, *[2 * u] * self.layout.auxiliary_count])
            return chunk.groups[boundaries.starts], sd * u, sd**2 / precision, (gradients / precision).T

        return ConditionalModes._make(map(np.concatenate, zip(*self.grouped.map_chunks(find_in_chunk))))

    def compute_column_moments(self, coef: Floats) -> GroupMoments:
        """Compute the columns' moments under the rows' information at the conditional modes."""

        def compute_in_chunk(chunk: Chunk) -> GroupMoments:
            integrand = self.build_integrand(coef, chunk)
            [weights] = integrand.evaluate_rows(integrand.find_modes()[0][None]).weight
            if chunk.separated is not None:  # tests of infinite coefficients bring these rows back
                weights = np.where(chunk.separated[0], chunk.get_weights() / 4, weights)
            return GroupMoments.from_rows(self.build_columns(chunk), weights, integrand.boundaries)

        return GroupMoments.concatenate(self.grouped.map_chunks(compute_in_chunk))

    def compute_unit_scores(self, coef: Floats) -> Callable[[Chunk], UnitScores]:
        """Return the rows' scores given their groups' conditional modes."""
        modes = self.find_conditional_modes(coef)
        score_chunk = ExponentialFamilyLikelihood(self.dataset, self.family, self.layout).compute_unit_scores(
            coef
        )

        def score_conditionally(chunk: Chunk) -> UnitScores:
            assert chunk.groups is not None
            effects = modes.values[np.searchsorted(modes.codes, chunk.groups)]
            return score_chunk(
                chunk._replace(offset=effects + (0.0 if chunk.offset is None else chunk.offset))
            )

        return score_conditionally

    def check_rows(self) -> None:
        """Refuse groups that do not determine the variance between them."""
        grouped = self.grouped
        if grouped.group_count < 2:
            raise GlmkitError(
                "A random intercept needs at least 2 groups, and the data have 1. Remove the term."
            )
        if grouped.group_count > self.layout.basis.rank:
            return

        def compute_in_chunk(chunk: Chunk) -> GroupMoments:
            boundaries = grouped.get_boundaries(chunk)
            return GroupMoments.from_rows(self.build_columns(chunk), chunk.get_weights(), boundaries)

        between, within = GroupMoments.concatenate(grouped.map_chunks(compute_in_chunk)).split_information(
            0.0
        )
        if solve_symmetric((between + within)[None], between[None])[0].trace() > grouped.group_count - 1e-6:
            raise GlmkitError(
                f"The fixed effects already give each of the {grouped.group_count:,} groups its own "
                "intercept, so the random intercept's variance is not identified. Remove the random "
                "intercept, or some of the terms that are constant within groups."
            )
