"""The columns that a formula uses as level codes, and those that an option's expression reads."""

from collections.abc import Callable, Sequence

import pandas as pd

from glmkit.errors import GlmkitError
from glmkit.files.formats import open_reader
from glmkit.files.header import count_matches, list_other_columns
from glmkit.files.options import ReadKeywords, ReadOptions
from glmkit.formula.grouping import is_grouping_node, list_members
from glmkit.formula.scope import CONSTANT_NAMES
from glmkit.formula.stateful_transforms import list_referenced_names
from glmkit.formula.syntax import parse, parse_expression, walk

_FACTOR_FUNCTIONS = {
    "factor",
    "as.factor",
    "ordered",
    "as.ordered",
    "C",
    "relevel",
    "interaction",
    "as.character",
}


def find_coded_columns(formula: str, has_classes: bool = False) -> list[str]:
    """Return the bare arguments of calls such as ``factor(g)`` or ``strata(g)``, and a class response."""
    left, right = parse(formula)
    nodes = [node for side in (left, right) if side for node in walk(side)]
    arguments = [
        arg for node in nodes if node.kind == "call" and node.text in _FACTOR_FUNCTIONS for arg in node.args
    ]
    arguments = [arg.args[0] if arg[:2] == ("keyword", "x") else arg for arg in arguments]
    for node in filter(is_grouping_node, nodes):
        groups = node.args if node.kind == "call" else node.args[1:] if node.args[0].kind == "number" else ()
        arguments += [member for group in groups for member in list_members(group)]
    if left and has_classes:
        arguments.append(left)
    return [name for arg in arguments if not arg.args for name in list_referenced_names(arg)]


def list_expression_columns(text: str, column_names: Sequence[str] = ()) -> list[str]:
    """Return the columns that `text`, a name or an expression, requires of a file with `column_names`."""
    if count_matches(column_names, [text]):  # Only the file shows whether ``a-b`` is one column or two.
        return [text]
    try:
        names = list_referenced_names(parse_expression(text))
    except GlmkitError:
        return [text]
    return [name for name in names if name in column_names or name not in (*CONSTANT_NAMES, "np")] or [text]


def read_expression_columns(
    source: str,
    columns: Sequence[str],
    texts: Sequence[str],
    also: Callable[[str], bool],
    options: ReadKeywords,
) -> pd.DataFrame:
    """Read `columns` and `also` as `read_table` does, and the columns that `texts` require."""
    header_names = [*columns, *texts, *(name for text in texts for name in list_expression_columns(text))]
    with open_reader(source, list(dict.fromkeys(header_names)), ReadOptions(**options)) as reader:
        names = [*columns, *(name for text in texts for name in list_expression_columns(text, reader.names))]
        names += filter(also, list_other_columns(reader.names, names))
        return reader.read_values(list(dict.fromkeys(names))).reset_index(drop=True)
