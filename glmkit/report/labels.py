"""Display labels for variables and levels, validated against the fits or data that they describe."""

import re
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

from glmkit.effects.contrasts import Comparison
from glmkit.effects.offsets import Offsets
from glmkit.effects.settings import format_value, validate_mapping
from glmkit.effects.variables import Predictors
from glmkit.errors import GlmkitError
from glmkit.formula import normalize_term
from glmkit.formula.categories import format_levels
from glmkit.formula.expression import list_variables
from glmkit.model.base_fit import BaseFit
from glmkit.tables import Labels, Table
from glmkit.tables.table import format_suggestion

type LevelLabels = Mapping[str, Mapping[Any, str]]  # by variable, then by level of any type

# Quoted text, or an identifier that is neither a function name nor a keyword argument.
_IDENTIFIER = re.compile(r"""`[^`]*`|"[^"]*"|'[^']*'|\b[^\W\d][\w.]*(?![\w.(]|\s*=[^=])""")
_NUMBER = re.compile(r"-?[\d.]+(e[-+]\d+)?")


class Labeler:
    """Resolves display labels. A key of `labels` or `levels` that none of `sources` has is an error."""

    def __init__(
        self,
        sources: Iterable[BaseFit | Table],
        labels: Mapping[str, str] | None,
        levels: LevelLabels | None = None,
        extra_columns: Mapping[str, Iterable[Hashable]] | None = None,
    ) -> None:
        self._known_levels: dict[str, list[str]] = {}  # empty for a numeric variable
        self._aliases: dict[str, str] = {}  # such as "factor(race)" to "race"
        self._variable_labels: dict[str, str] = {}
        self._level_labels: dict[str, dict[str, str]] = {}
        for source in sources:
            if isinstance(source, Table):
                self._register_table(source)
            else:
                self._register_fit(source)
        for name, values in (extra_columns or {}).items():  # displayed, but not part of any source
            self._known_levels.setdefault(name, []).extend(map(format_value, values))
        for key, label in validate_mapping(labels, "labels", "{'age': 'Age'}").items():
            name = self._resolve_name(key, "labels")
            self._variable_labels |= dict.fromkeys([name, self._aliases.get(name, name)], str(label))
        example = "{'smoke': {0: 'No', 1: 'Yes'}}"
        for key, mapping in validate_mapping(levels, "levels", example).items():
            name = self._resolve_name(key, "levels")
            level_labels = {
                self._resolve_level(name, level): str(label)
                for level, label in validate_mapping(mapping, "levels", example).items()
            }
            for alias in (name, self._aliases.get(name, name)):
                self._level_labels.setdefault(alias, {}).update(level_labels)

    def get_variable_label(self, name: str) -> str:
        """Return a variable's label. In a term such as ``log2(income)``, substitute the columns' labels."""
        labels = self._variable_labels
        if name in labels or "(" not in name:
            return labels.get(name, name)
        return _IDENTIFIER.sub(lambda match: labels.get(match[0].strip("`"), match[0]), name)

    def get_level_label(self, name: str, level: Hashable) -> str:
        return self._level_labels.get(name, {}).get(format_value(level), format_value(level))

    def format_comparison(self, comparison: Comparison, *, with_reference: bool = False) -> str:
        """Return the row label of `comparison`, followed by its stratum, as in "Yes (Race = Black)"."""
        label = comparison.label
        if comparison.kind == "level":
            levels = [comparison.new, comparison.old] if with_reference else [comparison.new]
            label = " vs ".join(self.get_level_label(comparison.variable.name, level) for level in levels)
        return f"{label} ({self.format_setting(comparison.at)})" if comparison.at else label

    def format_setting(self, setting: Mapping[str, Hashable]) -> str:
        return "; ".join(
            f"{self.get_variable_label(name)} = {self.get_level_label(name, value)}"
            for name, value in setting.items()
        )

    def _register_fit(self, fit: BaseFit) -> None:
        metadata, predictors = fit.model.metadata, Predictors(fit.model.metadata)
        entries: list[tuple[str, tuple[Hashable, ...] | None]] = [(metadata.response_name, metadata.levels)]
        entries += [(name, factor.levels) for name, factor in predictors.factors.items()]
        entries += [(name, None) for name in sorted(Offsets(predictors).columns)]
        if metadata.spec:
            self._variable_labels = metadata.spec.variable_labels | self._variable_labels
            entries += metadata.spec.variables.items()
            entries += [(name, None) for name in list_variables(metadata.spec.response)]
        for variable in predictors.variables.values():
            entries.append((variable.name, variable.levels))
            if variable.is_factor:
                self._aliases[variable.factors[0]] = variable.name
        for name, levels in entries:
            self._known_levels.setdefault(name, []).extend(map(format_value, levels or ()))

    def _register_table(self, table: Table) -> None:
        for name, column in table.columns.items():
            self._known_levels[name] = (
                list(map(format_value, column.levels)) if isinstance(column, Labels) else []
            )
        for name, metadata in table.metadata.items():
            self._variable_labels[name] = metadata.variable_label or name
            self._level_labels[name] = {
                format_value(code): label for code, label in (metadata.value_labels or {}).items()
            }

    def _resolve_name(self, key: str, option: str) -> str:
        for name in (key, normalize_term(str(key))):  # a column's exact name takes precedence
            if name in self._known_levels:
                return name
        names = list(self._known_levels)
        hint = format_suggestion(str(key), names) or f" The variables are {format_levels(names)}."
        raise GlmkitError(f"There is no variable {key!r}, which is a key of {option}=.{hint}")

    def _resolve_level(self, name: str, level: Hashable) -> str:
        known_levels, text = list(dict.fromkeys(self._known_levels[name])), format_value(level)
        if text in known_levels or (not known_levels and _NUMBER.fullmatch(text)):
            return text
        hint = f" Its levels are {format_levels(known_levels)}." if known_levels else " It is numeric."
        raise GlmkitError(
            f"{name} has no level {level!r}, which is a key of "
            f"levels=.{format_suggestion(text, known_levels) or hint}"
        )
