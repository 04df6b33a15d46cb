"""The options that resolve ambiguities in an input file."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import TypedDict

from glmkit.errors import GlmkitError

# Unlike pandas' list, this one excludes "None", a common level of a symptom or a treatment.
_DEFAULT_MISSING_TOKENS = (".", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null")
_CHOICES = {
    "decimal": (".", ","),
    "letter_case": ("merge", "keep"),
    "summary_rows": ("drop", "keep"),
    "quotes": ("standard", "literal"),
}


class ReadKeywords(TypedDict, total=False):
    """The fields of `ReadOptions`, as keyword arguments."""

    sep: str | None
    decimal: str | None
    encoding: str | None
    sheet: str | int | None
    header_line: int | None
    first_line: int | None
    last_line: int | None
    na: Collection[str]
    not_na: Collection[str]
    as_text: Collection[str]
    letter_case: str | None
    as_codes: Collection[str]
    summary_rows: str | None
    quotes: str | None
    known_levels: Mapping[str, Collection[str]]
    numeric_columns: Collection[str]


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """The validated keywords of `read_table`, and the column types that a model requires."""

    sep: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    sheet: str | int | None = None
    header_line: int | None = None
    first_line: int | None = None
    last_line: int | None = None
    na: Collection[str] = ()
    not_na: Collection[str] = ()
    as_text: Collection[str] = ()
    letter_case: str | None = None
    as_codes: Collection[str] = ()
    summary_rows: str | None = None
    quotes: str | None = None
    known_levels: Mapping[str, Collection[str]] = field(default_factory=dict)
    """Columns that a model reads as text, each with the levels that are never missing values."""
    numeric_columns: Collection[str] = ()
    """Columns that a model reads as numbers, even if every code in this file has a value label."""

    def __post_init__(self) -> None:
        separator = self.separator
        if separator and (len(separator.encode()) != 1 or separator in '"\r\n'):
            raise GlmkitError(f"--sep takes one character such as ';', or the word tab, not {self.sep!r}.")
        for name, choices in _CHOICES.items():
            if (value := getattr(self, name)) not in (None, *choices):
                expected = " or ".join(map(repr, choices))
                raise GlmkitError(f"--{name.replace('_', '-')} takes {expected}, not {value!r}.")
        for name in ("header_line", "first_line", "last_line"):
            if (value := getattr(self, name)) is not None and value < 1:
                raise GlmkitError(f"--{name.replace('_', '-')} counts from 1, so it cannot be {value}.")
        for name in ("na", "not_na", "as_text", "as_codes"):
            if isinstance(value := getattr(self, name), str):
                raise GlmkitError(f"{name} takes a list of strings. Write {name}=[{value!r}].")
        object.__setattr__(self, "na", tuple(map(str, self.na)))  # Accepts numeric codes, as in na=[9].

    @property
    def separator(self) -> str | None:
        # A tab is hard to type in a shell.
        return "\t" if self.sep in ("tab", r"\t") else self.sep

    def is_text_column(self, name: str) -> bool:
        return name in self.as_text or name in self.known_levels

    def get_default_missing_tokens(self, name: str = "") -> list[str]:
        """Return the built-in missing-value tokens that no option overrides for column `name`."""
        overridden = {*self.na, *self.not_na, *self.known_levels.get(name, ())}
        return [token for token in _DEFAULT_MISSING_TOKENS if token not in overridden]

    def get_missing_tokens(self, name: str = "") -> list[str]:
        """Return the tokens that are missing values in every row of column `name` of an untyped file."""
        return ["", *self.na, *([] if name in self.as_text else self.get_default_missing_tokens(name))]
