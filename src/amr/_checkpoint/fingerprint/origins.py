"""Whose code something is: the user's, which counts by content, or a library's, by name."""

import re
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from amr._base.identity import namespace_of, package_of

ON_HEAP = 1 << 9  # the flag of a class that was made while the program ran

# Objects that do work and hold no data of the job's. Their state differs from run to run.
_SERVICE_PACKAGES = {
    *("_asyncio", "_io", "_queue", "_socket", "_ssl", "_thread", "asyncio", "concurrent"),
    *("itertools", "logging", "multiprocessing", "queue", "selectors", "socket", "sqlite3"),
    *("ssl", "subprocess", "tempfile", "threading", "weakref", "aiolimiter", "anyio", "loguru"),
    *("opentelemetry", "prometheus_client", "structlog", "tqdm", "trio", "uvloop"),
}
_SERVICE = re.compile(
    r".*(Client|Credentials?|Lock|Logger|Semaphore|Limiter)|Secret(Str|Bytes)|_Environ"
    r"|AbstractFileSystem|Console|Progress"
)
_SERVICE_IF_CLOSED = re.compile(r".*(Channel|Connection|Connector|Engine|Pool|Session|Transport)")
_CLOSERS = {"close", "aclose", "disconnect", "dispose"}
_OUR_SERVICES = {
    "RateLimit",
    "ProcessPool",
    "DaskExecutor",
    "Stream",
    "Live",
    "Stats",
    "Checkpoint",
}


@cache
def is_installed(file: str) -> bool:
    path = Path(file).resolve()
    return (
        path.is_relative_to(Path(sysconfig.get_path("stdlib")).resolve())
        or not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
        or any(part.name in _recorded_in(part.parent) for part in (path, *path.parents))
    )


@cache
def _recorded_in(folder: Path) -> set[str]:
    """What `pip install --target` has put there, perhaps beside the user's own code."""
    return {name for record in _records(folder) for name in _top_names(record)}


def _records(folder: Path) -> list[Path]:
    with suppress(OSError, ValueError):
        return sorted(folder.glob("*.dist-info/RECORD"))
    return []


def _top_names(record: Path) -> set[str]:
    with suppress(OSError, ValueError):
        return set(re.findall(r"(?m)^[^/,\n]+", record.read_text()))
    return set()


def version_of(package: str) -> str:
    """The names and versions of the distributions that it came in. Nothing is imported."""
    try:
        spec = find_spec(package)
    except (ImportError, ValueError):
        spec = None
    if spec is None or not (locations := spec.submodule_search_locations or [spec.origin or ""]):
        return ""
    place = Path(next(iter(locations)))
    records = _records(place.parent)
    named = [it for it in records if it.parent.name.lower().startswith(f"{package.lower()}-")]
    found = named or [record for record in records if place.name in _top_names(record)]
    declared = namespace_of(sys.modules.get(package)).get("__version__", "")
    return " ".join(record.parent.stem for record in found) or str(declared)


def is_service(kind: type) -> bool:
    """Whether a library's class is a client, a lock, a logger or the like."""
    package, name = package_of(kind.__module__), kind.__name__
    if package == "amr":
        return name in _OUR_SERVICES
    if package in _SERVICE_PACKAGES or _SERVICE.fullmatch(name):
        return True
    closes = any(_CLOSERS & vars(base).keys() for base in kind.__mro__)
    return closes and _SERVICE_IF_CLOSED.fullmatch(name) is not None


class Users:
    """The user's code: what is not installed, and all of the package that `home` is in."""

    def __init__(self, home: str | None) -> None:
        parent = namespace_of(sys.modules.get(str(home))).get("__package__")  # under `python -m`
        self._packages = {package_of(home), package_of(parent)} - {"amr", *sys.stdlib_module_names}
        self._classes: dict[int, tuple[bool, type]] = {}  # the class is held, to keep its id

    def has(self, namespace: Mapping[str, Any]) -> bool:
        """Of a module's globals. Those with no file are a notebook's, or were given to `exec`."""
        package, file = package_of(namespace.get("__name__")), namespace.get("__file__")
        if isinstance(file, str):
            return self._has_file(package, file)
        if folders := list(namespace.get("__path__") or ()):
            return any(self._has_file(package, folder) for folder in folders)
        if package == "amr" or package in sys.stdlib_module_names:
            return False
        parent = namespace_of(sys.modules.get(package))  # of a compiled submodule
        return "__file__" not in parent or self.has(parent)

    def _has_file(self, package: str, path: str) -> bool:
        return package in self._packages or not (package == "amr" or is_installed(path))

    def has_class(self, kind: type) -> bool:
        if id(kind) not in self._classes:
            name = str(kind.__module__)
            home = namespace_of(sys.modules[name]) if name in sys.modules else {"__name__": name}
            # One that a library makes on request is said to be in that library.
            made = name in ("types", "abc", "pydantic.main") and home.get(kind.__name__) is not kind
            on_heap = bool(kind.__flags__ & ON_HEAP)
            self._classes[id(kind)] = on_heap and (made or self.has(home)), kind
        return self._classes[id(kind)][0]

    def files(self, module: str) -> Iterator[tuple[str, str, str]]:
        """Those that importing a module would run: each one's module, package and path.

        Nothing is imported.
        """
        parts = module.split(".")
        try:
            spec: ModuleSpec | None = find_spec(parts[0])
        except (ImportError, ValueError):  # such as `__main__`, which may have no spec
            return
        for depth in range(1, len(parts) + 1):
            if spec is None:
                return
            name, folders = ".".join(parts[:depth]), list(spec.submodule_search_locations or ())
            if spec.origin is not None:
                if not spec.origin.endswith(".py") or not self._has_file(parts[0], spec.origin):
                    return
                yield name, name if folders else name.rpartition(".")[0], spec.origin
            spec = PathFinder.find_spec(parts[depth], folders) if parts[depth:] else None
