"""The columns that a fit's per-row options named, which scoring reads from new rows too."""

from glmkit.model.base_fit import BaseFit
from glmkit.tables.row_options import flatten_row_options


def get_option_columns(fit: BaseFit) -> dict[str, list[str]]:
    """Return the column names of each per-row option that was passed; none if it was passed as values."""

    def list_columns() -> dict[str, list[str]]:
        call, columns = getattr((fit.imputations or [fit])[0], "call", None), {}
        for option, value in (call.options.per_row if call else {}).items():
            values = flatten_row_options({option: value}).values()
            names = [name for name in values if isinstance(name, str)]
            # A subset's condition is not a column name, and can hold values from the data.
            columns[option] = names if len(names) == len(values) and option != "subset" else []
        return columns

    return fit.results.get_or_compute("row_options", list_columns)
