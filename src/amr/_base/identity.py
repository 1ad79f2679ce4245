"""The names by which saved work knows code. amr's own has names that let the code itself move."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")

Options = Callable[[Any], dict[str, Any]]

KNOWN: dict[object, tuple[str, Options]] = {}  # by function or class


def package_of(module: object) -> str:
    return str(module).partition(".")[0]


def namespace_of(module: Any) -> dict[str, Any]:
    """Without waking a module that loads itself on first use."""
    with suppress(AttributeError):
        namespace: dict[str, Any] = object.__getattribute__(module, "__dict__")
        return namespace
    return {"__name__": "builtins"}


def known_as(name: str, options: Options = lambda _: {}) -> Callable[[T], T]:
    """For a function or a class that can be a job's mapper, key or step of a fold.

    `options` gives what tells a class's instances apart. The name and the options' names are part
    of the checkpoint format.
    """

    def note(code: T) -> T:
        KNOWN[code] = name, options
        return code

    return note
