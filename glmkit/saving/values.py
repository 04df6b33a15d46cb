"""Conversion to strict JSON values, and validated decoding of them."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from glmkit._typing import Floats

type Json = Any  # a parsed JSON value that has not been validated

_REQUIRED = object()
_NON_FINITE_VALUES = {"inf": math.inf, "-inf": -math.inf, None: math.nan}


@dataclass(frozen=True)
class Field:
    """An attribute that is saved under ``key``. A ``default`` makes the key optional when loading."""

    key: str  # part of the file format: never renamed without a migration
    attribute: str
    decode: Callable[[Json], object]
    default: object = _REQUIRED


def encode_fields(source: object, fields: Iterable[Field]) -> dict[str, Json]:
    """Read each field's attribute from ``source``, by key."""
    return {field.key: getattr(source, field.attribute) for field in fields}


def decode_fields(section: Json, fields: Iterable[Field]) -> dict[str, Any]:
    """Decode each field of ``section``, by attribute name."""
    return {
        field.attribute: field.decode(section[field.key])
        if field.default is _REQUIRED or field.key in section
        else field.default
        for field in fields
    }


def to_strict_json(value: object) -> Json:
    """Convert ``value`` to strict JSON types: infinities become "inf" and "-inf", and NaN becomes null."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist() if np.isfinite(np.asarray(value)).all() else to_strict_json(value.tolist())
    if isinstance(value, dict):
        return {key: to_strict_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(to_strict_json, value))
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value


def check_type(value: Json, *types: type) -> Json:
    if type(value) not in types:
        raise TypeError(f"expected {types[0].__name__}, found {type(value).__name__}")
    return value


def decode_string(value: Json) -> str:
    return check_type(value, str)


def decode_boolean(value: Json) -> bool:
    return check_type(value, bool)


def decode_tuple[Item](values: Json, *types: type[Item]) -> tuple[Item, ...]:
    return tuple(check_type(value, *types) for value in check_type(values, list))


def decode_count(value: Json, minimum: int = 0) -> int:
    if not minimum <= check_type(value, int) < 2**63:
        raise ValueError(f"{value} is not a valid count")
    return value


def decode_number(value: Json) -> float:
    if type(value) is int:
        return value if abs(value) < 2**53 else float(value)
    return _NON_FINITE_VALUES[value] if value in ("inf", "-inf", None) else check_type(value, float)


def decode_vector(values: Json, size: int | None = None) -> Floats:
    if len(check_type(values, list)) != size and size is not None:
        raise ValueError(f"expected {size} numbers, found {len(values)}")
    return np.fromiter(map(decode_number, values), float, len(values))


def decode_matrix(rows: Json, row_count: int, column_count: int) -> Floats:
    if len(check_type(rows, list)) != row_count:
        raise ValueError(f"expected {row_count} rows, found {len(rows)}")
    return np.array([decode_vector(row, column_count) for row in rows]).reshape(row_count, column_count)


def check_finite(values: Floats) -> Floats:
    if not np.isfinite(values).all():
        raise ValueError("expected finite numbers, found NaN or infinity")
    return values
