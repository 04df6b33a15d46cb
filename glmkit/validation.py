"""Checks of numeric options."""

import math
from numbers import Integral, Real

from glmkit.errors import GlmkitError


def check_amount(name: str, value: object, positive: bool = False, below: float = math.inf) -> None:
    """Refuse a value that is not a number in [0, ``below``), or in (0, ``below``) if ``positive``."""
    if not isinstance(value, Real) or not 0 <= float(value) < below or (positive and value == 0):
        upper = "finite" if below == math.inf else f"below {below:g}"
        lower = "above 0" if positive else "at least 0"
        raise GlmkitError(f"{name} is {value!r}, but must be a number that is {lower} and {upper}.")


def check_count(name: str, value: object, least: int = 1) -> None:
    """Refuse a value that is not an integer of at least ``least``."""
    if not isinstance(value, Integral) or int(value) < least:
        raise GlmkitError(f"{name} is {value!r}, but must be a whole number of at least {least}.")
