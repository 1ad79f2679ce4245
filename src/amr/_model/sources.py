"""Descriptions of where records come from. Nothing is opened until a job runs."""

import codecs
import inspect
import io
import os
import re
import weakref
from collections.abc import (
    AsyncIterable,
    AsyncIterator,
    Callable,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
    Sized,
)
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import IO, Any, Literal, NamedTuple, Self, TypedDict, Unpack

from amr._base.checks import StrPath, check_count, check_type, parse_size
from amr._base.errors import brief
from amr._base.functions import is_async
from amr._base.urls import shown
from amr._fields.schema import Kind, Schema, Types
from amr._model.steps import (
    Argument,
    Derive,
    Head,
    RowStep,
    Transform,
    Where,
    arguments_read,
    called,
)
from amr._rows.arrow import check_arrow

Input = StrPath | IO[bytes] | io.BufferedIOBase | io.RawIOBase
Inputs = Input | Iterable[Input]

NGINX_VARIABLE = re.compile(r"\$(\w+|\{\w+\})", re.ASCII)


class Reading(NamedTuple):
    """How bytes become records."""

    format: Literal["lines", "log", "jsonl", "csv", "parquet", "files", "objects", "table"] = (
        "objects"
    )
    encoding: str = "utf-8-sig"
    errors: str = "strict"
    storage_options: Mapping[str, Any] | None = None
    located: bool = False
    max_record: int = 64_000_000
    delimiter: str | None = None
    skip: int = 0
    names: tuple[str, ...] | None = None
    quoting: bool | None = None
    escape: str | None = None
    ragged: bool = False
    decimal: str = "."  # for the folds that read a cell as a number
    columns: tuple[str, ...] | None = None
    called: tuple[str, ...] = ()  # what the command line calls some CSV columns
    follow: bool = False
    types: Types = ()
    missing: tuple[str, ...] = ()
    thousands: str | None = None
    footer: int | None = None
    named: tuple[str, ...] = ()  # the fields that `amr.by` and its folds take; set by the plan
    starts: re.Pattern[str] | None = None
    layout: str | re.Pattern[str] = "combined"  # a log's `format`
    steps: tuple[RowStep, ...] = ()  # the source's; set by the plan

    @property
    def parameters(self) -> tuple[str, ...]:
        """The columns that the steps take, of which those with a default may be lacking."""
        return tuple(it.field for it in arguments_read(self.steps) if isinstance(it.field, str))

    @property
    def wanted(self) -> tuple[str, ...]:
        """The columns that the job names. `day.year` names `day`, if that has a type."""
        typed = dict(self.types)
        heads = ((name, name.partition(".")[0]) for name in self.named)
        named = [name for name, head in heads if head not in typed]
        return tuple(dict.fromkeys([*self.called, *named, *typed, *(self.columns or ())]))

    @property
    def schema(self) -> Schema | None:
        """None if records stay as their format gives them."""
        if not (self.types or self.missing):
            return None
        return Schema(self.types, self.missing, self.decimal, self.thousands)


@dataclass(frozen=True, kw_only=True)
class Source:
    """Records for a mapper. `amr.lines`, `csv`, `items` and the like make one."""

    reading: Reading = field(default=Reading(), repr=False)
    batch: int | None = None
    steps: tuple[RowStep, ...] = field(default=(), repr=False)

    def where(self, function: Callable[..., object], /) -> Self:
        """The records for which the function is true. Its parameters name the fields it needs.

            amr.csv("sales.csv").where(lambda status: status == "paid")

        A record is dropped if an argument is missing, unless that parameter has a default. A
        function that only computes may be called just once for equal arguments.
        """
        return self._then(Where(*called(function, "where")))

    def derive(self, /, **functions: Callable[..., Any]) -> Self:
        """The records, as dicts, with these fields added or replaced, in order.

            amr.csv("sales.csv").derive(month=lambda day: day[:7])

        Each function is as for `where`. If an argument is missing, the field is `None`.
        """
        return self._then(*(Derive(*called(f, "derive"), name) for name, f in functions.items()))

    def transform(
        self, function: Callable[[Any], Any], /, columns: Sequence[str] | None = None
    ) -> Self:
        """The rows that the function makes of each `pyarrow.RecordBatch` of records.

            amr.parquet("sales/").transform(lambda batch: pl.DataFrame(batch).explode("items"))

        It is given all fields, or only `columns`, and returns anything that `amr.table` reads.
        Batches have any size, so it must treat each row on its own.
        """
        if not callable(function) or is_async(function):
            raise TypeError(f"transform takes a plain function of a batch, not {brief(function)}")
        if self.reading.located:
            raise ValueError("the rows that transform makes have no lines; leave out located=True")
        check_arrow()
        arguments = tuple(map(Argument, _names("columns", columns) or ()))
        return self._then(Transform(function, arguments))

    def head(self, n: int) -> Self:
        """The first `n` records. Nothing is called for later ones, and reading stops."""
        return self._then(Head(check_count("n", n, least=0)))

    def _then(self, *steps: RowStep) -> Self:
        if self.batch is not None:
            raise ValueError("steps take single records, so call .batched() after them")
        return replace(self, steps=(*self.steps, *steps))

    def batched(self, n: int) -> Self:
        """The same source, giving the mapper lists of up to `n` records."""
        if self.batch is not None:
            raise ValueError("this source is already batched")
        return replace(self, batch=check_count("n", n))


