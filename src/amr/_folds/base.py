"""What the built-in folds share."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, Generic, TypeVar, overload

from amr._base.errors import brief
from amr._fields.fields import Field, check_field
from amr._folds.fold import Fold
from amr._kernel.accumulators import Accumulator, Row, accumulators_of

T = TypeVar("T")
R = TypeVar("R")
if TYPE_CHECKING:
    import typing_extensions

    # The type of a fold's field, which tells a type checker whether results are whole values.
    F = typing_extensions.TypeVar("F", bound=Field | None, default=None)
else:
    F = TypeVar("F")

NO_FIELD: Any = None


class BuiltIn(Fold[R]):
    _arguments: tuple[Any, ...] = ()  # the constructor's, by which a checkpoint knows the fold

    def _define(
        self, arguments: tuple[Any, ...], layout: Accumulator | Row, finish: Callable[[Any], Any]
    ) -> None:
        for accumulator in accumulators_of(layout):
            if accumulator.field is not None:
                check_field(accumulator.field, f"the field of amr.{type(self).__name__}")
        self.start, self.add, self.merge, self.finish = layout.start, layout, layout.merge, finish
        self._arguments = arguments

    def __repr__(self) -> str:
        shown = list(self._arguments)
        while shown and shown[-1] is None:
            shown.pop()
        return f"amr.{type(self).__name__}({', '.join(map(brief, shown))})"


class Picking(BuiltIn[Any], Generic[F]):
    """A fold whose result is of its values' type."""

    if TYPE_CHECKING:

        @overload
        def __call__(self: "Picking[None]", key: object, values: Iterable[T]) -> T: ...
        @overload
        def __call__(self, key: object, values: Iterable[Any]) -> Any: ...
        def __call__(self, key: object, values: Iterable[Any]) -> Any: ...


class Listing(BuiltIn[Any], Generic[F]):
    """A fold whose result is a list of its values."""

    if TYPE_CHECKING:

        @overload
        def __call__(self: "Listing[None]", key: object, values: Iterable[T]) -> list[T]: ...
        @overload
        def __call__(self, key: object, values: Iterable[Any]) -> list[Any] | None: ...
        def __call__(self, key: object, values: Iterable[Any]) -> Any: ...


_ENDINGS: list[tuple[object, str]] = [(int, "whole")]


def ends_as(ending: str) -> Callable[[T], T]:
    """Marks a `finish` that the compiled kernel has under this name, in finish.pxi."""

    def mark(finish: T) -> T:
        _ENDINGS.append((finish, ending))
        return finish

    return mark


def ending_of(finish: object) -> str | None:
    return next((ending for known, ending in _ENDINGS if known is finish), None)


def nothing() -> Any:
    """The state before the first value, for folds that have no natural zero."""
    return NotImplemented


@ends_as("kept")
def or_none(state: Any) -> Any:
    return None if state is NotImplemented else state


def list_or_none(values: Iterable[T]) -> list[T] | None:
    return list(values) or None


def as_float(value: Any) -> float:
    if isinstance(value, str | bytes):
        raise TypeError(f"{brief(value)} is text; convert it, or give the fold a field to read")
    return float(value)
