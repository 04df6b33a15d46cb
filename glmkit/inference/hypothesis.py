"""Linear hypotheses about a fit's coefficients."""

from collections.abc import Sequence
from typing import cast

import numpy as np
import pandas as pd

from glmkit.errors import GlmkitError, warn
from glmkit.inference.equations import parse_equations
from glmkit.inference.joint import choose_test, compare_restrictions
from glmkit.inference.restrictions import drop_columns, restrict_contrasts
from glmkit.model.base_fit import BaseFit
from glmkit.model.frames import as_frame, as_index
from glmkit.model.model import Model
from glmkit.profile.restriction import Restriction, eliminate_columns


def hypothesis(
    fit: BaseFit, equations: str | Sequence[str] | None = None, *, test: str | None = None
) -> pd.DataFrame:
    """Test that some linear equations in the coefficients all hold.

    Parameters
    ----------
    equations : str or list of str, optional
        Such as ``"age = 0"``, ``"a = b = c"`` or ``["a - 2*b = 0", "c = 1"]``, with the names in
        ``params``, under any spacing. A term's name stands for each of its coefficients. With a
        categorical response, ``class|name`` is one class's coefficient, and a bare name stands for each
        class's. By default the whole model is tested: every coefficient but the intercept is zero.
    test : {"lr", "wald"}, optional
        As in `anova`: by default likelihood ratio, penalized for Firth; Wald's under a robust covariance.

    Returns
    -------
    DataFrame
        One row, with ``statistic``, ``df``, ``p_value`` and ``test`` as in `anova`. A single equation also
        has the ``estimate`` of its left side minus its right, and that estimate's ``std_error``.
    """
    model, test = fit.model, choose_test(fit, test)
    if equations is None:
        label, restriction = (
            "whole model",
            drop_columns(model, np.arange(model.shape[1]) != model.metadata.intercept),
        )
    else:
        is_list = isinstance(equations, list | tuple | pd.Index | np.ndarray)
        texts = list(equations) if is_list else [cast(str, equations)]
        if not texts or not all(isinstance(text, str) for text in texts):
            raise GlmkitError("Give a hypothesis as text, such as 'age = 0', or as a list of such texts.")
        label, restriction = ", ".join(texts), _build_restriction(model, texts)
    unrestricted = Restriction(restriction.contrasts[:0], restriction.values[:0])
    table = compare_restrictions(fit, [unrestricted, restriction], np.array([0]), np.array([1]), test)
    if equations is not None and restriction.df == 1:
        value, error = model.estimate_contrasts(restriction.contrasts)
        table |= {"estimate": value - restriction.values, "std_error": error}
    return as_frame(as_index([label], "hypothesis"), table.items())


def _build_restriction(model: Model, texts: Sequence[str]) -> Restriction:
    table = np.vstack([parse_equations(text, model.metadata) for text in texts])
    reduced = table.copy()
    independent = eliminate_columns(reduced, table.shape[1] - 1)
    if reduced[~independent, -1].any():
        raise GlmkitError(f"No coefficients can satisfy {', '.join(texts)}. Correct the contradiction.")
    if not independent.any():
        raise GlmkitError(f"{', '.join(texts)} holds whatever the coefficients, so there is nothing to test.")
    restriction = restrict_contrasts(model, table[independent, :-1], table[independent, -1])
    if not restriction.df:
        raise GlmkitError(
            f"The data cannot test {', '.join(texts)}: the answer depends on an aliased coefficient. Drop "
            "the aliased term, or merge levels."
        )
    if restriction.df < (count := np.count_nonzero(independent)):
        warn(f"Because of aliased columns, the data can test only {restriction.df} of the {count} equations.")
    return restriction
