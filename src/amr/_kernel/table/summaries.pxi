# The steps of the folds that summarise many numbers in a block: moments, tops and sketches. Each
# gives what the fold in _folds/ would, or returns 0 to decline.

cdef enum:
    REGISTER_BITS = 16  # see _folds/cardinality.py

ctypedef struct Spread:  # see _folds/stdev.py
    double mean, squares

ctypedef struct Moments:  # see _folds/corr.py
    double x, y, xx, yy, xy


cdef inline void add_to_spread(
    Spread* spread, double count, Spread more, double more_count
) noexcept nogil:
    cdef double gap = more.mean - spread.mean, shift = gap * more_count / (count + more_count)
    cdef volatile double between = gap * shift * count  # a fused add would round unlike Python
    spread.mean += shift
    spread.squares = spread.squares + more.squares + between


cdef inline int add_number_to_spread(
    Buffer* arena, Accumulator* accumulator, double number
) except -1 nogil:
    cdef Spread one = Spread(number, number - number)
    cdef uint32_t count = count_of(accumulator)
    if kind_of(accumulator) == NOTHING:
        (<Spread*>bytes_of(open_block(arena, accumulator, BLOCK, sizeof(Spread))))[0] = one
    else:
        add_to_spread(<Spread*>bytes_of(block_of(arena, accumulator)), count, one, 1)
    return 1


cdef inline int add_to_moments(
    Buffer* arena, Accumulator* accumulator, const uint8_t* pair
) except -1 nogil:
    """The pair is an encoded tuple of two floats."""
    cdef Number x, y
    cdef Moments* sums
    x.whole, y.whole = load(pair + 3), load(pair + 12)
    if kind_of(accumulator) == NOTHING:
        sums = <Moments*>bytes_of(open_block(arena, accumulator, BLOCK, sizeof(Moments)))
        sums[0] = Moments(x.real, y.real, 0, 0, 0)
        return 1
    sums = <Moments*>bytes_of(block_of(arena, accumulator))
    cdef double share = 1.0 / (count_of(accumulator) + 1), weight = share * count_of(accumulator)
    cdef double dx = x.real - sums.x, dy = y.real - sums.y
    sums[0] = Moments(
        sums.x + dx * share, sums.y + dy * share,
        sums.xx + dx * dx * weight, sums.yy + dy * dy * weight, sums.xy + dx * dy * weight,
    )
    return 1


cdef int add_to_top(
    Buffer* arena, Accumulator* accumulator, size_t k, Addend* addend
) except -1 nogil:
    cdef Addend first = Addend(accumulator.state, 0, 0, 0, kind_of(accumulator))
    cdef Addend* top
    cdef size_t at, count
    if addend.kind == REAL and isnan(addend.value.real):
        return 0
    if first.kind != BLOCK:
        count = min(<size_t>count_of(accumulator), k)
        open_block(arena, accumulator, BLOCK, 0).count = count
        top = <Addend*>lengthen(arena, accumulator, count * sizeof(Addend))
        for at in range(count):
            top[at] = first
    at = count = block_of(arena, accumulator).count
    if count < k:
        lengthen(arena, accumulator, sizeof(Addend))
        count = block_of(arena, accumulator).count = count + 1
    top = <Addend*>bytes_of(block_of(arena, accumulator))
    while at and order_of(addend.kind, addend.value, top[at - 1].kind, top[at - 1].value) > 0:
        if at < count:
            top[at] = top[at - 1]
        at -= 1
    if at < count:
        top[at] = addend[0]
    return 1


cdef inline uint64_t bucket_of(double number) noexcept nogil:
    """See _folds/quantile.py. The bits of a float that is not subnormal, rounded."""
    cdef Number bits
    bits.real = number + 0.0
    cdef uint64_t step = <uint64_t>1 << 46, down = bits.whole & ~(step - 1)
    bits.whole = (bits.whole + step // 2) & ~(step - 1)
    return down if isinf(bits.real) else bits.whole


cdef int add_to_quantile(
    Buffer* arena, Accumulator* accumulator, size_t most, double number
) except -1 nogil:
    """It keeps the first `most` values as they are."""
    if isnan(number):
        return 1
    if number != 0 and abs(number) < DBL_MIN:
        return 0
    if kind_of(accumulator) == NOTHING:
        open_block(arena, accumulator, BLOCK, 16)
    if kind_of(accumulator) == BLOCK and block_of(arena, accumulator).size < 8 * most:
        memcpy(lengthen(arena, accumulator, 8), &number, 8)
    else:
        add_to_bucket(arena, accumulator, bucket_of(number), 1)
    return 1


cdef inline int add_to_bucket(
    Buffer* arena, Accumulator* accumulator, uint64_t bucket, uint64_t count
) except -1 nogil:
    if kind_of(accumulator) != SKETCH:
        make_buckets(arena, accumulator)
    return add_to_count(arena, accumulator, bucket, count)


cdef int make_buckets(Buffer* arena, Accumulator* accumulator) except -1 nogil:
    cdef size_t i
    cdef double number
    if kind_of(accumulator) == NOTHING:
        open_block(arena, accumulator, BLOCK, 0)
    set_kind(accumulator, SKETCH)
    for i in range(block_of(arena, accumulator).size // 8):
        number = (<double*>bytes_of(block_of(arena, accumulator)))[i]
        add_to_count(arena, accumulator, bucket_of(number), 1)
    return 0


cdef int add_hash(
    Buffer* arena, Accumulator* accumulator, size_t most, uint64_t code
) except -1 nogil:
    """It keeps the first `most` hashes as they are."""
    if kind_of(accumulator) == SKETCH:
        note_hash(bytes_of(block_of(arena, accumulator)), code)
        return 1
    if kind_of(accumulator) == NOTHING:
        open_block(arena, accumulator, BLOCK, 0)
    add_to_count(arena, accumulator, code, 1)
    if block_of(arena, accumulator).count > most:
        make_registers(arena, accumulator)
    return 1


cdef int make_registers(Buffer* arena, Accumulator* accumulator) except -1 nogil:
    cdef Accumulator before = accumulator[0]
    cdef uint8_t* registers = bytes_of(open_block(arena, accumulator, SKETCH, 1 << REGISTER_BITS))
    cdef Block* hashes = block_of(arena, &before)
    cdef size_t i
    memset(registers, 0, 1 << REGISTER_BITS)
    for i in range(bucket_count(hashes) if kind_of(&before) == BLOCK else 0):
        if buckets_of(arena, hashes)[i].value:
            note_hash(registers, buckets_of(arena, hashes)[i].key)
    return 0


cdef inline void note_hash(uint8_t* registers, uint64_t code) noexcept nogil:
    cdef uint64_t at = code & ((1 << REGISTER_BITS) - 1), rest = code >> REGISTER_BITS
    cdef uint8_t rank = (leading_zeros(rest) if rest else 64) - REGISTER_BITS
    registers[at] = max(registers[at], rank)
