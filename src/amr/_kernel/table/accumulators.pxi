# Accumulators: the built-in folds' `add`, with no Python object for a value.
#
# Each step gives what the fold in _folds/ would, or declines before it has changed anything. The
# accumulator's state then becomes an object, and Python adds to it from there on.

cdef enum:
    KIND_BITS = 4
    REGISTER_BITS = 16  # see _folds/cardinality.py

ctypedef struct Accumulator:
    Number state  # a number, a block's offset in the arena, or an index into `objects`
    uint32_t entry  # only in a slot: see there
    uint32_t tally  # the number of values, above the kind of the state

ctypedef struct Spread:  # see _folds/stdev.py
    double mean, squares

ctypedef struct Moments:  # see _folds/corr.py
    double x, y, xx, yy, xy


cdef inline int kind_of(Accumulator* accumulator) noexcept nogil:
    return accumulator.tally & ((1 << KIND_BITS) - 1)


cdef inline uint32_t count_of(Accumulator* accumulator) noexcept nogil:
    return accumulator.tally >> KIND_BITS


cdef inline void set_kind(Accumulator* accumulator, int kind) noexcept nogil:
    accumulator.tally = accumulator.tally >> KIND_BITS << KIND_BITS | kind


cdef inline bint start_with(Accumulator* accumulator, Addend* addend) noexcept nogil:
    accumulator.state = addend.value
    set_kind(accumulator, addend.kind)
    return True


cdef inline bint add_to_sum(Accumulator* accumulator, Addend* addend) noexcept nogil:
    cdef int kind = kind_of(accumulator)
    cdef int64_t total
    if kind == NOTHING:
        return start_with(accumulator, addend)
    if kind == WHOLE and addend.kind == WHOLE:
        if add_overflows(accumulator.state.whole, addend.value.whole, &total):
            return False
        accumulator.state.whole = total
    else:
        accumulator.state.real = as_real(kind, accumulator.state) + as_real(addend.kind, addend.value)
        set_kind(accumulator, REAL)
    return True


cdef inline bint add_to_extreme(Accumulator* accumulator, Addend* addend, int better) noexcept nogil:
    cdef int kind = kind_of(accumulator)
    if kind == NOTHING:
        return start_with(accumulator, addend)
    if addend.kind == REAL and isnan(addend.value.real):
        return True
    if kind == REAL and isnan(accumulator.state.real):
        return start_with(accumulator, addend)
    if order_of(addend.kind, addend.value, kind, accumulator.state) == better:
        start_with(accumulator, addend)
    return True


cdef inline bint add_alike(Accumulator* accumulator, int fold, Addend* addend) noexcept nogil:
    """The commonest steps, which are few enough to inline. The rest are for `Accumulators.add`."""
    if addend.kind == WRITTEN or addend.kind == DECIMAL:
        if fold <= MEAN:
            return kind_of(accumulator) == addend.kind and add_in_place(accumulator, addend)
        round_to_real(addend)
    cdef Number state = accumulator.state, value = addend.value
    cdef bint done = False
    if fold == COUNT:
        done = True
    elif kind_of(accumulator) != addend.kind:
        pass
    elif addend.kind == REAL:
        if fold <= MEAN:
            accumulator.state.real, done = state.real + value.real, True
        elif fold <= MAX:
            done = state.real <= value.real if fold == MIN else state.real >= value.real
    elif addend.kind == WHOLE:
        if fold <= MEAN:
            done = not add_overflows(state.whole, value.whole, &value.whole)
            accumulator.state = value if done else state
        elif fold <= MAX:
            done = state.whole <= value.whole if fold == MIN else state.whole >= value.whole
        else:
            done = (fold == TOP or fold == DISTINCT) and state.whole == value.whole
    accumulator.tally += done << KIND_BITS
    return done


cdef inline void add_to_spread(
    Spread* spread, double count, Spread more, double more_count
) noexcept nogil:
    cdef double gap = more.mean - spread.mean, shift = gap * more_count / (count + more_count)
    cdef volatile double between = gap * shift * count  # a fused add would round unlike Python
    spread.mean += shift
    spread.squares = spread.squares + more.squares + between


