"""The errors and warnings that glmkit raises."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_PACKAGE_PREFIX = os.path.dirname(__file__) + os.sep

# C0 and C1 controls, line and paragraph separators, and bidirectional overrides and isolates.
_CONTROL_CODES = (*range(0x20), *range(0x7F, 0xA0), *range(0x2028, 0x202F), *range(0x2066, 0x206A))
_ESCAPES = {code: repr(chr(code))[1:-1] for code in _CONTROL_CODES}
_MULTILINE_ESCAPES = _ESCAPES | {ord("\n"): "\n"}


def escape_control_characters(text: str, *, keep_newlines: bool = False) -> str:
    r"""Replace control characters with Python escape sequences, such as ``\x1b``. Idempotent.

    Parameters
    ----------
    text : str
    keep_newlines : bool
        Leave line feeds unescaped, for text that has several lines.

    Returns
    -------
    str
    """
    return text.translate(_MULTILINE_ESCAPES if keep_newlines else _ESCAPES)


class _EscapedException(Exception):
    """Escapes its message, which can contain labels from the user's data."""

    def __init__(self, *args: object) -> None:
        super().__init__(
            *(
                escape_control_characters(arg, keep_newlines=True) if isinstance(arg, str) else arg
                for arg in args
            )
        )


class GlmkitError(_EscapedException, ValueError):
    """Input that glmkit cannot use. The message names the cause and the remedy."""


class GlmkitWarning(_EscapedException, UserWarning):
    """A condition that affects the interpretation of a result."""


class SeparationWarning(GlmkitWarning):
    """The maximum-likelihood estimate does not exist: some coefficients are infinite."""


class AliasWarning(GlmkitWarning):
    """Some columns are redundant, so their coefficients are NaN."""


class VarianceWarning(GlmkitWarning):
    """The response cannot have the family's variance, which matters only to model-based standard errors."""


class ConvergenceWarning(GlmkitWarning):
    """A solver stopped before it converged."""


_collected_warnings: ContextVar[list[GlmkitWarning] | None] = ContextVar("collected_warnings", default=None)


@contextmanager
def collect_warnings() -> Iterator[list[GlmkitWarning]]:
    """Append the warnings of `warn` to a list in place of issuing them. Other threads are unaffected."""
    collected: list[GlmkitWarning] = []
    with _collected_warnings.set(collected):
        yield collected


def warn(message: str, category: type[GlmkitWarning] = GlmkitWarning) -> None:
    """Issue a warning, attributed to the first stack frame outside glmkit."""
    if (collected := _collected_warnings.get()) is not None:
        collected.append(category(message))
    else:
        warnings.warn(message, category, skip_file_prefixes=(_PACKAGE_PREFIX,))
