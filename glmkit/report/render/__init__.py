"""Formatted tables and their renderers. This package does not depend on fits."""

from glmkit.report.render.layout import Align, Row, Span, Style
from glmkit.report.render.table import Table

__all__ = ["Align", "Row", "Span", "Style", "Table"]
