"""Numbers in records: text that spells one, and values that are not one."""

import re
from typing import Any

from amr._model.errors import BadRecord, brief

SPACE = " \t\r\n"

_NUMBER = re.compile(
    r"[+-]?+(?:(\d++)|(?:\d++\.?+\d*+|\.\d++)(?:e[+-]?+\d++)?+|nan|inf|infinity)", re.I | re.A
)
# A number but for its marks: 1,5 or 1,234.5 or 1.234,5
_MARKED = re.compile(
    r"[+-]?+(?:\d*+[.,]\d++(?:e[+-]?+\d++)?+|\d{1,3}+(?:[., ]\d{3})+(?:[.,]\d++)?)", re.I | re.A
)
_SWAP_MARKS = str.maketrans(",.", ".,")


def parse_number(text: str, decimal: str = ".") -> int | float | None:
    """The number that the text spells, if it does: an int for digits alone, or else a float."""
    text = text.strip(SPACE)
    if decimal != ".":
        text = text.translate(_SWAP_MARKS)
    if (match := _NUMBER.fullmatch(text)) is None:
        return None
    try:
        return int(text) if match[1] else float(text)
    except ValueError:  # more digits than Python converts
        return None


def read_number(text: str, field: object, decimal: str = ".", or_text: bool = False) -> Any:
    """A field's text as a number. With `or_text`, text that is nothing like one stays as it is."""
    if (number := parse_number(text, decimal)) is not None:
        return number
    other = "," if decimal == "." else "."
    if other in text and _MARKED.fullmatch(text.strip(SPACE)):
        if decimal == ".":
            fix = 'for a decimal comma pass decimal="," to amr.csv, and '
        else:
            fix = 'with decimal="," a point is no decimal mark, and '
        raise not_a_number(text, field, f"; {fix}take out any separators of thousands")
    if or_text:
        return text
    raise not_a_number(text, field)


def not_a_number(value: object, field: object, fix: str = "") -> BadRecord:
    return BadRecord(f"the field {field!r} holds {brief(value)}, which is not a number{fix}")


def is_nan(value: Any) -> bool:
    """Whether it has no place in an order: any type's NaN, or a sequence that starts with one."""
    if isinstance(value, tuple | list):
        return bool(value) and is_nan(value[0])
    try:
        return bool(value != value)
    except (TypeError, ValueError):  # an array, which comparing will refuse in its own words
        return False