@dataclass(frozen=True)
class FileSource(Source):
    inputs: tuple[str | IO[bytes], ...]

    def __repr__(self) -> str:
        inputs = tuple(shown(each) if isinstance(each, str) else each for each in self.inputs)
        return f"FileSource(batch={self.batch}, inputs={inputs})"


@dataclass(frozen=True)
class ItemSource(Source):
    iterable: Iterable[Any] | AsyncIterable[Any] = field(repr=False)
    most_in_task: int = field(default=10_000, repr=False)  # of their size nothing is known
    _uses: list[None] = field(default_factory=list, repr=False)  # shared with batched copies

    def claim(self) -> None:
        """Refuse an iterator that has been used, which would look like an empty input."""
        if not isinstance(self.iterable, Iterator | AsyncIterator):
            return
        frames = (getattr(self.iterable, name, ...) for name in ("gi_frame", "ag_frame"))
        if self._uses or None in frames:
            raise ValueError(
                "the iterator given to amr.items() has been used already; "
                "pass a list, or make a new iterator for each job"
            )
        self._uses.append(None)


@dataclass(frozen=True)
class TableSource(ItemSource):
    """Its `iterable` has `__arrow_c_stream__`. Only one that has a length can be read again."""

    def claim(self) -> None:
        if isinstance(stream := self.iterable, Sized):
            return
        if self._uses or _STREAMS_READ.get(id(stream)) is stream:
            raise ValueError(
                "the stream given to amr.table() has been read already; "
                "pass pyarrow.table(stream), or make a new stream for each job"
            )
        self._uses.append(None)
        with suppress(TypeError):  # it cannot be referred to weakly
            _STREAMS_READ[id(stream)] = stream


_STREAMS_READ = weakref.WeakValueDictionary[int, Any]()


class TextOptions(TypedDict, total=False):
    encoding: str
    errors: str
    storage_options: Mapping[str, Any] | None
    located: bool
    max_record: int | str
    follow: bool


def lines(
    paths: Inputs, *, starts: str | re.Pattern[str] | None = None, **options: Unpack[TextOptions]
) -> Source:
    """Each line, without its line end.

    `paths` is a path, folder, glob, URL or open binary file, or a list of them. The options are
    `encoding="utf-8-sig"`, `errors="strict"`, `storage_options` (for fsspec), `located=False`
    and `max_record="64MB"`. With `follow=True`, `stream` and `live` go on reading what is appended,
    through rotations, as `tail -F` does.

    With a pattern in `starts`, a record runs from one line that begins with a match to the next,
    as a message does with its stack trace. Its lines are joined by "\\n".
    """
    return _text(paths, Reading("lines", starts=_starts(starts)), options)


def log(
    paths: Inputs,
    format: str | re.Pattern[str] = "combined",
    *,
    types: Mapping[str, Kind] | None = None,
    missing: Iterable[str] = (),
    starts: str | re.Pattern[str] | None = None,
    **options: Unpack[TextOptions],
) -> Source:
    """Each line that is not blank, as a dict. Takes what `lines` takes.

        amr.log("/var/log/nginx/access.log*").where(lambda status: status >= 500)

    The "combined" format of Apache and nginx has `ip`, `user`, `time`, `method`, `path`, `query`,
    `protocol`, `status`, `size`, `referrer` and `agent`. The others are "logfmt", the text of an
    nginx `log_format`, and a compiled pattern with named groups. `types` and `missing` are as for
    `csv`.
    """
    reading = Reading("log", layout=_layout(format), starts=_starts(starts))
    return _text(paths, _typed(reading, types, missing), options)


def jsonl(
    paths: Inputs,
    *,
    types: Mapping[str, Kind] | None = None,
    missing: Iterable[str] = (),
    **options: Unpack[TextOptions],
) -> Source:
    """The JSON value on each line that is not blank. Takes what `lines` takes.

    `types` and `missing` are as for `csv`. A name in `types` may be a path, such as "user.id".
    """
    return _text(paths, _typed(Reading("jsonl"), types, missing), options)


