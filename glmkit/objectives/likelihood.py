"""The `Likelihood` protocol: all that fitting, separation and inference need to know of a model."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import ClassVar, NamedTuple, Protocol, Self

import numpy as np
from scipy import linalg

from glmkit._typing import Bools, Floats, Ints
from glmkit.design.blocks import get_triangle_indices
from glmkit.design.dataset import Chunk, Dataset
from glmkit.families import Family, Hessian
from glmkit.objectives.layout import ParameterLayout
from glmkit.objectives.linearization import Linearization, LinearizedRows
from glmkit.objectives.objective import Objective


class UnitScores(NamedTuple):
    """Each observation's score and expected information in η, times its prior weight."""

    eta: Floats  # (m, rows)
    loss: Floats  # without the weight
    score: Floats  # (m, rows)
    weight: Floats  # (m(m + 1)/2, rows)


class SeparationConstraints(NamedTuple):
    """Rows of a generalized linear model that is separated in exactly the directions that a likelihood is.

    Its parameters are the likelihood's, with any auxiliary ones as further columns. Those that `layout`
    counts as auxiliary have no column, and are always finite.
    """

    dataset: Dataset
    family: Family
    layout: ParameterLayout


class ConstraintIndices(NamedTuple):
    """Some separation constraints, by the index of their row, ascending, and their index within it."""

    rows: Ints
    offsets: Ints

    def take(self, mask: Bools) -> ConstraintIndices:
        return ConstraintIndices(self.rows[mask], self.offsets[mask])

    def build_mask(self, chunk: Chunk, constraint_count: int) -> Bools:
        """Return which of the chunk's (constraints, rows) are among these."""
        span = slice(*np.searchsorted(self.rows, [chunk.start, chunk.start + len(chunk.y)]))
        mask = np.zeros((constraint_count, len(chunk.y)), bool)
        mask[self.offsets[span], self.rows[span] - chunk.start] = True
        return mask

    def mark_separated(self, constraint_count: int, chunk: Chunk) -> Chunk:
        return chunk._replace(separated=self.build_mask(chunk, constraint_count))


