# Merging a key's states, by adding what they hold to one row of accumulators. pure/combine.py
# explains the interface. If any step declines, the fold gets all of that key's states as they were.

cdef enum:
    MANY = 1 << 27  # more items in one state than an accumulator can count
    MOST_GATHERED = 1 << 20  # bytes of a key's states, if they hold all its values


cdef int skip_value(Span* span, int depth) except -1 nogil:
    """Returns 1 if the value is, or holds, a pickle or a Decimal that may be a NaN."""
    cdef uint8_t tag = read_byte(span)
    cdef uint64_t size, _
    cdef int pickled = tag == V_PICKLE
    if tag >= V_SMALL_INT or tag <= V_TRUE:
        return 0
    if tag == V_FLOAT:
        read_bytes(span, 8)
        return 0
    read_varint(span, &size)
    if V_TUPLE <= tag <= V_SET:
        if depth == MAX_DEPTH or size > <uint64_t>(span.end - span.at):
            damaged()
        for _ in range(2 * size if tag == V_DICT else size):
            pickled |= skip_value(span, depth + 1)
    elif tag != V_INT:
        data = read_bytes(span, size)
        if is_decimal_or_time(tag) and size < (2 if tag < V_DATE else 8):
            damaged()
        pickled |= tag == V_DECIMAL and data[0] == AS_TEXT
    return pickled


cdef inline int next_number(Span* span, Addend* out) except -1 nogil:
    """Returns 0, and reads nothing, if the next value is no int or float."""
    cdef uint64_t bits
    cdef Span rest = span[0]
    cdef uint8_t tag = read_byte(&rest)
    if tag >= V_SMALL_INT:
        out.kind, out.value.whole = WHOLE, tag - V_SMALL_INT
    elif tag == V_INT:
        read_varint(&rest, &bits)
        out.kind, out.value.whole = WHOLE, unzigzag(bits)
    elif tag == V_FLOAT:
        out.kind = REAL
        memcpy(&out.value, read_bytes(&rest, 8), 8)
    else:
        return 0
    span[0] = rest
    return 1


cdef inline int next_of_kind(Span* span, Addend* out, int kind) except -1 nogil:
    return next_number(span, out) and out.kind == kind


cdef inline int64_t next_head(Span* span, uint8_t tag) except -2 nogil:
    """The length of the next value, if it has this tag. Otherwise -1, and nothing is read."""
    cdef uint64_t size
    if span.at == span.end or span.at[0] != tag:
        return -1
    span.at += 1
    read_varint(span, &size)
    return size if size < <uint64_t>MANY else -1


ctypedef struct Merged:
    Accumulator accumulator
    int64_t count  # of values, which may be more than an accumulator counts
    Spread spread
    Span first  # the first state, which stands for the rest if none has had a value


