"""The grouping terms, ``strata(set)`` and ``(1 | group)``. They add no columns, and select a likelihood."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from glmkit._typing import Ints
from glmkit.errors import GlmkitError
from glmkit.formula.expression import Expression, list_variables
from glmkit.formula.syntax import Node, format_node
from glmkit.tables import Column, Labels, as_labels

type GroupingKind = Literal["strata", "random_intercept"]

_CASTS = ("factor", "as.factor", "C", "as.character", "interaction")  # they leave the groups unchanged


class Grouping(NamedTuple):
    """A fitted grouping term. It contains no group identifiers."""

    kind: GroupingKind
    name: str  # the term, as in "strata(a, b)" or "(1 | a:b)"
    expressions: dict[str, Expression]  # by name; a group is a combination of their values

    @property
    def variables(self) -> list[str]:
        """The table columns that the term reads."""
        return list({name: None for member in self.expressions.values() for name in list_variables(member)})


class GroupingTerm(NamedTuple):
    """The syntax of a grouping term."""

    kind: GroupingKind
    name: str
    members: tuple[Node, ...]


class Groups(NamedTuple):
    """The group of each row."""

    codes: Ints  # indices into `labels`
    labels: pd.Index[Any]  # sorted; a MultiIndex if the term has several members


def is_grouping_node(node: Node) -> bool:
    return node[:2] in (("call", "strata"), ("call", "survival::strata"), ("binary", "|"), ("binary", "||"))


def parse_grouping_terms(nodes: Sequence[Node]) -> GroupingTerm | None:
    """Validate the grouping terms of a formula, and return the only one."""
    terms = [_parse_strata(node) if node.kind == "call" else _parse_random_effect(node) for node in nodes]
    if len(terms) < 2:
        return terms[0] if terms else None
    names = f"{terms[0].name} and {terms[1].name}"
    if terms[0].kind != terms[1].kind:
        raise GlmkitError(f"{names} cannot be combined: a model has one grouping term. Remove one of them.")
    if terms[0].kind == "strata":
        raise GlmkitError(f"The formula has both {names}. Cross them in one term, as in strata(a, b).")
    raise _build_second_factor_error(f"The formula has both {names}")


def _parse_strata(node: Node) -> GroupingTerm:
    if not node.args or any(arg.kind == "keyword" or arg[:2] == ("name", ".") for arg in node.args):
        raise GlmkitError(
            f"{format_node(node)} is not valid: strata() takes only the columns that identify a matched set, "
            "as in strata(set) or strata(a, b)."
        )
    members = tuple(member for arg in node.args for member in list_members(arg))
    if any(map(_is_formula_operation, members)):  # as arithmetic, a + b would merge different sets
        raise GlmkitError(
            f"{format_node(node)} has a formula operator. Separate the columns with commas, as in "
            "strata(a, b), or put arithmetic inside I()."
        )
    return GroupingTerm("strata", format_node(node), members)


def _parse_random_effect(node: Node) -> GroupingTerm:
    name, (effects, group) = f"({format_node(node)})", node.args
    if effects[:2] != ("number", "1"):
        example = effects if group.kind == "number" else group  # the operands may be reversed
        raise GlmkitError(
            f"The random effect {name} does not start with '1 |', and only a random intercept is supported, "
            f"with no slopes. Write it in parentheses, as in 'y ~ x + (1 | {format_node(example)})'. Write a "
            "logical 'or' inside I()."
        )
    members = list_members(group)
    if any(map(_is_formula_operation, members)):
        raise _build_second_factor_error(f"{name} has more than one grouping factor")
    return GroupingTerm("random_intercept", name, members)


def _is_formula_operation(node: Node) -> bool:
    return node.kind in ("sum", "binary") and (node.text[0] in "+*/|" or node.text == "%in%")


def list_members(node: Node) -> tuple[Node, ...]:
    """Return the variables that ``a:b``, ``interaction(a, b)`` or ``factor(a)`` crosses."""
    is_cast = (
        node.kind == "call" and node.text in _CASTS and (len(node.args) == 1 or node.text == "interaction")
    )
    if (
        node.kind == "group"
        or node[:2] == ("binary", ":")
        or (is_cast and node.args and all(arg.kind != "keyword" for arg in node.args))
    ):
        return tuple(member for arg in node.args for member in list_members(arg))
    return (node,)


def _build_second_factor_error(cause: str) -> GlmkitError:
    return GlmkitError(
        f"{cause}, and nested or crossed random effects are not supported. Keep one random intercept, as in "
        "(1 | a) or (1 | a:b), and enter the other factor as a fixed effect."
    )


def encode_groups(members: Mapping[str, Column]) -> Groups:
    """Number the distinct combinations of the `members`, which have no missing values, in sorted order."""
    for name, column in members.items():
        if not isinstance(column, Labels) and column.ndim > 1:
            raise GlmkitError(f"{name} has {column.shape[1]} columns, so it cannot identify groups. Use one.")
    factors = [as_labels(column) for column in members.values()]
    codes = factors[0].codes.astype(np.intp)
    if len(factors) == 1:
        return Groups(codes, pd.Index(factors[0].levels, name=next(iter(members))))
    for factor in factors[1:]:  # renumbering after each factor prevents an overflow
        codes = pd.factorize(codes * len(factor.levels) + factor.codes, sort=True)[0]
    example_rows = np.empty(codes.max(initial=-1) + 1, np.intp)
    example_rows[codes] = np.arange(len(codes))
    labels = pd.MultiIndex(
        [factor.levels for factor in factors],
        [factor.codes[example_rows].tolist() for factor in factors],
        names=list(members),
    )
    return Groups(codes, labels)
