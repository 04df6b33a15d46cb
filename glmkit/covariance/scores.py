"""Sums of a linearization's scores within groups of rows, in memory or on partitions."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from glmkit._typing import Floats, Ints, Sparse
from glmkit.design.blocks import Block
from glmkit.design.dataset import Chunk, Dataset
from glmkit.design.sparse import densify, premultiply_sparsely, stack_columns
from glmkit.design.threads import configure_numerics
from glmkit.errors import GlmkitError
from glmkit.objectives.linearization import Linearization, LinearizedRows
from glmkit.solver.estimate import Estimate
from glmkit.tables.columns import encode_small_integers

_MIN_COMBINED_CELLS = 2**14  # for fewer, the fixed cost of a sparse product dominates


@dataclass(frozen=True)
class GroupSums:
    """One row of sums for each group. Addition combines equal groups, in amortized linear time."""

    parts: tuple[tuple[Ints, Floats | Sparse], ...] = ()  # each has distinct groups

    @classmethod
    def from_distinct(cls, groups: Ints, sums: Floats | Sparse) -> GroupSums:
        return cls(((groups, sums),))

    def __add__(self, other: GroupSums) -> GroupSums:
        total = GroupSums(self.parts + other.parts)
        if len(total.parts) < 2:
            return total
        first_size, *sizes = (len(groups) + sums.size for groups, sums in total.parts)
        is_deferred = sum(sizes) < max(2 * first_size, _MIN_COMBINED_CELLS)
        return total if is_deferred else GroupSums((total.combine(),))

    def combine(self) -> tuple[Ints, Floats | Sparse]:
        """Return the distinct groups, and their sums."""
        if len(self.parts) == 1:
            return self.parts[0]
        groups, sums = zip(*self.parts)
        codes, distinct = renumber_groups(np.concatenate(groups))
        stacked = sparse.vstack(sums, format="csr") if sparse.issparse(sums[0]) else np.vstack(sums)
        return distinct, build_summation(codes, len(distinct), np.ones(len(codes))) @ stacked


def linearize_estimate(estimate: Estimate) -> tuple[Dataset, Linearization]:
    """Return the estimate's linearization (on separated data, its limit's) and the dataset that it takes."""
    likelihood = estimate.limiting_likelihood
    return likelihood.linearized_dataset, likelihood.linearize(estimate.coef)


def sum_group_scores(estimate: Estimate, get_groups: Callable[[Chunk], Ints]) -> tuple[Ints, Floats]:
    """Return the distinct groups, ascending, and their summed scores as (groups, working parameters).

    ``get_groups`` gives a non-negative code for each row of a chunk. A group may span chunks.
    """
    dataset, linearization = linearize_estimate(estimate)

    def sum_chunk(chunk: Chunk) -> tuple[GroupSums]:
        rows = linearization.linearize_chunk(chunk)
        return (sum_scores(rows.X, rows.apply_counts(rows.score), assign_groups(rows, get_groups(chunk))),)

    with configure_numerics():
        groups, sums = dataset.sum_chunks(sum_chunk)[0].combine()
    order = np.argsort(groups)
    return groups[order], reduce_scores(linearization, densify(sums))[order]


def assign_groups(rows: LinearizedRows, groups: Ints) -> Ints:
    """Convert the groups of a chunk's rows to those of its linearized ``rows``."""
    if rows.members is not None and (groups != groups[rows.members]).any():
        raise GlmkitError(
            "Some matched set or random-effect group has rows in different clusters. Each must lie within "
            "one cluster: use a coarser cluster column."
        )
    return groups if rows.units is None else groups[rows.units]


def renumber_groups(groups: Ints) -> tuple[Ints, Ints]:
    """Return each row's index among the groups that are present, and those groups."""
    return encode_small_integers(groups) or pd.factorize(groups)


def build_summation(codes: Ints, group_count: int, values: Floats) -> Sparse:
    """Build the matrix that sums rows within groups, each times its value."""
    return sparse.csc_array((values, codes, np.arange(len(codes) + 1)), (group_count, len(codes)))


def sum_scores(X: Block, score: Floats, groups: Ints) -> GroupSums:
    """Compute each group's X's in the stored columns of each predictor. A wide sparse ``X`` stays sparse."""
    codes, distinct = renumber_groups(groups)
    sums = [premultiply_sparsely(build_summation(codes, len(distinct), values), X) for values in score]
    return GroupSums.from_distinct(distinct, stack_columns(sums))


def reduce_scores(linearization: Linearization, sums: Floats) -> Floats:
    """Map each row of ``sums`` from the stored columns of each predictor to the parameters."""
    m = linearization.predictor_count
    reduced = linearization.coding.reduce_column_sums(sums.reshape(len(sums), m, sums.shape[1] // m))
    return reduced.reshape(len(sums), linearization.parameter_count)
