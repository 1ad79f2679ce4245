# Finding a quantile among blocks of floats, with no sort. See `neighbours` in pure/sketches.py.
#
# Each pass counts the values of a range into bins, and narrows the range to the least and greatest
# value in the bin that has the wanted rank. Once few values are left, they are copied out, so two
# or three passes over all the blocks are usually enough.

cdef enum:
    BIN_BITS = 10
    FEW_VALUES = 1 << 18

ctypedef struct Bin:
    uint64_t count, least, most


cdef inline uint64_t in_order(uint64_t bits) noexcept nogil:
    """A float's bits, changed so that they sort as it does."""
    return bits ^ (-(bits >> 63) | <uint64_t>1 << 63)


cdef inline double from_order(uint64_t key) noexcept nogil:
    cdef Number number
    number.whole = key ^ (-(~key >> 63) | <uint64_t>1 << 63)
    return number.real


cdef void count_into(Bin* bins, Span block, Bin within, int shift) noexcept nogil:
    cdef uint64_t key
    cdef Bin* bin
    while block.end - block.at >= 8:
        memcpy(&key, block.at, 8)
        key, block.at = in_order(key), block.at + 8
        if key - within.least <= within.most - within.least:
            bin = bins + ((key - within.least) >> shift)
            bin.least = min(bin.least, key) if bin.count else key
            bin.most, bin.count = max(bin.most, key), bin.count + 1


cdef bytes values_within(blocks, Bin within):
    cdef bytes found = PyBytes_FromStringAndSize(NULL, 8 * within.count)
    cdef Span span, out = span_of(found)
    cdef uint64_t bits
    for block in blocks:
        span = span_of(block)
        with nogil:
            while span.end - span.at >= 8 and out.at < out.end:
                memcpy(&bits, span.at, 8)
                span.at += 8
                if in_order(bits) - within.least <= within.most - within.least:
                    memcpy(<uint8_t*>out.at, &bits, 8)
                    out.at += 8
    return found


def neighbours(blocks, double q):
    cdef Bin[1 << BIN_BITS] bins
    cdef Bin within = Bin(0, 0, ~<uint64_t>0)
    cdef uint64_t rank = 0, above = 0, total = 0, left = 0
    cdef double position = 0
    cdef int at, shift, bits = 4  # few bins at first, since most keys have few values
    cdef Span span
    while within.least < within.most:
        shift = max(64 - leading_zeros(within.most - within.least) - bits, 0)
        memset(bins, 0, sizeof(Bin) << bits)
        for block in blocks:
            span = span_of(block)
            if span.end - span.at < 4096:
                count_into(bins, span, within, shift)
            else:
                with nogil:
                    count_into(bins, span, within, shift)
        if not total:
            for at in range(1 << bits):
                total += bins[at].count
            if not total:
                return None
            position, left = (total - 1) * q, total
            rank = <uint64_t>position
        at = 0
        while rank >= bins[at].count and at + 1 < 1 << bits:
            rank, at = rank - bins[at].count, at + 1
        within = bins[at]
        for at in range(at + 1, 1 << bits):
            if bins[at].count:
                above = bins[at].least
                break
        if within.count <= FEW_VALUES < left and within.least < within.most:
            blocks, left = [values_within(blocks, within)], within.count
        bits = BIN_BITS if within.count > 64 else 4
    if rank + 1 < within.count or not above:
        above = within.least
    return from_order(within.least), from_order(above), position - <uint64_t>position
