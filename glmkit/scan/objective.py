"""The objective of a batch of problems that share all columns but one, under a canonical link."""

from copy import copy
from typing import NamedTuple, Protocol, Self, cast

import numpy as np

from glmkit._typing import Bools, Floats, Ints
from glmkit.design.blocks import get_triangle_indices
from glmkit.families import Hessian
from glmkit.families.base import CanonicalDerivatives
from glmkit.linalg import invert_symmetric
from glmkit.objectives.likelihood import Likelihood
from glmkit.objectives.objective import Evaluation, Objective
from glmkit.objectives.penalties import Penalty
from glmkit.scan.design import Problems, SharedDesign, TiledCovariates
from glmkit.solver.step_solvers import Direction


class BatchLikelihood(Protocol):
    """The part of `Likelihood` that Firth's penalty uses, for problems with different data."""

    design: SharedDesign
    reports_observed_information: bool = True
    reuses_null_gram: bool = False  # if so, the Hessian is approximate

    def evaluate(self, coef: Floats, needs_loss: bool, is_penalized: bool) -> Evaluation:
        """Evaluate with the Hessian. The value is zero unless ``needs_loss``."""

    def differentiate_log_determinant(self, coef: Floats, covariance: Floats) -> Floats:
        """As in `Likelihood`, at the point of the last evaluation, which must have been ``is_penalized``."""

    def select_problems(self, mask: Bools) -> Self: ...


class ScanObjective(Objective):
    """A batch's likelihood with its penalty.

    The loss costs a logarithm in each row. Without ``needs_loss`` the value is ½ g'H⁻¹g, as for
    estimating equations.
    """

    hessian_cost = 0.0

    def __init__(self, likelihood: BatchLikelihood, penalty: Penalty | None, needs_loss: bool) -> None:
        self.likelihood, self.penalty, self.needs_loss = likelihood, penalty, needs_loss
        self.has_exact_hessian = penalty is None and not likelihood.reuses_null_gram

    def evaluate(self, coef: Floats, hessian: Hessian = Hessian.OBSERVED) -> Evaluation:
        result = self.likelihood.evaluate(coef, self.needs_loss, self.penalty is not None)
        if self.penalty:
            result = self.penalty.adjust_derivatives(cast("Likelihood", self.likelihood), result, 1.0)
        if self.needs_loss:
            return result
        inverse = result.inverse_hessian
        inverse = invert_symmetric(result.get_hessian())[0] if inverse is None else inverse
        value = np.vecdot(result.gradient, np.matvec(inverse, result.gradient)) / 2
        return result._replace(value=value, inverse_hessian=inverse)

    @property
    def metric(self) -> Floats:
        return np.eye(self.likelihood.design.covariate_count + 1)

    def select_problems(self, mask: Bools) -> Objective:
        if mask.all():
            return self
        return ScanObjective(self.likelihood.select_problems(mask), self.penalty, self.needs_loss)


