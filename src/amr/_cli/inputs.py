"""From paths and input flags to a source."""

import re
import sys
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import IO, Any, Literal

from amr._base.errors import InputError
from amr._base.urls import is_web
from amr._cli.arguments import LOG_FORMATS, SOURCE_OPTIONS
from amr._cli.conditions import step_for
from amr._formats.registry import FORMATS, format_of, options_of
from amr._model import sources
from amr._model.sources import FileSource, Source
from amr._storage.listing import list_files
from amr._storage.opening import InputFile, compression_of

_SMALL = 4_000_000  # bytes


def paths_of(given: dict[str, Any]) -> list[str]:
    if "paths" not in given and (sys.stdin is None or sys.stdin.isatty()):
        raise ValueError("give a PATH to read, or pipe something in")
    return list(given.get("paths", ["-"]))


def inputs_of(given: dict[str, Any]) -> list[str | IO[bytes]]:
    return [sys.stdin.buffer if path == "-" else path for path in paths_of(given)]


def files_of(given: dict[str, Any]) -> list[InputFile]:
    """What the paths hold. That of unknown size stands for itself: it may be read only once."""
    files: list[InputFile] = []
    for path in paths_of(given):
        found = [InputFile(path, path, None)]
        if path != "-" and not is_web(path):
            with suppress(InputError):  # the job will say so, unless it follows what is to come
                found = list_files([path], None)
        files += found
    return files


def kind_of(names: Iterable[str], given: dict[str, Any]) -> str:
    if given.keys() >= {"input", "pattern"}:
        raise ValueError("--pattern says what the input is, so it takes no --input")
    if "pattern" in given or given.get("input") in LOG_FORMATS:
        return "log"
    if "input" in given:
        return str(given["input"])
    kinds = {format_of(name) for name in names}
    if len(kinds) > 1:
        raise ValueError(f"the paths mix {' and '.join(sorted(kinds))}; choose one with --input")
    return kinds.pop()


def source_of(kind: str, given: dict[str, Any], **own: Any) -> FileSource:
    """`own` are options that hold unless a flag replaces them."""
    flags = {name: given[name] for name in SOURCE_OPTIONS if name in given}
    if kind == "log" and given.keys() & {"input", "pattern"}:
        flags["format"] = given.get("pattern", given.get("input"))
    if "follow" in given and paths_of(given) != ["-"]:  # a pipe is read as it comes in any case
        flags["follow"] = True
    for name in sorted(flags.keys() - options_of(kind)):
        flag = "--type" if name == "types" else f"--{name.replace('_', '-')}"
        fitting = " or ".join(format for format in FORMATS if name in options_of(format))
        fitting = re.sub(r"\blog\b", " or ".join(LOG_FORMATS), fitting)
        raise ValueError(f"{flag} is not for {kind}; add --input {fitting}")
    if "types" in flags or "types" in own:
        flags["types"] = dict([*own.pop("types", ()), *flags.get("types", ())])
    source: FileSource = getattr(sources, kind)(inputs_of(given), **own | flags)
    return source


def filtered(source: Source, given: dict[str, Any]) -> Source:
    delimiter = given.get("delimiter")
    steps = [step_for(text, source.reading, delimiter) for text in given.get("where", ())]
    return replace(source, steps=(*source.steps, *steps)) if steps else source


def executor_for(
    files: list[InputFile], given: dict[str, Any], in_kernel: bool = False
) -> Literal["threads", "processes"]:
    """Processes, unless the work needs no GIL, or would be done by the time that they start."""
    if given.keys() & {"timeout", "speculate"}:
        return "processes"
    size = sum(
        _SMALL if file.size is None else file.size * (10 if compression_of(file.name) else 1)
        for file in files
    )
    return "threads" if in_kernel or size < _SMALL else "processes"
