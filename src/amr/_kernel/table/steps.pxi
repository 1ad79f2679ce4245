# A function of `where` or `derive`, over columns.
#
# A block takes three passes. The first, without the GIL, gives each row the entry for the bytes of
# its arguments, which tell 1 from 1.0 and from True. The second calls the function for each new
# entry. The third copies the entries' results out as a column.

cpdef enum:
    LIVE, DROPPED, UNUSUAL  # the fate of a row

cdef enum:  # what a call gave
    GAVE_NONE = 1, GAVE_WHOLE = 2, GAVE_REAL = 4, GAVE_TEXT = 8, GAVE_ENCODING = 16
    GAVE_OBJECT = 32, GAVE_UP = 64

cdef enum:
    RESULT_SIZE = 24
    MOST_ENTRIES = 1 << 17
    MOST_REMEMBERED = 1 << 22  # bytes of arguments and results

ctypedef struct Remembered:
    uint64_t hash
    size_t start, size  # of its arguments in `keys`. No row has a size of 0.
    uint32_t row  # that it was made for
    uint32_t gave
    uint8_t[RESULT_SIZE] result  # a number, an encoding, or where a text starts and ends


def gather(buffer, size_t width, const int32_t[::1] rows):
    """The items at these ascending rows."""
    cdef size_t i, count = rows.shape[0]
    cdef const uint8_t* given = address_of(buffer, width * (rows[count - 1] + 1) if count else 0)
    made = PyBytes_FromStringAndSize(NULL, count * width)
    cdef uint8_t* out = <uint8_t*>PyBytes_AS_STRING(made)
    if width == 4:
        for i in range(count):
            memcpy(out + 4 * i, given + 4 * <size_t>rows[i], 4)
    elif width == 1:
        for i in range(count):
            out[i] = given[rows[i]]
    else:
        for i in range(count):
            memcpy(out + width * i, given + width * rows[i], width)
    return made


def survivors(const uint8_t[::1] fates):
    """The rows that are not dropped, as int32, and the indexes among them of the unusual."""
    made = PyBytes_FromStringAndSize(NULL, 4 * fates.shape[0] + 4)
    cdef int32_t* out = <int32_t*>PyBytes_AS_STRING(made)
    cdef Py_ssize_t row, count = 0
    unusual = []
    for row in range(fates.shape[0]):
        if fates[row] == UNUSUAL:
            unusual.append(count)
        out[count] = row
        count += fates[row] != DROPPED
    return memoryview(made).cast("i")[:count], unusual


