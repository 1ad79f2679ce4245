"""`amr.log`: lines, or records of several lines, as dicts.

A parser is a function from a record's text to its dict, which raises `ValueError` if it does not
fit. The tokeniser finds the columns of the combined format by itself, and leaves any line that is
out of the ordinary to the parser. No pattern here takes more than linear time.
"""

import json
import re
from collections.abc import Callable
from dataclasses import replace
from datetime import datetime
from functools import lru_cache, partial
from typing import Any

from amr._base.errors import Place, brief
from amr._fields.columns import Column, Columns, Text
from amr._fields.schema import Schema
from amr._formats.blocks import TextBlock
from amr._formats.lines import LineReader
from amr._formats.records import Chunk, Failed, bad_record, fail
from amr._formats.text import compiled_tokeniser, tokeniser
from amr._kernel import compiled_kernel
from amr._model.sources import NGINX_VARIABLE

Record = dict[str, Any]

COMBINED = "ip user time method path query protocol status size referrer agent".split()  # noqa: SIM905
_KINDS = {"time": datetime, "status": int, "size": int}


class LogReader(LineReader):
    adds_folders = True

    def records(self, block: TextBlock, failed: Failed) -> Chunk:
        texts, parse = super().records(block, failed), _parser(self.reading.layout)
        assert texts.lines is not None
        records, lines = [], []
        for at, text in enumerate(texts.records):
            text = text.lstrip("\ufeff\0")  # left by `cat`, or by a truncation
            if not text or text.isspace():
                continue
            try:
                records.append(parse(text))
            except ValueError as error:
                failed(bad_record(f"{brief(text)} {error}", texts.place(at), text))
            else:
                lines.append(texts.lines[at])
        return replace(texts, records=records, lines=lines)

    def named_columns(self, block: TextBlock, names: list[str]) -> Columns | None:
        if self.reading.layout != "combined" or self.reading.starts or "." in "".join(names):
            return None
        # The time is always read, since a line with an impossible one is no record.
        wanted = [name for name in COMBINED if name in names or name == "time"]
        data = self._strict_utf8(block)
        numbers = list(map(COMBINED.index, wanted))
        if not data or not (found := compiled_tokeniser.requests(data, numbers)):
            return None
        spans, times = found
        count, unusual = len(spans.lines), set(spans.unusual)
        columns: dict[str, Column] = {}
        for name, cells in zip(wanted, spans.cells, strict=True):
            columns[name] = column = Text(times if name == "time" else data, *cells)
            if name in _KINDS:
                typed = compiled_kernel.typed_column(column, count, _KINDS[name], Schema())
                columns[name] = typed[0]
                unusual.update(typed[1])

        def place(row: int) -> Place:
            return block.place(spans.lines[row])

        def record(row: int) -> Any:
            line = spans.lines[row]
            rest = memoryview(data)[spans.offsets[row] :]
            text = str(rest[: tokeniser.skip_lines(rest, 1)], "utf-8").rstrip("\r\n")
            try:
                return _combined(text)
            except ValueError:
                return self.records(block.part(line, line + 1), fail)  # which raises it

        return Columns(count, list(map(columns.get, names)), sorted(unusual), record, place)


@lru_cache(64)
def _parser(layout: str | re.Pattern[str]) -> Callable[[str], Record]:
    if isinstance(layout, re.Pattern):
        return partial(_groups, layout)
    return {"combined": _combined, "logfmt": _logfmt}.get(layout) or _nginx(layout)


def _groups(pattern: re.Pattern[str], text: str) -> Record:
    if (match := pattern.match(text)) is None:
        raise ValueError("does not fit the format")
    return match.groupdict()


# What servers write.

_ESCAPE = re.compile(r'(?:\\x[0-9a-fA-F]{2})++|(?:\\u[0-9a-fA-F]{4})++|\\["\\bfnrtv]')
_LETTERS = dict(zip('"\\bfnrtv', '"\\\b\f\n\r\t\v', strict=True))
_MONTHS = ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"]
_TIME = rf"\d\d/(?:{'|'.join(_MONTHS)})/\d{{4}}:\d\d:\d\d:\d\d [+-]\d{{4}}"
_QUOTED = r'[^"\\]*+(?:\\.[^"\\]*+)*+'
_REQUEST = re.compile(r"([A-Z][A-Z_-]*+) (?:(.+) ([A-Z]++/[0-9.]++)|(/.*))")  # HTTP/0.9 names none
_COMBINED = re.compile(
    r"(?:[^ ]++ )??"  # the virtual host, in Apache's vhost_combined
    r"([^ ]++(?:(?<=,) [^ ]++)*+) "  # proxies make a list of addresses
    r"(?:- |[^ ]++ (?=[^ ]++ \[))"  # the identity, which nobody has
    rf'(""|(?:[^"\\]|\\.)*?) \[({_TIME})\] "({_QUOTED})" (\d{{3}}|-) (\d{{1,20}}|-)'
    rf'(?: "({_QUOTED})" "({_QUOTED})"(?:[ \t].*)?|[ \t][^"]*)?',
    re.ASCII,
)


