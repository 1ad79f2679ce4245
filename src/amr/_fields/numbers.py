"""Numbers in records: text that spells one, values that are not one, and sums that lose nothing."""

import math
import re
from decimal import MAX_EMAX, MIN_EMIN, ROUND_HALF_EVEN, Context, Decimal, Inexact, InvalidOperation
from functools import cache
from typing import Any

from amr._base.errors import BadRecord, brief

SPACE = " \t\r\n"
MARKERS = frozenset(["", "NA", "N/A", "n/a", "#N/A", "NULL", "null", "\\N", "-"])  # of no value

_PLAIN = re.compile(
    r"[+-]?+(?:(?:\d++\.?+\d*+|\.\d++)(?:e[+-]?+\d++)?+|nan|inf|infinity)", re.I | re.A
)
# A number but for its marks: 1,5 or 1,234.5 or 1.234,5
_MARKED = re.compile(
    r"[+-]?+(?:\d*+[.,]\d++(?:e[+-]?+\d++)?+|\d{1,3}+(?:[., ]\d{3})+(?:[.,]\d++)?)", re.I | re.A
)
_MOST_DIGITS = 100_000  # in a sum, so that 1e999999999 + 1 is refused and does not fill the memory
_EXACT = Context(_MOST_DIGITS, Emin=MIN_EMIN, Emax=MAX_EMAX, traps=[Inexact, InvalidOperation])


class Written(Decimal):
    """Text with a fraction, or a sum of such. It is exact, and becomes a float only at the end."""

    __slots__ = ()


def unmarked(text: str, decimal: str = ".", thousands: str | None = None) -> str | None:
    """The number that the text spells, if it does, as Python writes it."""
    text = text.strip(SPACE)
    if (decimal == "." or "." not in text) and _PLAIN.fullmatch(bare := text.replace(decimal, ".")):
        return bare
    if _grouped(decimal, thousands).fullmatch(text):
        return "".join(filter(f"+-0123456789{decimal}".__contains__, text)).replace(decimal, ".")
    return None


@cache
def _grouped(decimal: str, thousands: str | None) -> re.Pattern[str]:
    """Without `thousands`, only what has one meaning: 1,234.5 and 1,234,567, but not 1,234."""
    point, mark = re.escape(decimal), re.escape(thousands or ("," if decimal == "." else "."))
    if thousands == " ":
        mark = "[ \xa0\u202f]"
    is_clear = "" if thousands else rf"(?=.*{point}|.*{mark}.*{mark})"
    groups = (
        rf"[1-9]\d{{0,2}}(?:{mark}\d{{3}})+|[1-9]\d?(?:{mark}\d\d)+{mark}\d{{3}}"  # or in lakhs
    )
    return re.compile(rf"{is_clear}[+-]?(?:{groups})(?:{point}\d*)?", re.A)


def parse_number(text: str, decimal: str = ".", thousands: str | None = None) -> int | float | None:
    """The number that the text spells, if it does: an int for digits alone, or else a float."""
    if (bare := unmarked(text, decimal, thousands)) is None:
        return None
    try:
        return int(bare) if bare.lstrip("+-").isdigit() else float(bare)
    except ValueError:  # more digits than Python converts
        return None


def as_written(bare: str) -> Written | float:
    """Text that is beyond the range of floats stays what a float makes of it."""
    if not math.isfinite(number := float(bare)) or len(bare) > _MOST_DIGITS // 4:
        return number
    return Written(bare if number else "0.0")


def read_number(
    text: str, field: object, marks: str = ".", exact: bool = False, or_text: bool = False
) -> Any:
    """A field's text as a number. With `or_text`, text that is nothing like one stays as it is.

    `marks` has the decimal mark, and then that of thousands if there is one.
    """
    decimal, thousands = marks[0], marks[1:] or None
    if (number := parse_number(text, decimal, thousands)) is not None:
        if exact and isinstance(number, float):
            return as_written(str(unmarked(text, decimal, thousands)))
        return number
    other = "," if decimal == "." else "."
    if other in text and _MARKED.fullmatch(text.strip(SPACE)):
        readings = [
            f'{option}="{other}" if it means {reading}'
            for option, tried in [("thousands", (decimal, other)), ("decimal", (other, None))]
            if (reading := unmarked(text, *tried))
        ]
        fix = f"give amr.csv {', or '.join(readings)}" if readings else "check decimal="
        raise not_a_number(text, field, f"; {fix}")
    if or_text:
        return text
    fix = "; give the source missing= if it means no value, or types= a function that reads it"
    raise not_a_number(text, field, fix)


def plus(a: Any, b: Any) -> Any:
    """`a + b`, where decimals keep all their digits, whatever the thread's decimal context."""
    if not (isinstance(a, Decimal) or isinstance(b, Decimal)):
        return a + b
    if not (isinstance(a, Decimal | int) and isinstance(b, Decimal | int)):
        return rounded(a) + rounded(b)
    try:
        total = _EXACT.add(a, b)
    except Inexact:
        raise ValueError(f"the sum has over {_MOST_DIGITS:,} digits; round the values") from None
    return (
        Written(total) if isinstance(a, Written | int) and isinstance(b, Written | int) else total
    )


def rounded(total: Any) -> Any:
    return float(total) + 0.0 if type(total) is Written else total


def divided(total: Any, count: int) -> Any:
    """A mean. That of Decimals has 28 digits, or ten more than a longer total."""
    if type(total) is Written:
        numerator, denominator = total.as_integer_ratio()
        return numerator / (denominator * count)
    if isinstance(total, Decimal):
        digits = max(28, len(total.as_tuple().digits) + 10)
        return Context(digits, ROUND_HALF_EVEN, MIN_EMIN, MAX_EMAX, traps=[]).divide(total, count)
    return total / count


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