@cython.final
cdef class Evaluator(ColumnReader):
    """Calls a function for the rows of blocks, and remembers its results in a bounded table.

    `defaults` has, for each parameter, its default in a tuple or else `()`. With `adds`, the
    results are only added, so that `True` is 1.
    """

    cdef object function
    cdef tuple defaults
    cdef dict pending
    cdef list results
    cdef int64_t[::1] gauge
    cdef bint filters, adds, looks
    cdef int width
    cdef Remembered* entries
    cdef uint32_t* slots  # an entry's number plus one
    cdef uint32_t* codes  # each row's entry
    cdef size_t count, mask, hits, held
    cdef Buffer keys, texts, scratch

    def __init__(self, function, defaults, bint filters, bint adds, codec, gauge, pending):
        self.function, self.defaults, self.filters, self.adds = function, defaults, filters, adds
        self.codec, self.gauge, self.pending, self.results = codec, gauge, pending, []
        self.width = len(defaults)
        self.looks = self.width > 0  # with no arguments, it can only be chance or a clock

    def __dealloc__(self):
        free(self.entries)
        free(self.slots)
        free(self.codes)
        release(&self.keys)
        release(&self.texts)
        release(&self.scratch)

    def evaluate(self, columns, uint8_t[::1] fates):
        """A column of results for the live rows, or False if it declines from now on.

        A row becomes unusual if its call fails, counts something, or gives what could change.
        """
        cdef size_t rows = fates.shape[0]
        if len(columns) != self.width:
            raise ValueError("these columns are not for this function")
        cdef bint has_objects = self.lay_out(tuple(columns), 0, rows)
        self.make_room(rows)
        cdef size_t known = self.count
        if has_objects or not self.looks:
            self.find(&fates[0], rows)
        else:
            with nogil:
                self.find(&fates[0], rows)
        if not self.call_new(known, 1 + rows // 8):
            return False
        return self.spread(&fates[0], rows)

    cdef int make_room(self, size_t rows) except -1:
        """A full table starts afresh, or stops looking if most rows have missed. So does one
        whose first rows repeat so seldom that their values would not fit.
        """
        if self.count > MOST_ENTRIES // 4 and self.hits * 16 < self.count:
            self.looks = False
        cdef size_t size = self.keys.size + self.texts.size + self.held
        if self.count > MOST_ENTRIES or size > MOST_REMEMBERED or not self.looks:
            self.looks &= self.hits > self.count
            self.count = self.hits = self.held = self.mask = self.keys.size = self.texts.size = 0
            self.results.clear()
        resize_array(<void**>&self.entries, (self.count + rows) * sizeof(Remembered))
        resize_array(<void**>&self.codes, 4 * rows)
        return 0

    cdef int grow(self) except -1 nogil:
        cdef size_t i, at, mask = 4 * self.mask + 3 if self.mask else 255
        cdef uint32_t* slots = <uint32_t*>allocate(mask + 1, 4)
        free(self.slots)
        self.slots, self.mask = slots, mask
        for i in range(self.count):
            at = self.entries[i].hash
            while slots[at & mask]:
                at += 1
            slots[at & mask] = i + 1
        return 0

    cdef int find(self, const uint8_t* fates, size_t rows) except -1 nogil:
        cdef size_t row, at, start, size = 0
        cdef uint64_t hash = 0
        cdef uint32_t code
        cdef Remembered* entry
        for row in range(rows):
            if fates[row] != LIVE:
                continue
            start, code = self.keys.size, 0
            if self.looks:
                if 2 * self.count >= self.mask:
                    self.grow()
                self.put_arguments(row)
                size, hash, at = self.keys.size - start, SEED, 0
                while at < size:
                    hash ^= word_at(self.keys.data + start, size, at)
                    hash *= 0x9E3779B97F4A7C15ULL
                    hash, at = hash ^ hash >> 32, at + 8
                at = hash
                while self.slots[at & self.mask]:
                    entry = self.entries + self.slots[at & self.mask] - 1
                    if entry.hash == hash and entry.size == size:
                        if not memcmp(self.keys.data + entry.start, self.keys.data + start, size):
                            code = self.slots[at & self.mask]
                            break
                    at += 1
                if code:
                    self.keys.size, self.hits = start, self.hits + 1
                else:
                    self.slots[at & self.mask] = self.count + 1
            if not code:
                entry = self.entries + self.count
                entry.hash, entry.start, entry.size, entry.row = hash, start, size, row
                code = self.count = self.count + 1
            self.codes[row] = code - 1
        return 0

    cdef inline int put_arguments(self, size_t row) except -1 nogil:
        cdef int i
        for i in range(self.width):
            if self.columns[i].kind != OBJECTS:
                put_value_at(&self.keys, self.columns + i, row)
                continue
            with gil:
                self.put_object((<list>self.given[i])[row])
        return 0

    cdef int put_object(self, value) except -1:
        if frozen_size(value, 0) >= 0:
            return put_value(&self.keys, value, self.codec)
        return put_head(&self.keys, V_PICKLE, self.count)  # which no other row will have

    cdef bint call_new(self, size_t known, size_t patience) except -1:
        """False if too many calls must be made again, by records."""
        cdef Remembered* entry
        cdef size_t i
        for i in range(known, self.count):
            if self.gauge[<int>STOP]:
                raise Halt
            entry = self.entries + i
            try:
                result = self.call(entry.row)
                self.keep(entry, result)
            except Halt:
                raise
            except BaseException:
                entry.gave, result = GAVE_UP, None
            if self.pending:  # it called `increment`, which must count for each row
                entry.gave, result = GAVE_UP, None
                self.pending.clear()
            self.results.append(None if self.filters else result)
            if entry.gave == GAVE_UP:
                patience -= 1
                if not patience:
                    return False
        return True

    cdef object call(self, size_t row):
        cdef int i
        cdef tuple values = PyTuple_New(self.width)
        for i in range(self.width):
            value = self.object_at(i, row)
            if self.columns[i].kind == OBJECTS:
                value = none_if_na(value)
            if value is None:
                if not self.defaults[i]:
                    return None
                value = self.defaults[i][0]
            Py_INCREF(value)
            PyTuple_SET_ITEM(values, i, value)
        return self.function(*values)

    cdef int keep(self, Remembered* entry, result) except -1:
        cdef Py_ssize_t size
        cdef Fixed number
        cdef const char* text
        cdef int64_t* whole = <int64_t*>entry.result
        kind = type(result)
        if self.filters:
            entry.gave = GAVE_WHOLE if result else GAVE_NONE
        elif result is None:
            entry.gave = GAVE_NONE
        elif (kind is int or kind is bool and self.adds) and as_int64(result, whole):
            entry.gave = GAVE_WHOLE
        elif kind is float:
            entry.gave, (<double*>whole)[0] = GAVE_REAL, PyFloat_AS_DOUBLE(result)
        elif kind is Decimal and fixed_of_decimal(result, &number):
            entry.gave = GAVE_ENCODING
            write_decimal(entry.result, number)
        elif kind is str and self.texts.size < 1 << 30:
            text = PyUnicode_AsUTF8AndSize(result, &size)
            entry.gave, whole[0], whole[1] = GAVE_TEXT, self.texts.size, self.texts.size + size
            put_bytes(&self.texts, text, size)
        else:
            self.keep_object(entry, result)
        return 0

    cdef int keep_object(self, Remembered* entry, result) except -1:
        cdef Py_ssize_t size = frozen_size(result, 0)
        # Rows must not share what one of them could change.
        entry.gave = GAVE_UP if size < 0 and not is_constant(result) else GAVE_OBJECT
        self.held += max(size, 64)
        if isinstance(result, date | timedelta) and size >= 0:
            self.scratch.size = 0
            put_value(&self.scratch, result, self.codec)
            if is_time(self.scratch.data[0]) and self.scratch.size <= RESULT_SIZE:
                entry.gave = GAVE_ENCODING
                memcpy(entry.result, self.scratch.data, self.scratch.size)
        return 0

    cdef object spread(self, uint8_t* fates, size_t rows):
        cdef size_t row
        cdef uint32_t gave, seen = 0
        cdef const uint32_t* codes = self.codes
        cdef const Remembered* entries = self.entries
        cdef bint filters = self.filters
        valid = bytes(rows)
        cdef uint8_t* present = <uint8_t*>PyBytes_AS_STRING(valid)
        for row in range(rows):
            if fates[row] == LIVE:
                gave = entries[codes[row]].gave
                seen |= gave
                present[row] = not gave & (GAVE_NONE | GAVE_UP)
                fates[row] = UNUSUAL if gave == GAVE_UP else filters & (gave == GAVE_NONE)
        if filters:
            return None
        valid_view = memoryview(valid) if seen & GAVE_NONE else None
        seen &= ~(GAVE_NONE | GAVE_UP)
        if seen == GAVE_WHOLE or seen == GAVE_REAL:
            numbers = memoryview(self.copied(present, rows, 0, 8))
            return Numbers(numbers.cast("q" if seen == GAVE_WHOLE else "d"), valid_view)
        if seen == GAVE_ENCODING:
            encodings = self.copied(present, rows, 0, RESULT_SIZE)
            return Encoded(encodings, RESULT_SIZE, memoryview(valid))
        if seen == GAVE_TEXT:
            starts = memoryview(self.copied(present, rows, 0, 4)).cast("i")
            ends = memoryview(self.copied(present, rows, 8, 4)).cast("i")
            memset(reserve(&self.texts, 16), 0, 16)  # so that words can be loaded from the last
            return Text(as_bytes(self.texts.data, self.texts.size + 16), starts, ends, valid_view)
        return [self.results[codes[row]] if present[row] else None for row in range(rows)]

    cdef inline bytes copied(self, const uint8_t* present, size_t rows, size_t at, size_t size):
        cdef size_t row
        made = bytes(rows * size)
        cdef uint8_t* out = <uint8_t*>PyBytes_AS_STRING(made)
        for row in range(rows):
            if present[row]:
                memcpy(out + row * size, self.entries[self.codes[row]].result + at, size)
        return made


cdef bint is_constant(value) except -1:
    """Beyond what `frozen_size` knows."""
    return type(value) is datetime or isinstance(value, Enum)
