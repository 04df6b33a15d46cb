"""The relation between a categorical factor's levels and the values of its column."""

from numbers import Real

from glmkit.effects.settings import (
    Binning,
    Value,
    to_list,
)
from glmkit.formula import expression
from glmkit.formula.categories import TRANSFORMS
from glmkit.formula.coding import FactorInfo
from glmkit.observations.metadata import ModelMetadata

_RELABELLING_FUNCTIONS = TRANSFORMS.keys() - {"cut", "as.numeric", "as.double", "as.integer"}


def is_transformed_column(call: expression.Expression) -> bool:
    """Return whether a factor's levels describe its column, as those of ``I(age > 30)`` do not."""
    while isinstance(call, expression.Call) and call.function in TRANSFORMS and call.args:
        call = call.args[0]
    return isinstance(call, expression.Variable)


def get_reference(factor: FactorInfo) -> Value:
    assert factor.levels
    reference: Value = factor.levels[0] if factor.reference is None else factor.reference
    return reference


def invert_levels(factor: FactorInfo, levels: tuple[Value, ...]) -> tuple[Value, ...]:
    """Map a factor's ``levels`` to its column's values. Return () unless it only relabels the column."""
    call = factor.expression
    while isinstance(call, expression.Call) and call.function in _RELABELLING_FUNCTIONS:
        old, new = (getattr(call.keywords.get(key), "value", None) for key in ("levels", "labels"))
        if new is not None:
            pairs = list(zip(to_list(old), to_list(new)))
            levels = tuple(value for level in levels for value, label in pairs if label == level)
        call = call.args[0]
    return levels if isinstance(call, expression.Variable) else ()


def is_valid_value(labels: tuple[Value, ...] | None, value: Value) -> bool:
    """Return whether a column with ``labels``, or a numeric column if None, can hold ``value``."""
    return isinstance(value, Real) if labels is None else value in labels


def find_binning(metadata: ModelMetadata, column: str, factor: FactorInfo) -> Binning | None:
    """Return how ``factor`` bins ``column``. None if it does not, or if the offset needs the exact value."""
    assert metadata.spec is not None
    offsets = metadata.spec.offsets.values()
    offset_columns = {
        metadata.offset,
        *(name for term in offsets for name in expression.list_variables(term)),
    }
    is_cut = any(expression.is_call_to(part, "cut") for part in expression.walk_expression(factor.expression))
    return Binning(column, factor.expression) if is_cut and column not in offset_columns else None
