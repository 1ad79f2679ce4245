"""Descriptions of where records come from. Nothing is opened until a job runs."""

import codecs
import inspect
import io
import os
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import IO, Any, Generic, Literal, NamedTuple, Self, TypedDict, TypeVar, Unpack

from amr._model.checks import StrPath, check_count, parse_size
from amr._model.errors import brief

T = TypeVar("T")

Input = StrPath | IO[bytes] | io.BufferedIOBase | io.RawIOBase
Inputs = Input | Iterable[Input]


class Located(NamedTuple, Generic[T]):
    """A record with its file, and the line on which it starts, counted from 1."""

    path: str
    line: int
    record: T


class Reading(NamedTuple):
    """How bytes become records."""

    format: Literal["lines", "jsonl", "csv", "files", "objects"] = "objects"
    encoding: str = "utf-8-sig"
    errors: str = "strict"
    storage_options: Mapping[str, Any] | None = None
    located: bool = False
    max_record: int = 64_000_000
    delimiter: str | None = None
    skip: int = 0


@dataclass(frozen=True, kw_only=True)
class Source:
    """Records for a mapper. `amr.lines`, `jsonl`, `csv`, `files` and `items` make one."""

    reading: Reading = field(default=Reading(), repr=False)
    batch: int | None = None

    def batched(self, n: int) -> Self:
        """The same source, giving the mapper lists of up to `n` records."""
        if self.batch is not None:
            raise ValueError("this source is already batched")
        return replace(self, batch=check_count("n", n))


@dataclass(frozen=True)
class FileSource(Source):
    inputs: tuple[str | IO[bytes], ...]


@dataclass(frozen=True)
class ItemSource(Source):
    iterable: Iterable[Any] | AsyncIterable[Any] = field(repr=False)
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


class TextOptions(TypedDict, total=False):
    encoding: str
    errors: str
    storage_options: Mapping[str, Any] | None
    located: bool
    max_record: int | str


def lines(paths: Inputs, **options: Unpack[TextOptions]) -> Source:
    """Each line, without its line end.

    `paths` is a path, folder, glob, URL or open binary file, or a list of them. The options are
    `encoding="utf-8-sig"`, `errors="strict"`, `storage_options` (for fsspec), `located=False`
    and `max_record="64MB"`.
    """
    return _text(paths, Reading("lines"), options)


def jsonl(paths: Inputs, **options: Unpack[TextOptions]) -> Source:
    """The JSON value on each line that is not blank. Takes what `lines` takes."""
    return _text(paths, Reading("jsonl"), options)


def csv(
    paths: Inputs, *, delimiter: str | None = None, skip: int = 0, **options: Unpack[TextOptions]
) -> Source:
    """Each row that is not blank, as a dict by header. Takes what `lines` takes.

    The delimiter comes from each file's header unless given. `skip` is the number of lines above
    the header.
    """
    if delimiter is not None and (
        not isinstance(delimiter, str) or len(delimiter) != 1 or delimiter in '"\r\n'
    ):
        raise ValueError(f"delimiter must be one character, such as ';', not {delimiter!r}")
    reading = Reading("csv", delimiter=delimiter, skip=check_count("skip", skip, least=0))
    return _text(paths, reading, options)


def files(
    paths: StrPath | Iterable[StrPath], *, storage_options: Mapping[str, Any] | None = None
) -> Source:
    """Each file as an `amr.File`, which has `.path` and `.open()`."""
    inputs = _inputs(paths)
    if not all(isinstance(path, str) for path in inputs):
        raise TypeError("amr.files takes paths; read an open file with amr.lines")
    return FileSource(inputs, reading=Reading("files", storage_options=storage_options))


def items(iterable: Iterable[Any] | AsyncIterable[Any]) -> Source:
    """Each item of a sync or async iterable, pulled as the job needs it."""
    if not isinstance(iterable, Iterable | AsyncIterable):
        hint = "; call the function" if callable(iterable) else ""
        raise TypeError(f"amr.items takes an iterable, not {brief(iterable)}{hint}")
    return ItemSource(iterable)


def _text(paths: Inputs, reading: Reading, options: Mapping[str, Any]) -> Source:
    for name in options.keys() - TextOptions.__annotations__.keys():
        raise TypeError(f"amr.{reading.format} has no option {name!r}")
    reading = reading._replace(**options)
    try:
        "".encode(reading.encoding)
        codecs.lookup_error(reading.errors)
    except LookupError as error:
        raise ValueError(str(error)) from None
    reading = reading._replace(max_record=parse_size("max_record", reading.max_record))
    return FileSource(_inputs(paths), reading=reading)


def _inputs(paths: Any) -> tuple[str | IO[bytes], ...]:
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
    if not hasattr(path, "read"):
        raise TypeError(
            f"{brief(path)} is not a path or an open binary file; "
            "to map over objects, pass amr.items(iterable)"
        )
    return path
