"""Telling a value's type without importing its module."""

import sys
from typing import Any


def is_a(value: Any, module: str, name: str) -> bool:
    """If nothing has imported the module, no value is of its class."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))
