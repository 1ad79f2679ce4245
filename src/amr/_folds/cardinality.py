"""Counting different values: exactly, or with a HyperLogLog.

The sketch's state is a dict of the values' hashes or, past `SPARSE` of them, 65,536 registers. Its
standard error is then 0.41%. A hash is that of the value's bytes as a key, so equal values have
equal hashes in every process.
"""

import math
import operator

from amr._fields.fields import Field
from amr._folds.base import BuiltIn
from amr._folds.basic import note
from amr._kernel import kernel
from amr._kernel.accumulators import Accumulator

SPARSE = 1024
_REGISTERS = 1 << 16  # chosen by a hash's low bits
_BITS = 63 - 16  # the rest of it

_State = dict[int, None] | bytes | bytearray


class CountDistinct(BuiltIn[int]):
    """The number of different values or fields.

    `exact=False` counts within 2%, in 64 KB for a key, values of the types that keys may have.
    """

    def __init__(self, field: Field | None = None, exact: bool = True) -> None:
        if exact:
            accumulator = Accumulator(dict, note, operator.ior, "distinct", field)
        else:
            accumulator = Accumulator(
                dict, _add, _merge, "sketch", field, prepare=_hash, size=SPARSE
            )
        self._define((field, bool(exact)), accumulator, len if exact else _estimate)


def _hash(value: object) -> int:
    return kernel.stable_hash(value)


def _registers(state: _State) -> bytearray:
    if not isinstance(state, dict):
        return state if isinstance(state, bytearray) else bytearray(state)
    registers = bytearray(_REGISTERS)
    for code in state:
        _add(registers, code)
    return registers


def _add(state: _State, code: int) -> _State:
    if isinstance(state, dict):
        state[code] = None
        return state if len(state) <= SPARSE else _registers(state)
    registers, (rest, at) = _registers(state), divmod(code, _REGISTERS)
    registers[at] = max(registers[at], _BITS + 1 - rest.bit_length())
    return registers


def _merge(earlier: _State, later: _State) -> _State:
    if not isinstance(later, dict):
        return bytes(map(max, _registers(earlier), later))
    for code in later:
        earlier = _add(earlier, code)
    return earlier


def _estimate(state: _State) -> int:
    """Ertl's estimator, which needs no table of corrections. 63 bits leave no register full."""
    if isinstance(state, dict):
        return len(state)
    total = sum(state.count(rank) / 2**rank for rank in range(1, _BITS + 2))
    empty = state.count(0) / _REGISTERS
    total += _REGISTERS * (empty + sum(empty ** (2**k) * 2 ** (k - 1) for k in range(1, 32)))
    return round(_REGISTERS**2 / (2 * math.log(2)) / total)
