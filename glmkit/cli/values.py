"""Parsers of option values."""

import argparse
import math
import re

_SEPARATOR = re.compile(r"(?<![<>=])=")  # not the one in a level such as >=65


def parse_assignment(text: str) -> tuple[str, str]:
    name, *value = _SEPARATOR.split(text, maxsplit=1)
    if not name or not value:
        raise argparse.ArgumentTypeError(f"{text!r} needs a name, '=' and a value")
    return name.strip(), value[0]


def parse_numeric_assignment(text: str) -> tuple[str, float]:
    name, value = parse_assignment(text)
    return name, _parse_bounded_float(value, -math.inf, math.inf, "a number, as in age=10")


def parse_alpha(text: str) -> float:
    return _parse_bounded_float(text, 0, 1, "between 0 and 1: 0.05 gives 95% intervals")


def _parse_bounded_float(text: str, low: float, high: float, expected: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not low < value < high:
        raise argparse.ArgumentTypeError(f"{text!r} is not {expected}")
    return value
