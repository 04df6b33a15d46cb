"""Row-wise expressions: the value in a row depends on that row alone, so they apply to any table."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from glmkit.errors import GlmkitError
from glmkit.formula import bases, categories, contrasts, elementwise, restricted_spline
from glmkit.formula.arguments import Value, convert_to_constant, is_column
from glmkit.tables import Column, Labels, as_column
from glmkit.tables.columns import get_row_count, is_boolean
from glmkit.tables.metadata import ColumnMetadata

TRANSFORMS = bases.TRANSFORMS | restricted_spline.TRANSFORMS | categories.TRANSFORMS
# Every function that an expression can call by name, and therefore all that a saved model can run.
FUNCTIONS: dict[str, Callable[..., Value]] = {
    **elementwise.FUNCTIONS,
    **contrasts.CONTRASTS,
    **{name: apply for name, (_, apply) in TRANSFORMS.items()},
    "interaction": categories.cross_factors,
    "level.rank": categories.rank_levels,
    "polym": bases.multiply_polynomials,
}
COMPARISONS = (*elementwise.COMPARISON_OPERATORS, "%in%", "np.isin")
_STEP_FUNCTIONS = (
    *COMPARISONS,
    *("!", "&", "|", "%/%", "//", "is.na", "as.logical", "as.integer", "np.isnan"),
    *("cut", "factor", "as.factor", "ordered", "ceiling", "np.ceil"),
    *(prefix + name for prefix in ("", "np.") for name in ("floor", "trunc", "round", "sign")),
)
# The exceptions that a built-in function raises for arguments of the wrong type.
ARGUMENT_ERRORS = (ValueError, TypeError, ArithmeticError, LookupError, AttributeError)

type Function = str | Callable[..., object]  # the name of a built-in function, or a user-defined function


@dataclass(frozen=True)
class Variable:
    name: str


@dataclass(frozen=True)
class Constant:
    value: Value


@dataclass(frozen=True)
class Call:
    function: Function
    args: tuple[Expression, ...]
    keywords: dict[str, Expression]

    @property
    def operands(self) -> tuple[Expression, ...]:
        """The positional arguments, followed by the keyword arguments."""
        return (*self.args, *self.keywords.values())

    def map_operands(self, transform: Callable[[Expression], Expression]) -> Call:
        """Return this call with `transform` applied to each argument."""
        keywords = {key: transform(arg) for key, arg in self.keywords.items()}
        return Call(self.function, tuple(map(transform, self.args)), keywords)


type Expression = Variable | Constant | Call
type FittedExpression = tuple[Expression, Value]  # an expression, and its value in the training rows


def evaluate(expression: Expression, columns: Mapping[str, Column]) -> Value:
    """Return the value of `expression` in every row of `columns`."""
    if isinstance(expression, Variable):
        return columns[expression.name]
    if isinstance(expression, Constant):
        return expression.value
    args = [evaluate(arg, columns) for arg in expression.args]
    keywords = {key: evaluate(arg, columns) for key, arg in expression.keywords.items()}
    return apply_function(expression.function, args, keywords)


def apply_function(function: Function, args: list[Value], keywords: dict[str, Value]) -> Value:
    """Call `function`. Non-finite results are reported later, and only for the rows in use."""
    with np.errstate(all="ignore"):
        if isinstance(function, str):
            return FUNCTIONS[function](*args, **keywords)
        name = getattr(function, "__name__", "the function")
        try:
            result: Value = function(
                *map(_convert_for_user, args), **{key: _convert_for_user(v) for key, v in keywords.items()}
            )
        except Exception as error:
            raise GlmkitError(f"{name} raised {type(error).__name__}: {error}") from error
    row_counts = {get_row_count(value) for value in (*args, *keywords.values()) if is_column(value)}
    if np.ndim(result) == 0 or len(result) not in row_counts:
        return convert_to_constant(result)
    return np.array(result, dtype=float) if np.ndim(result) == 2 else as_column(result, name)


def _convert_for_user(value: Value) -> Value:
    """Copy a column to a Series, which is what patsy passes to a user-defined function."""
    if isinstance(value, Labels):
        is_complete_boolean = is_boolean(value.levels) and (value.codes >= 0).all()
        values = np.array([*value.levels, None], dtype=object).take(value.codes)
        return pd.Series(values, dtype=bool if is_complete_boolean else object)
    if isinstance(value, np.ndarray):
        return pd.Series(value, copy=True) if value.ndim == 1 else value.copy()
    return value


def build_constant(value: Value) -> FittedExpression:
    """Return `value` with its constant expression."""
    return Constant(value), value


def build_call(
    function: Function, args: list[FittedExpression], keywords: dict[str, FittedExpression]
) -> FittedExpression:
    """Apply `function`, and return the call with its value. A result that is not a column is folded."""
    keyword_values = {key: value for key, (_, value) in keywords.items()}
    value = apply_function(function, [value for _, value in args], keyword_values)
    if not is_column(value):
        return build_constant(value)
    keyword_expressions = {key: expression for key, (expression, _) in keywords.items()}
    return Call(function, tuple(expression for expression, _ in args), keyword_expressions), value


def find_precision(
    function: Function, operands: list[Expression], metadata: Mapping[str, ColumnMetadata]
) -> str | None:
    """Return the float dtype in which `function` must compare its operands, or None for float64.

    As in pandas, a float32 column is compared in float32, so that its 0.1 equals the constant 0.1.
    """
    if function not in (*COMPARISONS, "cut"):
        return None
    names = [name for operand in operands for name in list_variables(operand)]
    precisions = {metadata[name].precision if name in metadata else None for name in names}
    return precisions.pop() if len(precisions) == 1 else None


def match_precision(expression: Expression, metadata: Mapping[str, ColumnMetadata]) -> Expression:
    """Return `expression` with its comparisons set to the precision of the columns in `metadata`."""
    if not isinstance(expression, Call):
        return expression
    call = expression.map_operands(lambda operand: match_precision(operand, metadata))
    if precision := find_precision(call.function, list(call.args), metadata):
        return Call(call.function, call.args, call.keywords | {"precision": Constant(precision)})
    return call


def walk_expression(expression: Expression) -> Iterator[Expression]:
    """Yield `expression` and all its subexpressions."""
    yield expression
    if isinstance(expression, Call):
        for operand in expression.operands:
            yield from walk_expression(operand)


def is_call_to(expression: Expression, *functions: str) -> bool:
    """Return whether `expression` is a call to one of the built-in `functions`."""
    return isinstance(expression, Call) and expression.function in functions


def list_variables(expression: Expression) -> tuple[str, ...]:
    """Return the names of the columns that `expression` reads."""
    return tuple({node.name: None for node in walk_expression(expression) if isinstance(node, Variable)})


def has_derivative(expression: Expression, name: str) -> bool:
    """Return whether `expression` depends on the column `name` other than through a step function."""
    if not isinstance(expression, Call):
        return expression == Variable(name)
    is_step = expression.function in _STEP_FUNCTIONS
    return not is_step and any(has_derivative(operand, name) for operand in expression.operands)


def build_evaluation_error(name: str, error: Exception) -> GlmkitError:
    """Return the error for the term `name`, whose function rejected its arguments with `error`."""
    reason = str(error)
    if isinstance(error, TypeError) and "() " in reason:
        reason = "a function " + reason.split("() ", 1)[1].rstrip(".")  # omits the internal function's name
        reason += ". Check its arguments, or compute the term as a column of the data"
    return GlmkitError(f"Cannot compute {name}: {reason}{'' if reason.endswith(('.', '?')) else '.'}")
