# Numbers without Python objects. _fields/numbers.py is the judge: text that is not plainly a number
# or plainly none is left to it.

cdef enum:  # what an accumulator's state, or an addend, is
    NOTHING, WHOLE, REAL
    WRITTEN, DECIMAL  # with a scale: a `Written` and a `Decimal`
    ENCODED, BLOCK, SKETCH, OBJECT, FAILED

ctypedef union Number:
    int64_t whole  # also an index into a list of objects, or an offset in a buffer
    double real

ctypedef struct Addend:  # what an accumulator is given for one value
    Number value
    uint32_t size  # of an ENCODED one
    int16_t scale  # one that has a scale is `value`, with no sign, over 10**scale
    uint8_t minus
    uint8_t kind

cdef double[23] POWERS_OF_TEN = [
    1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15, 1e16,
    1e17, 1e18, 1e19, 1e20, 1e21, 1e22,
]


cdef inline object boxed(int kind, Number number):
    return <object>number.whole if kind == WHOLE else <object>number.real


cdef inline double as_real(int kind, Number number) noexcept nogil:
    return number.real if kind == REAL else <double>number.whole


cdef inline int order_of(int kind, Number a, int other, Number b) noexcept nogil:
    """-1, 0 or 1, exactly as Python compares ints and floats. Neither may be NaN."""
    if kind == WHOLE and other == WHOLE:
        return (a.whole > b.whole) - (a.whole < b.whole)
    cdef double x = as_real(kind, a), y = as_real(other, b)
    if x != y or kind == other:
        return (x > y) - (x < y)
    if x >= 9223372036854775808.0:
        return -1 if kind == WHOLE else 1
    cdef int64_t m = a.whole if kind == WHOLE else <int64_t>x
    cdef int64_t n = b.whole if other == WHOLE else <int64_t>y
    return (m > n) - (m < n)


cdef inline bint is_digit(uint8_t byte) noexcept nogil:
    return <uint8_t>(byte - c'0') < 10


cdef inline bint parse_number(
    const uint8_t* at, const uint8_t* end, uint8_t point, Addend* out
) noexcept nogil:
    """Read an int of 64 bits, or a WRITTEN of up to 19 digits. The text is not empty."""
    while at + 1 < end and at[0] == c' ':
        at += 1
    cdef bint negative = at[0] == c'-', whole = True
    cdef uint64_t digits = 0
    cdef int scale = 0
    at += negative or at[0] == c'+'
    cdef const uint8_t* start = at
    while at < end and is_digit(at[0]):
        digits = digits * 10 + (at[0] - c'0')
        at += 1
    cdef size_t count = at - start
    if at < end and at[0] == point:
        whole, at = False, at + 1
        start = at
        while digits == 0 and at < end and at[0] == c'0' and at - start < 30:
            at += 1
        if count == 0 and at > start:  # those zeros take no room, but they make it a number
            count = 1
        while at < end and is_digit(at[0]):
            digits = digits * 10 + (at[0] - c'0')
            at, count = at + 1, count + 1
        scale = start - at
    if count == 0 or count > 19:
        return False
    if at < end:
        if at[0] | 32 == c'e':
            whole, at = False, parse_exponent(at + 1, end, &scale)
        while at != NULL and at < end and at[0] == c' ':
            at += 1
        if at != end:
            return False
    if whole:
        out.kind, out.value.whole = WHOLE, <int64_t>(-digits if negative else digits)
        return digits >> 63 == 0
    out.kind, out.value.whole, out.scale, out.minus = WRITTEN, digits, -scale, negative
    return True


cdef inline void round_to_real(Addend* addend) noexcept nogil:
    """Make one that has a scale the nearest float."""
    cdef uint64_t digits = addend.value.whole
    cdef Number number
    if digits >> 53 or not -22 <= addend.scale <= 22:
        number.real = scaled(digits, -addend.scale)
    elif addend.scale >= 0:  # both are exact as floats, so the one operation rounds as it should
        number.real = <double><int64_t>digits / POWERS_OF_TEN[addend.scale]
    else:
        number.real = <double><int64_t>digits * POWERS_OF_TEN[-addend.scale]
    addend.kind, addend.value.whole = REAL, number.whole | <uint64_t>addend.minus << 63


cdef inline bint parse_short_number(
    uint64_t text, size_t size, uint8_t point, Addend* out
) noexcept nogil:
    """Read a minus, digits and a point from a word, with no branch on its length or sign."""
    cdef uint64_t negative = text & 255 == c'-', ones = 0x0101010101010101ULL
    if size > 8 or size <= negative:
        return False
    size -= negative
    cdef uint64_t digits = (text >> 8 * negative ^ c'0' * ones) << 8 * (8 - size)
    cdef uint64_t others = (digits + (127 - 9) * ones | digits) >> 7 & ones
    cdef int at = 0
    if others:
        at = trailing_zeros(others)
        if others & (others - 1) or digits >> at & 255 != point ^ c'0' or size == 1:
            return False
        digits = (digits & (others - 1)) << 8 | digits & -others << 8
    digits = digits * 10 + (digits >> 8) & 0x00FF00FF00FF00FFULL
    digits = digits * 100 + (digits >> 16) & 0x0000FFFF0000FFFFULL
    digits = digits * 10000 + (digits >> 32) & 0xFFFFFFFFULL
    if others:
        out.kind, out.value.whole, out.scale, out.minus = WRITTEN, digits, 7 - at // 8, negative
    else:
        out.kind, out.value.whole = WHOLE, (digits ^ -negative) + negative
    return True


cdef const uint8_t* parse_exponent(
    const uint8_t* at, const uint8_t* end, int* scale
) noexcept nogil:
    cdef bint negative = at < end and at[0] == c'-'
    cdef int exponent = 0
    at += negative or at < end and at[0] == c'+'
    cdef const uint8_t* start = at
    while at < end and is_digit(at[0]) and at - start < 4:
        exponent = exponent * 10 + (at[0] - c'0')
        at += 1
    scale[0] += -exponent if negative else exponent
    return at if at > start else NULL


cdef double scaled(uint64_t digits, int scale) noexcept nogil:
    """The C library rounds correctly. With no point in the text, its locale does not matter."""
    cdef uint8_t[32] text
    cdef uint8_t* at = write_digits(text + 31, -scale if scale < 0 else scale) - 2
    at[0], at[1], text[31] = c'e', c'-' if scale < 0 else c'+', 0
    return strtod(<char*>write_digits(at, digits), NULL)


cdef inline bint is_no_number(const uint8_t* text, size_t size) noexcept nogil:
    """Whether it has a character that no number has in that place, whatever its marks."""
    cdef size_t i
    for i in range(size):
        if text[i] == c'-' and i and is_digit(text[i - 1]):  # a date
            return True
        if not is_digit(text[i]) and not strchr(b"+-., \t\r\neEnNaAiIfFtTyY", text[i]):
            return True
    return False
