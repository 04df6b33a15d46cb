"""Properties of a source column that its values alone do not show."""

from collections.abc import Hashable, Mapping
from typing import NamedTuple

from glmkit.tables.columns import Level

# The dtypes narrower than float64, as NumPy, pandas, Polars and Arrow print them, in lower case.
_NARROW_FLOATS = {"float32": "float32", "float": "float32", "float16": "float16", "halffloat": "float16"}


class ColumnMetadata(NamedTuple):
    """A source column's dtype properties, and its entries in ``DataFrame.attrs``."""

    is_ordered: bool = False
    precision: str | None = None  # the name of a float dtype narrower than float64
    variable_label: str | None = None
    value_codes: Mapping[Level, float] | None = None  # of a Categorical, by level
    value_labels: Mapping[float, str] | None = None  # of a numeric column, by code


def read_metadata(values: object, name: str, attrs: Mapping[Hashable, object]) -> ColumnMetadata:
    """Return the metadata of the column `name`, whose native array or Series is `values`."""
    dtype = getattr(values, "dtype", getattr(values, "type", None))
    dtype = getattr(dtype, "pyarrow_dtype", getattr(dtype, "subtype", dtype))
    dtype_name = type(dtype).__name__
    is_ordered = dtype_name == "Enum" or bool(getattr(dtype, "ordered", False))
    may_be_narrow = dtype_name not in ("Enum", "Categorical", "Float64DType")  # these are slow to format
    precision = _NARROW_FLOATS.get(str(dtype).lower()) if may_be_narrow else None
    label, codes, labels = (
        entries.get(name) if isinstance(entries := attrs.get(key), Mapping) else None
        for key in ("variable_labels", "value_codes", "value_labels")
    )
    return ColumnMetadata(is_ordered, precision, str(label) if label else None, codes, labels)
