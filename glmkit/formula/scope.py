"""Resolve the names in a formula that are not columns: constants and functions."""

import builtins
import math
import re
from collections.abc import Mapping

import numpy as np

from glmkit.errors import GlmkitError
from glmkit.formula.arguments import Value, convert_to_constant
from glmkit.formula.contrasts import CONTRASTS
from glmkit.formula.expression import FUNCTIONS, Function
from glmkit.formula.summaries import SUMMARIES
from glmkit.tables.table import build_missing_column_error, format_suggestion

type Scope = Mapping[str, object] | None  # the caller's variables; None allows only built-in names

_RESERVED_CONSTANTS: dict[str, float | None] = {
    **{"TRUE": True, "FALSE": False, "True": True, "False": False, "NULL": None, "None": None},
    **{"NA": math.nan, "Inf": math.inf, "np.nan": math.nan, "np.inf": math.inf},
}
_OVERRIDABLE_CONSTANTS = {"T": True, "F": False, "pi": math.pi, "np.pi": math.pi, "np.e": math.e}
CONSTANT_NAMES = frozenset([*_RESERVED_CONSTANTS, *_OVERRIDABLE_CONSTANTS, *CONTRASTS])
_R_PACKAGES = ("base", "rms", "splines", "stats")
# By lowercase name: the special terms of R's model formulas.
_SPECIAL_TERM_HINTS = {
    "strata": "Write strata(set) in lowercase, as a term of its own to the right of the '~'.",
    "offset": "Write offset(x) in lowercase, as a term of its own to the right of the '~'.",
    "cluster": "Remove the term, and name the column with cluster= (--cluster on the command line).",
    "surv": "Survival times are not supported. For matched sets, write 'case ~ x + strata(set)'.",
}
# level.rank occurs only in fitted expressions, and does not validate its arguments.
_BUILT_IN_NAMES = {*FUNCTIONS, *SUMMARIES} - {"level.rank"}
_UNDEFINED = object()


def is_built_in(name: str) -> bool:
    """Return whether `name` is a function of the formula language."""
    return name in _BUILT_IN_NAMES


def capture_scope(scope: Scope, *sources: object) -> Scope:
    """Copy the entries of `scope` that the strings among `sources` name, for a later refit."""
    names = re.findall(r"\w+", " ".join(source for source in sources if isinstance(source, str)))
    return None if scope is None else {name: scope[name] for name in names if name in scope}


def resolve_constant(name: str, scope: Scope, column_names: tuple[str, ...]) -> Value:
    """Return the value of `name`. The error for an undefined name suggests one of `column_names`."""
    if name in _RESERVED_CONSTANTS:
        return _RESERVED_CONSTANTS[name]
    if name in CONTRASTS:
        return CONTRASTS[name]()
    value = _look_up_name(name, scope)
    if value is _UNDEFINED:
        if name not in _OVERRIDABLE_CONSTANTS:
            raise build_missing_column_error(name, column_names)
        return _OVERRIDABLE_CONSTANTS[name]
    if type(value).__module__ == "patsy.contrasts":
        kind = type(value).__name__
        value = (kind, *vars(value).values(), None)[:2] if kind in CONTRASTS else value.matrix
    return convert_to_constant(value)


def resolve_function(name: str, scope: Scope) -> Function:
    """Return the built-in function's name, or the user-defined function, that `name` refers to."""
    package, _, unqualified_name = name.rpartition("::")
    name = unqualified_name if package in _R_PACKAGES else name
    if is_built_in(name):
        return name
    function = _look_up_name(name, scope)
    if function is _UNDEFINED and scope is not None and name in ("len", "int", "float"):
        function = getattr(builtins, name)
    if not callable(function):
        if remedy := _SPECIAL_TERM_HINTS.get(unqualified_name.lower(), ""):
            raise GlmkitError(f"{name}() is not a function of columns. {remedy}")
        candidates = [
            candidate
            for candidate in _BUILT_IN_NAMES
            if candidate[0].isalpha() and candidate.startswith("np.") == name.startswith("np.")
        ]
        remedy = "" if scope is not None else " Only built-in formula functions are available here."
        remedy += " Compute the term as a column of the data."
        raise GlmkitError(
            f"there is no function {name!r}.{format_suggestion(name, candidates, 0.75) or remedy}"
        )
    # A NumPy function can be saved, under whatever name it was imported.
    numpy_name = getattr(function, "__name__", "")
    is_numpy = is_built_in(f"np.{numpy_name}") and getattr(np, numpy_name) is function
    resolved: Function = f"np.{numpy_name}" if is_numpy else function
    return resolved


def _look_up_name(name: str, scope: Scope) -> Value:
    if scope is None:
        return _UNDEFINED
    root, *attributes = name.split(".")
    value = scope.get(root, np if root == "np" else _UNDEFINED)
    for attribute in attributes:
        value = value if value is _UNDEFINED else getattr(value, attribute, _UNDEFINED)
    return value
