"""What the built-in folds ask of the kernel. Their steps, in _folds/, are the twin of
accumulators.pxi.
"""

from collections.abc import Iterable

from amr._kernel.keys import encode_key, fnv1a


def neighbours(blocks: Iterable[bytes], q: float) -> tuple[float, float, float] | None:
    """The two of these packed floats that the quantile lies between, and how far along it is.

    The compiled kernel holds one block at a time, and so goes through them several times.
    """
    values = sorted(value for block in blocks for value in memoryview(block).cast("d"))
    if not values:
        return None
    rank, part = divmod((len(values) - 1) * q, 1)
    return values[int(rank)], values[min(int(rank) + 1, len(values) - 1)], part


def stable_hash(value: object) -> int:
    """63 bits that are equal for equal keys, in every process. Stored sketches depend on it.

    It is FNV-1a of the key's bytes, stirred by the last step of MurmurHash3.
    """
    code = fnv1a(encode_key(value))
    for factor in 0xFF51AFD7ED558CCD, 0xC4CEB9FE1A85EC53:
        code = (code ^ code >> 33) * factor % 2**64
    return (code ^ code >> 33) >> 1
