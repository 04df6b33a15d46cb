"""Fit stateful transforms: convert syntax to expressions that depend on neither other rows nor the scope.

``I(x - mean(x))`` becomes ``x - 3.2``, ``ns(x, df=3)`` gets its knots, and ``x^k`` gets the value of k.
"""

import inspect
from collections.abc import Callable, Container, Mapping
from functools import cache

import numpy as np

from glmkit._typing import Floats, Ints
from glmkit.errors import GlmkitError
from glmkit.formula.arguments import Value, is_column
from glmkit.formula.categories import NUMERIC_CASTS
from glmkit.formula.elementwise import COMPARISON_OPERATORS
from glmkit.formula.expression import (
    ARGUMENT_ERRORS,
    COMPARISONS,
    FUNCTIONS,
    TRANSFORMS,
    Expression,
    Function,
    Variable,
    apply_function,
    build_call,
    build_constant,
    build_evaluation_error,
    find_precision,
)
from glmkit.formula.expression import FittedExpression as FittedExpression
from glmkit.formula.factor_semantics import FactorSemantics
from glmkit.formula.scope import Scope, is_built_in, resolve_constant, resolve_function
from glmkit.formula.summaries import SUMMARIES, TrainingColumn
from glmkit.formula.syntax import Node, format_node, get_column_name, unquote_node, walk
from glmkit.tables import Column, Labels, take
from glmkit.tables.columns import get_row_count
from glmkit.tables.metadata import ColumnMetadata
from glmkit.tables.table import build_missing_column_error

_METHODS = {"std": "sd", "isin": "%in%", "isna": "is.na", "clip": "np.clip"} | {
    name: name for name in ("mean", "median", "min", "max", "sum", "var", "quantile", "abs", "round")
}
_CASTS = {
    **dict.fromkeys(["int", "int64"], "as.integer"),
    **dict.fromkeys(["float", "float64"], "as.numeric"),
    **{"bool": "as.logical", "str": "as.character", "category": "as.factor"},
}
_MAX_PROBE_ROWS = 1000


def find_referenced_columns(node: Node, column_names: Container[str]) -> list[str]:
    """Return the `column_names` that `node` refers to, including ``x`` in ``x.mean()``."""
    return [name for name in list_referenced_names(node) if name in column_names]


def list_referenced_names(node: Node) -> list[str]:
    """Return every name in `node` that could refer to a column."""
    names = (
        child.text.rpartition(".")[0] if _is_method_call(child) else get_column_name(child)
        for child in walk(node)
    )
    return [name for name in names if name is not None]


def _is_method_call(node: Node) -> bool:
    return node.kind == "call" and "." in node.text and not is_built_in(node.text.rpartition("::")[2])


def _is_comparison(node: Node) -> bool:
    return node.kind == "binary" and node.text in COMPARISON_OPERATORS


