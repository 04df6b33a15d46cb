"""Translation of the Python names in a message to command-line options."""

import re
import shlex

from glmkit.cli.analysis_arguments import KEYWORD_OPTIONS
from glmkit.results import Fit

_SAME_NAMED_KEYWORDS = (
    *("family", "link", "event", "reference", "weights", "freq_weights", "offset", "cov", "cluster"),
    *("missing", "subset", "psu", "single_psu", "correlation", "time", "exposures", "outcomes"),
    *("scale", "interval", "random_effects", "include_groups", "include_separation_faces"),
)
_KEYWORD_FLAGS = {
    **{keyword: flag for keyword, (flag, _) in KEYWORD_OPTIONS.items()},
    **{keyword: f"--{keyword.replace('_', '-')}" for keyword in _SAME_NAMED_KEYWORDS},
    "method": "--intervals",
}
_FUNCTION_FLAGS = {
    **dict.fromkeys(("table", "odds_ratios", "plot_forest"), "--table"),
    "additive_interaction": "--reri",
    "evaluate": "--calibration",
    "plot_ratio": "--curve",
    "risk_table": "--risks",
    "sensitivity_table": "--sensitivity",
    "subgroups": "--subgroups",
    "tidy": "--format csv",
    "validate": "--validate",
}
# The expressions whose equivalent does not follow from a keyword's or a function's name.
_EXPRESSION_EQUIVALENTS = {
    "penalty='firth'": "--firth",
    "penalty='median'": "--median",
    **dict.fromkeys(("gk.LogF(m)", "penalty=gk.LogF(m)"), "--log-f M"),
    **dict.fromkeys(("gk.Ridge(alpha)", "penalty=gk.Ridge(alpha)", "penalty=Ridge(alpha)"), "--ridge ALPHA"),
    "penalty=": "a penalty",
    "survey=": "a survey design",
    "gk.Survey(weights=)": "--survey-weights",
    "gk.Survey(weights=, psu=)": "--survey-weights and --psu",
    "call gk.glm": "run glmkit fit",
    "odds_ratios() or table()": "--table",
    "fit.separation": "the separation warning",
    "summary(max_rows=None)": "--format json",
    "data.compute()": "one input file",
    "data[columns].compute()": "one input file",
    "Call .compute() on the Dask table": "Give one input file",
    "days with (dates - dates.min()).dt.days, or to text": "days since a fixed date, or give --as-text",
    "Pass new data, or": "Give",
    "a key of labels=": "named in --label",
    "a key of levels=": "named in --levels",
    "between=(from, to)": "--between NAME FROM TO",
    "include_groups=True (--include-groups)": "--include-groups",
}
_STRING = r"""(?:'[^']*'|"[^"]*")"""
_ARGUMENTS = r"\((?P<arguments>(?:[^()]|\([^()]*\))*+)\)"
# Strings and calls are matched whole, so that a label or a formula's term is never translated in part.
_EXPRESSION = re.compile(
    rf"""(?<![-\w./\\])(?:
        (?:{"|".join(re.escape(text) for text in _EXPRESSION_EQUIVALENTS if " " in text)})
        | {_STRING}
        | (?P<keyword>\w+)=(?P<value>{_STRING}|\{{[^{{}}]*\}}|(?:\w+\.)?\w+(?:\(\w*\))?)?
        | (?P<function>\w+(?:\[\w+\])?(?:\.\w+)*)(?:{_ARGUMENTS})?
    )""",
    re.VERBOSE,
)


def translate_keywords(message: str) -> str:
    """Replace the Python expressions in `message` with options, and mark those that have no option."""
    return _EXPRESSION.sub(_translate_expression, message)


def _translate_expression(match: re.Match[str]) -> str:
    text, keyword, function, arguments = match.group(0, "keyword", "function", "arguments")
    if equivalent := _EXPRESSION_EQUIVALENTS.get(text.replace('"', "'")):
        return equivalent
    if keyword in _KEYWORD_FLAGS:
        return _format_option(_KEYWORD_FLAGS[keyword], match["value"] or "")
    if function in _FUNCTION_FLAGS and arguments is not None:
        return f"{_FUNCTION_FLAGS[function]} {translate_keywords(arguments).replace(', -', ' -')}".strip()
    is_python_call = arguments is not None and function.startswith(("gk.", "pd."))
    return f"Python's {text}" if is_python_call or (arguments == "" and hasattr(Fit, function)) else text


def _format_option(flag: str, value: str) -> str:
    if value in ("", "True", "False"):
        return flag
    if entry := re.fullmatch(r"\{'(.+)': (.+)\}", value):
        name, operands = shlex.quote(entry[1]), re.findall(r"[\w.]+", entry[2].upper())
        return " ".join([flag, name, *operands]) if len(operands) > 1 else f"{flag} {name}={entry[2]}"
    return f"{flag} {shlex.quote(value[1:-1]) if value[0] in '\'"' else value}"
