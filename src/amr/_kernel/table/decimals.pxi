# Decimals of up to 38 digits as values, keys and sums. Wider ones are left to Python.

cdef extern from *:
    """
    typedef __int128 amr_int128 __attribute__((aligned(8)));
    """
    ctypedef long long int128_t "amr_int128"
    bint wide_add_overflows "__builtin_add_overflow"(int128_t, int128_t, int128_t*) noexcept nogil
    bint times_overflows "__builtin_mul_overflow"(uint64_t, uint64_t, int64_t*) noexcept nogil

ctypedef struct Fixed:  # digits / 10**scale
    int128_t digits
    int scale
    int kind  # WHOLE, WRITTEN or DECIMAL

cdef uint64_t[19] TENS
TENS[:] = [10**power for power in range(19)]
cdef int128_t FULL = <int128_t>TENS[18] * <int128_t>TENS[18] * 10  # no digit more may follow


cdef inline bint is_narrow(int128_t digits) noexcept nogil:
    return digits == <int128_t><int64_t>digits


cdef inline bint rescale(Fixed* number, int scale) noexcept nogil:
    """Give it at least this scale, if there is room."""
    while number.scale < scale:
        if not -FULL < number.digits < FULL:
            return False
        number.digits, number.scale = number.digits * 10, number.scale + 1
    return True


cdef inline bint align(Fixed* a, Fixed* b) noexcept nogil:
    return rescale(a, b.scale) and rescale(b, a.scale)


cdef bint parse_decimal(
    const uint8_t* at, const uint8_t* end, uint8_t point, Fixed* out
) noexcept nogil:
    """Read text that is not empty, if its Decimal has the short layout of values.py."""
    cdef bint minus = at[0] == c'-', is_fraction = False, has_digits = False
    out[0] = Fixed(0, 0, DECIMAL)
    at += minus
    while at < end:
        if is_digit(at[0]) and out.digits < FULL and out.scale < AS_TEXT:
            out.digits = out.digits * 10 + (at[0] - c'0')
            out.scale, has_digits = out.scale + is_fraction, True
        elif at[0] == point and not is_fraction:
            is_fraction = True
        else:
            break
        at += 1
    cdef int exponent = 0
    if at < end and at[0] | 32 == c'e':
        at = parse_exponent(at + 1, end, &exponent)
    out.scale -= exponent
    if minus:
        out.digits = -out.digits
    return at == end and has_digits and 0 <= out.scale < AS_TEXT and (out.digits != 0 or not minus)


cdef inline uint8_t* write_decimal(uint8_t* out, Fixed number) noexcept nogil:
    """Takes `MAX_DECIMAL` bytes, whether or not it needs them."""
    out[0] = V_DECIMAL if number.kind == DECIMAL else V_WRITTEN
    out[1], out[2] = 9 if is_narrow(number.digits) else 17, number.scale
    memcpy(out + 3, &number.digits, 16)
    return out + 2 + out[1]


cdef inline bint fixed_in(const uint8_t* value, Fixed* out) noexcept nogil:
    """Whether an encoded value is a decimal in the short layout."""
    if value[0] != V_DECIMAL and value[0] != V_WRITTEN:
        return False
    if value[1] != 9 and value[1] != 17 or value[2] == AS_TEXT:
        return False
    out.digits, out.scale = <int64_t>load(value + 3), value[2]
    out.kind = DECIMAL if value[0] == V_DECIMAL else WRITTEN
    if value[1] == 17:
        memcpy(&out.digits, value + 3, 16)
    return True


cdef inline bint fixed_of_decimal(object value, Fixed* out) except -1:
    cdef str text = str(value)
    cdef const uint8_t* at = <uint8_t*>PyUnicode_DATA(text)
    cdef bint is_short = parse_decimal(at, at + PyUnicode_GET_LENGTH(text), c'.', out)
    out.kind = DECIMAL if type(value) is Decimal else WRITTEN
    return is_short


cdef int put_decimal(Buffer* buffer, object value) except -1:
    cdef Fixed number
    if not fixed_of_decimal(value, &number):
        return put_sized(buffer, V_DECIMAL + (type(value) is Written), encode_decimal(value))
    return put_fixed(buffer, number)


cdef inline int put_fixed(Buffer* buffer, Fixed number) except -1 nogil:
    return end_at(buffer, write_decimal(reserve(buffer, MAX_DECIMAL), number))


cdef object read_decimal(uint8_t tag, const uint8_t* data, size_t size):
    kind = Decimal if tag == V_DECIMAL else Written
    cdef int64_t digits
    cdef uint8_t[32] text
    if size != 9 or data[0] == AS_TEXT:
        return decode_decimal(kind, as_bytes(data, size))
    digits = load(data + 1)
    end = write_digits(text + sizeof(text), data[0]) - 2
    end[0], end[1] = c'E', c'-'
    end = write_digits(end, -<uint64_t>digits if digits < 0 else digits) - 1
    end[0] = c'-' if digits < 0 else c'+'
    return kind(ascii_text(end, text + sizeof(text) - end))


cdef inline uint8_t* write_digits(uint8_t* end, uint64_t number) noexcept nogil:
    """Backwards from `end`. Returns where they start."""
    while True:
        end -= 1
        end[0], number = c'0' + number % 10, number // 10
        if number == 0:
            return end


cdef bint put_decimal_key(Buffer* buffer, Fixed number) except -1 nogil:
    """As `_number` in keys.py, for up to 18 digits on each side of the point."""
    if not is_narrow(number.digits) or number.scale > 18:
        return False
    cdef bint minus = number.digits < 0
    cdef uint64_t size = -number.digits if minus else number.digits, unit = TENS[number.scale]
    if size == 0:
        put_byte(buffer, K_ZERO)
        return True
    cdef int exponent = leading_zeros(unit) - leading_zeros(size)
    exponent -= size << leading_zeros(size) < unit << leading_zeros(unit)
    cdef int width = 56 if exponent <= 56 else 63, at
    cdef uint128_t shifted = <uint128_t>size << width - exponent
    cdef uint64_t bits = shifted // unit, rest = shifted % unit
    if rest == 0:
        put_number(buffer, minus, bits, exponent - width)
        return True
    put_byte(buffer, K_NEGATIVE if minus else K_POSITIVE)
    cdef size_t start = buffer.size, term
    put_byte(buffer, exponent + 65)
    for at in range(width - 7, -1, -7):
        put_byte(buffer, bits >> at << 1 | 1)
    cdef bint down = True
    while True:
        term = buffer.size
        if rest:
            put_number(buffer, False, unit // rest, 0)
        else:
            put_byte(buffer, K_INFINITY)
        if down:
            complement(buffer.data + term, buffer.data + buffer.size)
        if rest == 0:
            break
        rest, unit, down = unit % rest, rest, not down
    if minus:
        complement(buffer.data + start, buffer.data + buffer.size)
    return True
