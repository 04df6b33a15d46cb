"""R's ``update``: derive a new formula from that of a fitted model."""

from glmkit.errors import GlmkitError
from glmkit.formula.expression import Expression, Variable
from glmkit.formula.spec import FormulaSpec
from glmkit.formula.syntax import Node, format_node, parse, quote_name
from glmkit.formula.terms import TermExpander


def update_formula(spec: FormulaSpec, change: str) -> str:
    """Apply a change such as ``". ~ . + z"`` to a model's formula.

    Parameters
    ----------
    spec : FormulaSpec
        The model's formula.
    change : str
        A formula in which ``.`` stands for the same side of the old one. The left side may be omitted.

    Returns
    -------
    str
        The new formula, with its terms written out.
    """
    if not isinstance(change, str):
        raise GlmkitError(f"The change must be a formula such as '. ~ . + z', not {type(change).__name__}.")
    old_left = parse(spec.formula)[0]
    assert old_left is not None
    factor_texts = {name: format_factor(name, factor.expression) for name, factor in spec.factors.items()}
    old_terms = [":".join(factor_texts[name] for name in term) for term in spec.term_factors if term]
    old_terms += [*spec.offsets, *([spec.grouping.name] if spec.grouping else [])]
    old_right = parse("~" + " + ".join([str(int(() in spec.term_factors)), *old_terms]))[1]
    left, right = parse(change)
    if left is None or left == Node("name", "."):
        left = old_left
    else:
        left = _substitute_dot(left, Node("group", "", (old_left,)) if _is_infix(old_left) else old_left)
    expander = TermExpander([])
    terms, offsets, groupings = expander.expand(_substitute_dot(right, Node("group", "", (old_right,))))
    term_texts = [":".join(_format_term(expander.nodes[key]) for key in term) for term in terms if term]
    intercept = ["0"] if () not in terms else [] if term_texts else ["1"]
    grouping_texts = [_format_term(expander.nodes[key]) for key in groupings]
    return f"{format_node(left)} ~ {' + '.join([*intercept, *term_texts, *offsets, *grouping_texts])}"


def format_factor(name: str, expression: Expression) -> str:
    """Return the text of a factor as an operand in a formula."""
    return quote_name(name) if expression == Variable(name) else f"({name})"


def _is_infix(node: Node) -> bool:
    return node.kind in ("sum", "binary", "unary")


def _format_term(node: Node) -> str:
    return f"({format_node(node)})" if _is_infix(node) else format_node(node)


def _substitute_dot(node: Node, old: Node) -> Node:
    if node[:2] == ("name", "."):
        return old
    return node._replace(args=tuple(_substitute_dot(arg, old) for arg in node.args))
