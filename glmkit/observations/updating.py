"""Refit a model with a changed formula or table."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol

import pandas as pd

from glmkit.errors import GlmkitError
from glmkit.formula import FormulaSpec, update_formula
from glmkit.observations.observations import Observations
from glmkit.options import Options
from glmkit.tables.row_options import get_option_name


class FormulaCall[Result](Protocol):
    """The arguments of the original fit."""

    @property
    def options(self) -> Options: ...

    @property
    def table(self) -> object: ...

    @property
    def fit_formula(self) -> Callable[[str, Any, Options, Mapping[str, object] | None], Result] | None: ...


def update_fit[Result](
    call: FormulaCall[Result] | None,
    observations: Observations | None,
    change: str,
    data: object,
    scope: Mapping[str, object] | None,
) -> Result:
    """Implement `Fit.update`. ``scope`` holds the names that are visible to the formula."""
    spec: FormulaSpec | None = None if observations is None else observations.metadata.spec
    if observations is None or spec is None or call is None or call.fit_formula is None:
        raise GlmkitError("Only a fit made by gk.glm can be updated, and not after saving. Fit it again.")
    if data is None and (data := call.table) is None:
        raise GlmkitError("A copied or pickled fit does not hold its table. Pass it as data=.")
    for key, value in call.options.row_columns.items():
        if not _can_reuse_option(value, data, call.table, observations.labels):
            name = get_option_name(key)
            raise GlmkitError(
                f"{name}= was passed as values, which cannot be matched to the rows of this table. Store "
                f"them in a column and fit with {name}='column', or call gk.glm with values for these rows."
            )
    return call.fit_formula(update_formula(spec, change), data, call.options, scope)


def _can_reuse_option(value: object, data: object, original: object, labels: pd.Index[Any] | None) -> bool:
    """Check that ``value``, a per-row option of the table ``original``, also describes ``data``."""
    if value is None:  # removed by pickling
        return False
    if isinstance(value, str):
        return True
    if not isinstance(data, pd.DataFrame):
        return data is original
    # A default index holds positions, for example after `reset_index`, so it does not identify rows.
    if isinstance(value, pd.Series) and not data.index.equals(pd.RangeIndex(len(data))):
        return True
    return (
        isinstance(original, pd.DataFrame)
        and labels is not None
        and data.index.equals(labels)  # `original` may have been sorted in place
        and all(data[name].equals(original[name]) for name in original.columns.intersection(data.columns))
        and not original.columns.intersection(data.columns).empty
    )
