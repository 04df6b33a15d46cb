"""A fit's offset as a function of data columns, so that setting one of them changes it."""

from collections.abc import Mapping

import numpy as np

from glmkit._typing import Floats
from glmkit.design.dataset import Chunk
from glmkit.effects.settings import Setting, Value, Variable, format_setting, validate_mapping
from glmkit.effects.variables import Predictors
from glmkit.errors import GlmkitError
from glmkit.formula import expression
from glmkit.formula.rows import as_numbers
from glmkit.tables import Column


class Offsets:
    """The ``offset()`` terms, and the ``offset`` option if it names a column."""

    def __init__(self, predictors: Predictors) -> None:
        self.predictors, metadata = predictors, predictors.metadata
        self.terms = dict(metadata.spec.offsets) if metadata.spec else {}
        if isinstance(metadata.offset, str):
            self.terms[metadata.offset] = expression.Variable(metadata.offset)
        self.columns = {name for term in self.terms.values() for name in expression.list_variables(term)}

    def validate_setting(self, at: Setting | None) -> dict[str, Value]:
        """Validate the option ``at``, which may name columns that only the offset reads."""
        at = validate_mapping(at, "at", "{'age': 30}")
        offset_only = [name for name in at if name in self.columns and name not in self.predictors]
        setting = self.predictors.validate_setting({name: at[name] for name in at if name not in offset_only})
        return setting | {name: Variable(name, (), False).validate_value(at[name]) for name in offset_only}

    def restrict_setting(self, setting: Setting) -> dict[str, Value]:
        """Return the values that ``setting`` gives the offset's columns. An interval gives none."""
        values = {k: self.predictors.get_column_value(k, v) for k, v in setting.items() if k in self.columns}
        return {name: value for name, value in values.items() if value is not None}

    def needs_table(self, setting: Setting) -> bool:
        """Return whether ``setting`` changes the offset and leaves it varying between rows."""
        return bool(setting) and (len(setting) < len(self.columns) or self.predictors.metadata.offset is True)

    def compute_offset(self, chunk: Chunk, table: Mapping[str, Column], setting: Setting) -> Floats:
        """Compute the offset of ``chunk`` with ``setting`` applied."""
        offset = self._sum_terms(self.predictors.assign_columns(table, setting, len(chunk.y)))
        if not np.isfinite(offset).all():
            raise GlmkitError(f"The offset is not finite at {format_setting(setting)}. Choose another value.")
        if self.predictors.metadata.offset is True:  # the option was an array, which no setting changes
            assert chunk.offset is not None
            return offset + (chunk.offset - self._sum_terms(table))
        return offset

    def _sum_terms(self, table: Mapping[str, Column]) -> Floats:
        terms = [as_numbers(name, expression.evaluate(term, table)) for name, term in self.terms.items()]
        return np.asarray(np.sum(terms, axis=0))
