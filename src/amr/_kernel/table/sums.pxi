# Exact sums: the fast form of `plus` in _fields/numbers.py.
#
# A total with a scale is kept in the accumulator itself while it fits, as its digits above five
# bits of scale. After that it is an encoded value in a block. Past 38 digits, a total of Decimals
# is left to Python. Text can get there with ordinary floats, such as 0.5 and 1e-40, so its total
# becomes a row of limbs that spans their range. Each stands for nine digits, and carries wait for
# the end.

cdef enum:
    SCALES = 32
    FINEST = 324  # the scale of the first limb
    LIMBS = 76
    LIMB = 1_000_000_000


cdef inline bint add_in_place(Accumulator* accumulator, Addend* addend) noexcept nogil:
    """The common step: both are of one kind, and the total has the longer fraction."""
    cdef unsigned gap = (accumulator.state.whole & (SCALES - 1)) - addend.scale
    cdef int64_t term, sign = -<int64_t>addend.minus
    if gap > 17 or times_overflows(addend.value.whole, TENS[gap] * SCALES, &term):
        return False
    if add_overflows(accumulator.state.whole, (term ^ sign) - sign, &term):
        return False
    accumulator.state.whole = term
    accumulator.tally += 1 << KIND_BITS
    return True


cdef inline Fixed fixed_in_accumulator(Accumulator* accumulator) noexcept nogil:
    cdef int64_t state = accumulator.state.whole
    return Fixed(state >> 5, state & (SCALES - 1), kind_of(accumulator))


cdef inline Fixed fixed_of(Addend* addend) noexcept nogil:
    if addend.kind == WHOLE:
        return Fixed(addend.value.whole, 0, WHOLE)
    cdef int128_t digits = <uint64_t>addend.value.whole
    return Fixed(-digits if addend.minus else digits, addend.scale, addend.kind)


cdef inline Addend addend_of(Fixed number) noexcept nogil:
    """Its digits must be narrow."""
    cdef Number size
    size.whole = -number.digits if number.digits < 0 else number.digits
    return Addend(size, 0, number.scale, number.digits < 0, number.kind)


cdef int add_exactly(Buffer* arena, Accumulator* accumulator, Fixed more) except -1 nogil:
    """Returns 0 if it declines."""
    cdef int kind = kind_of(accumulator)
    cdef Fixed total = Fixed(accumulator.state.whole if kind == WHOLE else 0, 0, WHOLE)
    if kind == WRITTEN or kind == DECIMAL:
        total = fixed_in_accumulator(accumulator)
    elif kind == ENCODED:
        if not fixed_in(bytes_of(block_of(arena, accumulator)), &total):
            return 0
    elif kind == BLOCK:
        return add_to_limbs(bytes_of(block_of(arena, accumulator)), more)
    elif kind > WHOLE:
        return 0
    total.kind = max(total.kind, more.kind)
    cdef Fixed before = total, term = more
    if not align(&total, &term) or total.scale >= AS_TEXT or wide_add_overflows(
        total.digits, term.digits, &total.digits
    ):
        if total.kind != WRITTEN or not fits_limbs(more):
            return 0
        memset(bytes_of(open_block(arena, accumulator, BLOCK, 8 * LIMBS)), 0, 8 * LIMBS)
        return add_exactly(arena, accumulator, before) and add_exactly(arena, accumulator, more)
    if kind != ENCODED:
        if total.scale < SCALES and is_narrow(total.digits) and is_narrow(total.digits * SCALES):
            accumulator.state.whole = total.digits * SCALES + total.scale
            set_kind(accumulator, total.kind)
            return 1
        open_block(arena, accumulator, ENCODED, MAX_DECIMAL)
    cdef Block* block = block_of(arena, accumulator)
    block.size = write_decimal(bytes_of(block), total) - bytes_of(block)
    return 1


cdef inline bint fits_limbs(Fixed number) noexcept nogil:
    return number.kind != DECIMAL and -280 <= number.scale < FINEST


cdef bint add_to_limbs(uint8_t* total, Fixed number) noexcept nogil:
    if not fits_limbs(number):
        return False
    cdef int64_t* limb = <int64_t*>total + (FINEST - number.scale) // 9
    cdef int64_t part, factor = TENS[(FINEST - number.scale) % 9]
    while number.digits:
        part, number.digits = <int64_t>(number.digits % LIMB) * factor, number.digits // LIMB
        limb[0] += part % LIMB
        limb[1] += part // LIMB
        limb += 1
    return True


cdef int put_limbs(Buffer* out, const int64_t* limbs) except -1 nogil:
    """Append their `Written`, as text."""
    cdef uint8_t[2 + 9 * LIMBS] text
    cdef int64_t sign, limb, carry
    cdef int at
    for sign in range(1, -2, -2):  # if it proves to be negative, write its opposite
        memset(text, c'0', sizeof(text))
        carry = 0
        for at in range(LIMBS):
            limb = sign * limbs[at] + carry
            carry = floor_divided(limb, LIMB)
            write_digits(text + sizeof(text) - 9 * at, limb - carry * LIMB)
        if carry == 0:
            break
    text[0], text[1] = AS_TEXT, c'-' if sign < 0 else c'+'
    put_head(out, V_WRITTEN, sizeof(text) + 5)
    put_bytes(out, text, sizeof(text))
    return put_bytes(out, b"E-324", 5)


cdef int add_to_total(Buffer* arena, Accumulator* accumulator, Addend* addend) except -1 nogil:
    """Add a number of any kind to a total of any kind. With a float, a WRITTEN is one too."""
    cdef Addend total
    if addend.kind != REAL and kind_of(accumulator) != REAL:
        return add_exactly(arena, accumulator, fixed_of(addend))
    if addend.kind == WRITTEN:
        round_to_real(addend)
    elif kind_of(accumulator) == WRITTEN:
        total = addend_of(fixed_in_accumulator(accumulator))
        round_to_real(&total)
        start_with(accumulator, &total)
    else:
        return 0
    return add_to_sum(accumulator, addend)


cdef int add_encoded_to_total(
    Buffer* arena, Accumulator* accumulator, const uint8_t* value
) except -1 nogil:
    cdef Fixed number
    cdef int64_t micros = 0
    if fixed_in(value, &number):
        return add_exactly(arena, accumulator, number)
    if value[0] != V_DURATION or value[1] != 8 or kind_of(accumulator) not in (NOTHING, ENCODED):
        return 0
    if kind_of(accumulator) == NOTHING:
        open_block(arena, accumulator, ENCODED, 10)
        write_time(lengthen(arena, accumulator, 10), V_DURATION, 0)
    cdef uint8_t* total = bytes_of(block_of(arena, accumulator))
    if total[0] != V_DURATION or add_overflows(number_in(total), number_in(value), &micros):
        return 0
    write_time(total, V_DURATION, micros)
    return 1
