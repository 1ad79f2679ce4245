"""What the user's code reads and writes while it runs: files, folders and environment variables.

An audit hook sees files being opened, and wrappers see `os.environ` being asked and `os.stat` being
called. They cannot be taken away again, so they are put in place when first needed, and do nothing
outside a `Reads`. A context variable says which call is running. It follows the call into tasks and
thread pools.

What a function reads once and remembers, in a cache or on being entered, is shared: it counts for
every later call of that function too. So is every variable, since libraries keep what they find
there. Only names and file times are noted here: the reading is left to the checkpoint.
"""

import dis
import os
import posix
import re
import stat
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from functools import cache, cached_property, lru_cache, partial, update_wrapper
from types import CodeType, FrameType
from typing import Any, Literal, Self

from amr._base.functions import unwrap
from amr._base.identity import namespace_of, package_of
from amr._base.unloaded import is_a
from amr._kernel.picklers import find

# Of a path, a call may read the content, test the "presence" or ask the "size". Of a folder, it may
# read the list, or the "sizes" in it too.
Kind = Literal[
    "file", "name", "presence", "size", "folder", "sizes", "variable", "variables", "package"
]
Read = tuple[Kind, str]  # a "name" may be that of a file, which is then read where no hook sees it

_WRITES = os.O_WRONLY | os.O_RDWR
_EVENTS = {"open", "os.listdir", "os.scandir", "os.rename", "os.remove", "os.mkdir"}
_EVENTS |= {"subprocess.Popen"}
_STDLIB = os.path.dirname(os.__file__), "<frozen"
_READ_FOR_THEMSELVES = (  # modules, their own settings, and their logs
    *("importlib._bootstrap", "importlib.metadata", "zipimport", "linecache", "inspect", "logging"),
    *("urllib.request", "subprocess", "tempfile", "ssl", "gettext", "mimetypes", "netrc"),
)
_UNAUDITED = {name: getattr(posix, name) for name in ("stat", "lstat", "access", "readlink")}
_TESTS = re.compile(r"l?exists|is_?(file|dir|link|symlink)|realpath|resolve")
_PATHS = str, bytes, os.PathLike
_NO_PATH = re.compile(r"://|[\0\n]")  # a URL or a text, tested in vain, which may hold a secret
_SUFFIX = re.compile(r"\.\w+$")
_HANDLES = "f", "fd", "fh", "fp", "file", "handle"  # what is kept there is no content
_MOST_SHARED = 32  # reads of one kind: a cache with more holds something for each record

_current: ContextVar["Reads | None"] = ContextVar("amr.reads", default=None)
_shared: dict[int, tuple[object, dict[Read, Any]]] = {}  # by the id of the function


class Reads:
    """Notes what is read and written inside `with`, on behalf of some functions.

    `found` has a variable's value, or what `look_at` gave for a path, as it was first seen. In
    `written`, a folder that was made ends with a slash.
    """

    __slots__ = "_functions", "_is_shared", "_token", "found", "written"

    def __init__(self, *functions: object, shared: bool = False) -> None:
        self._functions, self._is_shared = [*map(unwrap, functions)] or [None], shared
        self.found: dict[Read, Any] = {}
        self.written: set[str] = set()

    def __enter__(self) -> Self:
        if type(os.stat) is not StatWatcher:
            watch()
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
            if module.startswith(("asyncio.", "threading")) or code is _carry.__code__:
                break  # where a task began
            if package_of(module) == "amr" or _reads_for_itself(module, code):
                if not by_user:
                    return
                break
            by_user = by_user or package_of(module) in homes or not _is_library(code.co_filename)
            shared = shared or (not _is_standard(code.co_filename) and _remembers(frame))
            frame = frame.f_back
        value = self.found[read] = self.found[read] if read in self.found else look()
        for known in map(_shared_by, self._functions) if shared else ():
            if always or read in known or _count(read[0], known) < _MOST_SHARED:
                known[read] = value

    def note_path(self, kind: Kind, path: str, frame: FrameType | None) -> None:
        self.note((kind, path), partial(look_at, kind, path), frame)

    def note_written(self, path: str, is_folder: bool, frame: FrameType | None) -> None:
        while frame is not None and _is_standard(frame.f_code.co_filename):
            frame = frame.f_back
        module = frame and frame.f_globals.get("__name__")
        if package_of(module) == "amr" and module != __name__:  # it is the engine that spills
            return
        if not is_folder or stamp_of(path) is None:
            self.written.add(path + os.sep * is_folder)


