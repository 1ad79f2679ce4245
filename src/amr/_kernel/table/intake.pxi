# From a value to an addend for each accumulator: the fast form of `Accumulator.read` in
# _kernel/accumulators.py, which is called for all but the common cases.

cdef enum:  # an accumulator's fold
    GENERIC, COUNT, SUM, MEAN, MIN, MAX, STDEV, CORR, QUANTILE, VALUES, TOP
    DISTINCT, HYPERLOGLOG, FIRST, LAST, COLLECT

cdef dict NATIVE_FOLDS = {
    "count": COUNT, "sum": SUM, "mean": MEAN, "min": MIN, "max": MAX, "stdev": STDEV,
    "quantile": QUANTILE, "top": TOP, "distinct": DISTINCT, "sketch": HYPERLOGLOG,
    "first": FIRST, "last": LAST, "collect": COLLECT, "values": VALUES, "corr": CORR,
}

cdef enum:
    MAX_TOP = 128  # a native top is kept sorted, which takes time in proportion to its size
    MAX_VALUE = 1 << 30
    STATE_DEPTH = 2  # how deep in a state a value lies: in a list, in a row

ctypedef struct Spec:
    int fold
    size_t size
    uint8_t point  # the decimal mark
    bint has_field, has_rank
    bint parses  # whether it reads text as a number
    bint same_field  # as the accumulator before it
    bint reuses  # the number that that accumulator has read, as it would read the same


cdef inline bint is_reusable(Addend* addend) noexcept nogil:
    """Whether every accumulator that reads numbers makes this of the same text."""
    return addend.kind == WHOLE or addend.kind == WRITTEN