def _unescaped(text: str) -> str:
    return _ESCAPE.sub(_meaning, text) if "\\" in text else text


def _meaning(escape: re.Match[str]) -> str:
    """Bytes that are not UTF-8 stay escaped."""
    text = escape[0]
    if text[1] == "x":
        return bytes.fromhex(text.replace("\\x", "")).decode("utf-8", "backslashreplace")
    return str(json.loads(f'"{text}"')) if text[1] == "u" else _LETTERS[text[1]]


def _value(text: str | None) -> str | None:
    return None if text is None or text == "-" else _unescaped(text)


@lru_cache(256)
def _time(text: str) -> datetime:
    day = f"{text[7:11]}-{_MONTHS.index(text[3:6]) + 1:02}-{text[:2]}"
    return _iso_time(f"{day}T{text[12:20]}{text[21:]}")


def _iso_time(text: str) -> datetime:
    try:
        return datetime.fromisoformat(text)
    except ValueError as error:
        raise ValueError(f"has an impossible time ({error})") from None


def _request(text: str) -> Record:
    if (match := _REQUEST.fullmatch(text)) is None:
        return dict.fromkeys(["method", "path", "query", "protocol"])
    path, mark, query = _unescaped(match[2] or match[4]).partition("?")
    return {
        "method": match[1],
        "path": path,
        "query": query if mark else None,
        "protocol": match[3],
    }


def _combined(text: str) -> Record:
    if (match := _COMBINED.fullmatch(text)) is None:
        raise ValueError("is not in the combined or the common log format")
    ip, user, time, request, status, size, referrer, agent = match.groups()
    return {
        "ip": _value(ip),
        "user": None if user == '""' else _value(user),
        "time": _time(time),
        **_request(request),
        "status": None if status == "-" else int(status),
        "size": None if size == "-" else int(size),
        "referrer": _value(referrer),
        "agent": _value(agent),
    }


# nginx's variables that are no free text: the shape of each, and what reads it.

_WHOLE = "status body_bytes_sent bytes_sent request_length connection_requests"
_VARIABLES: dict[str, tuple[str, Callable[[str], Any]]] = {
    **dict.fromkeys(_WHOLE.split(), (r"\d{1,20}|-", int)),
    **dict.fromkeys(["request_time", "msec"], (r"\d++\.\d++|-", float)),
    "time_local": (_TIME, _time),
    "time_iso8601": (r"[\d-]{10}T[\d:]{8}[+-]\d\d:\d\d", _iso_time),
    "remote_user": (r'(?:[^"\\]|\\.){0,4096}?', _unescaped),  # which may hold spaces and brackets
}


def _nginx(layout: str) -> Callable[[str], Record]:
    """A variable runs up to the text that follows it in the format."""
    first, *rest = NGINX_VARIABLE.split(layout)
    names, source = [name.strip("{}") for name in rest[::2]], re.escape(first)
    for name, after in zip(names, rest[1::2], strict=True):
        is_list = name.startswith("upstream_") or name.endswith("forwarded_for")
        steps = rf"[^\\, {re.escape(after[:1])}]++|\\.|{', | : |' * is_list}(?!{re.escape(after)})."
        free = f"(?:{steps})*+" if after else ".*"
        source += f"({_VARIABLES.get(name, [free])[0]}){re.escape(after)}"
    pattern = re.compile(source, re.ASCII | re.DOTALL)
    readers = [_VARIABLES.get(name, ("", _unescaped))[1] for name in names]

    def parse(text: str) -> Record:
        if (match := pattern.fullmatch(text)) is None:
            raise ValueError("does not fit the format")
        cells = zip(names, readers, match.groups(), strict=True)
        record = {name: None if cell == "-" else read(cell) for name, read, cell in cells}
        return (
            _request(match[names.index("request") + 1]) | record if "request" in record else record
        )

    return parse


_PAIR = re.compile(rf'([^\s="]++)(?:(=)(?:"({_QUOTED})"|(?!")(\S*+)))?(?!\S)|\S++', re.DOTALL)


def _logfmt(text: str) -> Record:
    """A key with no `=` is `True`. A line of nothing but such words is prose, and no record."""
    pairs = _PAIR.findall(text)
    if not all(pair[0] for pair in pairs) or not any(pair[1] for pair in pairs):
        raise ValueError('is not logfmt, which is pairs such as level=info msg="a b"')
    return {key: bare or _unescaped(quoted) if mark else True for key, mark, quoted, bare in pairs}
