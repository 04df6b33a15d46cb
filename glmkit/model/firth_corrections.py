"""FLIC and FLAC (Puhr, Heinze, Nold, Lusa and Geroldinger 2017).

Firth's penalty shrinks predicted probabilities towards one half. Both corrections keep the estimates finite,
and make the predictions average to the event rate again.
"""

from dataclasses import dataclass, replace

import numpy as np

from glmkit._typing import Floats
from glmkit.covariance.leverage import compute_leverages
from glmkit.design.blocks import DenseBlock, StackedBlock
from glmkit.design.dataset import Chunk, Dataset
from glmkit.design.matrix import Coding
from glmkit.design.threads import configure_numerics
from glmkit.errors import GlmkitError
from glmkit.families import Family, Hessian
from glmkit.model.base_fit import BaseFit
from glmkit.model.fit_state import Training
from glmkit.solver.driver import fit_model
from glmkit.solver.estimate import Diagnostic, Estimate, Method
from glmkit.solver.specification import Correction, FitSpecification

_FLIC = Method("FLIC", has_likelihood_tests=False, has_derived_profiles=True)
_FLAC = Method("FLAC", has_likelihood_tests=False)


def flic[AnyFit: BaseFit](fit: AnyFit) -> AnyFit:
    """Firth's logistic regression with intercept correction.

    Returns
    -------
    Fit
        It has this Firth fit's slopes and their covariance, profile intervals and tests, and the
        maximum-likelihood intercept given those slopes. The intercept's standard error includes their
        uncertainty, and its interval is Firth's, moved by the correction.
    """
    return _correct_fit(fit, InterceptCorrection(), "FLIC")


def flac[AnyFit: BaseFit](fit: AnyFit) -> AnyFit:
    """Firth's logistic regression with an added covariate.

    Firth's estimate is the maximum-likelihood one once each row is joined by half an event and half a
    non-event, weighted by its leverage. FLAC gives those added rows an intercept of their own.

    Returns
    -------
    Fit
        Its coefficients and covariance are those of the augmented fit, less the added intercept. Its
        likelihood and deviance are those of the real rows.
    """
    return _correct_fit(fit, AddedCovariateCorrection(), "FLAC")


def repeat_correction[AnyFit: BaseFit](original: BaseFit, refit: AnyFit) -> AnyFit:
    """Apply any FLIC or FLAC of ``original`` to ``refit``, which was made from the same options."""
    correction = original.specification.correction
    if correction and correction.belongs_to_penalty:
        return _correct_fit(refit, correction, original.model.method.name)
    return refit


@dataclass(frozen=True)
class InterceptCorrection(Correction):
    def apply(self, estimate: Estimate) -> Estimate:
        likelihood, layout = estimate.likelihood, estimate.likelihood.layout
        stored_coef = likelihood.expand_coefficients(estimate.coef[None])

        def move_to_offset(chunk: Chunk) -> Chunk:
            return chunk._replace(
                X=DenseBlock(np.ones((len(chunk.y), 1))), offset=chunk.compute_predictor(stored_coef)[0, 0]
            )

        [shift] = _refit(
            estimate.dataset.transform_chunks(move_to_offset, Coding(1)), estimate.family, "FLIC"
        ).coef
        [intercept] = layout.basis.from_model(np.eye(1, layout.basis.column_count, layout.intercept or 0))
        # An array's constant column need not hold 1.
        stored_intercept = likelihood.expand_coefficients(intercept[None])
        intercept /= estimate.dataset.get_probe_chunk().compute_predictor(stored_intercept, offset=False)[
            0, 0, 0
        ]
        corrected = _replace_coefficients(
            estimate, estimate.coef + shift * intercept, _FLIC, "a new intercept"
        )
        # By the delta method: the new intercept undoes whatever the slopes do to the weighted mean of η.
        cross_information = corrected.information @ intercept
        weight = cross_information @ intercept
        centering = np.eye(len(intercept)) - np.outer(intercept, cross_information / weight)
        covariance = centering @ estimate.covariance @ centering.T + np.outer(intercept, intercept) / weight
        profiled = _translate_estimate(estimate, shift, intercept)
        return replace(corrected, corrected_covariance=covariance, profiled=profiled)


