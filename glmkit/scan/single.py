"""One problem of a scan as an ordinary model, for whatever the batch does not decide."""

from dataclasses import dataclass, replace

import numpy as np

from glmkit._typing import Floats, Ints
from glmkit.covariance.selection import adapt_to_response
from glmkit.design.basis import Basis
from glmkit.design.blocks import DenseBlock, StackedBlock
from glmkit.design.dataset import Chunk, InMemoryDataset
from glmkit.design.dependence import NO_DEPENDENCE
from glmkit.design.matrix import Coding
from glmkit.errors import GlmkitError, collect_warnings
from glmkit.model.base_fit import BaseFit
from glmkit.model.model import Model
from glmkit.objectives.exponential_family import ExponentialFamilyLikelihood
from glmkit.objectives.layout import ParameterLayout
from glmkit.objectives.penalties import Penalty
from glmkit.observations.metadata import ModelMetadata
from glmkit.observations.observations import Observations
from glmkit.options import Options
from glmkit.profile.intervals import compute_profile_bounds, compute_profile_statistics
from glmkit.scan import table
from glmkit.scan.design import Problems, SharedDesign
from glmkit.solver.estimate import Estimate, Status
from glmkit.solver.specification import FitSpecification


@dataclass(frozen=True, eq=False)
class ScanModel:
    """The covariates and the options that all problems share."""

    chunk: Chunk  # all rows
    coding: Coding
    metadata: ModelMetadata
    options: Options
    specification: FitSpecification  # before `adapt_to_response`
    method: str | None
    alpha: float

    def build_specification(self, chunk: Chunk) -> FitSpecification:
        """Return the specification of a fit to ``chunk``, on which the default covariance depends."""
        return adapt_to_response(self.specification, self.options, InMemoryDataset([chunk], self.coding))

    def fit_problem(self, problem: Problems, record: np.void) -> None:
        """Fit a batch of one as `glm` does, and write the results to ``record``."""
        try:
            with collect_warnings() as warnings:
                fit = self._fit(problem)
                self._describe_exposure(fit, record)
        except GlmkitError as error:
            record["status"], record["note"] = table.INVALID, str(error)
        else:
            record["note"] = " ".join(
                filter(None, [record["note"], fit.model.warning_message, *map(str, warnings)])
            )

    def _fit(self, problem: Problems) -> BaseFit:
        column, p, block = problem.exposure[0].astype(float), self.coding.column_count, self.chunk.X
        if isinstance(block, DenseBlock):
            block = DenseBlock(np.vstack([column, block.values.T]).T)
        else:
            block = StackedBlock(DenseBlock(column[:, None]), block)
        # The exposure is the last of the model's columns, so that it is the one that is aliased.
        coding = self.coding.prepend_identity(1).select_columns(np.roll(np.arange(p + 1), -1))
        chunk = select_observed_rows(self.chunk._replace(X=block), problem)
        names = (*self.metadata.column_names, "exposure")
        metadata = replace(self.metadata, column_names=names, nobs=int(chunk.observation_count))
        observations = Observations(metadata, InMemoryDataset.split(chunk, coding))
        return BaseFit.from_observations(self.build_specification(chunk), observations)

    def _describe_exposure(self, fit: BaseFit, record: np.void) -> None:
        model = fit.model
        value, error = (values[-1] for values in model.coefficients)
        if model.aliased[-1]:
            record["status"] = table.ALIASED
            return
        if not model.converged or np.isnan(value):
            record["status"] = table.UNDETERMINED if model.converged else table.NOT_CONVERGED
            return
        record["estimate"], record["std_error"], record["df"] = value, error, model.df_test
        if fit.estimate.status is Status.BOUNDARY:
            record["status"] = table.BOUNDARY
            return
        record["status"] = table.OK if np.isfinite(value) else table.SEPARATED
        # An infinite estimate has no Wald interval.
        record["method"] = fit.resolve_interval_method(self.method if np.isfinite(value) else None)
        critical = model.compute_critical_value(self.alpha)
        if record["method"] == "wald":
            bounds, statistic = value + critical * error * np.array([-1, 1]), value / error
        else:
            contrast = model.to_working_contrasts(np.eye(1, len(model.aliased), len(model.aliased) - 1))
            [bounds] = compute_profile_bounds(fit.estimate, contrast, critical, model.dispersion)
            [square] = compute_profile_statistics(fit.estimate, contrast, 0.0, model.dispersion)
            statistic = np.copysign(np.sqrt(square), value)
        record["conf_low"], record["conf_high"] = bounds
        record["statistic"] = statistic

    def build_model(self, estimate: Estimate, specification: FitSpecification) -> Model:
        """Apply the specification's covariance estimator to the result of `build_estimate`."""
        [count] = estimate.dataset.sum_chunks(lambda chunk: (chunk.observation_count,))
        return Model.from_estimate(
            estimate, replace(self.metadata, nobs=int(count)), specification.covariance
        )


def select_observed_rows(chunk: Chunk, problem: Problems) -> Chunk:
    """Return the rows of a batch of one, with its response."""
    chunk = chunk._replace(y=problem.y[0])
    if problem.is_observed is None or problem.is_observed.all():
        return chunk
    rows: Ints = np.flatnonzero(problem.is_observed[0])
    return chunk.take(rows)


def build_estimate(
    design: SharedDesign, penalty: Penalty | None, problem: Problems, coef: Floats, information: Floats
) -> Estimate:
    """Express the batch's solution of one problem as an ordinary estimate, with no further iteration."""
    block, count = DenseBlock(np.vstack([design.covariates, problem.exposure]).T), len(coef)
    chunk = select_observed_rows(design.chunk._replace(X=block, offset=design.offset), problem)
    dataset = InMemoryDataset.split(chunk, Coding(count))
    layout = ParameterLayout(Basis(count, NO_DEPENDENCE), dataset.coding)
    return Estimate(
        dataset,
        ExponentialFamilyLikelihood(dataset, design.family, layout),
        penalty,
        coef,
        np.zeros(count),
        information=information,
        status=Status.CONVERGED,
        parameter_count=count,
    )
