"""Keys as bytes: equal keys give equal bytes, and byte order is key order.

Encodings can follow each other, as the items of a tuple and the suffix for `sort_values` do: one is
the start of another only where that goes on with `FINER`, which sorts after every tag. This layout
is part of the checkpoint format.
"""

import math
import re
from collections.abc import Iterable
from dataclasses import fields
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any

from amr._base.errors import brief
from amr._base.unloaded import is_a
from amr._fields.fields import none_if_na
from amr._kernel import messages

# The first byte of a key. Their order is the order across types.
END, NONE, MINUS_INFINITY, NEGATIVE, ZERO, POSITIVE, INFINITY, NAN = range(8)
TEXT, BYTES, UNIQUE_ID, DATE, NAIVE_TIME, AWARE_TIME, TUPLE = range(8, 15)
NAIVE_CLOCK, AWARE_CLOCK, DURATION, MEMBER, RECORD = range(15, 20)
FINER = 255  # after a datetime: its nanoseconds follow

MAX_DEPTH = 100
MAX_DIGITS = 4300  # of a Decimal or a Fraction, whose encoding takes quadratic time
_MADE = "__create_fn__"  # the function in which `dataclass` defines a class's methods
_COMPLEMENT = bytes(range(255, -1, -1))


def encode_key(key: Any, depth: int = 0) -> bytes:
    match key := none_if_na(key):
        case None:
            return bytes([NONE])
        case float():
            return _float(key)
        case int():
            return _number(*int.as_integer_ratio(key))
        case str():
            return _terminated(TEXT, str.encode(key, "utf-8", "surrogatepass"))
        case bytes():
            return _terminated(BYTES, key)
        case _ if is_a(key, "uuid", "UUID"):
            return bytes([UNIQUE_ID, *key.bytes])
        case datetime():
            return _instant(key, getattr(key, "nanosecond", 0))
        case date():
            return bytes([DATE, *key.year.to_bytes(2), key.month, key.day])
        case tuple():
            return _sequence(TUPLE, key, depth)
        case Decimal() if not key.is_snan():  # which cannot be hashed
            return _decimal(key)
        case _ if is_a(key, "fractions", "Fraction"):
            if key.denominator.bit_length() > MAX_DIGITS * math.log2(10):
                raise _too_many_digits("Fraction")
            return _number(int(key.numerator), int(key.denominator))
        case time():
            return _clock(key)
        case timedelta():
            micros = (key.days * 86_400 + key.seconds) * 10**6 + key.microseconds
            return _duration(micros * 1000 + getattr(key, "nanoseconds", 0))
        case Enum():
            return _member(key, depth)
    if _equals_by_fields(kind := type(key)):
        # A class that has been sent to a worker loses its qualified name; its methods keep it.
        name = kind.__name__, kind.__module__, kind.__eq__.__qualname__
        values = (getattr(key, field.name) for field in fields(key) if field.compare)
        return _sequence(RECORD, [*name, *values], depth)
    if is_a(key, "numpy", "generic"):
        return _numpy_scalar(key)
    raise messages.unsupported_key(key)


def _sequence(tag: int, items: Iterable[object], depth: int) -> bytes:
    if depth == MAX_DEPTH:
        raise messages.key_too_deep(MAX_DEPTH)
    return bytes([tag, *b"".join(encode_key(item, depth + 1) for item in items), END])


def _float(key: float) -> bytes:
    if math.isfinite(key):
        return _number(*float.as_integer_ratio(key))
    return bytes([NAN if math.isnan(key) else INFINITY if key > 0 else MINUS_INFINITY])


def _decimal(key: Decimal) -> bytes:
    if key.is_zero() or not key.is_finite():
        return _float(float(key))
    _, digits, exponent = key.as_tuple()
    if max(len(digits), abs(int(exponent))) > MAX_DIGITS:
        raise _too_many_digits("Decimal")
    return _number(*key.as_integer_ratio())


def _too_many_digits(kind: str) -> ValueError:
    return ValueError(f"a {kind} in a key has more than {MAX_DIGITS} digits; round it")


def _number(numerator: int, denominator: int) -> bytes:
    """Sign, binary exponent, then the bits after the leading one, seven to a byte.

    Bits that go on past those of every int and float of that exponent are cut off there, and the
    rest follows as a continued fraction.
    """
    if numerator == 0:
        return bytes([ZERO])
    magnitude = abs(numerator)
    exponent = magnitude.bit_length() - denominator.bit_length()
    exponent -= magnitude << max(-exponent, 0) < denominator << max(exponent, 0)
    if exponent <= -1100:
        body = bytearray(3) + (exponent + 2**32).to_bytes(4)
    elif exponent < -64:
        body = bytearray(1) + (exponent + 1100).to_bytes(2)
    elif exponent < 190:
        body = bytearray([exponent + 65])
    else:
        body = bytearray([255]) + exponent.to_bytes(4)
    width = (max(exponent, 52) + 6) // 7 * 7
    leading, rest = divmod(magnitude << width - exponent, denominator)
    bits = f"{leading:b}"[1:]
    if not rest:
        bits = bits.rstrip("0") or "0"
    for at in range(0, len(bits), 7):
        more = at + 7 < len(bits) or rest > 0
        body.append(int(bits[at : at + 7].ljust(7, "0"), 2) << 1 | more)
    if rest:
        body += _continued(rest, denominator)
    if numerator < 0:
        return bytes([NEGATIVE]) + body.translate(_COMPLEMENT)
    return bytes([POSITIVE]) + body


