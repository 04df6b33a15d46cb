"""Table readers and atomic file output."""

from glmkit.files.atomic import write_atomically

# The readers import pandas, which a caller of `write_atomically` does not need.
lazy from glmkit.files.read import read_rows, read_table

__all__ = ["read_rows", "read_table", "write_atomically"]
