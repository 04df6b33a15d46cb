"""The display order of levels. It has no effect on a model's coding or reference level."""

import math
import re
from collections.abc import Iterable

_NUMBERED_LABEL = re.compile(
    r"""
    (?P<prefix>.*?) \s*
    (?: (?P<below> <=? | ≤ | \b(?:under|below|less\ than|fewer\ than|up\ to) )
      | (?P<above> > | \b(?:over|above|more\ than) )
      | >= | ≥ )? \s*
    (?: [\[(] \s* (?P<endpoint> [-−]? (?:inf|\d*\.?\d+(?:e[-+]?\d+)?) )  # in an interval, a comma separates
      | [$€£]? (?P<number> (?:(?<!\w)[-−])? (?:\d{1,3}(?:,\d{3})+(?!\d) | \d*\.?\d+) ) )
    """,
    re.IGNORECASE | re.VERBOSE,
)
_MAX_PARSED_LENGTH = 100


def sort_levels[Level](levels: Iterable[Level]) -> list[Level]:
    """Reorder alphabetically sorted strings by the numbers in them: "0-39", "40-79", "120+".

    Any other order was chosen by the user, and is preserved. The first level is exempt from that check,
    because ``relevel`` moves the reference level to the front.
    """
    result = list(levels)
    texts = [str(level) for level in result if isinstance(level, str)]
    checked_texts = texts[1:] if len(texts) > 2 else texts
    if len(texts) < len(result) or checked_texts != sorted(checked_texts):
        return result
    keys = {text: _compute_sort_key(text) for text in texts}
    if [keys[text] for text in sorted(texts)] == sorted(keys.values()):
        return result  # alphabetical order is already numeric order
    return sorted(result, key=lambda level: keys[str(level)])


def _compute_sort_key(label: str) -> tuple[str, float, int]:
    """Return the text before the first number, the number, and -1 or 1 for an open-ended band."""
    if (match := _NUMBERED_LABEL.match(label[:_MAX_PARSED_LENGTH])) is None:
        return label, -math.inf, 0
    number = (match["endpoint"] or match["number"]).replace(",", "").replace("−", "-")
    return match["prefix"], float(number), bool(match["above"]) - bool(match["below"])
