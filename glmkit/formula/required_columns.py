"""Determine the columns that a formula requires, before its file is opened."""

from typing import NamedTuple

from glmkit.formula.scope import CONSTANT_NAMES
from glmkit.formula.stateful_transforms import find_referenced_columns, list_referenced_names
from glmkit.formula.subset import parse_subset
from glmkit.formula.syntax import parse, walk
from glmkit.formula.terms import expand_formula


class ColumnRequirements(NamedTuple):
    required: list[str]
    removed: list[str]  # required, but only named in removed terms, so their values are unused
    constants: set[str]  # names such as T and pi, which are columns only if the file has them
    has_dot: bool

    def is_optional(self, name: str) -> bool:
        """Return whether to read the file's column `name` although it is not required."""
        return self.has_dot or name in self.constants


def find_required_columns(
    formula: str, option_columns: list[str], subset: str | None = None
) -> ColumnRequirements:
    """Return the columns that `formula`, the per-row options in `option_columns` and `subset` may read."""
    condition_names = [] if subset is None else list_referenced_names(parse_subset(subset, ()))
    option_columns = option_columns + [
        name for name in condition_names if name not in CONSTANT_NAMES and name != "np"
    ]
    sides = [side for side in parse(formula) if side]
    has_dot = any(node[:2] == ("name", ".") for side in sides for node in walk(side))
    all_names = [name for side in sides for name in list_referenced_names(side)]
    names = list(dict.fromkeys(name for name in all_names if name and name not in (".", "np")))
    # A placeholder for the file's other columns, so that "y ~ . - 1" has a term.
    plan = expand_formula(formula, (*names, "other_columns"), tuple(option_columns))
    nodes = plan.nodes.values()
    used = {name for node in nodes for name in find_referenced_columns(node, set(names))}.union(
        option_columns
    )
    required = [name for name in names if name not in CONSTANT_NAMES]
    removed = [name for name in required if name not in used]
    constants = {*names, *condition_names} & CONSTANT_NAMES
    return ColumnRequirements(list(dict.fromkeys(required + option_columns)), removed, constants, has_dot)
