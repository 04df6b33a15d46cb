"""Which transformations of the response leave a ratio of means interpretable."""

import numpy as np

from glmkit.formula.expression import Call, Constant, Expression, walk_expression

_LOGARITHM_BASES = {
    prefix + name: base
    for prefix in ("", "np.")
    for name, base in {"log": np.e, "log2": 2, "log10": 10}.items()
}
# Functions of the response whose result is still an amount, so that a ratio of means is interpretable.
_AMOUNT_FUNCTIONS = {
    *("I", "+", "-", "*", "/", "as.numeric", "as.double", "as.integer", "ifelse", "np.where", "pmin", "pmax"),
    *("==", "!=", "<", "<=", ">", ">=", "!", "&", "|", "%in%", "c", "is.na", "ceiling", "np.ceil", "np.clip"),
    *(prefix + name for prefix in ("", "np.") for name in ("abs", "exp", "floor", "round", "trunc")),
}


def is_amount(response: Expression | None) -> bool:
    """Return whether a ratio of two means of ``response`` is interpretable."""
    parts = [] if response is None else walk_expression(response)
    return all(part.function in _AMOUNT_FUNCTIONS for part in parts if isinstance(part, Call))


def get_logarithm_base(response: Expression | None) -> float | None:
    """Return the base if ``response`` is a logarithm, and otherwise None."""
    while isinstance(response, Call) and response.function == "I":
        response = response.args[0]
    if not isinstance(response, Call) or response.function not in _LOGARITHM_BASES:
        return None
    match [*response.args[1:], *response.keywords.values()]:
        case []:
            return _LOGARITHM_BASES[str(response.function)]
        case [Constant(base)]:
            return float(base)
    return None