@dataclass(frozen=True)
class AddedCovariateCorrection(Correction):
    def apply(self, estimate: Estimate) -> Estimate:
        compute_leverage, dataset = compute_leverages(estimate), estimate.dataset

        def augment_chunk(chunk: Chunk) -> Chunk:
            row_count = len(chunk.y)
            hat = np.maximum(
                chunk.apply_counts(compute_leverage(chunk).hat), 1e-300
            )  # weights must be positive
            return Chunk(
                StackedBlock(
                    DenseBlock(np.repeat([0.0, 1.0], row_count)[:, None]), chunk.X.concatenate_rows([chunk.X])
                ),
                np.append(chunk.y, np.full(row_count, 0.5)),
                np.append(chunk.get_weights(), hat),
                None if chunk.offset is None else np.tile(chunk.offset, 2),
                start=2 * chunk.start,
            )

        augmented = _refit(
            dataset.transform_chunks(augment_chunk, dataset.coding.prepend_identity(1)),
            estimate.family,
            "FLAC",
        )
        basis = augmented.basis
        corrected = _replace_coefficients(
            estimate, basis.to_model(augmented.coef, 1)[1:], _FLAC, "an added covariate"
        )
        return replace(
            corrected,
            corrected_covariance=basis.to_model(basis.to_model(augmented.covariance, 1).T, 1)[1:, 1:],
        )


def _correct_fit[AnyFit: BaseFit](fit: AnyFit, correction: Correction, name: str) -> AnyFit:
    fit.model.metadata.check_unconditional(name)
    specification, model, family = fit.specification, fit.model, fit.family
    is_firth = fit.get_training().estimate.has_canonical_firth_objective  # a corrected one has no penalty
    is_logistic = (family.name, family.link_name) == ("bernoulli", "logit")
    if not (is_firth and is_logistic and fit.converged):
        raise GlmkitError(
            f"{name} corrects a converged Firth logistic regression. Fit with family='bernoulli', the logit "
            "link and penalty='firth'."
        )
    if model.metadata.intercept is None:
        raise GlmkitError(f"{name} works through the intercept, which this model lacks. Add one.")
    if not model.has_model_covariance:
        raise GlmkitError(f"{name} has no robust covariance. Fit again with cov='model' and no cluster=.")
    with configure_numerics():
        estimate = correction.apply(fit.estimate)
    corrected = fit.from_training(
        Training(replace(specification, correction=correction), fit.observations, estimate)
    )
    return replace(fit, model=corrected.model, training=corrected.training, results=corrected.results)


def _refit(dataset: Dataset, family: Family, name: str) -> Estimate:
    estimate = fit_model(FitSpecification(family), dataset)
    if estimate.limiting_model:
        raise GlmkitError(
            f"{name} has no finite estimate when every row has the same outcome. Use the Firth fit itself."
        )
    if not estimate.converged:
        raise GlmkitError(f"{name}'s refit did not converge. Use the Firth fit itself.")
    return estimate


def _translate_estimate(estimate: Estimate, shift: float, intercept: Floats) -> Estimate:
    """Add ``shift`` to the intercept and subtract it from the offset, which leaves the objective's shape."""
    likelihood, step, optima = estimate.likelihood, shift * intercept, estimate.local_optima

    def subtract_shift(chunk: Chunk) -> Chunk:
        return chunk._replace(
            offset=(np.zeros(len(chunk.y)) if chunk.offset is None else chunk.offset) - shift
        )

    dataset = likelihood.dataset.transform_chunks(subtract_shift)
    return replace(
        estimate,
        source=estimate.source.transform_chunks(subtract_shift),
        likelihood=type(likelihood)(dataset, likelihood.family, likelihood.layout),
        coef=estimate.coef + step,
        null_coef=estimate.null_coef + step,
        local_optima=None if optima is None else optima + step,
    )


def _replace_coefficients(estimate: Estimate, coef: Floats, method: Method, change: str) -> Estimate:
    """Return an estimate at coefficients that maximize no likelihood of these rows."""
    evaluation = estimate.likelihood.evaluate(coef[None], Hessian.EXPECTED)
    inference = (
        "those of Firth's penalized likelihood, with the intercept moved by the correction"
        if method.has_derived_profiles
        else "Wald's, which are rough on sparse data; the Firth fit has profile-likelihood ones"
    )
    message = (
        f"{method.name} is Firth's fit corrected by {change}, so that predictions average to the event rate. "
        f"Its tests and intervals are {inference}."
    )
    return replace(
        estimate,
        coef=coef,
        penalty=None,
        value=float(evaluation.value[0]),
        loss=float(evaluation.value[0]),
        information=evaluation.get_hessian()[0],
        local_optima=None,
        method=method,
    ).add_diagnostic(Diagnostic("correction", message))