class StatWatcher:
    """In the place of a function of `os` that asks about a path, and raises no audit event.

    It equals that function, so that `os.supports_fd` and its like have it.
    """

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        update_wrapper(self, function)
        self._name, self.function = name, function

    @property
    def __call__(self) -> Callable[..., Any]:
        """Outside a `Reads`, the host's call goes straight through, with no frame of amr's."""
        return self.function if (reads := _current.get()) is None else partial(self._note, reads)

    def _note(self, reads: Reads, /, *arguments: Any, **options: Any) -> Any:
        given: Any = arguments[0] if arguments else options.get("path")
        is_named = isinstance(given, _PATHS) and options.get("dir_fd") is None
        if is_named and not _NO_PATH.search(os.fsdecode(given)):
            frame = sys._getframe().f_back
            sized = self._name.endswith("stat") and not _only_tests(frame)
            reads.note_path("size" if sized else "presence", _normal(given), frame)
        return self.function(*arguments, **options)

    def __eq__(self, other: object) -> bool:
        return other is self or other == self.function

    def __hash__(self) -> int:
        return hash(self.function)

    def __reduce__(self) -> tuple[Any, ...]:
        return StatWatcher, (self._name, _UNAUDITED[self._name])


def _count(kind: Kind, known: dict[Read, Any]) -> int:
    return sum(read[0] == kind for read in list(known))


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


def look_at(kind: Kind, path: str) -> Any:
    """What tells whether such a read would now give something else."""
    if kind in ("presence", "size"):
        return _status_of(path, sized=kind == "size")
    if kind == "sizes":
        with suppress(OSError):
            return [(it, _status_of(f"{path}/{it}", sized=True)) for it in sorted(os.listdir(path))]
    return stamp_of(path)


def _status_of(path: str, sized: bool) -> list[Any]:
    """As much as is there. Times are left out, since a copy or a checkout changes them."""
    told: list[Any] = []
    with suppress(OSError, ValueError):
        if stat.S_ISLNK((status := os.lstat(path)).st_mode):
            told.append(os.readlink(path))
            status = os.stat(path)
        mode = status.st_mode
        told += stat.S_IFMT(mode), mode & stat.S_IRWXU
        told += [status.st_size] if sized and stat.S_ISREG(mode) else []
    return told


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


def watch() -> None:
    """Put the hook and the wrappers in place. A patch of `os.stat` that ends takes ours with it."""
    _install()
    for name in _UNAUDITED:
        if type(function := getattr(os, name)) is not StatWatcher:
            setattr(os, name, StatWatcher(name, function))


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
            function = partial(_carry, reads, _watching(function))
        return submit(self, function, *arguments, **options)

    environment.__getitem__, environment.__iter__ = get_variable, list_variables
    ThreadPoolExecutor.submit = submit_for_call  # type: ignore[method-assign]
    sys.addaudithook(_audit)
    for module in list(sys.modules.values()):  # which may have run `from os import stat`
        namespace = namespace_of(module)
        for name in _UNAUDITED:
            if namespace.get(name) is _UNAUDITED[name] and module is not posix:
                namespace[name] = StatWatcher(name, _UNAUDITED[name])


def _variable(get: Callable[[Any, str], str], name: str) -> str | None:
    try:
        return get(os.environ, name)
    except KeyError:
        return None


def _watching(call: Callable[..., Any]) -> Callable[..., Any]:
    """`aiofiles.os` holds the functions that it found when it was imported."""
    for name, function in _UNAUDITED.items():
        if type(call) is partial and call.func is function:
            return partial(StatWatcher(name, function), *call.args, **call.keywords)
    return call


def _carry(reads: Reads, function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
    token = _current.set(reads)
    try:
        return function(*arguments, **options)
    finally:
        _current.reset(token)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in _EVENTS or (reads := _current.get()) is None:
        return
    if event == "subprocess.Popen":
        reads.found = dict(names_among(arguments[1])) | reads.found
        return
    given = arguments[1 if event == "os.rename" else 0]
    if isinstance(given, int):  # a file that is open already
        return
    path, frame = _normal(given or "."), sys._getframe().f_back
    if event == "os.scandir" and frame and not _is_standard(frame.f_code.co_filename):
        reads.note_path("sizes", path, frame)  # no wrapper sees an entry's `stat`
    elif event in ("os.listdir", "os.scandir"):
        reads.note_path("folder", path, frame)
    elif event == "open" and not arguments[2] & _WRITES:
        reads.note_path("file", path, frame)
    elif event == "open" or arguments[-1] == -1:  # or else it is in a folder that is open
        reads.note_written(path, event == "os.mkdir", frame)


def _normal(path: Any) -> str:
    return os.path.normpath(os.fsdecode(path))


def _only_tests(frame: FrameType | None) -> bool:
    """Whether the standard library is calling `os.stat` for an answer that has no size in it."""
    while frame is not None and _is_standard(frame.f_code.co_filename):
        if _TESTS.fullmatch(frame.f_code.co_name):
            return True
        frame = frame.f_back
    return False


def _reads_for_itself(module: str, code: CodeType) -> bool:
    return module.startswith(_READ_FOR_THEMSELVES) and _is_standard(code.co_filename)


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