@cython.final
cdef class StateMerge:
    cdef Merge merge
    cdef Accumulators accumulators
    cdef Buffer* arena
    cdef Spec* specs
    cdef Merged* row
    cdef int width
    cdef bint is_row, native, grows
    cdef Buffer states, merged
    cdef size_t count  # of `states`
    cdef readonly Py_ssize_t keys

    def __init__(self, Merge merge not None, layout):
        cdef Intake intake = Intake(accumulators_of(layout), merge.codec)
        self.merge, self.accumulators = merge, Accumulators(intake)
        self.arena, self.specs, self.width = &self.accumulators.arena, intake.specs, intake.width
        self.is_row, self.native = isinstance(layout, Row), True
        for i in range(self.width):
            self.native &= self.specs[i].fold not in (GENERIC, CORR)
            self.grows |= self.specs[i].fold == VALUES
        self.row = <Merged*>allocate(self.width, sizeof(Merged))

    def __dealloc__(self):
        free(self.row)
        release(&self.states)
        release(&self.merged)

    def __iter__(self):
        return self

    def __next__(self):
        cdef Values rest
        if not self.gather(MOST_GATHERED if self.grows else -1):
            raise StopIteration
        if not self.merge.inside:
            return self.left()
        rest = Values.__new__(Values)
        rest.merge, rest.generation = self.merge, self.merge.generation
        key, states = self.left()
        return key, chain(states, rest)

    def copy(self, Writer writer not None, bint wary):
        cdef bint more
        with nogil:
            while True:
                more = self.gather(-1)
                if not more or self.count != 1 or wary and self.states.data[0] == V_PICKLE:
                    break
                writer.entry(&self.merge.name, self.states.data, self.states.size)
        return self.left() if more else None

    cdef tuple left(self):
        cdef Span span = span_in(&self.states)
        cdef list states = []
        while span.at < span.end:
            states.append(read_value(&span, self.merge.codec, 0))
        return key_of(&self.merge.name, self.merge.codec), states

    cdef inline int gather(self, size_t most) except -1 nogil:
        """Read the next key's states, of which an entry holds one. Returns 0 at the end."""
        cdef Span unread
        self.merge.leave()
        if self.merge.top().done:
            return 0
        self.merge.enter()
        self.states.size = self.count = 0
        self.keys += 1
        while self.merge.inside:
            unread = self.merge.unread
            if unread.at == unread.end:
                damaged()
            if self.states.size + (unread.end - unread.at) > most:
                return 1
            put_span(&self.states, unread)
            self.count += 1
            self.merge.step()
        if self.count > 1 and self.native and self.add_states():
            self.put_row()
            self.states, self.merged = self.merged, self.states
            self.count = 1
        return 1

    cdef int add_states(self) except -1 nogil:
        cdef Span span = span_in(&self.states)
        cdef const uint8_t* start
        cdef int i
        memset(self.row, 0, self.width * sizeof(Merged))
        self.arena.size = 0
        while span.at < span.end:
            if self.is_row and next_head(&span, V_LIST) != self.width:
                return 0
            for i in range(self.width):
                start = span.at
                if not self.add_state(self.row + i, self.specs + i, &span):
                    return 0
                if self.row[i].first.at == NULL:
                    self.row[i].first = Span(start, span.at)
        return 1

    cdef int put_row(self) except -1 nogil:
        cdef Buffer* out = &self.merged
        cdef Merged* merged
        cdef int i, fold
        out.size = 0
        if self.is_row:
            put_head(out, V_LIST, self.width)
        for i in range(self.width):
            merged, fold = self.row + i, self.specs[i].fold
            if fold == COUNT or kind_of(&merged.accumulator) != NOTHING:
                put_native_state(out, &merged.accumulator, merged.count, self.specs + i, self.arena)
            elif fold == STDEV and merged.count:
                put_moments(out, merged.count, <double*>&merged.spread, 2)
            else:
                put_span(out, merged.first)
        return 0

    cdef inline int add_state(self, Merged* merged, Spec* spec, Span* span) except -1 nogil:
        """Returns 0 if it declines."""
        cdef int fold = spec.fold
        cdef Addend count, mean, squares
        if fold == COUNT:
            return self.add_count(merged, span)
        if fold == MEAN:
            return (
                next_head(span, V_TUPLE) == 2
                and self.add_value(&merged.accumulator, spec, span)
                and self.add_count(merged, span)
            )
        if fold == STDEV:
            if not (
                next_head(span, V_TUPLE) == 3
                and next_of_kind(span, &count, WHOLE)
                and next_of_kind(span, &mean, REAL)
                and next_of_kind(span, &squares, REAL)
            ):
                return 0
            if merged.count == 0:
                merged.spread = Spread(mean.value.real, squares.value.real)
            elif count.value.whole:
                add_to_spread(
                    &merged.spread, merged.count,
                    Spread(mean.value.real, squares.value.real), count.value.whole,
                )
            return not add_overflows(merged.count, count.value.whole, &merged.count)
        if fold == SUM or fold == MIN or fold == MAX or fold == FIRST or fold == LAST:
            return self.add_value(&merged.accumulator, spec, span)
        return self.add_items(&merged.accumulator, spec, span)

    cdef inline int add_count(self, Merged* merged, Span* span) except -1 nogil:
        cdef Addend count
        return next_of_kind(span, &count, WHOLE) and not add_overflows(
            merged.count, count.value.whole, &merged.count
        )

    cdef inline int add_value(
        self, Accumulator* accumulator, Spec* spec, Span* span
    ) except -1 nogil:
        """A state that is one of the values, or their sum."""
        cdef Addend number
        cdef const uint8_t* start = span.at
        if spec.fold <= MAX and next_number(span, &number):
            return self.accumulators.add(accumulator, spec, &number)
        skip_value(span, 0)
        cdef size_t size = span.at - start
        if start[0] == V_PICKLE:  # which may also stand for a failure
            return is_no_state(start, size)
        return self.accumulators.add_encoded(accumulator, spec, start, size)

    cdef int add_items(self, Accumulator* accumulator, Spec* spec, Span* span) except -1 nogil:
        """A state that is a list, a dict or a row of registers."""
        cdef int fold = spec.fold
        cdef bint is_dict = span.at < span.end and span.at[0] == V_DICT
        cdef const uint8_t* start
        cdef Addend number, count
        cdef int64_t _, length, size
        if fold == HYPERLOGLOG and not is_dict:
            return self.add_registers(accumulator, span)
        if fold != QUANTILE and is_dict != (fold == DISTINCT or fold == HYPERLOGLOG):
            return 0
        length = next_head(span, V_DICT if is_dict else V_LIST)
        for _ in range(length):
            start = span.at
            if fold == COLLECT or fold == DISTINCT:
                if skip_value(span, 0) and fold == DISTINCT:  # equal pickles need not be equal
                    return 0
                self.accumulators.add_encoded(accumulator, spec, start, span.at - start)
            elif fold == VALUES and (size := next_head(span, V_BYTES)) >= 0:
                self.accumulators.add_floats(accumulator, read_bytes(span, size), size)
            elif not next_number(span, &number):
                return 0
            elif fold == QUANTILE and is_dict:
                if not next_of_kind(span, &count, WHOLE) or number.kind != REAL:
                    return 0
                add_to_bucket(self.arena, accumulator, number.value.whole, count.value.whole)
                continue
            elif count_of(accumulator) >= MANY:
                return 0
            elif not self.accumulators.add(accumulator, spec, &number):
                return 0
            if is_dict and read_byte(span) != V_NONE:
                return 0
        return length >= 0

    cdef int add_registers(self, Accumulator* accumulator, Span* span) except -1 nogil:
        cdef int i
        if next_head(span, V_BYTES) != 1 << REGISTER_BITS:
            return 0
        cdef const uint8_t* more = read_bytes(span, 1 << REGISTER_BITS)
        if kind_of(accumulator) != SKETCH:
            make_registers(self.arena, accumulator)
        cdef uint8_t* registers = self.accumulators.held(accumulator)
        for i in range(1 << REGISTER_BITS):
            registers[i] = max(registers[i], more[i])
        return 1


def copy_keys(Merge merge not None, Writer writer not None):
    with nogil:
        while not merge.top().done:
            merge.enter()
            writer.entry(&merge.name, merge.name.data, 0)
            merge.leave()


def sift(Merge merge not None, Writer writer not None):
    cdef size_t size
    with nogil:
        while not merge.top().done:
            merge.enter()
            while merge.inside:
                size = merge.unread.end - merge.unread.at
                if size and merge.run == 0:
                    writer.entry(&merge.top().name, merge.unread.at, size)
                merge.step()
