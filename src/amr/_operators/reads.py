"""What the user's code reads and writes while it runs: files, folders and environment variables.

An audit hook sees files being opened, and a wrapper sees `os.environ` being asked. Neither can be
taken away again, so they are put in place by the first `Reads`, and do nothing outside one. A
context variable says which call is running. It follows the call into tasks and thread pools.

What a function reads once and remembers, in a cache or on being entered, is shared: it counts for
every later call of that function too. So is every variable, since libraries keep what they find
there. Only names and file times are noted here: the reading is left to the checkpoint.
"""

import dis
import os
import re
import stat
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from functools import cache, cached_property, lru_cache, partial
from types import CodeType, FrameType
from typing import Any, Literal, Self

from amr._base.functions import unwrap
from amr._base.identity import package_of
from amr._base.unloaded import is_a
from amr._kernel.picklers import find

Kind = Literal["file", "name", "folder", "variable", "variables", "package"]
Read = tuple[Kind, str]  # a "name" may be that of a file, which is then read where no hook sees it

_WRITES = os.O_WRONLY | os.O_RDWR
_EVENTS = {"open", "os.listdir", "os.scandir", "os.rename", "os.remove", "os.mkdir"}
_EVENTS |= {"subprocess.Popen"}
_STDLIB = os.path.dirname(os.__file__), "<frozen"
_IMPORTING = "importlib._bootstrap", "importlib.metadata", "zipimport", "linecache"
_OWN_SETTINGS = "urllib.request", "subprocess", "tempfile", "ssl", "gettext", "mimetypes", "netrc"
_SUFFIX = re.compile(r"\.\w+$")
_HANDLES = "f", "fd", "fh", "fp", "file", "handle"  # what is kept there is no content
_MOST_SHARED = 32  # a cache with more holds something for each record

_current: ContextVar["Reads | None"] = ContextVar("amr.reads", default=None)
_shared: dict[int, tuple[object, dict[Read, Any]]] = {}  # by the id of the function


class Reads:
    """Notes what is read and written inside `with`, on behalf of some functions.

    `found` has a variable's value, or a path's `stamp_of`, as it was first seen. In `written`,
    a folder that was made ends with a slash.
    """

    __slots__ = "_functions", "_is_shared", "_token", "found", "written"

    def __init__(self, *functions: object, shared: bool = False) -> None:
        self._functions, self._is_shared = [*map(unwrap, functions)] or [None], shared
        self.found: dict[Read, Any] = {}
        self.written: set[str] = set()

    def __enter__(self) -> Self:
        _install()
        self._token = _current.set(self)
        return self

    def __exit__(self, *exception: object) -> None:
        _current.reset(self._token)
        for function in self._functions:
            if id(function) in _shared:
                self.found = _shared[id(function)][1] | self.found

    def __reduce__(self) -> tuple[Any, ...]:
        return Reads, (), (None, {"found": self.found, "written": self.written})

    def note(self, read: Read, look: Callable[[], Any], frame: FrameType | None) -> None:
        """Unless it is the engine, an import or the standard library that reads for itself."""
        homes = [package_of(getattr(it, "__module__", None)) for it in self._functions]
        by_user, always = False, self._is_shared or read[0] in ("variable", "variables")
        shared = always
        while frame is not None:
            module, code = str(frame.f_globals.get("__name__")), frame.f_code
            if module.startswith(("asyncio.", "threading", __name__)):  # where a task began
                break
            if package_of(module) == "amr" or module.startswith(_IMPORTING + _OWN_SETTINGS):
                if not by_user:
                    return
                break
            by_user = by_user or package_of(module) in homes or not _is_library(code.co_filename)
            shared = shared or (not _is_standard(code.co_filename) and _remembers(frame))
            frame = frame.f_back
        value = self.found[read] = self.found[read] if read in self.found else look()
        for known in map(_shared_by, self._functions) if shared else ():
            if always or read in known or len(known) < _MOST_SHARED:
                known[read] = value

    def note_written(self, path: str, is_folder: bool, frame: FrameType | None) -> None:
        while frame is not None and _is_standard(frame.f_code.co_filename):
            frame = frame.f_back
        module = frame and frame.f_globals.get("__name__")
        if package_of(module) == "amr" and module != __name__:  # it is the engine that spills
            return
        if not is_folder or stamp_of(path) is None:
            self.written.add(path + os.sep * is_folder)


def _shared_by(function: object) -> dict[Read, Any]:
    if id(function) not in _shared:
        try:
            held: object = weakref.ref(function, partial(_shared.pop, id(function)))
        except TypeError:  # it must then stay, or another could get its id
            held = function
        _shared.setdefault(id(function), (held, {}))
    return _shared[id(function)][1]


def include(reads: Reads | None) -> None:
    """What was read elsewhere on behalf of the call that is running."""
    if reads is not None and (own := _current.get()) is not None:
        own.found, own.written = reads.found | own.found, reads.written | own.written


