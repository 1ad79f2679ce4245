"""The built-in commands' mappers. Workers import this module, so it imports little."""

from collections.abc import Iterable, Iterator
from itertools import chain, repeat
from typing import Any
from unicodedata import category, normalize

from amr._base.errors import BadRecord
from amr._base.identity import known_as
from amr._fields.fields import By, Grouping
from amr._fields.located import Located
from amr._rows.text import cell

_ASCII = bytes(range(128))
_LETTERS_ONLY = bytes(n if n > 127 or chr(n).isalpha() else ord(" ") for n in range(256))
_FEW_SIGNS = 32  # up to which a search for each is quicker than one translation
_MOST_JOINED = 2**20  # characters
_NOT_KEYS = {bool, list, dict}  # true and 1 would be one key, and a list could be none


def words_in(text: str, lower: bool) -> list[str]:
    """Runs of letters, with their accents and vowel signs, however those are composed."""
    text = text.lower() if lower else text
    data = normalize("NFC", text).encode("utf-8", "surrogatepass").translate(_LETTERS_ONLY)
    text = data.decode("utf-8", "surrogatepass")
    if text.isascii():
        return text.split()
    others = set(data.translate(None, _ASCII).decode("utf-8", "surrogatepass"))
    signs = [other for other in others if not other.isalpha()]
    gaps = [sign for sign in signs if category(sign)[0] != "M"]
    if len(gaps) > _FEW_SIGNS:
        text = text.translate(dict.fromkeys(map(ord, gaps), " "))
    else:
        for gap in gaps:
            text = text.replace(gap, " ")
    if len(gaps) == len(signs):
        return text.split()
    return [word for word in text.split() if any(map(str.isalpha, word))]  # not marks alone


@known_as("count_words")
def count_words(lower: bool, lines: list[str]) -> Iterable[tuple[str, int]]:
    texts = lines if sum(map(len, lines)) > _MOST_JOINED else ["\n".join(lines)]
    return zip(chain.from_iterable(words_in(text, lower) for text in texts), repeat(1))


@known_as("index_words")
def index_words(lower: bool, with_lines: bool, found: Located[str]) -> Iterator[tuple[str, str]]:
    place = f"{found.path}:{found.line}" if with_lines else found.path
    for word in dict.fromkeys(words_in(found.record, lower)):
        yield word, place


@known_as("count_line")
def count_line(line: str) -> list[tuple[str, int]]:
    return [(line, 1)]


@known_as("ByText", lambda it: {"fields": it.fields})
class ByText(By):
    """`by`, where a key that is true, false, an array or an object is its JSON text."""

    def __call__(self, record: Any) -> list[tuple[Any, Any]]:
        ((key, _),) = super().__call__(record)
        return [(_as_key(key) if len(self.fields) == 1 else tuple(map(_as_key, key)), record)]

    def as_keys(self, column: Any) -> Any:
        if not isinstance(column, list) or _NOT_KEYS.isdisjoint(map(type, column)):
            return column
        return list(map(_as_key, column))


def _as_key(value: Any) -> Any:
    return cell(value) if type(value) in _NOT_KEYS else value


@known_as(
    "ByPosition",
    lambda it: {
        "fields": it.fields,
        "wanted": [name for name, _ in it._wanted],
        "delimiter": it.delimiter,
    },
)
class ByPosition(Grouping):
    """Like `by`, for lines that are split into fields. The value holds those in `wanted`."""

    def __init__(self, keys: list[str], wanted: list[str], delimiter: str | None) -> None:
        super().__init__(tuple(keys))
        self._keys = [int(key) - 1 for key in keys]
        self._wanted = [(name, int(name) - 1) for name in wanted]
        self._width = max(map(int, keys + wanted), default=0)
        self.delimiter = delimiter

    def __call__(self, line: str) -> list[tuple[Any, Any]]:
        if not line or line.isspace():
            return []
        fields, keys = line.split(self.delimiter, self._width), self._keys
        if len(fields) < self._width:
            raise BadRecord(f"there is no field {self._width}; the line has {len(fields)}")
        key = fields[keys[0]] if len(keys) == 1 else tuple([fields[at] for at in keys])
        return [(key, {name: fields[at] for name, at in self._wanted} if self._wanted else 1)]


@known_as("ByPath", lambda it: {"fields": it.fields, "wanted": it._wanted})
class ByPath(Grouping):
    """Like `ByText`, for fields such as `2` or `tags.1`, in which a number is a position."""

    def __init__(self, keys: list[str], wanted: list[str]) -> None:
        super().__init__(tuple(keys))
        self._keys, self._wanted = keys, wanted

    def __call__(self, record: Any) -> list[tuple[Any, Any]]:
        key = tuple(_as_key(_pick(name, record)) for name in self._keys)
        value = {name: _pick(name, record) for name in self._wanted}
        return [(key[0] if len(key) == 1 else key, value)]


def _pick(field: str, record: Any) -> Any:
    if isinstance(record, dict) and field in record:
        return record[field]
    values = list(record.values()) if isinstance(record, dict) else record
    if field.isdecimal() and isinstance(values, list) and 1 <= int(field) <= len(values):
        return values[int(field) - 1]
    if not isinstance(record, dict):
        raise BadRecord(f"there is no field {field!r}; the value has no names")
    head, dot, rest = field.partition(".")
    if dot and head in record:
        return _pick(rest, record[head])
    raise BadRecord(f"there is no field {field!r}; the names are {', '.join(map(repr, record))}")
