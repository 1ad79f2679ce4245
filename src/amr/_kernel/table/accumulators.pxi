# Accumulators: the built-in folds' `add`, with no Python object for a value.
#
# Each step gives what the fold in _folds/ would, or declines before it has changed anything. The
# accumulator's state then becomes an object, and Python adds to it from there on.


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
        accumulator.state.real = as_real(kind, accumulator.state)
        accumulator.state.real += as_real(addend.kind, addend.value)
        set_kind(accumulator, REAL)
    return True


cdef inline bint add_to_extreme(
    Accumulator* accumulator, Addend* addend, int better
) noexcept nogil:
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
    cdef size_t packed  # bytes of the values of exact quantiles

    def __init__(self, Intake intake):
        self.intake, self.objects = intake, []

    def __dealloc__(self):
        release(&self.arena)

    cdef int add(self, Accumulator* accumulator, Spec* spec, Addend* addend) except -1 nogil:
        """Returns 0 if it declines."""
        cdef int fold = spec.fold
        cdef bint done
        if fold == COUNT:
            done = True
        elif addend.kind == ENCODED and self.loses(accumulator, fold, addend):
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
        if kind_of(accumulator) != ENCODED:
            return False
        cdef const uint8_t* new = self.intake.encoding_of(addend)
        cdef const uint8_t* old = self.held(accumulator)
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
            real = as_real(addend.kind, addend.value)
            return add_number_to_spread(&self.arena, accumulator, real)
        if fold == CORR:
            return add_to_moments(&self.arena, accumulator, self.intake.encoding_of(addend))
        if fold == QUANTILE:
            real = as_real(addend.kind, addend.value)
            return add_to_quantile(&self.arena, accumulator, spec.size, real)
        if fold == VALUES:
            real = as_real(addend.kind, addend.value)
            return isnan(real) or self.add_floats(accumulator, <uint8_t*>&real, 8)
        if fold == TOP:
            return add_to_top(&self.arena, accumulator, spec.size, addend)
        if fold == HYPERLOGLOG:
            return add_hash(&self.arena, accumulator, spec.size, addend.value.whole)
        if addend.kind == ENCODED:
            value, size = self.intake.encoding_of(addend), addend.size
        elif (
            fold == LAST and kind_of(accumulator) <= REAL
            or fold == FIRST and kind_of(accumulator) == NOTHING
            or fold in (MIN, MAX) and self.holds_marker(accumulator, spec)
        ):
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
                open_block(&self.arena, accumulator, BLOCK, 16)
                if kind:
                    add_if_new(&self.arena, accumulator, number, first_size)
            add_if_new(&self.arena, accumulator, value, size)
            return 1
        if fold == FIRST and kind:
            return 1
        if fold <= MEAN:
            return add_encoded_to_total(&self.arena, accumulator, value)
        if fold <= MAX:
            return self.add_encoded_to_extreme(accumulator, spec, value, size)
        return self.keep_encoded(accumulator, fold, value, size)

    cdef inline uint8_t* held(self, Accumulator* accumulator) noexcept nogil:
        return bytes_of(block_of(&self.arena, accumulator))

    cdef inline bint holds_marker(self, Accumulator* accumulator, Spec* spec) noexcept nogil:
        if kind_of(accumulator) != ENCODED or not spec.parses:
            return False
        return self.held(accumulator)[0] == V_BYTES

    cdef inline int add_encoded_to_extreme(
        self, Accumulator* accumulator, Spec* spec, const uint8_t* value, size_t size
    ) except -1 nogil:
        """See `better` in _fields/ordering.py."""
        cdef bint marker = value[0] == V_BYTES and spec.parses and MARKERS.has(text_in(value, size))
        if not (is_decimal_or_time(value[0]) or value[0] in (V_ASCII, V_TEXT) or marker):
            return 0
        if kind_of(accumulator) == NOTHING:
            return self.keep_encoded(accumulator, spec.fold, value, size)
        if kind_of(accumulator) != ENCODED:
            return marker
        cdef Block* best = block_of(&self.arena, accumulator)
        cdef bint had_marker = self.holds_marker(accumulator, spec)
        cdef int order = order_of_encodings(value, size, bytes_of(best), best.size, spec.parses)
        if order == UNORDERED:  # a marker is then missing, and other values are left to Python
            return self.keep_encoded(accumulator, spec.fold, value, size) if had_marker else marker
        if order == (1 if spec.fold == MAX else -1):
            self.keep_encoded(accumulator, spec.fold, value, size)
        if marker != had_marker and self.holds_marker(accumulator, spec):
            self.held(accumulator)[0] = V_ASCII  # among text, it is text
        return 1

    cdef int keep_encoded(
        self, Accumulator* accumulator, int fold, const uint8_t* value, size_t size
    ) except -1 nogil:
        cdef Block* block
        if kind_of(accumulator) <= REAL:
            open_block(&self.arena, accumulator, BLOCK if fold == COLLECT else ENCODED, size)
        block = block_of(&self.arena, accumulator)
        block.count += 1
        if fold != COLLECT:
            block.size = 0
        memcpy(lengthen(&self.arena, accumulator, size), value, size)
        return 1

    cdef inline int add_floats(
        self, Accumulator* accumulator, const uint8_t* data, size_t size
    ) except -1 nogil:
        if kind_of(accumulator) == NOTHING:
            open_block(&self.arena, accumulator, BLOCK, 16)
        memcpy(lengthen(&self.arena, accumulator, size), data, size)
        self.packed += size
        return 1

    # States, for Python and for a run. The accumulator is number `i` of its row.

    cdef inline bint is_native(self, Accumulator* accumulator, int i) noexcept:
        if kind_of(accumulator) == NOTHING:
            return self.intake.specs[i].fold == COUNT
        return kind_of(accumulator) < OBJECT

    cdef object state_of(self, Accumulator* accumulator, int i):
        cdef Intake intake = self.intake
        if self.is_native(accumulator, i):
            intake.scratch.size = 0
            self.put_state(&intake.scratch, accumulator, i, 0)
            intake.charged += 8 * intake.scratch.size
            return decoded(intake.scratch.data, intake.scratch.size, intake.codec)
        if kind_of(accumulator) == NOTHING:
            return intake.accumulators[i].start()
        return self.objects[accumulator.state.whole]

    cdef int set_state(self, Accumulator* accumulator, object state, int kind) except -1:
        if kind_of(accumulator) == OBJECT:
            self.objects[accumulator.state.whole] = state
        else:
            accumulator.state.whole = len(self.objects)
            self.objects.append(state)
            self.intake.charged += 256
        set_kind(accumulator, kind)
        return 0

    cdef int put_state(self, Buffer* out, Accumulator* accumulator, int i, int depth) except -1:
        cdef Spec* spec = self.intake.specs + i
        if self.is_native(accumulator, i):
            return put_native_state(out, accumulator, count_of(accumulator), spec, &self.arena)
        state = self.state_of(accumulator, i)
        if state is NotImplemented:
            return put_span(out, NO_STATE_SPAN)
        return put_inner(out, state, self.intake.codec, depth)


cdef inline bint is_repeat(Accumulator* accumulator, Addend* addend) noexcept nogil:
    """A top or a set needs no block while all its values are one number, which is not NaN."""
    if kind_of(accumulator) == NOTHING:
        return addend.kind == WHOLE or not isnan(addend.value.real)
    return kind_of(accumulator) == addend.kind and accumulator.state.whole == addend.value.whole