cdef inline uint64_t bucket_of(double number) noexcept nogil:
    """See _folds/quantile.py. The bits of a float that is not subnormal, rounded."""
    cdef Number bits
    bits.real = number + 0.0
    cdef uint64_t step = <uint64_t>1 << 46, down = bits.whole & ~(step - 1)
    bits.whole = (bits.whole + step // 2) & ~(step - 1)
    return down if isinf(bits.real) else bits.whole


cdef inline Span text_in(const uint8_t* value, size_t size) noexcept nogil:
    """The UTF-8 of an encoded str, whose byte order is the order of the text."""
    cdef size_t at = 1
    while value[at] & 128:
        at += 1
    return Span(value + at + 1, value + size)


cdef inline uint8_t* write_number(uint8_t* out, int kind, Number number) noexcept nogil:
    """Takes up to 11 bytes."""
    if kind == WHOLE:
        return write_int(out, number.whole)
    out[0] = V_FLOAT
    memcpy(out + 1, &number, 8)
    return out + 9


@cython.final
cdef class Accumulators:
    cdef Intake intake
    cdef Buffer arena
    cdef list objects  # the states that Python keeps
    cdef uint64_t seed
    cdef size_t packed  # bytes of the values of exact quantiles

    def __init__(self, Intake intake):
        self.intake, self.objects, self.seed = intake, [], int.from_bytes(os.urandom(8))

    def __dealloc__(self):
        release(&self.arena)

    cdef int add(self, Accumulator* accumulator, Spec* spec, Addend* addend) except -1 nogil:
        """Returns 0 if it declines."""
        cdef int fold = spec.fold
        cdef bint done
        if fold == COUNT:
            done = True
        elif addend.kind == ENCODED and kind_of(accumulator) == ENCODED and self.loses(accumulator, fold, addend):
            done = True
        elif addend.kind > REAL or kind_of(accumulator) > REAL:
            done = self.add_other(accumulator, spec, addend)
        elif fold <= MEAN:
            done = add_to_sum(accumulator, addend)
        elif fold <= MAX:
            done = add_to_extreme(accumulator, addend, -1 if fold == MIN else 1)
        elif (fold == TOP or fold == DISTINCT) and is_repeat(accumulator, addend):
            done = start_with(accumulator, addend)
        else:
            done = self.add_other(accumulator, spec, addend)
        accumulator.tally += done << KIND_BITS
        return done

    cdef inline bint loses(self, Accumulator* accumulator, int fold, Addend* addend) noexcept nogil:
        """Whether it is a time that leaves a Min or a Max as it is, which most do."""
        cdef const uint8_t* new = self.intake.data.data + addend.value.whole
        cdef const uint8_t* old = bytes_of(block_at(&self.arena, accumulator.state.whole))
        if new[0] != old[0] or not is_time(new[0]):
            return False
        if fold == MIN:
            return number_in(new) >= number_in(old)
        return fold == MAX and number_in(new) <= number_in(old)

    cdef int add_other(self, Accumulator* accumulator, Spec* spec, Addend* addend) except -1 nogil:
        cdef int fold = spec.fold
        cdef uint8_t[11 + SLACK] number
        cdef const uint8_t* value = number
        cdef size_t size
        cdef double real
        if addend.kind == OBJECT or kind_of(accumulator) >= OBJECT:
            return 0
        if fold <= MEAN and addend.kind != ENCODED:
            return add_to_total(&self.arena, accumulator, addend)
        if fold == STDEV:
            return self.add_number_to_spread(accumulator, as_real(addend.kind, addend.value))
        if fold == CORR:
            return self.add_to_moments(accumulator, self.intake.data.data + addend.value.whole)
        if fold == QUANTILE:
            return self.add_to_quantile(accumulator, spec, as_real(addend.kind, addend.value))
        if fold == VALUES:
            real = as_real(addend.kind, addend.value)
            return isnan(real) or self.add_floats(accumulator, <uint8_t*>&real, 8)
        if fold == TOP:
            return self.add_to_top(accumulator, spec, addend)
        if fold == HYPERLOGLOG:
            return self.add_hash(accumulator, spec, addend.value.whole)
        if addend.kind == ENCODED:
            value, size = self.intake.data.data + addend.value.whole, addend.size
        elif fold == LAST and kind_of(accumulator) <= REAL or fold == FIRST and kind_of(accumulator) == NOTHING:
            return start_with(accumulator, addend)
        elif (fold == MIN or fold == MAX) and self.holds_marker(accumulator, spec):
            return start_with(accumulator, addend)
        else:
            size = write_number(number, addend.kind, addend.value) - number
        return self.add_encoded(accumulator, spec, value, size)

    cdef int add_encoded(
        self, Accumulator* accumulator, Spec* spec, const uint8_t* value, size_t size
    ) except -1 nogil:
        cdef int kind = kind_of(accumulator), fold = spec.fold
        cdef uint8_t[11 + SLACK] number
        cdef size_t first_size
        if fold == DISTINCT:
            if kind != BLOCK:
                first_size = kind and write_number(number, kind, accumulator.state) - number
                self.open(accumulator, BLOCK, 16)
                if kind:
                    add_if_new(&self.arena, &accumulator.state.whole, self.seed, number, first_size)
            add_if_new(&self.arena, &accumulator.state.whole, self.seed, value, size)
            return 1
        if fold == FIRST and kind:
            return 1
        if fold <= MEAN:
            return add_encoded_to_total(&self.arena, accumulator, value)
        if fold <= MAX and is_decimal_or_time(value[0]):
            return self.add_value_to_extreme(accumulator, spec, value, size)
        if fold <= MAX:
            return self.add_text_to_extreme(accumulator, spec, value, size)
        return self.keep_encoded(accumulator, fold, value, size)

    cdef inline bint holds_marker(self, Accumulator* accumulator, Spec* spec) noexcept nogil:
        if kind_of(accumulator) != ENCODED or not spec.parses:
            return False
        return bytes_of(block_at(&self.arena, accumulator.state.whole))[0] == V_BYTES

    cdef inline int add_value_to_extreme(
        self, Accumulator* accumulator, Spec* spec, const uint8_t* value, size_t size
    ) except -1 nogil:
        cdef int order
        if kind_of(accumulator) == NOTHING or self.holds_marker(accumulator, spec):
            return self.keep_encoded(accumulator, spec.fold, value, size)
        if kind_of(accumulator) != ENCODED:
            return 0
        order = order_of_values(value, bytes_of(block_at(&self.arena, accumulator.state.whole)))
        if order == (1 if spec.fold == MAX else -1):
            self.keep_encoded(accumulator, spec.fold, value, size)
        return order != UNORDERED

    cdef int add_text_to_extreme(
        self, Accumulator* accumulator, Spec* spec, const uint8_t* value, size_t size
    ) except -1 nogil:
        """See `better` in _fields/ordering.py."""
        cdef bint marker = value[0] == V_BYTES and spec.parses and is_marker(text_in(value, size))
        if not marker and value[0] not in (V_ASCII, V_TEXT):
            return 0
        if kind_of(accumulator) != ENCODED:
            return marker if kind_of(accumulator) else self.keep_encoded(accumulator, spec.fold, value, size)
        cdef Block* block = block_at(&self.arena, accumulator.state.whole)
        if is_decimal_or_time(bytes_of(block)[0]):
            return marker
        cdef bint held = self.holds_marker(accumulator, spec)
        cdef int order = order_of_texts(
            text_in(value, size), text_in(bytes_of(block), block.size), spec.parses
        )
        if order == UNORDERED:  # a time, and a marker or something worse
            return self.keep_encoded(accumulator, spec.fold, value, size) if held else marker
        if order == (1 if spec.fold == MAX else -1):
            self.keep_encoded(accumulator, spec.fold, value, size)
        if marker != held and self.holds_marker(accumulator, spec):
            bytes_of(block_at(&self.arena, accumulator.state.whole))[0] = V_ASCII
        return 1

    cdef int keep_encoded(
        self, Accumulator* accumulator, int fold, const uint8_t* value, size_t size
    ) except -1 nogil:
        cdef Block* block
        if kind_of(accumulator) <= REAL:
            self.open(accumulator, BLOCK if fold == COLLECT else ENCODED, size)
        block = block_at(&self.arena, accumulator.state.whole)
        block.count += 1
        if fold != COLLECT:
            block.size = 0
        memcpy(lengthen(&self.arena, &accumulator.state.whole, size), value, size)
        return 1

    cdef inline Block* open(self, Accumulator* accumulator, int kind, size_t capacity) except NULL nogil:
        """Give the accumulator a new, empty block."""
        accumulator.state.whole = new_block(&self.arena, capacity)
        set_kind(accumulator, kind)
        return block_at(&self.arena, accumulator.state.whole)

    cdef inline int add_number_to_spread(self, Accumulator* accumulator, double number) except -1 nogil:
        cdef Spread one = Spread(number, number - number)
        if kind_of(accumulator) == NOTHING:
            (<Spread*>bytes_of(self.open(accumulator, BLOCK, sizeof(Spread))))[0] = one
        else:
            add_to_spread(
                <Spread*>bytes_of(block_at(&self.arena, accumulator.state.whole)), count_of(accumulator), one, 1
            )
        return 1

    cdef inline int add_to_moments(self, Accumulator* accumulator, const uint8_t* pair) except -1 nogil:
        """The pair is an encoded tuple of two floats."""
        cdef Number x, y
        x.whole, y.whole = load(pair + 3), load(pair + 12)
        if kind_of(accumulator) == NOTHING:
            (<Moments*>bytes_of(self.open(accumulator, BLOCK, sizeof(Moments))))[0] = Moments(x.real, y.real, 0, 0, 0)
            return 1
        cdef Moments* sums = <Moments*>bytes_of(block_at(&self.arena, accumulator.state.whole))
        cdef double share = 1.0 / (count_of(accumulator) + 1), weight = share * count_of(accumulator)
        cdef double dx = x.real - sums.x, dy = y.real - sums.y
        sums[0] = Moments(
            sums.x + dx * share, sums.y + dy * share,
            sums.xx + dx * dx * weight, sums.yy + dy * dy * weight, sums.xy + dx * dy * weight,
        )
        return 1

    cdef int add_to_top(self, Accumulator* accumulator, Spec* spec, Addend* addend) except -1 nogil:
        cdef Addend first = Addend(accumulator.state, 0, 0, 0, kind_of(accumulator))
        cdef Addend* top
        cdef size_t at, count
        if addend.kind == REAL and isnan(addend.value.real):
            return 0
        if first.kind != BLOCK:
            count = min(<size_t>count_of(accumulator), spec.size)
            self.open(accumulator, BLOCK, 0).count = count
            top = <Addend*>lengthen(&self.arena, &accumulator.state.whole, count * sizeof(Addend))
            for at in range(count):
                top[at] = first
        at = count = block_at(&self.arena, accumulator.state.whole).count
        if count < spec.size:
            lengthen(&self.arena, &accumulator.state.whole, sizeof(Addend))
            count = block_at(&self.arena, accumulator.state.whole).count = count + 1
        top = <Addend*>bytes_of(block_at(&self.arena, accumulator.state.whole))
        while at and order_of(addend.kind, addend.value, top[at - 1].kind, top[at - 1].value) > 0:
            if at < count:
                top[at] = top[at - 1]
            at -= 1
        if at < count:
            top[at] = addend[0]
        return 1

    cdef inline int add_floats(self, Accumulator* accumulator, const uint8_t* data, size_t size) except -1 nogil:
        if kind_of(accumulator) == NOTHING:
            self.open(accumulator, BLOCK, 16)
        memcpy(lengthen(&self.arena, &accumulator.state.whole, size), data, size)
        self.packed += size
        return 1

    cdef int add_to_quantile(self, Accumulator* accumulator, Spec* spec, double number) except -1 nogil:
        if isnan(number):
            return 1
        if number != 0 and abs(number) < DBL_MIN:
            return 0
        if kind_of(accumulator) == NOTHING:
            self.open(accumulator, BLOCK, 16)
        if kind_of(accumulator) == BLOCK:
            if block_at(&self.arena, accumulator.state.whole).size < 8 * spec.size:
                memcpy(lengthen(&self.arena, &accumulator.state.whole, 8), &number, 8)
                return 1
            self.count_by_bucket(accumulator)
        add_to_count(&self.arena, accumulator.state.whole, self.seed, bucket_of(number), 1)
        return 1

    cdef int count_by_bucket(self, Accumulator* accumulator) except -1 nogil:
        cdef int64_t offset = accumulator.state.whole
        cdef size_t i
        cdef double number
        set_kind(accumulator, SKETCH)
        for i in range(block_at(&self.arena, offset).size // 8):
            number = (<double*>bytes_of(block_at(&self.arena, offset)))[i]
            add_to_count(&self.arena, offset, self.seed, bucket_of(number), 1)
        return 0

    cdef int add_hash(self, Accumulator* accumulator, Spec* spec, uint64_t code) except -1 nogil:
        if kind_of(accumulator) == SKETCH:
            note_hash(bytes_of(block_at(&self.arena, accumulator.state.whole)), code)
            return 1
        if kind_of(accumulator) == NOTHING:
            self.open(accumulator, BLOCK, 0)
        add_to_count(&self.arena, accumulator.state.whole, self.seed, code, 1)
        if block_at(&self.arena, accumulator.state.whole).count > spec.size:
            self.make_registers(accumulator)
        return 1

    cdef int make_registers(self, Accumulator* accumulator) except -1 nogil:
        cdef int64_t offset = accumulator.state.whole
        cdef bint had_hashes = kind_of(accumulator) == BLOCK
        cdef uint8_t* registers = bytes_of(self.open(accumulator, SKETCH, 1 << REGISTER_BITS))
        cdef Block* hashes = block_at(&self.arena, offset)
        cdef size_t i
        memset(registers, 0, 1 << REGISTER_BITS)
        for i in range(hashes.mask + 1 if had_hashes else 0):
            if buckets_of(&self.arena, hashes)[i].value:
                note_hash(registers, buckets_of(&self.arena, hashes)[i].key)
        return 0


cdef inline bint is_repeat(Accumulator* accumulator, Addend* addend) noexcept nogil:
    """A top or a set needs no block while all its values are one number, which is not NaN."""
    if kind_of(accumulator) == NOTHING:
        return addend.kind == WHOLE or not isnan(addend.value.real)
    return kind_of(accumulator) == addend.kind and accumulator.state.whole == addend.value.whole


cdef inline void note_hash(uint8_t* registers, uint64_t code) noexcept nogil:
    cdef uint64_t at = code & ((1 << REGISTER_BITS) - 1), rest = code >> REGISTER_BITS
    cdef uint8_t rank = (leading_zeros(rest) if rest else 64) - REGISTER_BITS
    registers[at] = max(registers[at], rank)