class TransformFitter:
    """Fits a formula's transforms to all rows of a table, before incomplete rows are dropped, as R does.

    `names` are all the table's column names, for error messages; `counts` are the frequency weights.
    """

    def __init__(
        self,
        columns: Mapping[str, Column],
        names: tuple[str, ...],
        counts: Floats | None,
        scope: Scope,
        metadata: Mapping[str, ColumnMetadata] | None = None,
    ) -> None:
        self.columns, self.names, self.counts, self.scope = columns, names, counts, scope
        self.metadata = metadata or {}

    @property
    def _semantics(self) -> FactorSemantics:
        return FactorSemantics(self.columns, self.metadata, self.get_training_column)

    def fit_variable(self, name: str, node: Node) -> tuple[Expression, Column]:
        """Return the expression for the formula's variable `name`, and its value in every row."""
        if node.kind == "name" and node.text not in self.columns:
            raise build_missing_column_error(node.text, self.names)
        try:
            with np.errstate(all="ignore"):
                expression, value = self._fit_node(node)
        except ARGUMENT_ERRORS as error:
            raise build_evaluation_error(name, error) from error.__cause__
        if not is_column(value):
            remedy = (
                "Write a column's name without quotes"
                if node.kind == "string"
                else "Add its values as a column"
            )
            raise GlmkitError(f"{name} does not use any column of the data. {remedy}.")
        return expression, value

    def _fit_node(self, node: Node) -> FittedExpression:
        if (name := get_column_name(node)) is not None:
            if name in self.columns:
                return Variable(name), self.columns[name]
            return build_constant(resolve_constant(name, self.scope, self.names))
        match node.kind:
            case "number":
                number = float(node.text.removesuffix("L"))
                is_integer = node.text.rstrip("L").isdigit() and number < 2**53
                return build_constant(int(number) if is_integer else number)
            case "string":
                return build_constant(unquote_node(node))
            case "group":
                return self._fit_node(node.args[0])
            case "sum":
                summands = [
                    operand if sign == "+" else build_call("-", [operand], {})
                    for sign, operand in zip(node.text, map(self._fit_node, node.args))
                ]
                return build_call("+", summands, {})
            case "call" if _is_method_call(node) and node.text.rpartition(".")[0] in self.columns:
                receiver, _, method = node.text.rpartition(".")
                return self._fit_method(method, (Node("name", receiver), *node.args))
            case "method":
                return self._fit_method(node.text, node.args)
            case "call":
                return self._fit_call(resolve_function(node.text, self.scope), node.args)
            # Checked here and not in the parser, which also reads the formulas of saved models.
            case "binary" if _is_comparison(node) and _is_comparison(first := node.args[0]):
                second = node._replace(args=(first.args[1], node.args[1]))
                raise GlmkitError(
                    f"comparisons cannot be chained. Write {format_node(first)} & {format_node(second)}."
                )
        return self._fit_call("[]" if node.kind == "list" else node.text, node.args)

    def _fit_method(self, method: str, nodes: tuple[Node, ...]) -> FittedExpression:
        if method == "astype" and len(nodes) == 2 and (cast := _CASTS.get(nodes[1].text.strip("'\""))):
            operand = self._fit_node(nodes[0])
            if cast in NUMERIC_CASTS:
                return self._semantics.cast_to_numeric(cast, operand, by_value=True)
            if cast == "as.logical" and isinstance(operand[1], Labels):
                operand = self._semantics.cast_to_numeric("as.numeric", operand, by_value=True)
            return self._fit_built_in(cast, [operand], {})
        if method not in _METHODS:
            raise GlmkitError(
                f"the method .{method}() is not available. Compute the term as a column of the data, "
                "or use center() or scale() to compare a row with the others."
            )
        return self._fit_call(_METHODS[method], nodes)

    def _fit_call(self, function: Function, nodes: tuple[Node, ...]) -> FittedExpression:
        args = [self._fit_node(node) for node in nodes if node.kind != "keyword"]
        keywords = {node.text: self._fit_node(node.args[0]) for node in nodes if node.kind == "keyword"}
        if not isinstance(function, str):
            return self.apply_user_defined(function, args, keywords)
        if function == "polym" or (function == "poly" and sum(is_column(value) for _, value in args) > 1):
            if not args or not all(is_column(value) for _, value in args):
                raise GlmkitError("it takes columns, and then a named degree, as in poly(x, z, degree=2).")
            return build_call("polym", [self._fit_built_in("poly", [arg], keywords) for arg in args], {})
        return self._fit_built_in(function, args, keywords)

    def _fit_built_in(
        self, function: str, args: list[FittedExpression], keywords: dict[str, FittedExpression]
    ) -> FittedExpression:
        if function in SUMMARIES:
            keywords.pop("na.rm", None)  # missing values are always skipped
        fitter = TRANSFORMS[function][0] if function in TRANSFORMS else SUMMARIES.get(function)
        keywords = {
            _match_parameter(fitter or FUNCTIONS[function], key): arg for key, arg in keywords.items()
        }
        if function == "interaction":
            keywords["orders"] = build_constant(
                tuple(self.get_training_column(arg).get_levels() for arg in args)
            )
        if function in COMPARISONS and len(args) == 2:
            args = self._semantics.convert_operands(function, *args)
        if fitter is None:
            return self._build_call(function, args, keywords)
        if not args and "x" not in keywords:
            raise GlmkitError(f"{function}() needs a column of the data as its first argument.")
        x = keywords.pop("x") if "x" in keywords else args.pop(0)
        arg_values = [value for _, value in args]
        keyword_values = {key: value for key, (_, value) in keywords.items()}
        if any(map(is_column, (*arg_values, *keyword_values.values()))):
            raise GlmkitError(f"{function}() takes one column, and constants after it.")
        if function in SUMMARIES:
            training = (
                self.get_training_column(x)
                if is_column(x[1])
                else TrainingColumn(np.array(x[1], ndmin=1), None)
            )
            return build_constant(fitter(training.get_sample(), *arg_values, **keyword_values))
        state = fitter(self.get_training_column(x), x[1], *arg_values, **keyword_values)
        if function in NUMERIC_CASTS:
            return self._semantics.cast_to_numeric(function, x)
        return self._build_call(function, [x], {key: build_constant(value) for key, value in state.items()})

    def _build_call(
        self, function: str, args: list[FittedExpression], keywords: dict[str, FittedExpression]
    ) -> FittedExpression:
        if precision := find_precision(function, [expression for expression, _ in args], self.metadata):
            keywords = keywords | {"precision": build_constant(precision)}
        return build_call(function, args, keywords)

    def get_training_column(self, operand: FittedExpression) -> TrainingColumn:
        """Return all training rows of `operand`. The Dask subclass reads them from its partitions."""
        return TrainingColumn(operand[1], self.counts)

    def apply_user_defined(
        self,
        function: Callable[..., object],
        args: list[FittedExpression],
        keywords: dict[str, FittedExpression],
    ) -> FittedExpression:
        """Apply a user-defined function. The Dask subclass applies it to each partition."""
        return apply_user_function(function, args, keywords, self.counts)