def csv(
    paths: Inputs,
    *,
    types: Mapping[str, Kind] | None = None,
    missing: Iterable[str] = (),
    delimiter: str | None = None,
    skip: int = 0,
    footer: int | None = None,
    names: Sequence[str] | None = None,
    quoting: bool | None = None,
    escape: str | None = None,
    ragged: bool = False,
    decimal: Literal[".", ","] = ".",
    thousands: str | None = None,
    **options: Unpack[TextOptions],
) -> Source:
    """Each row that is not blank, as a dict by header. Takes what `lines` takes.

        amr.csv("sales/*.csv", types={"price": Decimal, "day": date}, missing=["?"])

    Cells are text, but for the columns in `types`: `int`, `float`, `Decimal`, `bool`, `date`,
    `datetime`, or a function of the cell. The texts in `missing` are `None` in every column.
    `decimal` and `thousands` are the marks in numbers.

    The delimiter comes from each file's header unless given. `skip` and `footer` count the lines
    above the header and below the table, and `names` stands in for a header that the files lack.
    With `quoting=False` a quote is text like any other. After the `escape` character, so is
    whatever follows. `ragged=True` fills a short row with `None`, and lets a file lack a column.
    """
    _check_mark("delimiter", delimiter, ";")
    _check_mark("escape", escape, "\\")
    if escape is not None and escape in (delimiter or ",;\t|") + " ":
        raise ValueError(f"escape cannot be a space or a delimiter, as {escape!r} is")
    check_type("quoting", quoting, bool | None, "True or False")
    check_type("ragged", ragged, bool, "True or False")
    if decimal not in (".", ","):
        raise ValueError(f"decimal must be '.' or ',', not {brief(decimal)}")
    if thousands not in (None, *",. '\u2019_") or thousands == decimal:
        raise ValueError(
            f"thousands must be a mark such as ',' or ' ', other than decimal={decimal!r}; "
            f"not {brief(thousands)}"
        )
    if footer and options.get("follow"):
        raise ValueError("a file that is followed has no last lines, so it takes no footer=")
    reading = Reading(
        "csv",
        delimiter=delimiter,
        skip=check_count("skip", skip, least=0),
        names=_names("names", names),
        quoting=quoting,
        escape=escape,
        ragged=ragged,
        decimal=decimal,
        thousands=thousands,
        footer=None if footer is None else check_count("footer", footer, least=0),
    )
    return _text(paths, _typed(reading, types, missing), options)


def parquet(
    paths: Inputs,
    columns: Sequence[str] | None = None,
    *,
    types: Mapping[str, Kind] | None = None,
    located: bool = False,
    storage_options: Mapping[str, Any] | None = None,
) -> Source:
    """Each row, as a dict of Python values: of all its columns, or only of `columns`.

    It needs the extra `[arrow]`. A row's `line` is its number in its file, from 1. `types` is as
    for `csv`, and serves for the columns of `name=value` folders too.
    """
    reading = _typed(
        Reading("parquet", storage_options=storage_options, located=located), types, ()
    )
    return FileSource(_inputs(paths), reading=reading._replace(columns=_names("columns", columns)))


def files(
    paths: StrPath | Iterable[StrPath], *, storage_options: Mapping[str, Any] | None = None
) -> Source:
    """Each file as an `amr.File`, which has `.path` and `.open()`."""
    inputs = _inputs(paths)
    if not all(isinstance(path, str) for path in inputs):
        raise TypeError("amr.files takes paths; read an open file with amr.lines")
    return FileSource(inputs, reading=Reading("files", storage_options=storage_options))


def table(frame: Any) -> Source:
    """Each row of a pandas or Polars frame, or of anything with `__arrow_c_stream__`, as a dict.

    It needs the extra `[arrow]`. A row's `line` is its number, from 1.
    """
    if not hasattr(type(frame), "__arrow_c_stream__"):
        raise TypeError(
            f"amr.table takes a frame with __arrow_c_stream__, not a {type(frame).__name__}; "
            "collect() a lazy frame, and give other records to amr.items"
        )
    check_arrow()
    return TableSource(frame, reading=Reading("table"))


def items(iterable: Iterable[Any] | AsyncIterable[Any]) -> Source:
    """Each item of a sync or async iterable, pulled as the job needs it."""
    if all(hasattr(type(iterable), name) for name in ("columns", "shape")):
        raise TypeError(
            f"amr.items would not get the rows of a {type(iterable).__name__}; use amr.table(frame)"
        )
    _check_awaited(iterable)
    if not isinstance(iterable, Iterable | AsyncIterable):
        hint = "; call the function" if callable(iterable) else ""
        raise TypeError(f"amr.items takes an iterable, not {brief(iterable)}{hint}")
    return ItemSource(iterable)


def _check_awaited(given: object) -> None:
    if inspect.iscoroutine(given):
        raise TypeError(f"an `await` is missing: write `await {given.__name__}(...)`")


