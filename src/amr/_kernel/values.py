"""Values as bytes: the common built-in types directly, all others by pickle.

This layout is part of the checkpoint format.
"""

import math
import struct
from itertools import chain
from typing import Any

from amr._kernel.codec import Codec
from amr._kernel.complaints import Damaged

NONE, FALSE, TRUE, INT, FLOAT, ASCII, TEXT, BYTES, TUPLE, LIST, DICT, SET, PICKLE = range(13)
SMALL_INT = 32  # this tag and those above it are the integers from 0
MAX_DEPTH = 32  # a value nested deeper, or holding itself, is pickled whole

_CONTAINERS: dict[type, int] = {tuple: TUPLE, list: LIST, dict: DICT, set: SET}


class _TooDeep(Exception):
    pass


def varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def read_bytes(data: bytes, at: int, size: int) -> tuple[bytes, int]:
    """Every decoder gets its bytes here, so none takes a short slice for a whole one."""
    if at + size > len(data):
        raise Damaged
    return data[at : at + size], at + size


def read_varint(data: bytes, at: int) -> tuple[int, int]:
    number = 0
    for shift in range(0, 64, 7):
        (byte,), at = read_bytes(data, at, 1)
        number |= (byte & 127) << shift
        if byte < 128 and number < 2**64:
            return number, at
    raise Damaged


def encode_value(value: object, codec: Codec) -> bytes:
    try:
        return _encode(value, codec, 0)
    except _TooDeep:
        return _sized(PICKLE, codec.dumps(value))


def _encode(value: Any, codec: Codec, depth: int) -> bytes:
    kind = type(value)
    if value is None:
        return bytes([NONE])
    if kind is bool:
        return bytes([TRUE if value else FALSE])
    if kind is int and 0 <= value < 256 - SMALL_INT:
        return bytes([SMALL_INT + value])
    if kind is int and -(2**63) <= value < 2**63:
        return bytes([INT]) + varint(value << 1 ^ value >> 63)
    if kind is float:
        return struct.pack("<Bd", FLOAT, value)
    if kind is str:
        return _sized(ASCII if value.isascii() else TEXT, value.encode("utf-8", "surrogatepass"))
    if kind is bytes:
        return _sized(BYTES, value)
    if kind not in _CONTAINERS:
        return _sized(PICKLE, codec.dumps(value))
    if depth == MAX_DEPTH:
        raise _TooDeep
    items = chain.from_iterable(value.items()) if kind is dict else value
    body = b"".join(_encode(item, codec, depth + 1) for item in items)
    return bytes([_CONTAINERS[kind]]) + varint(len(value)) + body


def _sized(tag: int, data: bytes) -> bytes:
    return bytes([tag]) + varint(len(data)) + data


def read_value(data: bytes, at: int, codec: Codec, depth: int = 0) -> tuple[Any, int]:
    """The value that starts at `at`, and where it ends."""
    (tag,), at = read_bytes(data, at, 1)
    if tag >= SMALL_INT:
        return tag - SMALL_INT, at
    if tag <= TRUE:
        return (None, False, True)[tag], at
    if tag == FLOAT:
        raw, at = read_bytes(data, at, 8)
        (number,) = struct.unpack("<d", raw)
        # One NaN object, because containers find a NaN by identity alone.
        return math.nan if math.isnan(number) else number, at
    size, at = read_varint(data, at)
    if tag == INT:
        return size >> 1 ^ -(size & 1), at
    if tag in (ASCII, TEXT, BYTES, PICKLE):
        raw, at = read_bytes(data, at, size)
        if tag in (ASCII, TEXT):
            return raw.decode("ascii" if tag == ASCII else "utf-8", "surrogatepass"), at
        return raw if tag == BYTES else codec.loads(raw), at
    if tag > PICKLE or depth == MAX_DEPTH:
        raise Damaged
    items = []
    for _ in range(2 * size if tag == DICT else size):
        item, at = read_value(data, at, codec, depth + 1)
        items.append(item)
    if tag == DICT:
        return dict(zip(items[::2], items[1::2], strict=True)), at
    return {TUPLE: tuple, LIST: list, SET: set}[tag](items), at


def copy_value(value: Any, codec: Codec) -> Any:
    """A value that later changes to `value` cannot reach."""
    return read_value(encode_value(value, codec), 0, codec)[0]
