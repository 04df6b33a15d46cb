"""The results of a scan: one record for each problem, the table of all records, and the summary warning."""

from collections import Counter
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import special

from glmkit._typing import Floats
from glmkit.errors import ConvergenceWarning, GlmkitWarning, SeparationWarning, warn

type Records = NDArray[np.void]

OK, SEPARATED, CONSTANT, ALIASED = "ok", "separated", "constant", "aliased"
UNDETERMINED, NOT_CONVERGED, BOUNDARY, INVALID = "undetermined", "not converged", "boundary", "invalid"

_ESTIMATES = ("estimate", "std_error", "conf_low", "conf_high", "statistic")
_COUNTS = ("n", "n_exposed", "exposed_cases", "exposed_controls")
_LABELS = ("status", "method", "note")
_RECORD = np.dtype(
    [*((name, float) for name in (*_ESTIMATES, "df", *_COUNTS)), *((name, object) for name in _LABELS)]
)
_MIN_DIRECT_P_VALUE = 1e-290


def create_records(count: int) -> Records:
    """Return records with no results. An empty status marks a problem that is still to be fitted."""
    records = np.zeros(count, _RECORD)
    records[list(_ESTIMATES)], records["df"], records[list(_LABELS)] = np.nan, np.inf, ""
    return records


def build_table(records: Records, names: pd.Index[Any], has_cases: bool) -> pd.DataFrame:
    p_values, neg_log10_p = compute_p_values(records["statistic"], records["df"])
    columns: dict[str, Any] = {name: records[name] for name in _ESTIMATES}
    columns |= {"p_value": p_values, "neg_log10_p": neg_log10_p, "q_value": compute_q_values(p_values)}
    columns |= {name: np.rint(records[name]).astype(np.int64) for name in _COUNTS[: 4 if has_cases else 2]}
    return pd.DataFrame(columns | {name: records[name] for name in _LABELS}, names)


def compute_p_values(statistics: Floats, df: Floats) -> tuple[Floats, Floats]:
    """Compute the two-sided p-values of z or t statistics, and their -log10, which does not underflow."""
    size, is_normal = np.abs(statistics), np.isinf(df)
    with np.errstate(all="ignore"):
        p_values = 2 * np.where(is_normal, special.ndtr(-size), special.stdtr(df, -size))
        # The incomplete beta function's series in df/t² (DLMF 8.17.8 and 15.8.1), used only for t² > 1300.
        half_df, ratio = df / 2, df / size / size
        series = 1.0 + sum(np.cumprod([-(k + 0.5) / (half_df + 1 + k) * ratio for k in range(6)], axis=0))
        log_t_tail = -half_df * np.logaddexp(0, 2 * np.log(size) - np.log(df)) + np.log1p(ratio) / 2
        log_t_tail += np.log(series / half_df) - special.betaln(half_df, 0.5)
        log_tail = np.where(is_normal, np.log(2) + special.log_ndtr(-size), log_t_tail)
        log_p = np.where(p_values > _MIN_DIRECT_P_VALUE, np.log(p_values), log_tail)
    return p_values, np.abs(log_p) / np.log(10)


def compute_q_values(p_values: Floats) -> Floats:
    """Adjust the p-values that are not NaN as Benjamini and Hochberg (1995) do."""
    count = np.count_nonzero(~np.isnan(p_values))
    descending, q_values = np.argsort(p_values)[:count][::-1], np.full(len(p_values), np.nan)
    q_values[descending] = np.minimum.accumulate(p_values[descending] * count / np.arange(count, 0, -1))
    return q_values


def warn_of_problems(table: pd.DataFrame, option: str) -> None:
    """Issue one warning for all rows that have a status other than ``"ok"``, or a note."""
    is_ok = table["status"] == OK
    counts = Counter(table["status"][~is_ok])
    parts = [f"{count:,} {status}" for status, count in counts.most_common()]
    if len(notes := table["note"][is_ok & (table["note"] != "")]):
        parts.append(f"{len(notes):,} with a note")
    if not parts:
        return
    message = f"Of {len(table):,} {option}: {', '.join(parts)}. See the columns 'status' and 'note'."
    if SEPARATED in counts:
        message += " For finite estimates, use penalty='firth'."
    if len(notes):
        message += f" The first note: {notes.iloc[0]}"
    category = SeparationWarning if SEPARATED in counts else GlmkitWarning
    warn(message, ConvergenceWarning if NOT_CONVERGED in counts else category)
