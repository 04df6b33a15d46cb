"""An estimate: parameters in their working basis, with the rows and the objective behind them."""

from dataclasses import dataclass, field, replace
from enum import Enum
from functools import cached_property
from typing import NamedTuple

import numpy as np

from glmkit._typing import Floats
from glmkit.design.basis import Basis
from glmkit.design.dataset import Chunk, Dataset
from glmkit.design.threads import configure_numerics
from glmkit.errors import GlmkitWarning
from glmkit.families import Family
from glmkit.linalg import invert_symmetric
from glmkit.objectives.likelihood import Likelihood
from glmkit.objectives.objective import Objective
from glmkit.objectives.penalties import Penalty, build_objective
from glmkit.separation.detection import LimitingModel
from glmkit.solver.newton import Iteration


class Status(Enum):
    """How the solver ended."""

    CONVERGED = "converged"
    SEPARATED = "separated"  # the limiting model converged
    BOUNDARY = "boundary"  # the optimum is on the boundary of the link's domain
    NOT_CONVERGED = "not converged"


class Method(NamedTuple):
    """An estimator's name, for display only, and the inference that it supports."""

    name: str = "maximum likelihood"
    has_standard_errors: bool = True
    has_likelihood_tests: bool = True  # whether the estimate minimizes an objective that tests can refit
    is_penalized: bool = False
    has_derived_profiles: bool = False  # whether profiles come from other estimates, as for FLIC and pooling

    @property
    def has_penalized_profiles(self) -> bool:
        return self.is_penalized or self.has_derived_profiles

    @property
    def is_maximum_likelihood(self) -> bool:
        return self.has_likelihood_tests and not self.is_penalized


class Diagnostic(NamedTuple):
    """What a reader must know about a result. Entry points issue it as a warning, and reports print it."""

    kind: str
    message: str
    category: type[GlmkitWarning] = GlmkitWarning


@dataclass(frozen=True, eq=False)
class Estimate:
    """The solver's state and its result, with all that a refit needs."""

    source: Dataset  # in the model's own columns
    likelihood: Likelihood  # of all rows, in the working basis
    penalty: Penalty | None
    coef: Floats  # under separation, one of the many vectors that give the limiting fit
    null_coef: Floats  # gives every row the average response, as nearly as the columns can
    predictor_scale: float = 1.0  # the size of η that counts as 1
    penalty_dispersion: float = 1.0  # the weight of a penalty that depends on the information
    limiting_model: LimitingModel | None = None
    value: float = np.nan  # of the objective
    information: Floats = field(
        default_factory=lambda: np.zeros((0, 0))
    )  # of `free_coef`; empty if not formed
    status: Status = Status.NOT_CONVERGED
    history: tuple[Iteration, ...] = ()
    local_optima: Floats | None = None  # the best first, where there can be several
    method: Method = field(default_factory=Method)
    diagnostics: tuple[Diagnostic, ...] = ()
    loss: float = np.nan  # the value of the likelihood alone
    parameter_count: float = np.nan  # effective, under a penalty that shrinks
    corrected_covariance: Floats | None = None  # where it is not the inverse of the information
    profiled: Estimate | None = None  # the same coefficients, as the optimum of the objective to profile

    @property
    def family(self) -> Family:
        return self.likelihood.family

    @property
    def basis(self) -> Basis:
        return self.likelihood.layout.basis

    @property
    def limiting_likelihood(self) -> Likelihood:
        """The likelihood, without any separated rows."""
        return self.limiting_model.likelihood if self.limiting_model else self.likelihood

    @property
    def dataset(self) -> Dataset:
        """The rows in the working basis, with the separated ones marked."""
        return self.limiting_likelihood.dataset

    @property
    def objective(self) -> Objective:
        """The function of `free_coef` that is minimized."""
        if self.limiting_model:
            return self.limiting_model.objective
        return build_objective(self.likelihood, self.penalty, self.penalty_dispersion)

    @property
    def has_canonical_firth_objective(self) -> bool:
        """Whether the penalty is ½ log det X'WX, with the family's variance function as W."""
        is_canonical = self.likelihood.sums_family_losses and self.family.is_canonical
        return bool(self.penalty and self.penalty.is_log_determinant and is_canonical)

    @property
    def free_coef(self) -> Floats:
        return self.reduce(self.coef)

    def reduce(self, coef: Floats) -> Floats:
        """Convert parameters to those that `objective` takes, along the last axis."""
        return self.limiting_model.reduce(coef) if self.limiting_model else coef

    def embed(self, free_coef: Floats) -> Floats:
        """Invert `reduce`."""
        return self.limiting_model.objective.embed(free_coef) if self.limiting_model else free_coef

    @property
    def converged(self) -> bool:
        return self.status is not Status.NOT_CONVERGED

    @property
    def has_standard_errors(self) -> bool:
        return self.method.has_standard_errors and self.status in (Status.CONVERGED, Status.SEPARATED)

    @property
    def ridge_strength(self) -> float:
        return self.penalty.ridge_strength if self.penalty else 0.0

    @cached_property
    def inverse_information(self) -> Floats:
        with configure_numerics():
            return invert_symmetric(self.information[None])[0][0]

    @property
    def covariance(self) -> Floats:
        """The inverse information of all parameters; zero where a limiting model fixes one."""
        return self.embed(self.embed(self.inverse_information.T).T)

    def add_diagnostic(self, diagnostic: Diagnostic) -> Estimate:
        return replace(self, diagnostics=(*self.diagnostics, diagnostic))

    def compute_pearson_statistic(self) -> float:
        """Compute Pearson's χ², for a family with one linear predictor."""
        if self.likelihood.is_quadratic and np.isfinite(self.loss):
            return max(2 * self.loss, 0.0)
        score_chunk = self.limiting_likelihood.compute_unit_scores(self.coef)

        def sum_chunk(chunk: Chunk) -> tuple[float]:
            _, _, score, weight = score_chunk(chunk)
            return (chunk.apply_counts(np.where(score == 0, 0.0, score**2 / weight)).sum(),)

        with configure_numerics():
            return float(self.dataset.sum_chunks(sum_chunk)[0])
