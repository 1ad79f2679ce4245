# A native accumulator's state as a value: the bytes of what its fold in _folds/ would hold.

# The state of a key with no values, which is slow to pickle.
cdef bytes NO_STATE = encode_value(
    NotImplemented, SimpleNamespace(dumps=lambda it: pickle.dumps(it, pickle.HIGHEST_PROTOCOL))
)
cdef Span NO_STATE_SPAN = span_of(NO_STATE)


cdef inline bint is_no_state(const uint8_t* state, size_t size) noexcept nogil:
    return compare(state, size, NO_STATE_SPAN.at, NO_STATE_SPAN.end - NO_STATE_SPAN.at) == 0


cdef inline int put_native_number(Buffer* buffer, int kind, Number number) except -1 nogil:
    return end_at(buffer, write_number(reserve(buffer, 11), kind, number))


cdef inline int put_total(Buffer* out, Accumulator* accumulator, Buffer* arena) except -1 nogil:
    cdef int kind = kind_of(accumulator)
    if kind <= REAL:
        return put_native_number(out, kind, accumulator.state)
    if kind == WRITTEN or kind == DECIMAL:
        return put_fixed(out, fixed_in_accumulator(accumulator))
    cdef Block* block = block_of(arena, accumulator)
    if kind == BLOCK:
        return put_limbs(out, <int64_t*>bytes_of(block))
    return put_bytes(out, bytes_of(block), block.size)


cdef inline int put_moments(Buffer* out, int64_t count, double* sums, int size) except -1 nogil:
    """A `Spread` or `Moments`, as a tuple that starts with the count."""
    cdef int i
    put_head(out, V_TUPLE, 1 + size)
    put_whole(out, count)
    for i in range(size):
        put_float(out, sums[i])
    return 0


cdef int put_native_state(
    Buffer* out, Accumulator* accumulator, int64_t count, Spec* spec, Buffer* arena
) except -1 nogil:
    """The accumulator is a count, or has had a value. `count` is the number of values."""
    cdef int kind = kind_of(accumulator), fold = spec.fold
    cdef size_t _, repeats
    if fold == COUNT:
        return put_whole(out, count)
    if fold == SUM:
        return put_total(out, accumulator, arena)
    if fold == MEAN:
        put_head(out, V_TUPLE, 2)
        put_total(out, accumulator, arena)
        return put_whole(out, count)
    if kind > REAL:
        return put_block(out, block_of(arena, accumulator), fold, kind, count, arena)
    if fold == TOP:
        repeats = min(<size_t>count_of(accumulator), spec.size)
        put_head(out, V_LIST, repeats)
        for _ in range(repeats):
            put_native_number(out, kind, accumulator.state)
        return 0
    if fold == DISTINCT:
        put_head(out, V_DICT, 1)
    put_native_number(out, kind, accumulator.state)
    return put_byte(out, V_NONE) if fold == DISTINCT else 0


cdef int put_block(
    Buffer* out, Block* block, int fold, int kind, size_t count, Buffer* arena
) except -1 nogil:
    cdef uint8_t* data = bytes_of(block)
    cdef size_t i
    if fold == STDEV or fold == CORR:
        put_moments(out, count, <double*>data, block.capacity // 8)
    elif fold == TOP:
        put_head(out, V_LIST, block.count)
        for i in range(block.count):
            put_native_number(out, (<Addend*>data)[i].kind, (<Addend*>data)[i].value)
    elif fold == QUANTILE and kind == BLOCK:
        put_head(out, V_LIST, block.size // 8)
        for i in range(block.size // 8):
            put_float(out, (<double*>data)[i])
    elif fold == VALUES:
        put_head(out, V_LIST, 1)
        put_head(out, V_BYTES, block.size)
        put_bytes(out, data, block.size)
    elif fold == HYPERLOGLOG and kind == SKETCH:
        put_head(out, V_BYTES, block.capacity)
        put_bytes(out, data, block.capacity)
    elif fold == QUANTILE or fold == HYPERLOGLOG:
        put_map(out, block, buckets_of(arena, block), fold == QUANTILE)
    else:
        if kind == BLOCK:
            put_head(out, V_DICT if fold == DISTINCT else V_LIST, block.count)
        put_bytes(out, data, block.size)
    return 0


cdef int order_of_buckets(const void* a, const void* b) noexcept nogil:
    return ((<Bucket*>a).key > (<Bucket*>b).key) - ((<Bucket*>a).key < (<Bucket*>b).key)


cdef int put_map(Buffer* out, Block* block, Bucket* buckets, bint counts) except -1 nogil:
    """Counts by float, or else a `None` for each hash.

    The buckets are sorted, since their order depends on a random seed. That ends the map's use.
    """
    cdef Number key
    cdef size_t i
    put_head(out, V_DICT, block.count)
    qsort(buckets, bucket_count(block), sizeof(Bucket), order_of_buckets)
    for i in range(bucket_count(block)):
        if buckets[i].value:
            key.whole = buckets[i].key
            put_native_number(out, REAL if counts else WHOLE, key)
            if counts:
                put_whole(out, buckets[i].value)
            else:
                put_byte(out, V_NONE)
    return 0
