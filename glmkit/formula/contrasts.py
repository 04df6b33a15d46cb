"""The contrasts that ``C()`` accepts, by their patsy and R names."""

from collections.abc import Callable
from functools import partial

from glmkit.errors import GlmkitError
from glmkit.formula.arguments import (
    Value,
    check_integer,
    convert_to_constant,
    convert_to_floats,
    convert_to_tuple,
)
from glmkit.formula.summaries import TrainingColumn
from glmkit.tables.columns import Level

type Contrast = tuple[str, Value]  # the name of patsy's class, and its argument

POLYNOMIAL: Contrast = ("Poly", None)
SAS = "contr.SAS"


def _select_r_treatment(n: Value = None, base: Level = 1) -> Contrast:
    """A numeric `base` is a 1-based position. It is wrapped in a tuple until the levels are known."""
    return "Treatment", (None if base == 1 else base if isinstance(base, str | bool) else (base,))


def _select_treatment(reference: Value = None) -> Contrast:
    return "Treatment", reference


def _select_sum(omit: Value = None) -> Contrast:
    return "Sum", omit


def _select_polynomial(scores: Value = None) -> Contrast:
    return "Poly", scores


def _select_r_contrast(kind: str, n: Value = None) -> Contrast:
    """R's `n`, the number of levels, is optional here because the column determines it."""
    return kind, None


CONTRASTS: dict[str, Callable[..., Contrast]] = {
    "Treatment": _select_treatment,
    "Sum": _select_sum,
    "Poly": _select_polynomial,
    "Helmert": lambda: ("Helmert", None),
    "Diff": lambda: ("Diff", None),
    "contr.treatment": _select_r_treatment,
    SAS: partial(_select_r_contrast, SAS),
    "contr.sum": partial(_select_r_contrast, "Sum"),
    "contr.poly": partial(_select_r_contrast, "Poly"),
    "contr.helmert": partial(_select_r_contrast, "Helmert"),
}


def resolve_contrast(
    training: TrainingColumn, contrast: Value, levels: Value, base: Level | None
) -> Contrast | None:
    """Validate the arguments of ``C(x, contrast, levels, base=)``, and return its contrast."""
    if base is not None:
        if contrast not in (None, ("Treatment", None)):
            raise GlmkitError("base= requires contr.treatment, as in C(g, contr.treatment, base=2).")
        contrast = _select_r_treatment(base=base)
    if contrast is None:
        return None
    contrast = convert_to_tuple(contrast, "The contrast")
    if len(contrast) != 2 or contrast[0] not in CONTRASTS:
        return "custom", convert_to_constant(convert_to_floats(contrast))
    kind, argument = contrast
    if kind == "Treatment" and isinstance(argument, tuple) and len(argument) == 1:
        levels = training.get_levels() if levels is None else convert_to_tuple(levels, "levels")
        name = "A numeric base is a position (quote it to name a level), so it"
        # As a string, a numeric level cannot be mistaken for patsy's 0-based position.
        argument = str(levels[check_integer(argument[0], name, 1, len(levels)) - 1])
    return kind, argument
