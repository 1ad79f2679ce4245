"""How folds that compare order their values.

A field's text is a number, an ISO date or time, a marker such as `NA`, or plain text, and each
compares only with its own kind. Text whose order by characters would mislead, such as `$9.50` or
`5/1/2024`, is refused.

A marker is missing among numbers and times, but among text it is text: `NA` is Namibia. So it is
held as bytes until it has met another value, and a key that has only markers has no result.
"""

import re
from collections.abc import Callable
from datetime import datetime, timezone
from typing import Any

from amr._base.errors import BadRecord, brief
from amr._fields.numbers import MARKERS, SPACE, is_nan

Beats = Callable[[Any, Any], Any]

_MARKERS = frozenset(marker.encode() for marker in MARKERS if marker)
_LONGEST = 64  # characters of an amount or a date

_ISO = re.compile(
    r"(\d{4}-\d\d-\d\d(?:[T ](?:[01]\d|2[0-3]):\d\d(?::\d\d)?)?)(?:(?<=:\d\d:\d\d)[.,](\d{1,9}))?"
    r"(?:(?<=[:.,\d]\d) ?(?:(Z|UTC)|([+-]\d\d(?::?[0-5]\d)?)))?",
    re.A,
)
_CODES = "USD|EUR|GBP|JPY|CNY|INR|CHF|CAD|AUD|NZD|SEK|NOK|DKK|PLN|BRL|MXN|ZAR"
_SIGN = "(?:[A-Z]{0,2}[$]|[%‰¢-¥\u20a0-\u20c0])"
_DIGITS = r"[.,]?\d[\d.,'\s]*"
# These two are slow to compile and seldom needed, so `re` compiles them on first use.
_AMOUNT = (
    rf"[-+(]?(?:(?:{_SIGN}\s*|(?:{_CODES})\s+)[-+(]?{_DIGITS}[kKMB]?"
    rf"|{_DIGITS}(?:{_SIGN}|\s(?:{_CODES}|kr|zł)))\)?|\({_DIGITS}\)"
)
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
_NAME = (
    rf"(?:january|february|march|april|june|july|august|sept(?:ember)?|october|november|december"
    rf"|{_MONTH})\.?"
)
_DATE = (
    r"(?ai)(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6},? )?"
    r"(?:\d\d?([-/.])\d\d?\1(?:\d\d){1,2}|\d{4}([-/.])\d\d?\2\d\d?|\d\d?/\d{4}"
    rf"|\d\d?(?:st|nd|rd|th|\.)?[-/ ]?{_NAME}[-/ ]?(?:\d\d){{1,2}}"
    rf"|{_NAME} +\d\d?(?:st|nd|rd|th)?(?:,? \d{{4}})?|{_NAME} \d{{4}}|{_MONTH}[-/]\d+(?:[-/]\d+)?)"
    r"(?:(?:[T:]|,? +(?:at )?)\d\d?:\d\d.*)?|\d:\d\d(?::\d\d)?|\d\d?:\d\d(?::\d\d)? ?[ap]m"
)


class Incomparable(TypeError):
    """Its arguments are a message, the field if any, and the value that is out of place."""

    def __str__(self) -> str:
        return str(self.args[0])


def read_ordered(text: str, field: object) -> str | bytes:
    """What to compare for a field's text that is no number."""
    bare = text.strip(SPACE)
    if len(bare) > _LONGEST:
        return text
    if bare.isascii() and bare.encode() in _MARKERS:
        return bare.encode()
    if _moment(bare):
        return bare
    if re.fullmatch(_AMOUNT, bare):
        kind = "an amount"
    elif re.fullmatch(_DATE, bare):
        kind = "a date or time that is not valid ISO 8601"
    else:
        return text
    raise BadRecord(
        f"the field {field!r} holds {brief(text)}, {kind}, which would be compared as text; "
        f"give the source a function that reads it, with types={{{field!r}: function}}"
    )


def _moment(text: str) -> tuple[datetime, str] | None:
    """Its whole seconds, and the digits of the rest, which may be finer than a `datetime`."""
    if (match := _ISO.fullmatch(text)) is None:
        return None
    clock, fraction, utc, offset = match.groups("")
    if (utc or offset) and ":" not in clock:
        return None
    try:
        return datetime.fromisoformat(clock + (utc and "Z") + offset), fraction.rstrip("0")
    except ValueError:
        return None


def is_marker(value: Any) -> bool:
    return type(value) is bytes and value in _MARKERS


def by_instant(value: Any) -> Any:
    """Python compares one zone's times by the clock, even in the hour that repeats (PEP 495)."""
    if isinstance(value, datetime) and value.tzinfo is not None:
        offset = value.utcoffset()
        if offset is not None and offset != value.replace(fold=1 - value.fold).utcoffset():
            return value.replace(tzinfo=timezone(offset))
    return value


def rank_of(value: Any, field: object) -> Any:
    """What stands for a value in a comparison. Only a field's text is read as a time."""
    if field is not None and isinstance(value, str):
        return _moment(value) or value
    return by_instant(value)


def better(beats: Beats, field: object, best: Any, value: Any) -> tuple[bool, Any]:
    """Whether `value` replaces `best`, and the winner as it is to be held."""
    if field is not None and is_marker(best) != is_marker(value):
        other = value if is_marker(best) else best
        if not isinstance(rank_of(other, field), str):
            return is_marker(best), other
        best, value = (it.decode() if is_marker(it) else it for it in (best, value))
    if is_nan(value) or is_nan(best):
        wins = not is_nan(value)
    else:
        try:
            wins = bool(beats(rank_of(value, field), rank_of(best, field)))
        except TypeError as error:
            raise incomparable(error, field, best, value) from None
    return wins, value if wins else best


def incomparable(error: TypeError, field: object, earlier: Any, later: Any) -> Incomparable:
    if field is None:
        return Incomparable(f"{error}: {brief(later)} and {brief(earlier)}", None, None)
    odd = earlier if isinstance(rank_of(earlier, field), str) else later
    message = (
        f"the field {field!r} holds both {brief(earlier)} and {brief(later)}, which cannot be "
        "compared; give the source missing= for text that means no value, or types="
    )
    return Incomparable(message, field, odd)
