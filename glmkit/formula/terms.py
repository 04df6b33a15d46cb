"""Expand the term algebra, such as ``a*b - a:b + (c + d)^2``, to terms in R's order."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from glmkit.errors import GlmkitError
from glmkit.formula.grouping import GroupingTerm, is_grouping_node, parse_grouping_terms
from glmkit.formula.syntax import Node, format_node, get_column_name, parse, quote_name, walk
from glmkit.tables.table import build_missing_column_error

MAX_TERMS = 100_000
_MAX_OPERATIONS = 5_000_000

# Keyed by the set of factors, since a:b and b:a are one term; the value keeps the written order.
type TermSet = dict[frozenset[str], tuple[str, ...]]


class ExpandedFormula(NamedTuple):
    """A formula's response, factors, terms and offsets, expanded for a table's column names."""

    response_name: str
    response: Node
    factors: dict[str, Node]
    terms: tuple[tuple[str, ...], ...]  # () is the intercept
    offsets: dict[str, Node]
    warnings: tuple[str, ...]
    grouping: GroupingTerm | None

    @property
    def group_members(self) -> dict[str, Node]:
        """The variables that identify a group, by name."""
        return {format_factor_name(node): node for node in self.grouping.members} if self.grouping else {}

    @property
    def nodes(self) -> dict[str, Node]:
        """Every variable to evaluate, by name."""
        return {self.response_name: self.response, **self.factors, **self.offsets, **self.group_members}


def expand_formula(
    formula: str, columns: tuple[str, ...], reserved_columns: tuple[str, ...]
) -> ExpandedFormula:
    """Expand a formula. ``.`` omits the reserved columns, the response's and those that identify groups."""
    left, right = parse(formula)
    if left is None:
        raise GlmkitError(f"The formula {formula!r} has no response. Put one before the '~'.")
    excluded_columns = {*reserved_columns, *map(get_column_name, walk(left))}
    for node in filter(is_grouping_node, _walk_terms(right)):
        group_nodes = node.args if node.kind == "call" else node.args[1:]
        excluded_columns.update(get_column_name(child) for group in group_nodes for child in walk(group))
    expander = TermExpander([_build_column_node(name) for name in columns if name not in excluded_columns])
    terms, offsets, groupings = expander.expand(right)
    grouping = parse_grouping_terms([expander.nodes[key] for key in groupings])
    for node in expander.nodes.values():  # also validates the names of removed terms
        if (name := get_column_name(node)) is not None and name not in columns:
            raise build_missing_column_error(name, columns)
    if (response := _get_factor_key(left),) in terms:
        terms.remove((response,))
        expander.warnings.append(
            f"The response {response} is also among the predictors, where it is left out."
        )
    if grouping and grouping.kind == "strata" and () not in terms:  # each set has an intercept of its own
        terms.insert(0, ())
    if not terms and not offsets and not grouping:
        raise GlmkitError(f"The formula {formula!r} has no terms. Write '~ 1' for the intercept alone.")
    names = {key: format_factor_name(node) for key, node in expander.nodes.items()}
    return ExpandedFormula(
        format_factor_name(left),
        left,
        {names[key]: expander.nodes[key] for term in terms for key in term},
        tuple(tuple(names[key] for key in term) for term in terms),
        {key: expander.nodes[key] for key in offsets},
        tuple(expander.warnings),
        grouping,
    )


def _walk_terms(node: Node) -> Iterator[Node]:
    """Yield `node` and its descendants, except for the arguments of calls."""
    yield node
    if node.kind not in ("call", "method"):
        for arg in node.args:
            yield from _walk_terms(arg)


def _build_column_node(name: str) -> Node:
    quoted_name = quote_name(name)
    return Node("name" if quoted_name == name else "quoted", quoted_name)


def _get_factor_key(node: Node) -> str:
    name = get_column_name(node)
    return format_node(node) if name is None else quote_name(name)


def format_factor_name(node: Node) -> str:
    """Return a factor's name. A column loses its backticks unless that makes the name ambiguous."""
    name = get_column_name(node) if node.kind != "call" else None
    if name is None:
        return format_node(node)
    if name == "Intercept":
        return "`Intercept`"
    is_ambiguous = ":" in name or "`" in name or (name.endswith(")") and name.split("(")[0].isidentifier())
    return quote_name(name) if is_ambiguous else name


