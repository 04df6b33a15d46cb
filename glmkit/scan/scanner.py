"""From a block of columns to their records: solve in batches, and fit the rest singly."""

import math
from functools import cached_property

import numpy as np
from scipy import special

from glmkit._typing import Bools, Floats, Ints
from glmkit.design.blocks import split_row_range
from glmkit.design.dataset import InMemoryDataset
from glmkit.design.threads import configure_numerics, get_thread_count, map_in_threads
from glmkit.errors import GlmkitError
from glmkit.families import Gaussian
from glmkit.progress import Progress
from glmkit.scan import table
from glmkit.scan.batch import BatchSolution, BatchSolver
from glmkit.scan.columns import ColumnBlock
from glmkit.scan.design import Problems, SharedDesign
from glmkit.scan.reader import ProblemReader
from glmkit.scan.single import ScanModel, build_estimate, select_observed_rows
from glmkit.scan.table import Records
from glmkit.solver.driver import fit_model, initialize_estimate
from glmkit.solver.multimodality import may_have_several_optima
from glmkit.solver.specification import FitSpecification

_MAX_BATCH_SIZE = 128
_BATCH_CELLS = 2**20  # unless that is fewer than `_MIN_BATCH_SIZE` problems, which share each pass
_MIN_BATCH_SIZE = 16
_MAX_BATCH_CELLS = 2**23  # unless all threads' batches together have at most...
_MAX_PROBLEMS_PER_COVARIATE = 2  # ...this many problems, whose memory is proportional to the design's
_MAX_BATCHED_COVARIATES = 120  # wider designs gain more from their sparse storage than from a batch


