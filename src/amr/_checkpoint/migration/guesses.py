"""What old work read, which no older format recorded: the files and variables that it names."""

import os
import re
import stat
from collections.abc import Iterable
from functools import cached_property
from pathlib import PurePath
from types import CodeType, FunctionType
from typing import Any

from amr._checkpoint.editions import Subject
from amr._checkpoint.fingerprint.anatomy import Parts, has_type
from amr._checkpoint.fingerprint.digests import fingerprint
from amr._checkpoint.fingerprint.reach import Reach
from amr._operators.reads import Read, Reads, stamp_of

_MOST = 1000  # strings. A function that reaches more holds data.


class Guesses:
    def __init__(self, subject: Subject) -> None:
        self._subject = subject

    @cached_property
    def _found(self) -> dict[Read, Any]:
        met: list[Any] = []
        variables: set[str] = set()

        class Noting(Reach):
            def is_secret(self, name: str, value: Any) -> bool:
                if has_type(value, (str, PurePath)) and name.count("[") <= 1 and len(met) < _MOST:
                    met.append(value)
                return False

            def shape(self, thing: Any, divide: bool = False) -> Parts:
                if type(thing) is FunctionType and self._users.has(thing.__globals__):
                    met.extend(constants := list(_constants(thing.__code__)))
                    variables.update(it for it in constants if re.fullmatch(r"[A-Z][A-Z\d_]+", it))
                return super().shape(thing)

        fingerprint(self._subject.roots, self._subject.home, (), rules=Noting)
        return _files(met) | {("variable", it): os.getenv(it) for it in variables}

    def reads(self, record: Any = None) -> Reads:
        reads = Reads()
        reads.found = self._found | _files([record])
        return reads


def _constants(code: CodeType) -> Iterable[str]:
    for value in code.co_consts:
        if isinstance(value, CodeType):
            yield from _constants(value)
        elif isinstance(value, str):
            yield value


def _files(values: list[Any]) -> dict[Read, Any]:
    """A log, or a file with nothing in it, is more likely one that the function writes."""
    paths = [os.path.normpath(it) for it in values if type(it) is str or has_type(it, PurePath)]
    stamps = {path: stamp_of(path) for path in paths if len(path) < 1000 and path[-3:] != "log"}
    return {
        ("file", path): it for path, it in stamps.items() if it and stat.S_ISREG(it[0]) and it[1]
    }