def _starts(given: Any) -> re.Pattern[str] | None:
    if given is not None and not isinstance(getattr(given, "pattern", given), str):
        raise TypeError(f"starts must be a pattern, such as r'\\d{{4}}-', not {brief(given)}")
    try:
        return None if given is None else re.compile(given)
    except re.error as error:
        raise ValueError(f"starts must be a pattern, and {brief(given)} is none: {error}") from None


def _layout(given: str | re.Pattern[str]) -> str | re.Pattern[str]:
    is_pattern = isinstance(given, re.Pattern) and isinstance(given.pattern, str)
    if given in ("combined", "logfmt") or (is_pattern and getattr(given, "groupindex", None)):
        return given
    if not isinstance(given, str) or "(?P<" in given or not NGINX_VARIABLE.search(given):
        raise ValueError(
            'format must be "combined", "logfmt", an nginx log_format such as "$host $status", or '
            f'a pattern with named groups, as in re.compile(r"(?P<level>\\w+)"); not {brief(given)}'
        )
    parts = NGINX_VARIABLE.split(given)
    if not all(parts[2:-1:2]) or len({name.strip("{}") for name in parts[1::2]}) < len(parts) // 2:
        raise ValueError(
            "each variable in format needs a name of its own, and text to part it from the next; "
            "any name will do, so write $host$request_uri as $url"
        )
    return given


def _check_mark(option: str, mark: object, example: str) -> None:
    if mark is not None and (not isinstance(mark, str) or len(mark) != 1 or mark in '"\r\n'):
        raise ValueError(f"{option} must be one character, such as {example!r}, not {mark!r}")


def _names(option: str, given: Any) -> tuple[str, ...] | None:
    if given is None:
        return None
    ordered = isinstance(given, Iterable) and not isinstance(given, str | set | frozenset)
    names = tuple(given) if ordered else ()
    if not ordered or not all(isinstance(name, str) for name in names):
        raise TypeError(f"{option} must be a list of names, such as ['a', 'b'], not {brief(given)}")
    if not names or len(set(names)) < len(names):
        raise ValueError(f"{option} must have at least one name, and none twice: {brief(names)}")
    return names


def _typed(reading: Reading, types: Mapping[str, Kind] | None, missing: Iterable[str]) -> Reading:
    types = {} if types is None else types
    check_type("types", types, Mapping, "a dict such as {'price': Decimal}")
    for name, kind in types.items():
        if not isinstance(name, str) or not callable(kind) or is_async(kind):
            raise TypeError(
                "types must give each name a type or a plain function, as in {'id': int}, "
                f"not {brief({name: kind})}"
            )
    is_list = isinstance(missing, Iterable) and not isinstance(missing, str)
    texts = list(missing) if is_list else []
    if not is_list or not all(isinstance(text, str) for text in texts):
        raise TypeError(f"missing must be a list of texts, such as ['?'], not {brief(missing)}")
    return reading._replace(types=tuple(types.items()), missing=tuple(sorted(set(texts))))


def _text(paths: Inputs, reading: Reading, options: Mapping[str, Any]) -> Source:
    for name in options.keys() - TextOptions.__annotations__.keys():
        raise TypeError(f"amr.{reading.format} has no option {name!r}")
    reading = reading._replace(**options)
    check_type("follow", reading.follow, bool, "True or False")
    try:
        "".encode(reading.encoding)
        codecs.lookup_error(reading.errors)
    except LookupError as error:
        raise ValueError(str(error)) from None
    reading = reading._replace(max_record=parse_size("max_record", reading.max_record))
    return FileSource(_inputs(paths), reading=reading)


def _inputs(paths: Any) -> tuple[str | IO[bytes], ...]:
    if hasattr(type(paths), "__arrow_c_stream__") and hasattr(type(paths), "columns"):
        raise TypeError(f"to read the rows of a {type(paths).__name__}, pass amr.table(frame)")
    single = isinstance(paths, str | bytes | os.PathLike) or hasattr(paths, "read")
    if single or not isinstance(paths, Iterable):
        return (_input(paths),)
    if isinstance(paths, set | frozenset):  # which have no order of their own
        return tuple(sorted(map(_input, paths), key=str))
    return tuple(map(_input, paths))


def _input(path: Any) -> Any:
    if isinstance(path, str | os.PathLike):
        return os.fsdecode(path)
    if isinstance(path, io.TextIOBase):
        raise TypeError('the file is open as text; open it with "rb", or pass its .buffer')
    if inspect.iscoroutinefunction(getattr(path, "read", None)):
        raise TypeError("the file's read() is async; pass the file inside it, such as upload.file")
    _check_awaited(path)
    if not hasattr(path, "read"):
        raise TypeError(
            f"{brief(path)} is not a path or an open binary file; "
            "to map over objects, pass amr.items(iterable)"
        )
    return path
