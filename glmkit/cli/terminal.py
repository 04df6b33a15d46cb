"""Terminal output: results on standard output, and diagnostics on standard error."""

import codecs
import re
import sys

from glmkit.cli.translation import translate_keywords
from glmkit.errors import GlmkitError, escape_control_characters

_ASCII_FALLBACKS = {
    "─": "-",
    "╌": "-",
    "–": "-",
    "—": "-",
    "−": "-",
    "×": "x",
    "∞": "inf",
    "²": "2",
    "’": "'",
}
_PRINTABLE_ASCII = b"\t\n" + bytes(range(0x20, 0x7F))
_TERMINAL_CONTROL = re.compile(rb"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]|\r(?!\n)|\xc2[\x80-\x9f]")


def print_diagnostic(kind: str, message: str) -> None:
    """Print `message` as one line on standard error."""
    print(f"glmkit: {kind}: {escape_control_characters(translate_keywords(message))}", file=sys.stderr)


def print_text(text: str) -> None:
    """Print `text` in the terminal's encoding, with control characters escaped."""
    text = escape_control_characters(text, keep_newlines=True)
    write_stdout(f"{text}\n".encode(sys.stdout.encoding or "utf-8", "glmkit.ascii_fallback"))


def escape_terminal_controls(data: bytes) -> bytes:
    """Escape the control characters of UTF-8 `data`, except tabs and line terminators."""
    if data.isascii() and not data.translate(None, _PRINTABLE_ASCII):  # Much faster than the pattern.
        return data
    return _TERMINAL_CONTROL.sub(lambda match: escape_control_characters(match[0].decode()).encode(), data)


def write_stdout(data: bytes) -> None:
    """Write `data` to standard output unchanged."""
    try:
        sys.stdout.flush()
        remaining = memoryview(data)
        while remaining:  # An unbuffered stream may accept only a prefix.
            remaining = remaining[sys.stdout.buffer.write(remaining) :]
        sys.stdout.buffer.flush()
    except BrokenPipeError:
        raise
    except OSError as error:
        raise GlmkitError(f"Cannot write the output: {error.strerror}.") from error


def _encode_ascii_fallback(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    character = error.object[error.start]
    return _ASCII_FALLBACKS.get(character, ascii(character)[1:-1]), error.start + 1


codecs.register_error("glmkit.ascii_fallback", _encode_ascii_fallback)
