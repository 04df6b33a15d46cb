"""Sets up the profiles of one objective, divides them into batches, and checks them against other optima."""

from functools import cached_property

import numpy as np

from glmkit._typing import Bools, Floats, Ints
from glmkit.design.blocks import split_among_threads, split_row_range
from glmkit.design.dataset import Chunk
from glmkit.design.threads import map_in_threads
from glmkit.families import Hessian
from glmkit.linalg import invert_symmetric, solve_symmetric
from glmkit.profile.refit import (
    build_alternative_starts,
    build_finite_starts,
    get_batch_size,
    refit_constrained,
    select_lowest,
)
from glmkit.profile.tracing import ProfileEndpoints, ProfilePaths, ProfileProblem, Tracer, trace_profiles
from glmkit.profile.whitened import WhitenedTracer, should_whiten
from glmkit.progress import Progress
from glmkit.separation.detection import LimitingModel
from glmkit.solver.estimate import Estimate
from glmkit.solver.multistart import Coreset, build_constrained_starts, build_coreset
from glmkit.solver.step_solvers import QuasiNewtonSolver

_MAX_CORESET_INCREASE = 8.0  # within it, a coreset that was drawn at the estimate still represents the rows
_SEARCH_DECREMENT = 1e-3

_MAX_ORDINARY_DISTANCE = 15.0  # in η


