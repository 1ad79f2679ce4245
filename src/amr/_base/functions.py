"""Questions about the user's callables."""

import inspect
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from functools import partial
from types import WrapperDescriptorType
from typing import Any


def unwrap(function: Any) -> Any:
    while isinstance(function, partial):
        function = function.func
    return function


def is_async(function: object) -> bool:
    """Whether calls belong on the loop: an `async def`, or an object whose `__call__` is one."""
    function = unwrap(function)
    if not callable(function):
        return False
    if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
        return True
    call = type(function).__call__
    return not isinstance(call, WrapperDescriptorType) and is_async(call)


def is_manager(function: object) -> bool:
    return isinstance(unwrap(function), AbstractContextManager | AbstractAsyncContextManager)


def name_of(function: object) -> str:
    function = unwrap(function)
    return getattr(function, "__name__", type(function).__name__)


def yields_async(function: object) -> bool:
    function = unwrap(function)
    return any(map(inspect.isasyncgenfunction, (function, type(function).__call__)))
