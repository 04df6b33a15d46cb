"""Tests of a model's terms."""

import numpy as np
import pandas as pd

from glmkit.errors import GlmkitError
from glmkit.inference.joint import choose_test, compare_nested_models
from glmkit.inference.restrictions import drop_columns
from glmkit.inference.term_hypotheses import build_type_three_contrasts, restrict_predictors
from glmkit.model.base_fit import BaseFit
from glmkit.model.frames import as_frame, as_index
from glmkit.observations.metadata import ModelMetadata
from glmkit.profile.restriction import Restriction


def anova(
    fit: BaseFit, *, type: int | None = None, sequential: bool = False, test: str | None = None
) -> pd.DataFrame:
    """Test each term, in all classes at once if the response has several.

    Parameters
    ----------
    type : {1, 2, 3}, optional
        Type II, the default, tests each term after all others that do not contain it, as ``car::Anova``.
        Type I tests it after the terms before it, as R's ``anova``. Type III tests it after all others, as
        under sum-to-zero contrasts, whatever the model's own coding.
    sequential : bool
        True is the same as ``type=1``.
    test : {"lr", "wald"}, optional
        By default, likelihood-ratio tests, which for a Firth fit keep the whole model's penalty; Wald's
        under a robust covariance.

    Returns
    -------
    DataFrame
        By term: ``statistic``, ``df``, ``p_value`` and ``test``, which names the statistic. That is F on
        ``df`` and ``fit.df_resid`` degrees of freedom where the dispersion is estimated, and χ² otherwise.
        A term that adds nothing to the others has 0 degrees of freedom and no test.
    """
    if not isinstance(sequential, bool):
        raise GlmkitError(f"sequential is True or False, not {sequential!r}.")
    if isinstance(type, bool) or type not in (None, 1, 2, 3):
        raise GlmkitError(f"type is 1, 2 or 3, not {type!r}.")
    if sequential and type not in (None, 1):
        raise GlmkitError(f"sequential=True means type=1, which contradicts type={type}. Keep one of them.")
    model, test, type = fit.model, choose_test(fit, test), 1 if sequential else type or 2
    terms = get_predictor_terms(model.metadata)
    names, spec = list(terms), model.metadata.spec
    factors = {term.name: set(term.factors) for term in spec.terms} if spec else {n: {n} for n in names}

    pairs = []  # the terms that the larger and the smaller model omit
    for i, name in enumerate(names):
        containing = [other for other in names if factors[other] > factors[name]]
        omitted = frozenset({1: names[i + 1 :], 2: containing, 3: []}[type])
        pairs.append((omitted, omitted | {name}))

    def omit_terms(omitted: frozenset[str]) -> Restriction:
        if type == 3 and spec and omitted:
            [name] = omitted
            return restrict_predictors(model, build_type_three_contrasts(spec, terms[name]))
        columns = np.zeros(model.shape[1], bool)
        for name in omitted:
            columns[terms[name]] = True
        return drop_columns(model, columns)

    table = compare_nested_models(fit, omit_terms, pairs, test)
    return as_frame(as_index(names, "term"), table.items())


def get_predictor_terms(metadata: ModelMetadata) -> dict[str, slice]:
    """Return the columns of each term except the intercept."""
    return {name: columns for name, columns in metadata.terms.items() if columns.start != metadata.intercept}
