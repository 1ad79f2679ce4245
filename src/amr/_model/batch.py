"""An async function of `derive` or `where` that takes many records in one call."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

from amr._base.checks import check_count, check_positive
from amr._base.errors import brief
from amr._base.functions import is_async, name_of, yields_async


class Batch:
    """For `derive` and `where`: `function` gets a list for each field, and returns as many results.

        async def embed(text: list[str]) -> list[list[float]]: ...

        chunks.derive(vector=amr.Batch(embed, limit=64))

    Sizes add up to at most `limit`. `size` gets one record's arguments; without it, each counts 1.
    Each result is saved on its own, and only the records that have none are packed.
    """

    def __init__(
        self,
        function: Callable[..., Awaitable[Any]],
        *,
        limit: float,
        size: Callable[..., float] | None = None,
    ) -> None:
        if not is_async(function) or yields_async(function):
            raise TypeError(
                f"amr.Batch takes an `async def` function that returns a list, not "
                f"{brief(function)}; one that blocks can be awaited with asyncio.to_thread"
            )
        if size is not None and (not callable(size) or is_async(size)):
            raise TypeError(f"size must be a plain function of the arguments, not {brief(size)}")
        self.function, self.size = function, size
        self.limit: float = (check_count if size is None else check_positive)("limit", limit)

    if TYPE_CHECKING:  # so that it passes for a function

        def __call__(self, *arguments: Any) -> Any: ...

    def __repr__(self) -> str:
        size = "" if self.size is None else f", size={name_of(self.size)}"
        return f"amr.Batch({name_of(self.function)}, limit={self.limit}{size})"
