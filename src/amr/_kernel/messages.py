"""What both kernels say about pairs they cannot take. Each message shows the right form."""

from collections.abc import AsyncIterable, Coroutine, Iterable, Mapping
from dataclasses import is_dataclass
from os import PathLike

from amr._base.errors import Error, Halt, TaskError, brief, caused_by

_INSTEAD: list[tuple[type | tuple[type, ...], str]] = [
    (list, "tuple(key)"),
    ((set, frozenset), "tuple(sorted(key))"),
    (dict, "tuple(sorted(key.items()))"),
    ((bytearray, memoryview), "bytes(key)"),
    (PathLike, "str(key)"),
]
_KEYS = (
    "None, a number, str, bytes, a UUID, a date or time, an Enum, a frozen dataclass "
    "or a tuple of these"
)


class Damaged(ValueError):
    """Bytes that no kernel wrote."""

    def __init__(self, message: str = "the stored pairs are damaged") -> None:
        super().__init__(message)


def unsupported_key(key: object) -> TypeError:
    instead = next((fix for kinds, fix in _INSTEAD if isinstance(key, kinds)), None)
    if is_dataclass(key):
        instead = "@dataclass(frozen=True), with the __eq__ that it makes"
    return TypeError(
        f"{brief(key)} is a {type(key).__name__}, which cannot be a key or be sorted by; use "
        + (instead or _KEYS)
    )


def check_not_async(result: object) -> None:
    if isinstance(result, Coroutine):
        result.close()
    elif not isinstance(result, AsyncIterable):
        return
    raise TypeError(
        "it is a plain function but returned something to await; pass the `async def` function "
        "itself, and bind its other arguments with functools.partial(function, ...), not a lambda"
    )


def check_result(result: object) -> None:
    """Refuse what is not an iterable of pairs, or would only seem to be."""
    check_not_async(result)
    if isinstance(result, Mapping):
        raise TypeError("it returned a mapping; write `return mapping.items()`")
    if isinstance(result, (str, bytes)) or not isinstance(result, Iterable):
        raise TypeError(
            f"it returned {brief(result)}; write `yield key, value`, "
            "or return an iterable of such pairs, or None"
        )


def not_a_pair(pair: object, result: object) -> TypeError:
    if isinstance(result, tuple) and len(result) == 2:
        return TypeError(
            f"it returned {brief(result)}, a single pair; "
            "write `yield key, value` or `return [(key, value)]`"
        )
    return TypeError(f"it gave {brief(pair)}, which is not a 2-tuple; write `yield key, value`")


def key_too_deep(limit: int) -> ValueError:
    return ValueError(f"a key has tuples nested more than {limit} deep; flatten it")


def too_large(what: str) -> ValueError:
    return ValueError(f"a {what} is over the limit of 1 GiB; emit it in parts")


def too_much_held() -> ValueError:
    return ValueError(
        "with retries, timeout or max_errors a call's pairs are held until it ends, and these "
        "are over the limit of 2 GiB; give the mapper smaller records"
    )


def not_stored(cause: BaseException) -> Halt:
    """What fails between calls cannot be undone, so it must be neither retried nor tolerated."""
    error = TaskError(f"the pairs could not be stored: {type(cause).__name__}: {cause}")
    return Halt(caused_by(error, cause))


def values_returned() -> TypeError:
    return TypeError("`values` can only be read during the call; return list(values) instead")


def key_in_two_partitions(key: object) -> Halt:
    return Halt(
        Error(
            "the partitioner sent one key to two partitions. It must give equal keys the same "
            "answer in every process, which hash() does not; use zlib.crc32",
            key=key,
        )
    )
