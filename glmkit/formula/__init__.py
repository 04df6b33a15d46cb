"""R-style formulas: convert a formula and a table to the factors of a model matrix.

A formula is parsed, its terms are expanded, each variable is fitted to a row-wise expression, and the
contrasts determine the columns. The result is a `FormulaSpec`, which applies to any table. No text is ever
passed to ``eval``.
"""

from glmkit.formula.coding import FactorInfo as FactorInfo
from glmkit.formula.coding import Term as Term
from glmkit.formula.frame import ModelFrame as ModelFrame
from glmkit.formula.frame import read_formula as read_formula
from glmkit.formula.grouping import Grouping as Grouping
from glmkit.formula.names import normalize_term as normalize_term
from glmkit.formula.required_columns import find_required_columns as find_required_columns
from glmkit.formula.spec import EvaluatedRows as EvaluatedRows
from glmkit.formula.spec import FormulaSpec as FormulaSpec
from glmkit.formula.update import update_formula as update_formula
