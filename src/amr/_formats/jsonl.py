"""`amr.jsonl`. A line means what `json.loads` makes of it, and msgspec reads those that it can."""

import codecs
import json
from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal
from functools import cache
from typing import Any

from amr._base.errors import Place
from amr._fields.columns import Column, Columns, Text
from amr._fields.fields import look_up
from amr._formats.blocks import TextBlock
from amr._formats.lines import LineReader
from amr._formats.records import Chunk, Failed, bad_record, fail
from amr._formats.text import compiled_tokeniser, tokeniser
from amr._formats.writing import RowWriter, Spelling, encoded
from amr._rows.shape import Row
from amr._rows.text import for_json

_encode = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":")).encode
_ESCAPES = {code: _encode(chr(code))[1:-1].encode() for code in [*range(32), *b'"\\']}

_DOCUMENT = "; if the file is one JSON document, such as an array, use amr.files and json.load"


@cache
def _decoder() -> Any:
    import msgspec

    return msgspec.json.Decoder()


@cache
def _refusals() -> tuple[type[Exception], ...]:
    """Which include NaN, Infinity, 1e999 and lone surrogates, all of which `json` reads."""
    import msgspec

    return msgspec.MsgspecError, ValueError, RecursionError


class JsonReader(LineReader):
    adds_folders = True

    def records(self, block: TextBlock, failed: Failed) -> Chunk:
        return self._values(self._as_utf8(block, failed), block, failed)

    def _values(self, data: bytes, block: TextBlock, failed: Failed) -> Chunk:
        lines: Sequence[int] = range(block.first, block.first + block.count)
        if (records := _all_at_once(data, block.count)) is None:
            records, lines = _one_by_one(data, block, failed)
        if exact := [name for name, kind in self.reading.types if kind is Decimal]:
            texts = data.splitlines()
            for record, line in zip(records, lines, strict=True):
                _keep_digits(record, exact, texts[line - block.first])
        return Chunk(records, block.path, lines, block.origin)

    def named_columns(self, block: TextBlock, names: list[str]) -> Columns | None:
        if any("._" in name for name in names):  # which may be an attribute of a list
            return None
        data = self._strict_utf8(block)
        if data is None or (spans := compiled_tokeniser.members(data, names)) is None:
            return None

        def place(row: int) -> Place:
            return block.place(spans.lines[row])

        def record(row: int) -> Any:
            rest = memoryview(data)[spans.offsets[row] :]
            line = bytes(rest[: tokeniser.skip_lines(rest, 1)])
            within = replace(block, data=line, count=1, first=block.first + spans.lines[row])
            return self._values(line, within, fail).records[0]

        columns = [_column(data, cells) for cells in spans.cells]
        return Columns(len(spans.lines), columns, spans.unusual, record, place)


def _column(data: bytes, cells: Any) -> Column:
    if not isinstance(cells, bytes):
        return cells and Text(data, *cells)
    try:
        values: list[Any] = _decoder().decode(cells)
    except _refusals():
        values = json.loads(cells.decode())
    return values


def _keep_digits(record: Any, names: list[str], line: bytes) -> None:
    """Put back the text of each float that is to be a Decimal, which may have more digits."""
    spelt = None
    for name in names:
        if type(look_up(name, record)) is float:
            spelt = spelt or json.loads(line.removeprefix(codecs.BOM_UTF8), parse_float=str)
            inner, path = record, name
            while path not in inner:
                head, _, path = path.partition(".")
                inner = inner[head]
            inner[path] = look_up(name, spelt)


def _all_at_once(data: bytes, count: int) -> list[Any] | None:
    """A value for each line, or None if msgspec refuses any."""
    try:
        if not tokeniser.is_braced(data):
            return list(map(_decoder().decode, data.splitlines()))
        # This takes no notice of line ends. But no value can hold `}` and then `{`, so none
        # spans lines; and then the count shows whether any line has two.
        values: list[Any] = _decoder().decode_lines(data)
    except _refusals():
        return None
    return values if len(values) == count else None


def _one_by_one(data: bytes, block: TextBlock, failed: Failed) -> tuple[list[Any], list[int]]:
    records, numbers = [], []
    decode, refusals = _decoder().decode, _refusals()
    for at, line in enumerate(data.splitlines()):
        try:
            records.append(decode(line))
        except refusals:
            # A file that was joined on with `cat` may have brought its BOM.
            text = line.decode("utf-8", "surrogatepass").lstrip("\ufeff")
            if not text.strip():
                continue
            try:
                records.append(json.loads(text))
            except (ValueError, RecursionError) as error:
                failed(bad_record(_explain(error, text.strip()), block.place(at), text, error))
                continue
        numbers.append(block.first + at)
    return records, numbers


def _explain(error: BaseException, line: str) -> str:
    if isinstance(error, RecursionError):
        return "the JSON is nested too deep"
    if isinstance(error, json.JSONDecodeError):
        problem = f"the line is not one whole JSON value ({error.msg}: column {error.colno})"
        return problem + _DOCUMENT * (line[0] in "[]" or line[-1] in "{[,")
    return str(error)


class JsonWriter(RowWriter):
    needs_columns = False

    def lines(self, columns: Sequence[str], rows: list[Row]) -> str:
        return "".join([f"{_encode(for_json(row))}\n" for row in rows])

    def spelling(self, columns: Sequence[str]) -> Spelling:
        before = (f"{',' if at else '{'}{_encode(name)}:" for at, name in enumerate(columns))
        return Spelling(tuple(map(encoded, before)), _ESCAPES, None, null=b"null", end=b"}\n")