def apply_user_function(
    function: Callable[..., object],
    args: list[FittedExpression],
    keywords: dict[str, FittedExpression],
    counts: Floats | None,
) -> FittedExpression:
    """Apply a user-defined function. A scalar result becomes a constant; a column must be row-wise."""

    def apply_to_rows(rows: Ints) -> Value:
        def select_rows(operand: FittedExpression) -> Value:
            return take(operand[1], rows) if is_column(operand[1]) else operand[1]

        keyword_values = {key: select_rows(operand) for key, operand in keywords.items()}
        return apply_function(function, list(map(select_rows, args)), keyword_values)

    expression, value = build_call(function, args, keywords)
    if not is_column(value):
        if counts is not None:
            value = apply_to_rows(np.arange(len(counts)).repeat(counts.astype(np.intp)))
        return build_constant(value)
    all_rows = np.arange(get_row_count(value))
    for probe in (all_rows[: len(all_rows) // 2 : -1], all_rows[: len(all_rows) // 3], all_rows[:1]):
        rows = probe[:_MAX_PROBE_ROWS]
        if len(rows) and not _is_equal(apply_to_rows(rows), take(value, rows)):
            raise GlmkitError(
                "its value in one row depends on the other rows, so predictions would be wrong. "
                "Use center(), scale() or mean(), which store their training state, or add it as a column."
            )
    return expression, value


def _is_equal(actual: Value, expected: Column) -> bool:
    if not is_column(actual):
        return False
    if isinstance(actual, Labels) or isinstance(expected, Labels):
        return _list_values(actual) == _list_values(expected)
    return actual.shape == expected.shape and np.allclose(actual, expected, rtol=1e-9, atol=0, equal_nan=True)


def _list_values(column: Column) -> list[object]:
    if isinstance(column, Labels):
        return list(np.array([*column.levels, None], dtype=object).take(column.codes))
    return list(np.where(np.isnan(column), np.array(None), column).ravel())


@cache
def _list_parameters(function: Callable[..., Value]) -> dict[str, str]:
    """Map the names that a formula may use to the parameters of `function`."""
    return {name.rstrip("_"): name for name in inspect.signature(function).parameters if name != "training"}


def _match_parameter(function: Callable[..., Value], keyword: str) -> str:
    """Return the parameter for `keyword`, which in R can have dots and capitals, and can be abbreviated."""
    parameters, name = _list_parameters(function), keyword.lower().replace(".", "_")
    matches = [name] if name in parameters else [other for other in parameters if other.startswith(name)]
    return parameters[matches[0]] if len(matches) == 1 else keyword
