"""One fit from the fits of several imputed tables that share a design."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from glmkit._typing import Floats
from glmkit.errors import GlmkitError
from glmkit.families import NegativeBinomial, Tweedie
from glmkit.model.base_fit import BaseFit
from glmkit.model.cache import ResultCache
from glmkit.model.model import Model
from glmkit.model.pooling import Pooling
from glmkit.model.random_intercept import StrataDegreesOfFreedom
from glmkit.model.statistics import Totals
from glmkit.solver.estimate import Diagnostic


def combine_fits[AnyFit: BaseFit](fits: Sequence[AnyFit]) -> AnyFit:
    """Apply Rubin's rules to fits whose coefficients have the same meaning."""
    for number, fit in enumerate(fits, 1):
        _check_estimate(fit, number, fits[0].model)
    models, first, count = [fit.model for fit in fits], fits[0].model, len(fits)
    changes = [model.build_basis_change(first) for model in models]
    coef = np.array([model.coef @ change for model, change in zip(models, changes)])
    within = np.mean([change.T @ model.covariance @ change for model, change in zip(models, changes)], axis=0)
    deviations = coef - coef.mean(axis=0)
    between = (1 + 1 / count) / (count - 1) * deviations.T @ deviations
    pooling = _build_pooling(np.array([between, within]), models, changes)

    family = first.metadata.family
    if isinstance(family, NegativeBinomial) and family.estimates_theta:
        # The variance is linear in 1/θ, which is finite even for an imputation without overdispersion.
        with np.errstate(divide="ignore"):
            family = family.with_theta(1 / np.mean(1 / np.array([fit.theta for fit in fits], float)))
    if isinstance(family, Tweedie) and family.estimates_power:
        family = family.with_power(float(np.mean([fit.power for fit in fits])))
    model = replace(
        first,
        metadata=replace(first.metadata, family=family),
        coef=coef.mean(axis=0),
        covariance=between + within,
        diagnostics=_merge_diagnostics(models),
        dispersion=float(np.mean([model.dispersion for model in models])),
        df_test=float(pooling.compute_for_contrasts(np.eye(len(within))).min()),
        contrast_df=pooling,
        random_intercept=first.random_intercept
        and first.random_intercept._replace(sd=float(np.mean([fit.group_sd for fit in fits]))),
    )
    # Pooled estimates maximize no likelihood.
    results = ResultCache(
        dict.fromkeys(["deviance", "null_deviance", "llf", "penalized_llf", "llnull"], np.nan)
    )
    results["n_iter"] = max(fit.n_iter for fit in fits)
    results["totals"] = _average_totals([fit.totals for fit in fits])
    results["unweighted_totals"] = _average_totals([fit.reported_totals for fit in fits])
    results["matched_sets"] = fits[0].matched_sets
    return type(fits[0])(model, results=results, imputations=tuple(fits))


def _build_pooling(components: Floats, models: Sequence[Model], changes: Sequence[Floats]) -> Pooling:
    """Add the complete-data degrees of freedom. ``changes`` convert each model to the first one's basis."""
    residual_df = models[0].df_resid if models[0].df_resid > 0 else np.inf
    strata = [df for model in models if isinstance(df := model.contrast_df, StrataDegreesOfFreedom)]
    if not strata:
        return Pooling(components, len(models), min(residual_df, *(model.df_test for model in models)))
    means = np.mean([change.T @ df.components @ change for df, change in zip(strata, changes)], axis=0)
    strata_df = min(df.between_df for df in strata), min(df.within_df for df in strata)
    return Pooling(np.concatenate([components, means]), len(models), residual_df, strata_df)


def _check_estimate(fit: BaseFit, number: int, first: Model) -> None:
    model = fit.model
    if model.recession:
        raise GlmkitError(
            f"Imputation {number} has an infinite estimate, which cannot be pooled. {fit.separation} Fit "
            "every imputation with penalty='firth'."
        )
    if not model.has_standard_errors or not np.isfinite(model.covariance).all():
        cause = model.warning_message or f"Its method is {model.method.name}."
        raise GlmkitError(
            f"Imputation {number} lacks standard errors, which Rubin's rules need. {cause} Pool converged "
            "maximum-likelihood or Firth fits."
        )
    if (differs := model.aliased != first.aliased).any():
        name = model.metadata.column_names[int(differs.argmax()) % model.shape[1]]
        raise GlmkitError(
            f"{name} is aliased in only one of imputations 1 and {number}, so their coefficients differ in "
            "meaning. Merge rare levels, or drop the term."
        )


def _merge_diagnostics(models: Sequence[Model]) -> tuple[Diagnostic, ...]:
    """Keep the first diagnostic of each kind, and say how often it occurs unless it always does."""
    by_kind = defaultdict(list)
    for model in models:
        for kind, diagnostic in {each.kind: each for each in model.diagnostics}.items():
            by_kind[kind].append(diagnostic)
    return tuple(
        first._replace(message=f"In {len(rest) + 1} of {len(models)} imputations: {first.message}")
        if len(rest) + 1 < len(models)
        else first
        for first, *rest in by_kind.values()
    )


def _average_totals(totals: Sequence[Totals]) -> Totals:
    saturated_loss, statistic, weight = (np.mean(field, axis=0) for field in zip(*totals))
    return Totals(float(saturated_loss), statistic, float(weight))
