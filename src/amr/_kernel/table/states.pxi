# A native accumulator's state as a value: the bytes of what its fold in _folds/ would hold.

cdef inline int put_native_number(Buffer* buffer, int kind, Number number) except -1 nogil:
    cdef uint8_t* end = write_number(reserve(buffer, 11), kind, number)
    buffer.size = end - buffer.data
    return 0


cdef inline int put_whole(Buffer* buffer, int64_t whole) except -1 nogil:
    cdef Number number
    number.whole = whole
    return put_native_number(buffer, WHOLE, number)


cdef inline int put_total(Buffer* out, Accumulator* accumulator, Buffer* arena) except -1 nogil:
    cdef Block* block
    cdef uint8_t* end
    if kind_of(accumulator) <= REAL:
        return put_native_number(out, kind_of(accumulator), accumulator.state)
    if kind_of(accumulator) == BLOCK:
        return put_limbs(out, <int64_t*>bytes_of(block_at(arena, accumulator.state.whole)))
    if kind_of(accumulator) == ENCODED:
        block = block_at(arena, accumulator.state.whole)
        return put_bytes(out, bytes_of(block), block.size)
    end = write_decimal(reserve(out, MAX_DECIMAL), fixed_in_accumulator(accumulator))
    out.size = end - out.data
    return 0


cdef int put_native_state(Buffer* out, Accumulator* accumulator, Spec* spec, Buffer* arena) except -1 nogil:
    """The accumulator is a count, or has had a value."""
    cdef int kind = kind_of(accumulator), fold = spec.fold
    cdef size_t i, count = count_of(accumulator)
    if fold == COUNT:
        return put_whole(out, count)
    if fold == SUM:
        return put_total(out, accumulator, arena)
    if fold == MEAN:
        put_head(out, V_TUPLE, 2)
        put_total(out, accumulator, arena)
        return put_whole(out, count)
    if kind > REAL:
        return put_block(out, block_at(arena, accumulator.state.whole), fold, kind, count, arena)
    if fold == TOP:
        count = min(count, spec.size)
        put_head(out, V_LIST, count)
        for i in range(count):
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
    if fold == STDEV:
        put_head(out, V_TUPLE, 3)
        put_whole(out, count)
        put_float(out, (<Spread*>data).mean)
        put_float(out, (<Spread*>data).squares)
    elif fold == CORR:
        put_head(out, V_TUPLE, 6)
        put_whole(out, count)
        for i in range(5):
            put_float(out, (<double*>data)[i])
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
    if block.mask:
        qsort(buckets, block.mask + 1, sizeof(Bucket), order_of_buckets)
    for i in range(block.mask + 1 if block.mask else 0):
        if buckets[i].value:
            key.whole = buckets[i].key
            put_native_number(out, REAL if counts else WHOLE, key)
            if counts:
                put_whole(out, buckets[i].value)
            else:
                put_byte(out, V_NONE)
    return 0


cdef object state_of(Accumulators accumulators, Accumulator* accumulator, int i):
    """The state of a row's accumulator `i`, for Python to go on with."""
    cdef Intake intake = accumulators.intake
    if kind_of(accumulator) >= OBJECT:
        return accumulators.objects[accumulator.state.whole]
    if kind_of(accumulator) == NOTHING and intake.specs[i].fold != COUNT:
        return intake.accumulators[i].start()
    intake.scratch.size = 0
    put_native_state(&intake.scratch, accumulator, intake.specs + i, &accumulators.arena)
    intake.charged += 8 * intake.scratch.size
    return decoded(intake.scratch.data, intake.scratch.size, intake.codec)


cdef int set_state(Accumulators accumulators, Accumulator* accumulator, object state, int kind) except -1:
    if kind_of(accumulator) == OBJECT:
        accumulators.objects[accumulator.state.whole] = state
    else:
        accumulator.state.whole = len(accumulators.objects)
        accumulators.objects.append(state)
        accumulators.intake.charged += 256
    set_kind(accumulator, kind)
    return 0


cdef int put_state(Buffer* out, Accumulators accumulators, Accumulator* accumulator, int i, int depth) except -1:
    cdef Spec* spec = accumulators.intake.specs + i
    if NOTHING < kind_of(accumulator) < OBJECT or spec.fold == COUNT and kind_of(accumulator) == NOTHING:
        return put_native_state(out, accumulator, spec, &accumulators.arena)
    state = state_of(accumulators, accumulator, i)
    if state is NotImplemented:  # the state of a key with no values, which is slow to pickle
        return put_sized(out, V_PICKLE, NO_STATE)
    return put_inner(out, state, accumulators.intake.codec, depth)


cdef bytes NO_STATE = pickle.dumps(NotImplemented, pickle.HIGHEST_PROTOCOL)