class ProfileSolver:
    """Profiles of an estimate, in its own limiting model or in one that a fixed contrast leaves."""

    def __init__(
        self,
        estimate: Estimate,
        limiting_model: LimitingModel | None,
        threshold: float,
        dispersion: float,
        progress: Progress,
    ) -> None:
        self.estimate, self.limiting_model, self.progress = estimate, limiting_model, progress
        objective = limiting_model.objective if limiting_model else estimate.objective
        self.problem = ProfileProblem(objective, estimate.value, threshold, dispersion)

    def solve(self, contrasts: Floats, targets: Floats) -> ProfileEndpoints:
        """Trace each contrast to its target or, where that is NaN, to its upper bound."""
        estimate, limiting_model = self.estimate, self.limiting_model
        if limiting_model:
            contrasts = contrasts[:, limiting_model.free]
        if limiting_model and limiting_model is not estimate.limiting_model:
            paths = self._start_from_infinity(limiting_model, contrasts, targets)
            return self._check_distant_starts(paths, self._retry_by_continuation(paths, self._trace(paths)))
        paths = self._build_paths(contrasts, targets, estimate.free_coef, estimate.inverse_information)
        if self.problem.objective.hessian_cost:
            endpoints = self._trace_quasi_newton(paths)
        elif should_whiten(estimate, len(targets)):
            endpoints = self._trace_whitened(paths)
        else:
            endpoints = self._trace(paths)
        endpoints = self._check_distant_starts(paths, self._retry_by_continuation(paths, endpoints))
        return (
            endpoints
            if estimate.local_optima is None
            else self._check_other_optima(contrasts, targets, endpoints)
        )

    def _build_paths(
        self, contrasts: Floats, targets: Floats, coef: Floats, covariance: Floats
    ) -> ProfilePaths:
        """Start from one point or one point each, with Wald's bound as the first trial."""
        sensitivity = np.vecmat(contrasts, covariance) if covariance.ndim == 3 else contrasts @ covariance
        variance, position = np.vecdot(sensitivity, contrasts), np.vecdot(contrasts, coef)
        step_scale = np.sqrt(variance * self.problem.dispersion)
        trial = np.where(
            np.isnan(targets), position + step_scale * np.sqrt(2 * self.problem.threshold), targets
        )
        coef, tangent = coef + np.zeros_like(sensitivity), sensitivity / variance[:, None]
        return ProfilePaths(contrasts, coef, tangent, targets, trial, position, step_scale)

    def _start_from_infinity(
        self, limiting_model: LimitingModel, contrasts: Floats, targets: Floats
    ) -> ProfilePaths:
        """The estimate is at infinity, so start where the rows that came back are fitted ordinarily."""
        starts = limiting_model.reduce(build_finite_starts(self.estimate))
        [start] = select_lowest(limiting_model.objective, starts)
        # Where those rows have no weight yet, Wald's step would be unbounded.
        current, null = limiting_model.objective.evaluate(
            np.array([start, starts[-1]]), Hessian.EXPECTED
        ).get_hessian()
        [covariance] = solve_symmetric((current + np.nan_to_num(null) / 1000)[None], np.eye(len(start))[None])
        paths = self._build_paths(contrasts, targets, start, covariance)
        trial = np.where(np.isnan(targets), contrasts @ start, targets)
        return paths._replace(trial=trial, lower=np.full(len(targets), -np.inf))

    def _trace(
        self,
        paths: ProfilePaths,
        problem: ProfileProblem | None = None,
        batch_size: int | None = None,
        tracer: Tracer = trace_profiles,
    ) -> ProfileEndpoints:
        dataset, problem = self.estimate.dataset, problem or self.problem
        count, parameter_count = paths.contrast.shape
        batch_size = batch_size or get_batch_size(self.estimate)

        def trace_batch(batch: slice) -> ProfileEndpoints:
            return tracer(problem, paths.take(batch), self.progress.advance)

        # Threads work on the chunks if there are several, and otherwise on batches that are large enough.
        if dataset.row_count > dataset.chunk_row_count or count * dataset.row_count * parameter_count < 2**19:
            parts = [trace_batch(batch) for batch in split_row_range(count, batch_size)]
        else:
            parts = map_in_threads(trace_batch, split_among_threads(count, batch_size))
        return ProfileEndpoints._make(map(np.concatenate, zip(*parts)))

    def _trace_quasi_newton(self, paths: ProfilePaths) -> ProfileEndpoints:
        """Start every refit from the estimate's Hessian, and repeat exactly any that went far from it."""
        dataset, solver = self.estimate.dataset, QuasiNewtonSolver.from_hessian(self.estimate.information)
        batch_size = dataset.count_batch_problems(self.estimate.family.predictor_count, size_factor=4)
        endpoints = self._trace(paths, self.problem._replace(solver=solver), batch_size)
        is_far = np.isnan(paths.target) & (endpoints.value - paths.lower > 2 * (paths.trial - paths.lower))
        return self._trace_remaining(paths, endpoints, is_far | np.isnan(endpoints.value))

    def _trace_whitened(self, paths: ProfilePaths) -> ProfileEndpoints:
        tracer, endpoints = WhitenedTracer(self.estimate), ProfileEndpoints.allocate(paths.coef)
        if (is_near := tracer.find_near_paths(paths)).any():
            endpoints.assign(is_near, self._trace(paths.take(is_near), None, tracer.batch_size, tracer))
        return self._trace_remaining(paths, endpoints, np.isnan(endpoints.value))

    def _trace_remaining(
        self, paths: ProfilePaths, endpoints: ProfileEndpoints, mask: Bools
    ) -> ProfileEndpoints:
        if mask.any():
            endpoints.assign(mask, self._trace(paths.take(mask)))
        return endpoints

    def _retry_by_continuation(self, paths: ProfilePaths, endpoints: ProfileEndpoints) -> ProfileEndpoints:
        """Repeat in short steps the profiles that failed, or whose bound is 100 standard errors past Wald's.

        Rows of tiny weight put a bound where η is huge and the loss piecewise linear. Newton's method then
        converges only close to the path, and a step's length in standard errors says little.
        """
        estimate, limiting_model, is_bound = self.estimate, self.limiting_model, np.isnan(paths.target)
        distances = np.abs(endpoints.value - paths.trial)
        is_far = is_bound & (distances > 100 * paths.step_scale)
        if not len(indices := np.flatnonzero(is_far | np.isnan(endpoints.value))):
            return endpoints
        paths = paths.take(indices)
        tangent = limiting_model.objective.embed(paths.tangent) if limiting_model else paths.tangent
        stored_tangent = estimate.likelihood.expand_coefficients(tangent)

        def measure_chunk(chunk: Chunk) -> tuple[Floats, float]:
            rates = np.abs(chunk.compute_predictor(stored_tangent, offset=False)).max(
                axis=(1, 2), initial=0.0
            )
            return rates, chunk.get_weights().min(initial=1.0, where=chunk.get_weights() > 0)

        rates, min_weights = zip(*estimate.dataset.map_chunks(measure_chunk))
        predictor_steps = estimate.predictor_scale / np.max(rates, axis=0)
        # An infinite coefficient has no Wald bound. Its own lies about log(rows) from its start, in η.
        is_repeated = ~(
            np.isinf(paths.lower) & (distances[indices] < _MAX_ORDINARY_DISTANCE * predictor_steps)
        )
        if not len(indices := indices[is_repeated]):
            return endpoints
        paths = paths._replace(step_scale=np.fmin(paths.step_scale, predictor_steps)).take(is_repeated)
        tolerance = min(min(min_weights) / self.problem.dispersion, 1.0) ** 0.5
        keep_better(
            endpoints,
            indices,
            self._trace(paths, self.problem._replace(continuation_tolerance=tolerance)),
            is_bound,
        )
        return endpoints

    def _check_distant_starts(self, paths: ProfilePaths, endpoints: ProfileEndpoints) -> ProfileEndpoints:
        """Refit at each endpoint from the likelihood's other basin, and trace on where that is better."""
        if (starts := self.estimate.likelihood.build_distant_starts(endpoints.coef)) is None:
            return endpoints
        problem, values = self.problem, np.nan_to_num(endpoints.value)
        refit = refit_constrained(
            problem.objective,
            starts,
            paths.contrast[:, None],
            values[:, None],
            _SEARCH_DECREMENT,
            max_iter=30,
        )
        increase = (refit.value - problem.minimum) / problem.dispersion
        if len(indices := np.flatnonzero(increase < endpoints.increase - _SEARCH_DECREMENT**2)):
            paths = paths._replace(coef=refit.coef, trial=values, lower=values)
            keep_better(endpoints, indices, self._trace(paths.take(indices)), np.isnan(paths.target))
        return endpoints

    def _check_other_optima(
        self, contrasts: Floats, targets: Floats, endpoints: ProfileEndpoints
    ) -> ProfileEndpoints:
        """Refit at each endpoint from other starts, and trace on from wherever the likelihood is higher."""
        problem, is_bound, indices = self.problem, np.isnan(targets), np.arange(len(targets))
        assert self.estimate.local_optima is not None
        differences = self.estimate.local_optima - self.estimate.coef
        estimate_index = np.vecdot(differences @ self.estimate.information, differences).argmin()
        for optimum in (
            np.delete(self.estimate.local_optima, estimate_index, axis=0) if is_bound.any() else ()
        ):
            evaluation = problem.objective.evaluate(optimum[None], Hessian.EXPECTED)
            if evaluation.value[0] - problem.minimum < problem.threshold * problem.dispersion:
                [covariance] = invert_symmetric(evaluation.get_hessian())[0]
                keep_better(
                    endpoints,
                    indices,
                    self._trace(self._build_paths(contrasts, targets, optimum, covariance)),
                    is_bound,
                )

        starts = build_alternative_starts(self.estimate)
        for _ in range(5):
            values = np.where(is_bound, np.nan_to_num(endpoints.value), targets)[indices]
            limit = np.where(
                is_bound, problem.threshold - 1e-5, np.nan_to_num(endpoints.increase, nan=np.inf) - 1e-7
            )
            current = ProfileEndpoints._make(field[indices] for field in endpoints)
            increase, coef = self.find_lowest(contrasts[indices], values, starts, current)
            if not (is_better := increase < limit[indices]).any():
                break
            indices, better = (
                indices[is_better],
                ProfileEndpoints(values[is_better], increase[is_better], coef[is_better]),
            )
            # A test's smaller statistic stands even if rounding keeps the refit below from converging.
            is_test = ~is_bound[indices] & ~np.isnan(endpoints.value[indices])
            keep_better(
                endpoints, indices[is_test], ProfileEndpoints._make(f[is_test] for f in better), is_bound
            )
            covariances = invert_symmetric(
                problem.objective.evaluate(better.coef, Hessian.EXPECTED).get_hessian()
            )[0]
            paths = self._build_paths(contrasts[indices], targets[indices], better.coef, covariances)
            keep_better(endpoints, indices, self._trace(paths._replace(trial=better.value)), is_bound)
        return endpoints

    @cached_property
    def _coreset(self) -> Coreset | None:
        return build_coreset(self.estimate)

    def find_lowest(
        self, contrasts: Floats, values: Floats, starts: Floats, current: ProfileEndpoints
    ) -> tuple[Floats, Floats]:
        """Find the least increase with each contrast at its value, from ``starts`` and nearby ones."""
        problem, dataset = self.problem, self.estimate.dataset
        groups = [
            np.vstack([starts, build_constrained_starts(self.estimate, coef, contrast[None])])
            for coef, contrast in zip(current.coef, contrasts)
        ]
        for index in np.flatnonzero(current.increase < _MAX_CORESET_INCREASE) if self._coreset else ():
            assert self._coreset  # only its best few distinct minima are refitted on all rows
            constraint = contrasts[index, None], values[index, None]
            rough = refit_constrained(
                self._coreset.objective, groups[index], *constraint, _SEARCH_DECREMENT, max_iter=30
            )
            order = np.argsort(rough.value)
            groups[index] = rough.coef[order[np.append(True, np.diff(rough.value[order]) > 1e-4)][:3]]
        coef, owners = np.vstack(groups), np.arange(len(values)).repeat([len(group) for group in groups])
        minima = np.empty(len(owners))
        for batch in split_row_range(len(owners), dataset.count_batch_problems(1)):
            constraint = contrasts[owners[batch], None], values[owners[batch], None]
            refit = refit_constrained(
                problem.objective, coef[batch], *constraint, _SEARCH_DECREMENT, max_iter=30
            )
            coef[batch], minima[batch] = refit.coef, refit.value
        best = np.lexsort([minima, owners])[np.searchsorted(owners, np.arange(len(groups)))]
        return (minima[best] - problem.minimum) / problem.dispersion, coef[best]


def keep_better(
    endpoints: ProfileEndpoints, indices: Ints, candidates: ProfileEndpoints, is_bound: Bools
) -> None:
    """Replace endpoints in place, where the candidates found a higher likelihood."""
    value, increase = endpoints.value[indices], endpoints.increase[indices]
    is_better = np.where(
        is_bound[indices], candidates.value > value, candidates.increase < increase
    ) | np.isnan(value)
    for field, values in zip(endpoints, candidates):
        field[indices[is_better]] = values[is_better]
