"""Formatting options shared by publication tables and the forest plot."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from glmkit.errors import GlmkitError
from glmkit.report.format import check_digits

type Footnotes = bool | str | Sequence[str]


@dataclass(frozen=True)
class DisplayOptions:
    """The validated options of `Fit.table` that change its text but not its numbers."""

    digits: int | None = None
    p_digits: int = 3
    percentages: bool | None = None
    single_row: bool | str | Iterable[str] = False
    ratio_name: str | None = None

    def __post_init__(self) -> None:
        if self.digits is not None:
            check_digits(self.digits, "digits")
        check_digits(self.p_digits, "p_digits", minimum=1)
        if self.ratio_name is not None and not (isinstance(self.ratio_name, str) and self.ratio_name):
            raise GlmkitError(
                f"ratio_name must be a non-empty string such as 'aOR', not {self.ratio_name!r}."
            )


def select_footnotes(default_notes: Iterable[str], footnotes: Footnotes) -> list[str]:
    """Apply the `footnotes` option: True keeps `default_notes`, False drops them, and text is appended."""
    if isinstance(footnotes, bool):
        return [note for note in default_notes if note and footnotes]
    extra_notes = [footnotes] if isinstance(footnotes, str) else footnotes
    if not isinstance(extra_notes, Sequence) or not all(isinstance(note, str) for note in extra_notes):
        raise GlmkitError(f"footnotes must be True, False, a string or a list of strings, not {footnotes!r}.")
    return [note for note in (*default_notes, *extra_notes) if note]