class Likelihood(Objective, Protocol):
    """A negative log-likelihood at unit dispersion, less its constant.

    A subclass gives `evaluate`, `differentiate_log_determinant` and `compute_unit_scores`. The other
    methods suit any likelihood whose rows are independent and whose separation is its family's.
    """

    dataset: Dataset  # in the working basis
    family: Family
    layout: ParameterLayout
    is_convex: bool = True
    is_quadratic: bool = False
    has_independent_rows: bool = True  # if not, no sample of rows stands in for the dataset
    sums_family_losses: ClassVar[bool] = False  # whether it is the weighted sum of `Family.evaluate_rows`
    has_value: bool = True  # if not, `evaluate` returns the merit function of estimating equations
    has_natural_parameters: ClassVar[bool] = False  # if so, the information's gradient is the third cumulant
    has_random_intercept: ClassVar[bool] = False
    reports_observed_information: bool = True  # whether `Hessian.EXPECTED` gives the observed Hessian too
    reported_hessian: Hessian = Hessian.EXPECTED  # the information from which standard errors come

    def __init__(self, dataset: Dataset, family: Family, layout: ParameterLayout) -> None: ...

    def differentiate_log_determinant(self, coef: Floats, covariance: Floats) -> Floats:
        """Compute the gradient of the information's log determinant, given the information's inverse."""

    def compute_unit_scores(self, coef: Floats) -> Callable[[Chunk], UnitScores]:
        """Return a function of the dataset's chunks. It holds no rows, so that it can be sent to workers."""

    def linearize(self, coef: Floats) -> Linearization:
        """Decompose the score and the reported information into rows, for sandwich covariances."""
        score_chunk = self.compute_unit_scores(coef)

        def linearize_chunk(chunk: Chunk) -> LinearizedRows:
            scores = score_chunk(chunk)
            return LinearizedRows(chunk.X, scores.score, scores.weight, chunk.counts)

        return Linearization(linearize_chunk, self.dataset.coding, self.layout.predictor_count)

    @property
    def linearized_dataset(self) -> Dataset:
        """The rows whose chunks `linearize` takes."""
        return self.dataset

    def sum_row_expectations(
        self, coef: Floats, function: Callable[[Chunk, Floats], tuple[Floats, ...]]
    ) -> tuple[float, ...]:
        """Sum functions of one predictor's η over the weighted rows, integrating over any random effect."""
        stored_coef = self.expand_coefficients(coef[None])

        def sum_chunk(chunk: Chunk) -> tuple[float, ...]:
            results = function(chunk, chunk.compute_predictor(stored_coef)[0, 0])
            return tuple(float(chunk.compute_weighted_sum(values)) for values in results)

        return self.dataset.sum_chunks(sum_chunk)

    @property
    def restricted_log_likelihood(self) -> float | None:
        """The REML criterion, where variances are estimated by it."""
        return None

    @classmethod
    def prepare_dataset(cls, dataset: Dataset) -> Dataset:
        """Return the rows from which the basis and the initial coefficients are found."""
        return dataset

    def check_rows(self) -> None:
        """Raise a `GlmkitError` if the dataset, such as a fold or a resample, cannot be fitted."""
        return

    def is_diverging(self, coef: Floats) -> Bools:
        """Return which points have an auxiliary parameter so large that it counts as infinite."""
        return np.zeros(coef.shape[:-1], bool)

    def build_distant_starts(self, coef: Floats) -> Floats | None:
        """Return a start in another basin for each point; None unless an auxiliary parameter can have one."""
        return None

    def build_row_weights(self, stored_coef: Floats, auxiliary: Floats) -> Callable[[Chunk], Floats]:
        """Return a function from a chunk, in any basis that ``stored_coef`` is in, to its IRLS weights."""
        return partial(compute_irls_weights, self.family, stored_coef)

    def build_start(self, coef: Floats) -> Floats:
        """Turn a batch of the family's least-squares coefficients into initial parameters."""
        return coef

    def build_separation_constraints(self) -> SeparationConstraints:
        return SeparationConstraints(self.dataset, self.family, self.layout)

    def build_leverage_rows(self) -> SeparationConstraints:
        """Return the rows whose η guides the search for other optima. Any that are cheaper will do."""
        return self.build_separation_constraints()

    def locate_source_rows(self, separated: ConstraintIndices) -> ConstraintIndices:
        """Convert separation constraints to the family's own, on the rows before `prepare_dataset`."""
        return separated

    def exclude_constraints(self, separated: ConstraintIndices) -> Self:
        """Return the likelihood that is left once these separation constraints have gone to infinity."""
        mark = partial(separated.mark_separated, self.family.constraint_count)
        return self.with_dataset(self.dataset.transform_chunks(mark))

    def build_domain_constraints(self) -> Callable[[Floats], tuple[Floats, Floats]] | None:
        """Return a function from y to the bounds on η that an estimate can reach; None if there are none."""
        return self.family.build_domain_constraints if self.family.has_boundary else None

    def with_dataset(self, dataset: Dataset, layout: ParameterLayout | None = None) -> Self:
        """Return the same likelihood of other rows, in the same basis unless ``layout`` has another."""
        return type(self)(dataset, self.family, layout or self.layout)

    def expand_coefficients(self, coef: Floats) -> Floats:
        """Convert a batch of parameters to the coefficients that `Chunk.compute_predictor` takes."""
        return self.dataset.coding.expand_coefficients(self.layout.get_coefficients(coef))

    @cached_property
    def gram(self) -> Floats:
        """X'WX in the working basis, with the rows' own weights."""
        return self.dataset.compute_gram(Chunk.get_weights)

    @cached_property
    def total_weight(self) -> float:
        return float(self.dataset.sum_chunks(lambda chunk: (chunk.total_weight,))[0])

    @property
    def metric(self) -> Floats:
        auxiliary = self.total_weight * np.eye(self.layout.auxiliary_count)
        return linalg.block_diag(*[self.gram] * self.layout.predictor_count, auxiliary)


def compute_irls_weights(family: Family, stored_coef: Floats, chunk: Chunk) -> Floats:
    """Compute each row's expected information, summed over the linear predictors."""
    eta = chunk.compute_predictor(stored_coef)
    weight = family.evaluate_rows(chunk.y, eta, separated=chunk.separated).weight
    diagonal = get_triangle_indices(family.predictor_count)[2].diagonal()
    return chunk.apply_weights(weight[0, diagonal].sum(axis=0))
