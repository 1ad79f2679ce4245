"""Checks of single arguments."""

import math
import os
import re
from typing import Any

from amr._base.errors import brief

StrPath = str | os.PathLike[str]


def check_type(name: str, value: Any, kind: Any, wanted: str) -> Any:
    if not isinstance(value, kind):
        raise TypeError(f"{name} must be {wanted}, not {brief(value)}")
    return value


def check_count(name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, int):
        raise TypeError(f"{name} must be an integer, not {brief(value)}")
    if value < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    return value


def check_positive(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise TypeError(f"{name} must be a number, not {brief(value)}")
    if not 0 < value < math.inf:
        raise ValueError(f"{name} must be above 0 and finite, not {value}")
    return value


def parse_size(name: str, size: Any) -> int:
    """Bytes, from a number or from text such as "512MB" (powers of 1000) or "1.5 GiB" (of 1024)."""
    if not isinstance(size, str):
        return check_count(name, size)
    match = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*(?:([kmgt])(i?))?b?\s*", size, re.IGNORECASE)
    if not match:
        raise ValueError(f'{name} must be a number of bytes or a size like "512MB", not {size!r}')
    number, unit, binary = match.groups()
    scale = (1024 if binary else 1000) ** " kmgt".index((unit or " ").lower())
    return check_count(name, int(float(number) * scale))
