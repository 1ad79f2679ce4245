"""The content of the libraries' objects whose pickles tell too much, or nothing."""

import hashlib
import sys
from collections.abc import Callable
from contextlib import suppress
from io import BytesIO, StringIO
from typing import Any

from amr._base.identity import package_of

Content = Callable[[Any], list[Any]]


def bytes_of(thing: Any) -> tuple[Any, ...] | None:
    """The layout and a digest of an array's or a memory map's bytes, read where they are."""
    with (
        suppress(TypeError, ValueError, BufferError, NotImplementedError),
        memoryview(thing) as view,
    ):
        # Objects in an array are addresses, and the gaps in a structure hold anything.
        if "O" not in view.format and "T" not in view.format:
            content = hashlib.sha256(view if view.c_contiguous else view.tobytes())
            return view.format, view.shape, content.digest()
    return None


def _tensor(tensor: Any) -> list[Any]:
    """Its pickle has its address."""
    flat = tensor.detach().cpu().contiguous().reshape(-1).view(sys.modules["torch"].uint8)
    return [str(tensor.dtype), tuple(tensor.shape), bytes_of(flat.numpy())]


def _frame(frame: Any) -> list[Any]:
    """Reading it can rearrange its blocks, which is no change to it."""
    return [frame.columns, frame.index, frame.attrs, [column.array for _, column in frame.items()]]


_CONTENTS: dict[str, Content] = {
    "_contextvars.ContextVar": lambda it: [it.name, it.get(None)],
    "_io.BytesIO": lambda it: [BytesIO.getvalue(it)],
    "_io.StringIO": lambda it: [StringIO.getvalue(it)],
    "_struct.Struct": lambda it: [it.format],
    "builtins.builtin_function_or_method": lambda it: [it.__module__, it.__qualname__, it.__self__],
    "builtins.mappingproxy": lambda it: [dict(it)],
    **{f"builtins.dict_{view}": lambda it: [list(it)] for view in ("keys", "values", "items")},
    "pandas.DataFrame": _frame,
    "pydantic.TypeAdapter": lambda it: [it._type, it._config],
    "torch.Tensor": _tensor,
}


def content_for(bases: list[type]) -> Content | None:
    names = (f"{package_of(base.__module__)}.{base.__name__}" for base in bases)
    return next(filter(None, map(_CONTENTS.get, names)), None)
