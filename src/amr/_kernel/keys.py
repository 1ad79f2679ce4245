"""Keys as bytes: equal keys give equal bytes, and byte order is key order.

No encoding is the start of another, so encodings can follow each other, as the items of a tuple
and the suffix for `sort_values` do. This layout is part of the checkpoint format.
"""

import math
import re
from datetime import date, datetime, timedelta
from typing import Any
from uuid import UUID

from amr._kernel import complaints

# The first byte of a key. Their order is the order across types.
END, NONE, MINUS_INFINITY, NEGATIVE, ZERO, POSITIVE, INFINITY, NAN = range(8)
TEXT, BYTES, UNIQUE_ID, DATE, NAIVE_TIME, AWARE_TIME, TUPLE = range(8, 15)

MAX_DEPTH = 100
_COMPLEMENT = bytes(range(255, -1, -1))


def encode_key(key: object, depth: int = 0) -> bytes:
    match key:
        case None:
            return bytes([NONE])
        case float() if not math.isfinite(key):
            return bytes([NAN if math.isnan(key) else INFINITY if key > 0 else MINUS_INFINITY])
        case float():
            return _number(*float.as_integer_ratio(key))
        case int():
            return _number(*int.as_integer_ratio(key))
        case str():
            return _terminated(TEXT, str.encode(key, "utf-8", "surrogatepass"))
        case bytes():
            return _terminated(BYTES, key)
        case UUID():
            return bytes([UNIQUE_ID]) + key.bytes
        case datetime():
            return _instant(key)
        case date():
            return bytes([DATE, *key.year.to_bytes(2), key.month, key.day])
        case tuple() if depth == MAX_DEPTH:
            raise complaints.key_too_deep(MAX_DEPTH)
        case tuple():
            return bytes([TUPLE, *b"".join(encode_key(item, depth + 1) for item in key), END])
    raise complaints.unsupported_key(key)


def _number(numerator: int, denominator: int) -> bytes:
    """Sign, binary exponent, then the bits after the leading one, seven to a byte."""
    if numerator == 0:
        return bytes([ZERO])
    exponent = numerator.bit_length() - denominator.bit_length()
    if exponent < -64:
        body = b"\x00" + (exponent + 1100).to_bytes(2)
    elif exponent < 190:
        body = bytes([exponent + 65])
    else:
        body = b"\xff" + exponent.to_bytes(4)
    bits = f"{abs(numerator):b}"[1:].rstrip("0") or "0"
    for at in range(0, len(bits), 7):
        more = at + 7 < len(bits)
        body += bytes([int(bits[at : at + 7].ljust(7, "0"), 2) << 1 | more])
    if numerator < 0:
        return bytes([NEGATIVE]) + body.translate(_COMPLEMENT)
    return bytes([POSITIVE]) + body


def _terminated(tag: int, data: bytes) -> bytes:
    return bytes([tag]) + data.replace(b"\1", b"\1\2").replace(b"\0", b"\1\1") + bytes([END])


def _instant(key: datetime) -> bytes:
    offset = key.utcoffset()
    seconds = key.toordinal() * 86_400 + key.hour * 3600 + key.minute * 60 + key.second
    micros = seconds * 10**6 + key.microsecond - (offset or timedelta()) // timedelta.resolution
    return bytes([NAIVE_TIME if offset is None else AWARE_TIME]) + micros.to_bytes(8)


def is_plain(key: Any) -> bool:
    """Whether `decode_key` gives this very key back. Other keys travel with their original."""
    if type(key) is tuple:
        return all(map(is_plain, key))
    if type(key) is int:
        return -(2**63) <= key < 2**63
    return key is None or type(key) in (str, bytes)


def decode_key(data: bytes, at: int = 0) -> tuple[Any, int]:
    """The plain key that starts at `at`, and where it ends."""
    tag, at = data[at], at + 1
    if tag in (NONE, ZERO):
        return None if tag == NONE else 0, at
    if tag in (TEXT, BYTES):
        end = data.index(END, at)
        raw = re.sub(b"\1(.)", lambda escape: bytes([escape[1][0] - 1]), data[at:end])
        return raw.decode("utf-8", "surrogatepass") if tag == TEXT else raw, end + 1
    if tag == TUPLE:
        items = []
        while data[at] != END:
            item, at = decode_key(data, at)
            items.append(item)
        return tuple(items), at + 1
    flip = 255 if tag == NEGATIVE else 0
    exponent, bits, more = (data[at] ^ flip) - 65, "1", 1
    while more:
        at += 1
        group, more = divmod(data[at] ^ flip, 2)
        bits += f"{group:07b}"
    magnitude = int(bits.ljust(exponent + 1, "0")[: exponent + 1], 2)
    return -magnitude if flip else magnitude, at + 1


def partition_of(encoded: bytes, partitions: int) -> int:
    """FNV-1a: unlike `hash()`, the same in every process."""
    code = 0xCBF29CE484222325
    for byte in encoded:
        code = (code ^ byte) * 0x100000001B3 % 2**64
    return (code ^ code >> 32) % 2**32 % partitions
