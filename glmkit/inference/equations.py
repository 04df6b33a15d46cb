"""Parser for linear equations in a model's coefficients.

patsy's ``linear_constraint`` matches single columns by exact text. This grammar also accepts terms, which
expand to several equations, class prefixes, quoted names and any spacing.
"""

import re
from difflib import get_close_matches
from itertools import pairwise, takewhile

import numpy as np

from glmkit._typing import Floats, Ints
from glmkit.errors import GlmkitError
from glmkit.formula import normalize_term
from glmkit.observations.metadata import ModelMetadata

_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_NAME_END = re.compile(r"(?<=\S)(?=[\s=+\-*/,)]|$)")
_MAX_DEPTH = 50


def parse_equations(text: str, metadata: ModelMetadata) -> Floats:
    """Return one row per equation: the weights of the coefficients, then the right-hand side."""
    parser = _Parser(text, metadata)
    with np.errstate(all="ignore"):
        table = parser.parse()
    if not np.isfinite(table).all():
        raise parser.build_error("it divides by zero, or overflows")
    table[:, -1] *= -1
    return table


def _index_coefficients(metadata: ModelMetadata) -> dict[str, Ints]:
    """Map each term or column name, with or without a class prefix, to its coefficient indices."""
    column_count = len(metadata.column_names)
    all_indices = np.arange(metadata.family.predictor_count * column_count).reshape(-1, column_count)
    columns = metadata.terms | {name: slice(j, j + 1) for j, name in enumerate(metadata.column_names)}
    columns = {name: indices for name, indices in columns.items() if indices.start >= metadata.reported.start}
    names = {name: all_indices[:, indices].ravel() for name, indices in columns.items()}
    for label, class_indices in zip(
        metadata.levels[1:] if metadata.has_classes and metadata.levels else (), all_indices
    ):
        names |= {f"{label}|{name}": class_indices[indices] for name, indices in columns.items()}
    return {f"`{name}`": indices for name, indices in names.items()} | names  # `2020` is a name, not a number


class _Parser:
    """A recursive-descent parser. A value is a stack of linear forms, each with its constant last."""

    def __init__(self, text: str, metadata: ModelMetadata) -> None:
        self.text, self.remaining, self.names = text, text.strip(), _index_coefficients(metadata)
        self.has_formula = metadata.spec is not None
        self.max_name_length = 3 * max(map(len, self.names), default=0)  # allows for extra spaces
        self.class_labels = {str(level) for level in metadata.levels or ()} if metadata.has_classes else set()
        self.coefficient_count = metadata.family.predictor_count * len(metadata.column_names)

    def build_error(self, cause: str) -> GlmkitError:
        return GlmkitError(f"The hypothesis {self.text!r} cannot be read: {cause}.")

    def parse(self) -> Floats:
        forms = []
        while True:
            sides = [self._parse_sum(0)]
            while self._consume("==") or self._consume("="):
                sides.append(self._parse_sum(0))
            forms += [self._add_forms(left, -right) for left, right in pairwise(sides)] or sides
            if not self._consume(","):
                break
        if self.remaining:
            raise self.build_error(
                f"{self.remaining!r} is not expected. Write an equation such as '2*a - b = 0'"
            )
        return np.vstack(forms)

    def _consume(self, symbol: str) -> bool:
        if matched := self.remaining.startswith(symbol):
            self.remaining = self.remaining[len(symbol) :].lstrip()
        return matched

    def _add_forms(self, left: Floats, right: Floats) -> Floats:
        if len(left) != len(right) and 1 not in (len(left), len(right)):
            raise self.build_error(
                f"it pairs {len(left)} coefficients with {len(right)}. Name them one by one"
            )
        return left + right

    def _parse_sum(self, depth: int) -> Floats:
        total = self._parse_product(depth)
        while self.remaining.startswith(("+", "-")):  # the operand consumes the sign
            total = self._add_forms(total, self._parse_product(depth))
        return total

    def _parse_product(self, depth: int) -> Floats:
        value = self._parse_operand(depth)
        while (divides := self._consume("/")) or self._consume("*"):
            other = self._parse_operand(depth)
            if not divides and other[:, :-1].any():
                value, other = other, value
            if other[:, :-1].any():
                raise self.build_error("it is not linear. Multiply and divide by numbers only")
            value = value / other[0, -1] if divides else value * other[0, -1]
        return value

    def _parse_operand(self, depth: int) -> Floats:
        if depth > _MAX_DEPTH:
            raise self.build_error("it is nested too deeply")
        number = re.match(_NUMBER, self.remaining)
        if match := self._match_name(longer_than=number.end() if number else 0):
            spelling, name = match
            self._consume(spelling)
            return (self.names[name][:, None] == np.arange(self.coefficient_count + 1)).astype(float)
        if number:
            self._consume(number[0])
            return np.append(np.zeros(self.coefficient_count), float(number[0]))[None]
        if (negated := self._consume("-")) or self._consume("+"):
            return (-1 if negated else 1) * self._parse_operand(depth + 1)
        if self._consume("("):
            value = self._parse_sum(depth + 1)
            if not self._consume(")"):
                raise self.build_error("a parenthesis is not closed")
            return value
        if not (word := re.match(r"[^\s=+\-*/,]+", self.remaining)):
            raise self.build_error("a coefficient or a number is missing")
        suggestions = get_close_matches(word[0], self.names, n=1)
        remedy = f"The nearest is {suggestions[0]!r}" if suggestions else "Use the names in fit.params"
        raise self.build_error(f"there is no coefficient {word[0]!r}. {remedy}")

    def _match_name(self, longer_than: int) -> tuple[str, str] | None:
        """Return the longest prefix of the input that spells a name, and the canonical name."""
        ends = takewhile(
            lambda end: end <= self.max_name_length, (m.end() for m in _NAME_END.finditer(self.remaining))
        )
        for end in reversed([end for end in ends if end > longer_than]):
            spelling = self.remaining[:end]
            if (name := spelling if spelling in self.names else self._normalize_name(spelling)) in self.names:
                return spelling, name
        return None

    def _normalize_name(self, spelling: str) -> str:
        label, separator, term = spelling.partition("|")
        prefix, term = (
            (f"{label.strip()}|", term)
            if separator and label.strip() in self.class_labels
            else ("", spelling)
        )
        return prefix + (normalize_term(term.strip()) if self.has_formula else term.strip())
