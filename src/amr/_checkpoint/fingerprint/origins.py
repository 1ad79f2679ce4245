"""Whose code something is: the user's, which counts by content, or a library's, by name."""

import os
import re
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from typing import Any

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
_OUR_SERVICES = {"RateLimit", "Cluster", "Stream", "Live", "Stats", "Checkpoint", "Codec"}


def package_of(module: object) -> str:
    return str(module).partition(".")[0]


@cache
def _is_installed(path: str) -> bool:
    path = os.path.realpath(path)
    standard = os.path.realpath(sysconfig.get_path("stdlib")) + os.sep
    return path.startswith(standard) or bool(
        {"site-packages", "dist-packages"} & {*path.split("/")}
    )


def is_users(namespace: Mapping[str, Any]) -> bool:
    """Of a module's globals. Those with no file are a notebook's, or were given to `exec`."""
    package, file = package_of(namespace.get("__name__")), namespace.get("__file__")
    if package == "amr":
        return False
    if isinstance(file, str):
        return not _is_installed(file)
    if folders := list(namespace.get("__path__") or ()):
        return not all(map(_is_installed, folders))
    if package in sys.stdlib_module_names:
        return False
    parent = getattr(sys.modules.get(package), "__dict__", namespace)  # of a compiled submodule
    return "__file__" not in parent or is_users(parent)


def is_service(kind: type) -> bool:
    """Whether a library's class is a client, a lock, a logger or the like."""
    package, name = package_of(kind.__module__), kind.__name__
    if package == "amr":
        return name in _OUR_SERVICES
    if package in _SERVICE_PACKAGES or _SERVICE.fullmatch(name):
        return True
    closes = any(_CLOSERS & vars(base).keys() for base in kind.__mro__)
    return closes and _SERVICE_IF_CLOSED.fullmatch(name) is not None


def users_files(module: str) -> Iterator[tuple[str, str, str]]:
    """The user's files that importing a module would run: each one's module, package and path.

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
            if not spec.origin.endswith(".py") or parts[0] == "amr" or _is_installed(spec.origin):
                return
            yield name, name if folders else name.rpartition(".")[0], spec.origin
        spec = PathFinder.find_spec(parts[depth], folders) if parts[depth:] else None
