"""Read the tables of any supported library into numeric and categorical columns."""

from glmkit.tables.columns import Column as Column
from glmkit.tables.columns import Labels as Labels
from glmkit.tables.columns import as_labels as as_labels
from glmkit.tables.columns import find_missing_mask as find_missing_mask
from glmkit.tables.columns import take as take
from glmkit.tables.convert import as_column as as_column
from glmkit.tables.options import read_row_option as read_row_option
from glmkit.tables.table import Source as Source
from glmkit.tables.table import Table as Table
from glmkit.tables.table import open_table as open_table