def stamp_of(path: str) -> tuple[int, ...] | None:
    """It changes whenever the file does. `None` if there is no such file."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_mode, status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


def names_among(values: Iterable[Any]) -> Iterator[tuple[Read, Any]]:
    """Those that look like the path of a file that is there, with its stamp."""
    for value in values:
        if _SUFFIX.search(value[-8:]) if type(value) is str else is_a(value, "pathlib", "PurePath"):
            path = os.path.normpath(value)
            if (stamp := stamp_of(path)) and stat.S_ISREG(stamp[0]):
                yield ("name", path), stamp


@cache
def _install() -> None:
    from concurrent.futures import ThreadPoolExecutor  # which a worker otherwise starts without

    environment: Any = type(os.environ)
    get, names, submit = environment.__getitem__, environment.__iter__, ThreadPoolExecutor.submit

    def get_variable(self: Any, key: Any) -> Any:
        if (reads := _current.get()) is not None and isinstance(key, str | bytes):
            name = os.fsdecode(key)
            reads.note(("variable", name), partial(_variable, get, name), sys._getframe(1))
        return get(self, key)

    def list_variables(self: Any) -> Any:
        if (reads := _current.get()) is not None:
            reads.note(("variables", ""), lambda: list(names(os.environ)), sys._getframe(1))
        return names(self)

    def submit_for_call(self: Any, function: Any, /, *arguments: Any, **options: Any) -> Any:
        """`run_in_executor`, which aiofiles uses, passes on no context variables."""
        if (reads := _current.get()) is not None:
            function = _carrying(reads, function)
        return submit(self, function, *arguments, **options)

    environment.__getitem__, environment.__iter__ = get_variable, list_variables
    ThreadPoolExecutor.submit = submit_for_call  # type: ignore[method-assign]
    sys.addaudithook(_audit)


def _variable(get: Callable[[Any, str], str], name: str) -> str | None:
    try:
        return get(os.environ, name)
    except KeyError:
        return None


def _carrying(reads: Reads, function: Callable[..., Any]) -> Callable[..., Any]:
    def carry(*arguments: Any, **options: Any) -> Any:
        token = _current.set(reads)
        try:
            return function(*arguments, **options)
        finally:
            _current.reset(token)

    return carry


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in _EVENTS or (reads := _current.get()) is None:
        return
    if event == "subprocess.Popen":
        reads.found = dict(names_among(arguments[1])) | reads.found
        return
    given = arguments[1 if event == "os.rename" else 0]
    if isinstance(given, int):  # a file that is open already
        return
    path = os.path.normpath(os.fsdecode(given or "."))
    if event in ("os.listdir", "os.scandir"):
        reads.note(("folder", path), partial(stamp_of, path), sys._getframe().f_back)
    elif event == "open" and not arguments[2] & _WRITES:
        reads.note(("file", path), partial(stamp_of, path), sys._getframe().f_back)
    elif event == "open" or arguments[-1] == -1:  # or else it is in a folder that is open
        reads.note_written(path, event == "os.mkdir", sys._getframe().f_back)


def _is_library(file: str) -> bool:
    return file.startswith(_STDLIB) or "-packages/" in file


def _is_standard(file: str) -> bool:
    return file.startswith(_STDLIB) and "-packages/" not in file


def _remembers(frame: FrameType) -> bool:
    """Whether later calls will skip what this code is doing, and use what it leaves behind."""
    code, above = frame.f_code, frame.f_back
    if code.co_name == "<module>" or any(frame.f_lasti in it for it in _lazy_parts(code)):
        return True
    if "<locals>" in code.co_qualname:
        function = above and above.f_locals.get(code.co_name)
    elif "." in code.co_qualname:
        function = find(frame.f_globals.get("__name__", ""), code.co_qualname)
    else:
        function = frame.f_globals.get(code.co_name)
    return isinstance(function, cached_property) or hasattr(function, "cache_clear")


@lru_cache(1024)
def _lazy_parts(code: CodeType) -> list[range]:
    """From a test of a name to where it is assigned, as in `if prompt is None: prompt = ...`."""
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]

    def lasting(start: int, stop: int) -> Iterator[str]:
        kinds = "LOAD_GLOBAL", "LOAD_ATTR", "LOAD_DEREF"
        return (step.argval for step in steps[max(start, 0) : stop] if step.opname in kinds)

    stores = {}
    for at, step in enumerate(steps):
        if step.opname in ("STORE_GLOBAL", "STORE_ATTR", "STORE_DEREF"):
            stores[step.argval] = step.offset
        elif step.opname == "STORE_SUBSCR":
            stores.update(dict.fromkeys(lasting(at - 2, at - 1), step.offset))
    return [
        range(step.offset, stores.get(name, 0))
        for at, step in enumerate(steps)
        if step.opname.startswith("POP_JUMP") and steps[at - 1].opname != "COMPARE_OP"
        for name in lasting(at - 2, at)
        if name.strip("_") not in _HANDLES
    ]
