"""The canonical spelling of term and coefficient names."""

import re

from glmkit.errors import GlmkitError
from glmkit.formula.syntax import parse_expression
from glmkit.formula.terms import format_factor_name

_DELIMITER = re.compile(r"""`(?:[^`\\]|\\.)*`|"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|::|[():\[]""")
# A level can contain brackets and colons, so a suffix ends at the first "]" that also ends its factor.
_SUFFIX = re.compile(r"(\[.*?\])\s*(?=:|\Z)", re.DOTALL)
_TERM_OPERATORS = ("+", "-", "*", "/", "^", "**")


def normalize_term(text: str) -> str:
    """Return the canonical spelling of a term or coefficient name.

    Parameters
    ----------
    text : str
        A name with any spacing, such as ``"I(age^2) : C(g,Sum)[S.a]"``.

    Returns
    -------
    str
        The name as a fit spells it: ``"I(age ^ 2):C(g, Sum)[S.a]"``. Levels in square brackets, and text
        that does not parse, are unchanged.
    """
    factors = _split_factors(text)
    return ":".join(_normalize_factor(factor, len(factors) > 1) + suffix for factor, suffix in factors)


def _split_factors(text: str) -> list[tuple[str, str]]:
    """Split `text` at the colons outside parentheses, into (factor, column suffix) pairs."""
    factors, start, position, depth = [], 0, 0, 0
    while match := _DELIMITER.search(text, position):
        position, symbol = match.end(), match.group()
        depth += (symbol == "(") - (symbol == ")")
        if depth == 0 and symbol == ":":
            factors.append((text[start : match.start()], ""))
            start = position
        elif depth == 0 and symbol == "[" and (suffix := _SUFFIX.match(text, match.start())):
            factors.append((text[start : match.start()], suffix[1]))
            start = position = suffix.end() + 1
    return factors if start > len(text) else [*factors, (text[start:], "")]


def _normalize_factor(text: str, is_crossed: bool) -> str:
    try:
        node = parse_expression(text)
    except GlmkitError:
        node = None
    while node and node.kind == "group":
        node = node.args[0]
    # Only a column's name, such as "Life Exp", "a-b" or "visit #", can be invalid as a single factor.
    is_column_name = (
        node is None
        or node.kind == "sum"
        or node.text in _TERM_OPERATORS
        or (node.kind == "name" and node.text == "Intercept")
        or text.count("#") != format_factor_name(node).count("#")
    )
    if node is None or is_column_name:
        return text.strip() if is_crossed or node else text
    return format_factor_name(node)
