"""The built-in commands' mappers. Workers import this module, so it imports little."""

import re
from collections.abc import Iterator
from typing import Any
from unicodedata import category, normalize

from amr._model.sources import Located
from amr._writers.formats import cell

_ASCII_WORD = re.compile("[A-Za-z]+")
_CANDIDATE = re.compile(r"[^\s!-@\[-`{-~]+")


class FieldError(LookupError):
    """A record lacks the field to count."""


def words_in(line: str, lower: bool) -> list[str]:
    """Runs of letters, with their accents and vowel signs, however those are composed."""
    line = line.lower() if lower else line
    if line.isascii():
        return _ASCII_WORD.findall(line)
    words = []
    for text in _CANDIDATE.findall(normalize("NFC", line)):
        if text.isalpha():
            words.append(text)
        else:
            spaced = "".join(sign if category(sign)[0] in "LM" else " " for sign in text)
            words += [word for word in spaced.split() if any(map(str.isalpha, word))]
    return words


def count_words(lower: bool, line: str) -> Iterator[tuple[str, int]]:
    for word in words_in(line, lower):
        yield word, 1


def index_words(lower: bool, with_lines: bool, found: Located[str]) -> Iterator[tuple[str, str]]:
    place = f"{found.path}:{found.line}" if with_lines else found.path
    for word in dict.fromkeys(words_in(found.record, lower)):
        yield word, place


def count_position(position: int, delimiter: str | None, line: str) -> list[tuple[str, int]]:
    if not line.strip():
        return []
    fields = line.split(delimiter)
    if position > len(fields):
        raise FieldError(f"there is no field {position}; the line has {len(fields)}")
    return [(fields[position - 1], 1)]


def count_field(field: str, record: Any) -> list[tuple[Any, int]]:
    value = _pick(field, record)
    # As keys, true and 1 would be one, and a list could not be.
    return [(cell(value) if isinstance(value, (bool, list, dict)) else value, 1)]


def _pick(field: str, record: Any) -> Any:
    """By name, by position, or by a dotted path."""
    if isinstance(record, dict) and field in record:
        return record[field]
    values = list(record.values()) if isinstance(record, dict) else record
    if field.isdecimal() and isinstance(values, list) and 1 <= int(field) <= len(values):
        return values[int(field) - 1]
    if not isinstance(record, dict):
        raise FieldError(f"there is no field {field!r}; the value has no names")
    head, dot, rest = field.partition(".")
    if dot and head in record:
        return _pick(rest, record[head])
    raise FieldError(f"there is no field {field!r}; the names are {', '.join(map(repr, record))}")
