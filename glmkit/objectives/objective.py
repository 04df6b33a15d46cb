"""What a solver sees of a problem: coefficients in; value, gradient and Hessian out.

An objective takes a batch of coefficient vectors, so that many refits share every pass over the rows.
"""

from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from glmkit._typing import Bools, Floats, Ints
from glmkit.families import Hessian


class Evaluation(NamedTuple):
    """An objective's derivatives at a batch of points."""

    coef: Floats  # (batch, parameters)
    value: Floats  # NaN or infinite outside the objective's domain
    gradient: Floats
    hessian: Floats | None  # positive semidefinite
    inverse_hessian: Floats | None = None  # if the objective computed it anyway
    pivot_shift: Floats | None = None  # added to the Hessian's last diagonal entry to make it definite

    def take(self, mask: Bools) -> Evaluation:
        return Evaluation._make(None if field is None else field[mask] for field in self)

    def get_hessian(self) -> Floats:
        """Return the Hessian of an evaluation that asked for one."""
        assert self.hessian is not None
        return self.hessian


class Objective(Protocol):
    """A smooth function to minimize."""

    has_exact_hessian: bool  # if not, secant updates correct the approximation that `evaluate` returns
    hessian_cost: float  # in evaluations without a Hessian; 0 if it is too cheap to be worth avoiding
    requires_descent: bool = True  # if not, a step may raise the value, provided it does not overshoot

    def evaluate(self, coef: Floats, hessian: Hessian = Hessian.OBSERVED) -> Evaluation:
        """Evaluate at each row of ``coef``. An objective that needs a Hessian itself always returns it."""

    @property
    def metric(self) -> Floats:
        """The trust region's matrix M, for which d'Md is the squared change in η that a step d makes."""

    def select_problems(self, mask: Bools) -> Objective:
        """Return the objective of part of the batch. Only one whose problems differ need override this."""
        return self


class WrappedObjective(Objective):
    """A base for objectives that add a term to another one."""

    def __init__(self, inner: Objective) -> None:
        self.inner = inner
        self.has_exact_hessian, self.hessian_cost = inner.has_exact_hessian, inner.hessian_cost

    def evaluate(self, coef: Floats, hessian: Hessian = Hessian.OBSERVED) -> Evaluation:
        return self.inner.evaluate(coef, hessian)

    @property
    def metric(self) -> Floats:
        return self.inner.metric


class SubspaceObjective(WrappedObjective):
    """An objective of the ``free`` parameters, with the others fixed at zero."""

    def __init__(self, inner: Objective, free: Ints, parameter_count: int) -> None:
        super().__init__(inner)
        self.free, self.parameter_count = free, parameter_count

    def embed(self, coef: Floats) -> Floats:
        """Insert the fixed parameters, along the last axis."""
        full = np.zeros((*coef.shape[:-1], self.parameter_count))
        full[..., self.free] = coef
        return full

    def evaluate(self, coef: Floats, hessian: Hessian = Hessian.OBSERVED) -> Evaluation:
        full = self.inner.evaluate(self.embed(coef), hessian)
        matrices = None if full.hessian is None else full.hessian[:, self.free[:, None], self.free]
        return Evaluation(
            coef, full.value, full.gradient[:, self.free], matrices, pivot_shift=full.pivot_shift
        )

    @cached_property
    def metric(self) -> Floats:
        return self.inner.metric[np.ix_(self.free, self.free)]


class ProximalObjective(WrappedObjective):
    """An objective plus ½(β − center)'A(β − center), which determines what its rows leave open."""

    def __init__(self, inner: Objective, proximal_matrix: Floats, center: Floats) -> None:
        super().__init__(inner)
        self.proximal_matrix, self.center, self.hessian_cost = proximal_matrix, center, 0.0

    def evaluate(self, coef: Floats, hessian: Hessian = Hessian.OBSERVED) -> Evaluation:
        inner, difference = self.inner.evaluate(coef), coef - self.center
        gradient = difference @ self.proximal_matrix
        value = inner.value + np.vecdot(gradient, difference) / 2
        return Evaluation(coef, value, inner.gradient + gradient, inner.get_hessian() + self.proximal_matrix)


class TiltedObjective(WrappedObjective):
    """An objective plus a linear function."""

    def __init__(self, inner: Objective, gradient: Floats) -> None:
        super().__init__(inner)
        self.gradient = gradient

    def evaluate(self, coef: Floats, hessian: Hessian = Hessian.OBSERVED) -> Evaluation:
        inner = self.inner.evaluate(coef, hessian)
        value = inner.value + coef @ self.gradient
        return inner._replace(value=value, gradient=inner.gradient + self.gradient)