def _continued(numerator: int, denominator: int) -> bytes:
    """The terms of 1 / (a + 1 / (b + ...)), the last being infinite. Every other one sorts down."""
    terms = []
    while numerator:
        term, rest = divmod(denominator, numerator)
        terms.append(_number(term, 1))
        numerator, denominator = rest, numerator
    terms.append(bytes([INFINITY]))
    terms[::2] = [term.translate(_COMPLEMENT) for term in terms[::2]]
    return b"".join(terms)


def _terminated(tag: int, data: bytes) -> bytes:
    return bytes([tag]) + data.replace(b"\1", b"\1\2").replace(b"\0", b"\1\1") + bytes([END])


def _instant(key: datetime, nanos: int) -> bytes:
    micros = key.toordinal() * 86_400 * 10**6 + _micros_of_day(key)
    tag = NAIVE_TIME if key.utcoffset() is None else AWARE_TIME
    return (
        bytes([tag]) + micros.to_bytes(8) + (bytes([FINER, *nanos.to_bytes(2)]) if nanos else b"")
    )


def _clock(key: time) -> bytes:
    tag = NAIVE_CLOCK if key.utcoffset() is None else AWARE_CLOCK
    return bytes([tag]) + _number(_micros_of_day(key), 1)


def _micros_of_day(key: datetime | time) -> int:
    offset = (key.utcoffset() or timedelta()) // timedelta.resolution
    return (key.hour * 3600 + key.minute * 60 + key.second) * 10**6 + key.microsecond - offset


def _duration(nanos: int) -> bytes:
    return bytes([DURATION]) + _number(nanos, 1)


def _member(key: Enum, depth: int) -> bytes:
    name = type(key).__name__, type(key).__module__, type(key).__qualname__
    value = key._value_ if isinstance(key._value_, (int, float, str)) else None
    # Flags that are joined have a value, but may have no name.
    return _sequence(MEMBER, [*name, value, key._name_], depth)


def _equals_by_fields(kind: Any) -> bool:
    """Whether this is a frozen dataclass with the `__eq__` that the decorator makes."""
    params = getattr(kind, "__dataclass_params__", None)
    code = getattr(kind.__eq__, "__code__", None)
    return bool(params and params.frozen and params.eq and code and _MADE in code.co_qualname)


def _numpy_scalar(key: Any) -> bytes:
    kind = key.dtype.kind
    if kind in "biu":
        return _number(int(key), 1)
    if kind == "f":
        return _number(*key.as_integer_ratio()) if abs(key) < math.inf else _float(float(key))
    if kind not in "mM":
        raise messages.unsupported_key(key)
    if key != key:
        return bytes([NAN])
    # Nanoseconds alone would overflow beyond 292 years.
    micros = key.astype(f"{kind}8[us]")
    # Months and years are of no fixed length, and Python's dates end in 9999.
    vague = key.dtype.name in ("timedelta64", "timedelta64[M]", "timedelta64[Y]")
    if (
        vague
        or isinstance(micros.item(), int)
        or (nanos := (key - micros).astype("m8[ns]")) != key - micros
    ):
        raise TypeError(f"{brief(key)} has no equal in Python's datetime; use key.astype(int)")
    if kind == "M":
        return _instant(micros.item(), nanos.item())
    return _duration(micros.item() // timedelta.resolution * 1000 + nanos.item())


def is_plain(key: Any) -> bool:
    """Whether `decode_key` gives this key back, or None for NA. Others travel with an original."""
    if type(key) is tuple:
        return all(map(is_plain, key))
    if type(key) is int:
        return -(2**63) <= key < 2**63
    return none_if_na(key) is None or type(key) in (str, bytes)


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


def fnv1a(encoded: bytes) -> int:
    """Unlike `hash()`, the same in every process."""
    code = 0xCBF29CE484222325
    for byte in encoded:
        code = (code ^ byte) * 0x100000001B3 % 2**64
    return code


def partition_of(encoded: bytes, partitions: int) -> int:
    code = fnv1a(encoded)
    return (code ^ code >> 32) % 2**32 % partitions
