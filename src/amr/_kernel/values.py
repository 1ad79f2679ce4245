"""Values as bytes: the common built-in types directly, all others by pickle.

A decimal or a time is a tag, a size and so many bytes. Those of a decimal are its scale and its
digits as one integer, of 8 or 16 bytes; or else `AS_TEXT` and its text. Those of a time begin with
the integer that orders it: days for a date, and microseconds for the others, in UTC if it has a
zone. Then come twice its offset plus its `fold`, or else `ASK_ZONE`; and the name of the zone, if
that is a `ZoneInfo`.

This layout is part of the checkpoint format.
"""

import math
import struct
import sys
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo
from decimal import Decimal
from functools import lru_cache
from itertools import chain
from typing import Any

from amr._fields.numbers import Written
from amr._kernel.codec import Codec
from amr._kernel.messages import Damaged

NONE, FALSE, TRUE, INT, FLOAT, ASCII, TEXT, BYTES, TUPLE, LIST, DICT, SET, PICKLE = range(13)
DECIMAL, WRITTEN, DATE, NAIVE_TIME, AWARE_TIME, DURATION = range(13, 19)
AS_TEXT, ASK_ZONE = 255, -(2**63)
SMALL_INT = 32  # this tag and those above it are the integers from 0
MAX_DEPTH = 32  # a value nested deeper, or holding itself, is pickled whole

_CONTAINERS: dict[type, int] = {tuple: TUPLE, list: LIST, dict: DICT, set: SET}
_MICRO, _FIRST_DAY = timedelta.resolution, timedelta(1)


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
    if kind in (Decimal, Written):
        return _sized(DECIMAL if kind is Decimal else WRITTEN, encode_decimal(value))
    if kind in (date, datetime, timedelta) and (time := _encode_time(value)):
        return time
    if kind not in _CONTAINERS:
        return _sized(PICKLE, codec.dumps(value))
    if depth == MAX_DEPTH:
        raise _TooDeep
    items = chain.from_iterable(value.items()) if kind is dict else value
    parts = [_encode(item, codec, depth + 1) for item in items]
    body = b"".join(sorted(parts) if kind is set else parts)  # its own order differs by process
    return bytes([_CONTAINERS[kind]]) + varint(len(value)) + body


def encode_decimal(value: Decimal) -> bytes:
    minus, digits, exponent = value.as_tuple()
    if isinstance(exponent, int) and 0 <= -exponent < AS_TEXT and len(digits) <= 38:
        whole = int(Decimal((minus, digits, 0)))
        if whole or not minus:
            size = 8 if -(2**63) <= whole < 2**63 else 16
            return bytes([-exponent]) + whole.to_bytes(size, "little", signed=True)
    return bytes([AS_TEXT]) + str(value).replace("e", "E").encode()


def decode_decimal(kind: type[Decimal], data: bytes) -> Decimal:
    if data[:1] != bytes([AS_TEXT]):
        if len(data) not in (9, 17):
            raise Damaged
        return kind(f"{int.from_bytes(data[1:], 'little', signed=True)}E-{data[0]}")
    try:
        return kind(data[1:].decode())
    except ArithmeticError:
        raise Damaged from None


def _encode_time(time: date | timedelta) -> bytes | None:
    if isinstance(time, timedelta):
        return _sized(DURATION, struct.pack("<q", time // _MICRO)) if abs(time.days) < 1e8 else None
    if not isinstance(time, datetime):
        return _sized(DATE, struct.pack("<q", time.toordinal()))
    clock = (time.replace(tzinfo=None) - datetime.min + _FIRST_DAY) // _MICRO
    if time.tzinfo is None:
        return None if time.fold else _sized(NAIVE_TIME, struct.pack("<q", clock))
    if (name := zone_name(time.tzinfo)) is None:
        return None
    offset = (time.utcoffset() or timedelta()) // _MICRO
    return _sized(AWARE_TIME, struct.pack("<qq", clock - offset, 2 * offset + time.fold) + name)


def _decode_time(tag: int, data: bytes) -> Any:
    try:
        if tag == AWARE_TIME:
            number, shift = struct.unpack_from("<qq", data)
            if shift == ASK_ZONE:
                utc = _decode_time(NAIVE_TIME, data[:8]).replace(tzinfo=UTC)
                return utc.astimezone(zone_of(0, data[16:]))
            clock = datetime.min + ((number + (shift >> 1)) * _MICRO - _FIRST_DAY)
            return clock.replace(tzinfo=zone_of(shift >> 1, data[16:]), fold=shift & 1)
        (number,) = struct.unpack("<q", data)
        if tag == NAIVE_TIME:
            return datetime.min + (number * _MICRO - _FIRST_DAY)
        return date.fromordinal(number) if tag == DATE else number * _MICRO
    except (struct.error, OverflowError):
        raise Damaged from None


def zone_name(zone: Any) -> bytes | None:
    """What `zone_of` needs beside an offset to give this zone back, or None if it cannot."""
    if type(zone) is timezone:
        return None if zone.__getinitargs__()[1:] else b""  # type: ignore[attr-defined]
    if type(zone) is getattr(sys.modules.get("zoneinfo"), "ZoneInfo", None):
        name: bytes = (zone.key or "").encode()
        return name if 0 < len(name) < 100 else None
    return None


@lru_cache(1024)
def zone_of(offset: int, name: bytes) -> tzinfo:
    if not name:
        return timezone(offset * _MICRO)
    from zoneinfo import ZoneInfo

    try:
        return ZoneInfo(name.decode())
    except (LookupError, OSError):
        raise Damaged(f"a stored time is in the zone {name!r}, which is unknown here") from None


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
    if DECIMAL <= tag <= DURATION:
        raw, at = read_bytes(data, at, size)
        if tag >= DATE:
            return _decode_time(tag, raw), at
        return decode_decimal(Decimal if tag == DECIMAL else Written, raw), at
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
