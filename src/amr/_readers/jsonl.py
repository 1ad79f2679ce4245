"""`amr.jsonl`. A line means what `json.loads` makes of it, and msgspec reads those that it can."""

import json
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from itertools import repeat
from operator import attrgetter
from typing import Any

from amr._model.columns import ABSENT, Column, Columns
from amr._model.errors import Place
from amr._model.fields import look_up
from amr._readers.blocks import TextBlock
from amr._readers.lines import LineReader
from amr._readers.records import Chunk, Failed, bad_record
from amr._readers.text import tokeniser


@cache
def _refusals() -> tuple[type[Exception], ...]:
    """Which include NaN, Infinity, 1e999 and lone surrogates, all of which `json` reads."""
    import msgspec

    return msgspec.MsgspecError, ValueError, RecursionError


@cache
def _decoder(names: tuple[str, ...] | None = None) -> Any:
    """Of any value, or of an object's members with these names, as `_0`, `_1` and so on."""
    import msgspec

    if names is None:
        return msgspec.json.Decoder()
    rename = {f"_{at}": name for at, name in enumerate(names)}
    members = [(member, Any, ABSENT) for member in rename]
    return msgspec.json.Decoder(msgspec.defstruct("Some", members, rename=rename, gc=False))


def _decode_all(data: bytes, count: int, braced: bool, decoder: Any) -> list[Any] | None:
    """A value for each line, or None if msgspec refuses any."""
    try:
        if not braced:
            return list(map(decoder.decode, data.splitlines()))
        # This takes no notice of line ends. But no value can hold `}` and then `{`, so none
        # spans lines; and then the count shows whether any line has two.
        values: list[Any] = decoder.decode_lines(data)
    except _refusals():
        return None
    return values if len(values) == count else None


class JsonReader(LineReader):
    def records(self, block: TextBlock, failed: Failed) -> Chunk:
        data = self._as_utf8(block, failed)
        braced = tokeniser.longest_braced_line(data) > 0
        lines: Sequence[int] = range(block.first, block.first + block.count)
        records = _decode_all(data, block.count, braced, _decoder())
        if records is None:
            records, lines = _one_by_one(data, block, failed)
        return Chunk(records, block.path, lines, block.origin)

    def named_columns(self, block: TextBlock, names: list[str]) -> Columns | None:
        if (data := self._strict_utf8(block)) is None:
            return None
        members = tuple({*names, *(name.partition(".")[0] for name in names)})
        longest = tokeniser.longest_braced_line(data)
        # msgspec steps over a number that has too many digits for `json`.
        if longest > (sys.get_int_max_str_digits() or longest) or not all(map(_is_plain, members)):
            return None
        objects = _decode_all(data, block.count, longest > 0, _decoder(members))
        if objects is None:
            return None
        found = {name: list(map(attrgetter(f"_{at}"), objects)) for at, name in enumerate(members)}
        columns: list[Column] = [_column(name, found) for name in names]
        return Columns(block.count, columns, (), _line_parser(data), block.place)


def _is_plain(name: str) -> bool:
    """msgspec takes no member's name that JSON would have to escape."""
    return name.isprintable() and '"' not in name and "\\" not in name


def _column(name: str, found: dict[str, list[Any]]) -> list[Any]:
    exact, (head, dot, rest) = found[name], name.partition(".")
    if not dot:
        return exact
    inner = None
    if "." not in rest:
        with suppress(TypeError):  # unless all are dicts
            inner = list(map(dict.get, found[head], repeat(rest), repeat(ABSENT)))
    if inner is None:
        inner = [ABSENT if each is ABSENT else look_up(rest, each, ABSENT) for each in found[head]]
    if exact.count(ABSENT) == len(exact):
        return inner
    return [one if one is not ABSENT else other for one, other in zip(exact, inner, strict=True)]


def _line_parser(data: bytes) -> Callable[[int], Any]:
    lines = cache(data.splitlines)
    return lambda row: json.loads(lines()[row].decode())


def _one_by_one(data: bytes, block: TextBlock, failed: Failed) -> tuple[list[Any], list[int]]:
    records, numbers = [], []
    decode, refusals = _decoder().decode, _refusals()
    for at, line in enumerate(data.splitlines()):
        try:
            record = decode(line)
        except refusals:
            record = ABSENT
        if record is ABSENT:
            record = _as_json_does(line.decode("utf-8", "surrogatepass"), block.place, at, failed)
        if record is not ABSENT:
            records.append(record)
            numbers.append(block.first + at)
    return records, numbers


def _as_json_does(line: str, place: Callable[[int], Place], at: int, failed: Failed) -> Any:
    if not line.strip():
        return ABSENT
    try:
        return json.loads(line)
    except (ValueError, RecursionError) as error:
        failure = bad_record(_explain(error), place(at), line, error)
    failed(failure)
    return ABSENT


def _explain(error: BaseException) -> str:
    if isinstance(error, RecursionError):
        return "the JSON is nested too deep"
    if isinstance(error, json.JSONDecodeError):
        return f"the line is not one whole JSON value ({error.msg}: column {error.colno})"
    return str(error)