class DenseLikelihood(BatchLikelihood):
    """The likelihood of all rows, in the precision of ``tiles``. Sums over tiles are in double precision.

    The gradient of the log determinant is a small term. It is computed in single precision wherever that
    moves the solution by less than about ``max_leverage_error`` standard errors.

    With ``reuses_null_gram``, the covariates' block of the Hessian keeps its value at the null fit. It is the
    costliest part of an evaluation, and an exposure that is nearly independent of them barely changes it.
    """

    def __init__(
        self,
        design: SharedDesign,
        tiles: TiledCovariates,
        problems: Problems,
        max_leverage_error: float = np.inf,
        reuses_null_gram: bool = False,
    ) -> None:
        self.design, self.tiles, self.problems = design, tiles, problems
        self.max_leverage_error, self.reuses_null_gram = max_leverage_error, reuses_null_gram
        self._null_gram: Floats | None = None
        self._missing_cells: dict[int, Ints] = {}  # by the tile's first row
        self._weight_derivatives: list[Floats] = []

    def select_problems(self, mask: Bools) -> Self:
        selected = copy(self)
        selected.problems, selected._missing_cells = self.problems.take(mask), {}
        selected._null_gram = None if self._null_gram is None else self._null_gram[mask]
        return selected

    def _convert(self, values: Floats, rows: slice) -> Floats:
        return values[..., rows].astype(self.tiles.dtype, copy=False)

    def _differentiate_rows(
        self, rows: slice, eta: Floats, needs_loss: bool, is_penalized: bool
    ) -> CanonicalDerivatives:
        """Compute the weighted derivatives, which are zero where a value is missing.

        The loss of such a row is that at η = 0, a constant. Only least squares, where the value is the
        residual sum of squares, needs it to be zero.
        """
        family, weights, is_observed = (
            self.design.family,
            self.design.chunk.weights,
            self.problems.is_observed,
        )
        cells, weights = None, None if weights is None else self._convert(weights, rows)
        if is_observed is not None and len(eta) < len(is_observed):
            mask = is_observed[:, rows].astype(eta.dtype)
            weights = mask if weights is None else mask * weights
        elif is_observed is not None:
            if (cells := self._missing_cells.get(rows.start)) is None:
                cells = self._missing_cells[rows.start] = np.flatnonzero(~is_observed[:, rows])
            eta.put(cells, 0)
        may_sum_loss = weights is None and eta.dtype == np.float64 and not family.is_quadratic
        derivatives = family.compute_canonical_derivatives(
            self._convert(self.problems.y, rows), eta, needs_loss, is_penalized, may_sum_loss
        )
        if cells is not None:
            for values in derivatives[0 if family.is_quadratic else 1 :]:
                if values.size:
                    values.put(cells, 0)
        if weights is None:
            return derivatives
        return CanonicalDerivatives._make(
            values * weights if values.size else values for values in derivatives
        )

    def evaluate(self, coef: Floats, needs_loss: bool, is_penalized: bool) -> Evaluation:
        count, p = len(coef), self.design.covariate_count
        value, score, border = np.zeros(count), np.zeros((count, p + 1)), np.zeros((count, p + 1))
        packed = np.zeros((count, p * (p + 1) // 2))
        shared_coef = coef.astype(self.tiles.dtype)
        slope = shared_coef[:, p:].copy()
        shared_coef[:, p] = 1  # of the offset
        is_null, self._weight_derivatives = not coef.any(), []
        for tile in self.tiles:
            rows, columns = tile.rows, tile.columns
            exposure = self._convert(self.problems.exposure, rows)
            if is_null and (self.problems.is_observed is None or not needs_loss):
                eta = np.tile(columns[p], (len(self.problems.y), 1))  # its derivatives are broadcast
            else:
                eta = shared_coef @ columns
                eta += slope * exposure
            loss, residual, weight, weight_derivative = self._differentiate_rows(
                rows, eta, needs_loss, is_penalized
            )
            if needs_loss:
                value += loss.sum(axis=1, dtype=float)
            if is_penalized:
                self._weight_derivatives.append(weight_derivative)
            score[:, :p] += np.dot(residual, columns[:p].T)  # `@` holds the GIL for a small result
            score[:, p] += np.vecdot(residual, exposure)
            if self._null_gram is None:
                packed += weight @ tile.compute_products().T
            weight = weight * exposure
            border[:, :p] += np.dot(weight, columns[:p].T)
            border[:, p] += np.vecdot(weight, exposure)
        gram = packed[:, get_triangle_indices(p)[2]] if self._null_gram is None else self._null_gram
        if is_null and self.reuses_null_gram:
            self._null_gram = gram
        information = append_border(gram, border)
        self._information_diagonal = information.diagonal(axis1=1, axis2=2)
        return Evaluation(coef, value, -score, information)

    def differentiate_log_determinant(self, coef: Floats, covariance: Floats) -> Floats:
        p, gradient = self.design.covariate_count, np.zeros(coef.shape)
        variances = covariance.diagonal(axis1=1, axis2=2)
        # Rounding errors grow with the variance inflation, and move a parameter by its variance.
        error = (
            np.finfo(np.float32).eps
            * (variances * self._information_diagonal).max(axis=1)
            * np.sqrt(variances.max(axis=1))
        )
        tiles = self.tiles if (error > self.max_leverage_error).any() else self.design.single
        (first, second, _), dtype = get_triangle_indices(p), tiles.dtype
        packed, border, corner = (
            part.astype(dtype)
            for part in (
                covariance[:, first, second] * (2 - (first == second)),
                2 * covariance[:, p, :p],
                covariance[:, p, p:],
            )
        )
        for tile, weight_derivative in zip(tiles, self._weight_derivatives):
            rows, columns = tile.rows, tile.columns
            exposure = self.problems.exposure[:, rows].astype(dtype, copy=False)
            terms = border @ columns[:p]  # becomes the variance of η, and then its product with ∂w/∂η
            terms += corner * exposure
            terms *= exposure
            terms += packed @ tile.compute_products()
            terms *= weight_derivative.astype(dtype, copy=False)
            gradient[:, :p] += np.dot(terms, columns[:p].T)
            gradient[:, p] += np.vecdot(terms, exposure)
        self._weight_derivatives = []
        return gradient


def append_border(matrices: Floats, border: Floats) -> Floats:
    """Extend symmetric matrices by a last row and column."""
    result = np.empty((*border.shape, border.shape[1]))
    result[:, :-1, :-1] = matrices
    result[:, -1] = result[:, :, -1] = border
    return result


class PredictorBoundCriterion(NamedTuple):
    """`PredictorChangeCriterion` by an upper bound, which needs no pass. Exposures lie within ±1."""

    design: SharedDesign
    tolerance: float
    protects_p_values: bool = False
    requires_hessian: bool = True

    def measure_step(self, current: Evaluation, direction: Direction) -> Floats:
        size = self.design.bound_predictor_change(direction.step[:, :-1]) + np.abs(direction.step[:, -1])
        if not self.protects_p_values or current.inverse_hessian is None:
            return size
        # The relative error of Wald's p-value is z² times that of the standard error.
        return size * np.clip(current.coef[:, -1] ** 2 / current.inverse_hessian[:, -1, -1] / 2, 1, 100)


class CancellationCriterion(NamedTuple):
    """For least squares, where one step is exact unless it removes nearly all of the value."""

    tolerance: float = 0.99
    requires_hessian: bool = True

    def measure_step(self, current: Evaluation, direction: Direction) -> Floats:
        return np.abs(direction.decrement) / (2 * current.value)
