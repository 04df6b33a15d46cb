"""A likelihood's score and information as sums over rows: all that a sandwich covariance needs."""

from collections.abc import Callable
from typing import NamedTuple

from glmkit._typing import Floats, Ints
from glmkit.design.blocks import Block, get_triangle_indices
from glmkit.design.dataset import Chunk
from glmkit.design.matrix import Coding


class LinearizedRows(NamedTuple):
    """Rows whose X's and X'WX, each row times its count, are one chunk's score and information.

    They need not be the chunk's own rows, and a weight may be negative. Both identities hold within each
    independent unit: an observation, a matched set or a group. No unit spans chunks.
    """

    X: Block
    score: Floats  # (m, rows), with the prior weight
    weight: Floats  # (m(m + 1)/2, rows), with the prior weight
    counts: Floats | None = None  # how many times each row's whole unit is repeated
    # Each row's unit, as the index of one of the unit's rows in the chunk. None if row i is the unit i.
    units: Ints | None = None
    # The same index for each of the chunk's own rows. None if every unit has one of them.
    members: Ints | None = None

    def take(self, rows: Ints | slice) -> LinearizedRows:
        """Select rows, without their units."""
        counts = None if self.counts is None else self.counts[rows]
        return LinearizedRows(self.X[rows], self.score[:, rows], self.weight[:, rows], counts)

    def apply_counts(self, values: Floats) -> Floats:
        return values if self.counts is None else values * self.counts


class Linearization(NamedTuple):
    """A function from a chunk to its `LinearizedRows`. It holds no rows, so it can be sent to workers."""

    linearize_chunk: Callable[[Chunk], LinearizedRows]
    coding: Coding  # from the stored columns of X to the parameters of one predictor, auxiliary ones included
    predictor_count: int = 1

    @property
    def parameter_count(self) -> int:
        return self.predictor_count * self.coding.column_count

    def unpack_weights(self, weight: Floats) -> Floats:
        """Convert packed weights to (rows, m, m)."""
        return weight.T[:, get_triangle_indices(self.predictor_count)[2]]