class Scanner:
    """Fits the exposures of a block or, if the model has a fixed ``exposure``, its outcomes."""

    def __init__(self, model: ScanModel, input_rows: Ints | None, exposure: Floats | None = None) -> None:
        self.model, self.reader = model, ProblemReader(model, input_rows, exposure)
        self.has_shared_response = exposure is None
        self.family, self.specification = model.metadata.family, model.build_specification(model.chunk)
        row_count = len(model.chunk.y)
        proportional_size = _MAX_PROBLEMS_PER_COVARIATE * model.coding.column_count // get_thread_count()
        min_size = min(_MIN_BATCH_SIZE, max(_MAX_BATCH_CELLS // row_count, proportional_size, 1))
        self.batch_size = min(max(_BATCH_CELLS // row_count, min_size), _MAX_BATCH_SIZE)

    def __getstate__(self) -> dict[str, object]:
        """Leave out the solver, whose products are larger than the data and quick to compute."""
        return {name: value for name, value in vars(self).items() if name != "solver"}

    @cached_property
    def solver(self) -> BatchSolver | None:
        """The solver of batches; None if every problem needs a single fit."""
        model, penalty = self.model, self.specification.penalty
        if not self.family.is_canonical or not 0 < model.coding.column_count <= _MAX_BATCHED_COVARIATES:
            return None
        dataset, intercept = InMemoryDataset.split(model.chunk, model.coding), model.metadata.intercept
        with configure_numerics():
            if self.has_shared_response:
                null = fit_model(FitSpecification(self.family, penalty), dataset, intercept)
                if not null.converged:
                    return None
            else:  # only its basis is used
                null = initialize_estimate(FitSpecification(Gaussian()), dataset, intercept)
            if not len(null.free_coef):
                return None
            design = SharedDesign(null, self.family, self.has_shared_response)
            return BatchSolver(design, penalty, self.has_shared_response)

    def scan_block(
        self, block: ColumnBlock, progress: Progress | None = None, threads: bool = True
    ) -> Records:
        """Return the record of each column of ``block``."""
        solver, thread_count = self.solver, get_thread_count() if threads else 1

        def scan_part(part: slice) -> Records:
            with configure_numerics():
                records = self._scan_batch(solver, block[part])
            if progress:
                progress.advance(len(records))
            return records

        batch_count = thread_count * math.ceil(len(block) / (self.batch_size * thread_count))
        parts = list(split_row_range(len(block), math.ceil(len(block) / batch_count)))
        return np.concatenate(map_in_threads(scan_part, parts) if threads else list(map(scan_part, parts)))

    def _scan_batch(self, solver: BatchSolver | None, block: ColumnBlock) -> Records:
        records = table.create_records(len(block))
        problems = self.reader.read_problems(block, records)
        standardized, scale = self.reader.standardize_exposure(problems, records)
        if solver and len(pending := np.flatnonzero(records["status"] == "")):
            batch = standardized if len(pending) == len(records) else standardized.take(pending)
            results = self._solve_batch(solver, batch, records[pending])
            is_solved = results["status"] != ""
            for name in ("estimate", "std_error", "conf_low", "conf_high"):
                results[name] /= scale[pending]
                is_solved &= np.isfinite(results[name])
            records[pending[is_solved]] = results[is_solved]
        for index in np.flatnonzero(records["status"] == ""):
            self.model.fit_problem(problems.take(np.array([index])), records[index])
        return records

    def _solve_batch(self, solver: BatchSolver, problems: Problems, records: Records) -> Records:
        """Fill in the records, in the units of the standardized exposures. Failures get no status."""
        design, model = solver.design, self.model
        is_robust = self._find_robust_problems(problems)
        if design.retained_rows is not None:
            problems = problems.take_rows(design.retained_rows)
        needs_profile = self.specification.penalty is not None or design.retained_rows is not None
        is_profiled = ~is_robust & (model.method == "profile" if model.method else needs_profile)
        # A quadratic's profile is Wald's.
        is_traced = is_profiled & (not solver.is_quadratic)
        solution = solver.solve(problems, needs_loss=bool(is_traced.any()))
        # A sandwich counts the separated rows too, and has no profile.
        is_solved = solution.is_solved & ~(
            is_robust & (model.method == "profile" or design.retained_rows is not None)
        )
        variance = solution.covariance[:, -1, -1].copy()
        if self.family.estimates_dispersion:
            records["df"] = records["n"] - solution.coef.shape[1]
            variance *= 2 * solution.value / records["df"]
            is_solved &= records["df"] > 0

        is_screened = np.zeros_like(is_solved)
        if solver.penalty:
            is_screened[is_solved] = solver.may_have_uncertain_rows(solution.covariance[is_solved])
        for index in np.flatnonzero(is_solved & (is_screened | is_robust)):
            problem = problems.take(np.array([index]))
            estimate = build_estimate(
                design, solver.penalty, problem, solution.coef[index], solution.information[index]
            )
            if is_screened[index] and may_have_several_optima(estimate):
                is_solved[index] = False
            elif is_robust[index]:
                try:
                    robust = model.build_model(estimate, self._build_specification(problem))
                except GlmkitError:  # the single fit reports it
                    is_solved[index] = False
                    continue
                variance[index], records["df"][index] = robust.covariance[-1, -1], robust.df_test
                # A degenerate sandwich can depend on the basis, so it is computed in the single fit's.
                is_solved[index] = not robust.diagnostics

        estimates, errors = solution.coef[:, -1], np.sqrt(variance)
        critical = -special.ndtri(model.alpha / 2)
        margins = errors * np.where(
            np.isinf(records["df"]), critical, -special.stdtrit(records["df"], model.alpha / 2)
        )
        bounds, statistics = np.column_stack([estimates - margins, estimates + margins]), estimates / errors
        if (is_traced := is_traced & is_solved).any():
            traced = BatchSolution._make(field[is_traced] for field in solution)
            bounds[is_traced], squares = solver.profile(problems.take(is_traced), traced, critical)
            statistics[is_traced] = np.copysign(np.sqrt(squares), estimates[is_traced])
        is_solved &= np.isfinite(statistics)
        records["estimate"], records["std_error"], records["statistic"] = estimates, errors, statistics
        records["conf_low"], records["conf_high"] = bounds.T
        records["method"] = np.where(is_profiled, "profile", "wald")
        records["status"][is_solved] = table.OK
        return records

    def _build_specification(self, problem: Problems) -> FitSpecification:
        return self.model.build_specification(select_observed_rows(self.model.chunk, problem))

    def _find_robust_problems(self, problems: Problems) -> Bools:
        """Return which problems get a sandwich. With weights, the default depends on each one's rows."""
        is_shared = self.has_shared_response and problems.is_observed is None
        if is_shared or self.model.chunk.weights is None:
            return np.full(problems.size, _is_robust(self.specification))
        singles = (problems.take(np.array([index])) for index in range(problems.size))
        return np.array([_is_robust(self._build_specification(problem)) for problem in singles])


def _is_robust(specification: FitSpecification) -> bool:
    return not specification.covariance.is_model_based
