"""Number formatting for the summary, tables and plots."""

import math
from numbers import Integral

from glmkit.errors import GlmkitError

UNDETERMINED = "NaN"
_MAX_DIGITS = 15


def format_number(value: float, digits: int | None = None) -> str:
    """Format with `digits` decimals; by default, four significant digits or all integer digits up to 1e6."""
    if not math.isfinite(value):
        return UNDETERMINED if math.isnan(value) else "∞" if value > 0 else "-∞"
    if digits is not None and abs(value) < 1e15:
        return f"{value:z.{digits}f}"
    if value == 0:
        return "0"
    exponent = int(f"{value:.3e}".partition("e")[2])  # after rounding, so that 9.9996 counts as 10
    return f"{value:.{max(3 - exponent, 0)}f}" if -4 < exponent < 6 else _format_scientific(value, 4)


def format_ratio(value: float, digits: int | None = None) -> str:
    """Format with `digits` decimals; by default, about three digits. Only an exact zero is written as 0."""
    if not math.isfinite(value) or value == 0:
        return format_number(value)
    if digits is not None and round(value, digits) != 0 and value < 99_999.5:
        return f"{value:.{digits}f}"
    if not 1e-3 <= value < 99_999.5:
        return _format_scientific(value, 2)
    if value < 0.0995:
        return f"{value:#.2g}"
    return f"{value:.{2 if value < 9.995 else 1 if value < 99.95 else 0}f}"


def format_p_value(p_value: float, digits: int = 3) -> str:
    """Format with `digits` decimals, or as a bound such as "<0.001"."""
    if math.isnan(p_value):
        return UNDETERMINED
    resolution = 1 / 10**digits
    prefix = "<" if p_value < resolution else ">" if p_value > 1 - resolution else ""
    return f"{prefix}{min(max(p_value, resolution), 1 - resolution):.{digits}f}"


def format_interval(lower: float, upper: float, *, ratios: bool = True, digits: int | None = None) -> str:
    """Format an interval of ratios as "0.98–1.52", and any other as "-0.2000 to 1.500"."""
    if math.isnan(lower) and math.isnan(upper):
        return UNDETERMINED
    if ratios and not lower < 0:
        return f"{format_ratio(lower, digits)}–{format_ratio(upper, digits)}"
    return f"{format_number(lower, digits)} to {format_number(upper, digits)}"


def format_estimate(
    value: float, lower: float, upper: float, *, ratios: bool = True, digits: int | None = None
) -> str:
    """Format an estimate and its interval, if any. By default, a narrow interval gets extra decimals."""
    if digits is None and ratios and 0.1 <= lower < upper < 10 and 1e-8 < upper - lower < 0.05:
        digits = max(-math.floor(math.log10((upper - lower) / 5)), 3)
    text = format_ratio(value, digits) if ratios else format_number(value, digits)
    if math.isnan(lower) and math.isnan(upper):
        return text
    return f"{text} ({format_interval(lower, upper, ratios=ratios, digits=digits)})"


def format_count(count: float) -> str:
    """Format a row or event count, which weights can make fractional."""
    return f"{count:,.0f}" if abs(count - round(count, 0)) < 1e-6 else f"{count:,.1f}"


def format_percentage(count: float, total: float, digits: int = 1) -> str:
    """Format `count` as a percentage of `total`, without the sign. An empty `total` gives a dash."""
    return f"{100 * count / total:.{digits}f}" if total else "—"


def check_digits(digits: object, name: str, minimum: int = 0) -> None:
    """Raise unless `digits`, the value of the option `name`, is a valid number of decimals."""
    if (
        isinstance(digits, bool)
        or not isinstance(digits, Integral)
        or not minimum <= int(digits) <= _MAX_DIGITS
    ):
        raise GlmkitError(f"{name} must be an integer from {minimum} to {_MAX_DIGITS}, not {digits!r}.")


def _format_scientific(value: float, significant_digits: int) -> str:
    mantissa, _, exponent = f"{value:.{significant_digits - 1}e}".partition("e")
    return f"{mantissa}e{int(exponent)}"