class TermExpander:
    """Expands the right side of one formula."""

    def __init__(self, dot_columns: Sequence[Node]) -> None:
        self.dot_columns = dot_columns
        self.nodes: dict[str, Node] = {}
        self.warnings: list[str] = []
        self._has_intercept = True
        self._operation_count = 0

    def expand(self, node: Node) -> tuple[list[tuple[str, ...]], list[str], list[str]]:
        """Return the terms, ordered by degree and then as written, the offsets and the grouping terms."""
        expanded = self._expand_node(node, True).values()
        offsets = {key for key, factor in self.nodes.items() if factor[:2] == ("call", "offset")}
        groupings = {key for key, factor in self.nodes.items() if is_grouping_node(factor)}
        special_keys = offsets | groupings
        terms = sorted((term for term in expanded if special_keys.isdisjoint(term)), key=len)
        for key in special_keys:
            is_crossed = any(key in term and len(term) > 1 for term in expanded)
            if is_crossed and (key in groupings or (key,) not in expanded):
                raise GlmkitError(f"{key} cannot be part of an interaction. Add it as a term of its own.")
        single_keys = [term[0] for term in expanded if len(term) == 1]
        return (
            [()] * self._has_intercept + terms,
            [key for key in single_keys if key in offsets],
            [key for key in single_keys if key in groupings],
        )

    def _expand_node(self, node: Node, is_added: bool) -> TermSet:
        self._count_operations(1)
        if node.kind == "group":
            return self._expand_node(node.args[0], is_added)
        if node.kind == "sum" or (node.kind == "unary" and node.text in "+-"):
            terms: TermSet = {}
            for sign, member in zip(node.text, node.args):
                for key, term in self._expand_node(member, is_added == (sign == "+")).items():
                    terms.setdefault(key, term) if sign == "+" else terms.pop(key, None)
            return terms
        if node.kind == "number" and node.text in ("0", "1"):
            self._has_intercept = is_added == (node.text == "1")
            return {}
        if node.kind == "binary" and not is_grouping_node(node):
            return self._expand_binary(node, is_added)
        if node[:2] == ("name", "."):
            return self._deduplicate_terms((self._register_factor(column),) for column in self.dot_columns)
        if node.kind in ("number", "string", "list"):
            raise GlmkitError(
                f"{format_node(node)} is not a term. Put arithmetic inside I(), as in I(2 * x), "
                "and unusual column names in `backticks`."
            )
        return self._deduplicate_terms([(self._register_factor(node),)])

    def _register_factor(self, node: Node) -> str:
        key = _get_factor_key(node)
        self.nodes.setdefault(key, node)
        return key

    def _expand_binary(self, node: Node, is_added: bool) -> TermSet:
        if node.text in ("^", "**"):
            return self._expand_power(node, is_added)
        if node.text not in ("*", ":", "/", "%in%"):
            # Comparisons have lower precedence than '+', so 'a + x > 1' would compare the whole sum.
            if any(arg.kind == "sum" for arg in node.args):
                raise GlmkitError(
                    f"{format_node(node)} would be a single term. Put the comparison inside I()."
                )
            return self._deduplicate_terms([(self._register_factor(node),)])
        if any(arg.kind == "number" for arg in node.args):
            raise GlmkitError(
                f"{format_node(node)} is not a term. For arithmetic, write I({format_node(node)})."
            )
        left, right = ([*self._expand_node(arg, is_added).values()] for arg in node.args)
        match node.text:
            case "*":
                return self._deduplicate_terms([*left, *right, *self._cross_terms(left, right)])
            case "/":
                return self._deduplicate_terms([*left, *self._cross_terms([_merge_terms(left)], right)])
            case "%in%":
                return self._deduplicate_terms(self._cross_terms(left, [_merge_terms(right)]))
        return self._deduplicate_terms(self._cross_terms(left, right))

    def _expand_power(self, node: Node, is_added: bool) -> TermSet:
        base, power = node.args
        text, digits = format_node(node), power.text.removesuffix("L")
        if power.kind != "number" or not digits.isdigit() or len(digits) > 9 or int(digits) < 1:
            raise GlmkitError(
                f"{text} crosses terms, which takes a whole number. For a power, write I({text})."
            )
        terms = self._expand_node(base, is_added)
        members = [*terms.values()]
        if len(members) == 1:
            self.warnings.append(
                f"{text} crosses {format_node(base)} with itself, which changes nothing. "
                f"For a power, write I({text})."
            )
        for _ in range(min(int(digits), len(members)) - 1):
            terms = self._deduplicate_terms([*terms.values(), *self._cross_terms([*terms.values()], members)])
        return terms

    def _cross_terms(
        self, left: list[tuple[str, ...]], right: list[tuple[str, ...]]
    ) -> list[tuple[str, ...]]:
        self._count_operations(len(right) * sum(map(len, left)) + len(left) * sum(map(len, right)))
        return [_merge_terms((a, b)) for a in left for b in right]

    def _deduplicate_terms(self, expanded: Iterable[tuple[str, ...]]) -> TermSet:
        terms: TermSet = {}
        for term in expanded:
            terms.setdefault(frozenset(term), term)
        terms.pop(frozenset(), None)
        self._count_operations(len(terms) if len(terms) <= MAX_TERMS else _MAX_OPERATIONS)
        return terms

    def _count_operations(self, operation_count: int) -> None:
        self._operation_count += operation_count
        if self._operation_count > _MAX_OPERATIONS:
            raise GlmkitError("The formula expands to too many terms to fit. Cross fewer variables.")


def _merge_terms(terms: Iterable[tuple[str, ...]]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(factor for term in terms for factor in term))