@cython.final
cdef class Intake:
    cdef tuple accumulators, fields
    cdef object codec
    cdef Spec* specs
    cdef int width
    cdef Buffer data  # ENCODED addends
    cdef list objects  # OBJECT addends
    cdef size_t charged  # a ceiling on the memory of states that are objects: that of their values
    cdef Buffer scratch

    def __init__(self, tuple accumulators, codec):
        cdef Spec* spec
        cdef bint gave_number = False
        self.accumulators, self.width = accumulators, len(accumulators)
        self.codec, self.objects = codec, []
        self.fields = tuple([accumulator.field for accumulator in accumulators])
        self.specs = <Spec*>allocate(self.width, sizeof(Spec))
        for i, accumulator in enumerate(accumulators):
            spec = self.specs + <int>i
            spec.fold = NATIVE_FOLDS.get(accumulator.native, GENERIC)
            if spec.fold == TOP and accumulator.size > MAX_TOP:
                spec.fold = GENERIC
            spec.size = accumulator.size if spec.fold != GENERIC else 0
            spec.point = ord(accumulator.decimal[0])
            spec.has_field = accumulator.field is not None
            spec.has_rank = accumulator.rank is not None
            spec.parses = spec.has_field and accumulator.reads != "any"
            spec.same_field = i > 0 and accumulator.field == self.fields[i - 1]
            gives_number = spec.parses and spec.fold not in (GENERIC, CORR)
            spec.reuses = spec.same_field and gave_number and gives_number
            gave_number = gives_number

    def __dealloc__(self):
        free(self.specs)
        release(&self.data)
        release(&self.scratch)

    cdef inline int read(self, Addend* out, object value) except -1:
        """The commonest value of all, a small int, is the same addend for every accumulator that
        adds.
        """
        cdef int i
        if type(value) is not int or not is_compact(value):
            return self.read_each(out, value)
        for i in range(self.width):
            if self.specs[i].has_field or self.specs[i].fold in (GENERIC, HYPERLOGLOG):
                return self.read_each(out, value)
            out[i].kind, out[i].value.whole = WHOLE, compact_value(value)
        return 0

    cdef int read_each(self, Addend* out, object value) except -1:
        cdef int i
        cdef Spec* spec
        item = value
        for i in range(self.width):
            spec = self.specs + i
            if not spec.same_field:
                item = field_of(value, self.fields[i]) if spec.has_field else value
            if spec.has_rank:
                self.hold(out + i, self.accumulators[i].read(value))
            elif spec.reuses and type(item) is str and is_reusable(out + i - 1):
                out[i] = out[i - 1]
            else:
                self.read_item(out + i, i, item)
        return 0

    cdef inline int read_item(self, Addend* out, int i, object item) except -1:
        cdef Spec* spec = self.specs + i
        cdef Number number
        if spec.fold != GENERIC:
            if type(item) is float:
                number.real = PyFloat_AS_DOUBLE(item)
                return self.read_number(out, spec, REAL, number)
            if type(item) is int:
                if as_int64(item, &number.whole):
                    return self.read_number(out, spec, WHOLE, number)
            elif type(item) is str and PyUnicode_IS_ASCII(item):
                if self.read_text(
                    out, spec, <uint8_t*>PyUnicode_DATA(item), PyUnicode_GET_LENGTH(item)
                ):
                    return 0
            elif self.read_decimal_or_time(out, spec, item):
                return 0
        if item is None and spec.has_field:
            out.kind = NOTHING
        elif spec.fold == COUNT and not isinstance(item, str):
            out.kind = WHOLE
        elif spec.has_field or spec.fold == HYPERLOGLOG or spec.fold == COUNT:
            self.read_converted(out, spec, self.accumulators[i].convert(item))
        else:
            self.read_converted(out, spec, item)
        return 0

    cdef int read_converted(self, Addend* out, Spec* spec, object item) except -1:
        if spec.fold == GENERIC or item is SKIP:
            return self.hold(out, item)
        if type(item) is float:
            out.kind, out.value.real = REAL, PyFloat_AS_DOUBLE(item)
            return 0
        if type(item) is int or type(item) is bool and spec.fold in (SUM, MEAN):
            if as_int64(item, &out.value.whole):
                out.kind = WHOLE
                return 0
        if type(item) is Written and self.read_decimal_or_time(out, spec, item):
            return 0
        if not (
            spec.fold in (FIRST, LAST, COLLECT)
            or spec.fold in (MIN, MAX) and type(item) is str
            or spec.fold == DISTINCT and frozen_size(item, 0) >= 0
        ):
            return self.hold(out, item)
        cdef size_t start = self.data.size
        put_inner(&self.data, item, self.codec, STATE_DEPTH)
        return self.end_encoded(out, start)

    cdef inline int read_decimal_or_time(self, Addend* out, Spec* spec, object item) except -1:
        """Returns 0 if it is neither, or if Python must read it."""
        cdef uint8_t[MAX_TIME] value
        cdef Fixed number
        if type(item) is Decimal or type(item) is Written:
            if not fixed_of_decimal(item, &number):
                return 0
            write_decimal(value, number)
        elif write_python_time(value, item) == NULL:
            return 0
        return self.read_encoded(out, spec, value)

    cdef inline int read_encoded(
        self, Addend* out, Spec* spec, const uint8_t* value
    ) except -1 nogil:
        """Read a time, or a decimal in the short layout. Returns 0 if Python must."""
        cdef int fold = spec.fold
        cdef size_t start = self.data.size, size = 2 + value[1]
        cdef int64_t digits
        cdef bint is_float = STDEV <= fold <= VALUES
        if fold == COUNT:
            out.kind = WHOLE
        elif (fold <= MEAN or is_float) and value[0] <= V_WRITTEN and value[1] == 9:
            digits, out.kind = load(value + 3), DECIMAL if value[0] == V_DECIMAL else WRITTEN
            out.value.whole = -<uint64_t>digits if digits < 0 else digits
            out.scale, out.minus = value[2], digits < 0
            if is_float:
                round_to_real(out)
        elif fold == HYPERLOGLOG:
            self.scratch.size = 0
            if not put_key_of(&self.scratch, value):
                return 0
            self.hash_scratch(out)
        elif is_float or fold == TOP or fold == DISTINCT and may_repeat(value):
            return 0
        else:
            if size == 10:  # a fixed size needs no call
                memcpy(reserve(&self.data, 10), value, 10)
                self.data.size += 10
            else:
                put_bytes(&self.data, value, size)
            self.end_encoded(out, start)
        return 1

    cdef int hold(self, Addend* out, object item) except -1:
        """Stage an object, which later changes to the mapper's own cannot reach."""
        if item is SKIP:
            out.kind = NOTHING
            return 0
        cdef Py_ssize_t size = frozen_size(item, 0)
        if size < 0:
            item = round_trip(&self.scratch, item, self.codec)
            size = 128 + 4 * self.scratch.size
        self.charged += size + 32
        out.kind, out.value.whole = OBJECT, len(self.objects)
        self.objects.append(item)
        return 0

    cdef inline int read_number(
        self, Addend* out, Spec* spec, int kind, Number number
    ) except -1 nogil:
        if spec.fold != HYPERLOGLOG:
            out.kind, out.value = kind, number
            return 0
        self.scratch.size = 0
        put_number_key(&self.scratch, kind, number)
        return self.hash_scratch(out)

    cdef inline int read_text(
        self, Addend* out, Spec* spec, const uint8_t* text, size_t size
    ) except -1 nogil:
        """Returns 0 for text that only Python can judge."""
        if spec.has_field and size == 0:
            out.kind = NOTHING
            return 1
        if spec.parses and parse_number(text, text + size, spec.point, out):
            return 1
        return self.read_as_text(out, spec, text, size)

    cdef int read_as_text(
        self, Addend* out, Spec* spec, const uint8_t* text, size_t size
    ) except -1 nogil:
        cdef size_t start = self.data.size
        if spec.fold == COUNT:
            out.kind = WHOLE
        elif spec.fold == HYPERLOGLOG:
            self.scratch.size = 0
            put_terminated(&self.scratch, K_TEXT, text, size)
            self.hash_scratch(out)
        elif spec.parses and MARKERS.has(Span(text, text + size)):
            out.kind = NOTHING
            if spec.fold in (MIN, MAX):  # which hold it as bytes: see _fields/ordering.py
                put_head(&self.data, V_BYTES, size)
                put_bytes(&self.data, text, size)
                self.end_encoded(out, start)
        elif spec.fold >= DISTINCT or spec.fold in (MIN, MAX) and (
            not spec.parses or is_plain_to_order(Span(text, text + size))
        ):
            put_text(&self.data, text, size)
            self.end_encoded(out, start)
        else:
            return 0
        return 1

    cdef inline int hash_scratch(self, Addend* out) noexcept nogil:
        out.kind, out.value.whole = WHOLE, stable_hash_of(self.scratch.data, self.scratch.size)
        return 0

    cdef inline int end_encoded(self, Addend* out, size_t start) except -1 nogil:
        if self.data.size - start > MAX_VALUE:
            return too_large("value")
        out.kind, out.value.whole, out.size = ENCODED, start, self.data.size - start
        return 0

    cdef inline const uint8_t* encoding_of(self, Addend* addend) noexcept nogil:
        return self.data.data + addend.value.whole

    cdef object object_of(self, Addend* addend):
        if addend.kind == OBJECT:
            return self.objects[addend.value.whole]
        if addend.kind == ENCODED:
            return decoded(self.encoding_of(addend), addend.size, self.codec)
        if addend.kind <= REAL:
            return boxed(addend.kind, addend.value)
        text = f"{'-' * addend.minus}{<uint64_t>addend.value.whole}E{-addend.scale}"
        return Decimal(text) if addend.kind == DECIMAL else numbers.as_written(text)


cdef inline object field_of(object record, object field):
    cdef PyObject* found
    if type(record) is dict:
        found = PyDict_GetItemWithError(record, field)
        if found != NULL and (<object>found is None or found.ob_type.tp_name[0] != c'N'):  # NA, NaT
            return <object>found
    return look_up(field, record)


cdef inline int put_number_key(Buffer* buffer, int kind, Number number) except -1 nogil:
    if kind == WHOLE:
        return put_whole_key(buffer, number.whole)
    return put_float_key(buffer, number.real)
