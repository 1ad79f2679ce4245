# From a block's columns to the table, with no record in between. See _fields/columns.py.
#
# Rows in buffers are staged a column at a time, without the GIL. At the first that needs Python,
# the GIL is taken and kept for the rest: asking for it can cost 5 ms each time.

cdef enum:
    NONES, TEXTS, WHOLES, REALS, MIXED, ENCODINGS, OBJECTS

cdef enum:
    ROWS = 256  # staged at once
    BRIEF = 4 * ROWS  # so few are not worth giving up the GIL for
    LONG_TEXT = 1 << 16  # is staged alone

ctypedef struct Column:
    int kind
    const uint8_t* valid  # or NULL; in a MIXED column, each number's kind
    const int32_t* codes  # or NULL
    const int32_t* starts
    const int32_t* ends
    size_t texts  # the length of those two
    const uint8_t* data  # text, numbers or encoded values
    size_t size  # of all the text, or of one encoded value
    void* packed  # memory of its own, or NULL


cdef inline bint is_none(const Column* column, size_t row) noexcept nogil:
    return column.kind == NONES or column.valid != NULL and not column.valid[row]


cdef inline bint find_text(
    const Column* column, size_t row, size_t most, Span* text
) noexcept nogil:
    """False if it is over `most` bytes or, as in a damaged file, outside the buffers."""
    if column.codes != NULL:
        row = <uint32_t>column.codes[row]
        if row >= column.texts:
            return False
    cdef size_t start = <uint32_t>column.starts[row], end = <uint32_t>column.ends[row]
    text[0] = Span(column.data + start, column.data + end)
    return end - start <= most and end <= column.size


cdef inline bint is_followed(const Column* column, Span text) noexcept nogil:
    """Whether two words can be loaded from its start."""
    return column.data + column.size - text.at >= 16


cdef inline int kind_at(const Column* column, size_t row) noexcept nogil:
    return column.valid[row] if column.kind == MIXED else WHOLE if column.kind == WHOLES else REAL


cdef inline Number number_at(const Column* column, size_t row) noexcept nogil:
    cdef Number number
    number.whole = load(column.data + 8 * row)
    return number


cdef inline double real_of(Addend* addend) noexcept nogil:
    if addend.kind > REAL:
        round_to_real(addend)
    return as_real(addend.kind, addend.value)


cdef inline const uint8_t* encoding_at(const Column* column, size_t row) noexcept nogil:
    return column.data + row * column.size


cdef inline size_t short_text_key(const Column* column, Span text, uint64_t* words) noexcept nogil:
    """As `short_ascii_key`, for UTF-8."""
    cdef size_t length = text.end - text.at
    if length > 14 or not is_followed(column, text):
        return 0
    cdef const uint8_t* kept = <uint8_t*>ONES_THEN_ZEROS + 16 - length
    cdef uint64_t a = load(text.at) & load(kept), b = load(text.at + 8) & load(kept + 8)
    if needs_escape(a | ~load(kept)) | needs_escape(b | ~load(kept + 8)):
        return 0
    words[0], words[1] = a << 8 | K_TEXT, b << 8 | a >> 56
    return length + 2


cdef inline bint put_key_part(Buffer* out, const Column* column, size_t row) except -1 nogil:
    cdef Span text
    cdef uint64_t[2] words
    cdef size_t size
    if is_none(column, row):
        put_byte(out, K_NONE)
    elif column.kind == WHOLES:
        put_whole_key(out, number_at(column, row).whole)
    elif column.kind == ENCODINGS:
        return put_key_of(out, encoding_at(column, row))
    elif column.kind != TEXTS:
        put_number_key(out, kind_at(column, row), number_at(column, row))
    elif not find_text(column, row, LONG_TEXT, &text):
        return False
    else:
        size = short_text_key(column, text, words)
        if size:
            memcpy(reserve(out, 16), words, 16)
            out.size += size
        else:
            put_terminated(out, K_TEXT, text.at, text.end - text.at)
    return True


cdef inline bint is_lossy(const Column* column, size_t row) noexcept nogil:
    """Whether a key with this part travels with its original."""
    if column.kind <= WHOLES or is_none(column, row):
        return False
    return column.kind == ENCODINGS or kind_at(column, row) == REAL


cdef int put_value_at(Buffer* out, const Column* column, size_t row) except -1 nogil:
    cdef Span text
    if is_none(column, row):
        return put_byte(out, V_NONE)
    if column.kind == ENCODINGS:
        return put_bytes(out, encoding_at(column, row), 2 + encoding_at(column, row)[1])
    if column.kind != TEXTS:
        return put_native_number(out, kind_at(column, row), number_at(column, row))
    if not find_text(column, row, column.size, &text):
        damaged()
    put_head(out, V_ASCII if is_ascii(text.at, text.end - text.at) else V_TEXT, text.end - text.at)
    return put_bytes(out, text.at, text.end - text.at)


cdef const uint8_t* address_of(object buffer, size_t size) except? NULL:
    """It lasts as long as the buffer, which is bytes or a memoryview."""
    cdef const uint8_t[::1] view = memoryview(buffer).cast("B") if len(buffer) else b""
    if <size_t>view.shape[0] < size:
        raise ValueError("a column is too short")
    return &view[0]


cdef int lay_out(Column* out, object column, size_t rows) except -1:
    if column.valid is not None:
        out.valid = address_of(column.valid, rows)
    if type(column) is Numbers:
        out.kind = WHOLES if column.values.format == "q" else REALS
        out.data = address_of(column.values, 8 * rows)
        return 0
    if type(column) is Encoded:
        out.kind, out.size = ENCODINGS, column.width
        out.data = address_of(column.data, rows * out.size)
        return 0
    out.kind, out.texts, out.size = TEXTS, rows, len(column.data)
    if column.codes is not None:
        out.codes, out.texts = <int32_t*>address_of(column.codes, 4 * rows), len(column.starts)
    out.starts = <int32_t*>address_of(column.starts, 4 * out.texts)
    out.ends = <int32_t*>address_of(column.ends, 4 * out.texts)
    out.data = address_of(column.data, out.size)
    return 0


cdef int pack(Column* out, list values, size_t start, size_t stop) except -1:
    """Copy a list of nothing but numbers and `None`, so that it too needs no GIL."""
    cdef size_t row
    cdef int kind = WHOLES
    if stop > <size_t>len(values):
        raise ValueError("a column is too short")
    resize_array(&out.packed, 9 * stop + 1)
    cdef Number* numbers = <Number*>out.packed
    cdef uint8_t* kinds = <uint8_t*>(numbers + stop)
    out.kind = OBJECTS
    for row in range(start, stop):
        value = values[row]
        if type(value) is float:
            kind, kinds[row], numbers[row].real = MIXED, REAL, PyFloat_AS_DOUBLE(value)
        elif type(value) is int and as_int64(value, &numbers[row].whole):
            kinds[row] = WHOLE
        elif value is None:
            kinds[row] = NOTHING
        else:
            return 0
    out.kind, out.data, out.valid = kind, <uint8_t*>numbers, kinds
    return 0


cdef inline object object_in(const Column* column, object given, size_t row, object codec):
    cdef Span text
    if column.kind == OBJECTS:
        with cython.boundscheck(True):
            return (<list>given)[row]
    if is_none(column, row):
        return None
    if column.kind == ENCODINGS:
        return decoded(encoding_at(column, row), column.size, codec)
    if column.kind != TEXTS:
        return boxed(kind_at(column, row), number_at(column, row))
    if not find_text(column, row, column.size, &text):
        damaged()
    return utf8_text(text.at, text.end - text.at)


@cython.final
cdef class ColumnFeed:
    cdef Table table
    cdef Intake intake
    cdef tuple given  # the key's columns, one for each accumulator, and the ranks of correlations
    cdef Column* columns
    cdef int keys, count
    cdef size_t at, stop
    cdef bint needs_python, is_bare

    def __init__(self, Table table, keys, values, size_t start, size_t stop, bint in_tuple):
        cdef int i
        cdef int ranks = sum([it.native == "corr" for it in table.intake.accumulators])
        if len(values) != table.intake.width + ranks or table.collects or table.sort_key is not None:
            raise ValueError("these columns are not for this table")
        self.table, self.intake, self.at, self.stop = table, table.intake, start, stop
        self.given, self.keys = (*keys, *values), len(keys)
        self.is_bare = self.keys == 1 and not in_tuple
        self.columns = <Column*>allocate(len(self.given), sizeof(Column))
        self.count = len(self.given)
        for i in range(self.count):
            column = self.given[i]
            if i and column is self.given[i - 1]:
                self.columns[i] = self.columns[i - 1]
                self.columns[i].packed = NULL
            elif type(column) is list:
                pack(self.columns + i, column, start, stop)
            elif column is not None:
                lay_out(self.columns + i, column, stop)
            self.needs_python |= self.columns[i].kind == OBJECTS

    def __dealloc__(self):
        for i in range(self.count):
            free(self.columns[i].packed)
        free(self.columns)

    cdef Py_ssize_t run(self) except -1:
        cdef Table table = self.table
        table.probe_batch()
        if table.room < ROWS:
            table.make_room(ROWS)
        while self.at < self.stop and self.is_plain():
            self.take_plain(min(self.at + BRIEF, self.stop))
            if self.at < self.stop and self.is_plain():
                with nogil:
                    self.take_plain(self.stop)
            if table.is_full():
                table.drain()
        while self.at < self.stop:
            try:
                self.stage_objects()
            except Exception:
                break
            self.at += 1
            table.pairs += 1
            table.settle()
        return self.at

    cdef inline bint is_plain(self) noexcept nogil:
        return not self.needs_python and not self.intake.charged

    cdef int take_plain(self, size_t stop) except -1 nogil:
        cdef int i, wanted, count, rank
        while self.at < stop and self.is_plain():
            count = wanted = min(stop - self.at, <size_t>ROWS)
            rank = self.keys + self.intake.width
            for i in range(self.intake.width):
                if self.intake.specs[i].fold == CORR:
                    count = self.stage_pairs(i, rank, count)
                    rank += 1
                else:
                    count = self.stage_addends(i, count)
            count = self.stage_key(count) if self.is_bare else self.stage_tuple(count)
            self.table.probe_batch()
            self.table.pairs += count
            self.at += count
            self.needs_python = count < wanted
            if self.table.is_full():
                break
        return 0

    # Each of these stages a part of `count` rows, or gives the first that needs Python.

    cdef int stage_pairs(self, int i, int rank, int count) except -1 nogil:
        """For a correlation: the column `rank` and the accumulator's own, as tuples of floats."""
        cdef Column own = self.columns[self.keys + i]
        cdef Addend[ROWS] ranks
        cdef Addend* out
        cdef size_t start
        cdef int row
        self.columns[self.keys + i] = self.columns[rank]
        try:
            count = self.stage_addends(i, count)
        finally:
            self.columns[self.keys + i] = own
        for row in range(count):
            ranks[row] = self.table.addends[row * self.intake.width + i]
        count = self.stage_addends(i, count)
        for row in range(count):
            out, start = self.table.addends + row * self.intake.width + i, self.intake.data.size
            if ranks[row].kind == NOTHING:
                out.kind = NOTHING
            elif out.kind != NOTHING:
                put_head(&self.intake.data, V_TUPLE, 2)
                put_float(&self.intake.data, real_of(ranks + row))
                put_float(&self.intake.data, real_of(out))
                self.intake.end_encoded(out, start)
        return count

    cdef int stage_addends(self, int i, int count) except -1 nogil:
        cdef Column column = self.columns[self.keys + i]
        cdef Spec spec = self.intake.specs[i]
        cdef int row, width = self.intake.width
        cdef size_t at = self.at
        cdef Addend* out = self.table.addends + i
        if column.kind == TEXTS and spec.parses and column.valid == NULL and column.codes == NULL:
            return self.stage_spelt_numbers(i, count)
        for row in range(count):
            if not spec.has_field and not spec.has_rank:  # a count of rows
                out.kind = WHOLE
            elif is_none(&column, at + row):
                out.kind = NOTHING
            elif column.kind == ENCODINGS:
                if not self.intake.read_encoded(out, &spec, encoding_at(&column, at + row)):
                    return row
            elif column.kind != TEXTS:
                self.intake.read_number(
                    out, &spec, kind_at(&column, at + row), number_at(&column, at + row)
                )
            elif not self.stage_text(out, i, at + row):
                return row
            out += width
        return count

    cdef int stage_spelt_numbers(self, int i, int count) except -1 nogil:
        """The commonest column of all has a loop of its own, with little to decide for a row."""
        cdef const Column* column = self.columns + self.keys + i
        cdef const int32_t* starts = column.starts + self.at
        cdef const int32_t* ends = column.ends + self.at
        cdef const uint8_t* data = column.data
        cdef size_t start, size = column.size, width = self.intake.width
        cdef uint8_t point = self.intake.specs[i].point
        cdef Addend* out = self.table.addends + i
        cdef int row
        if self.intake.specs[i].reuses:
            for row in range(count):
                if is_reusable(out - 1):
                    out[0] = (out - 1)[0]
                elif not self.stage_text(out, i, self.at + row):
                    return row
                out += width
            return count
        for row in range(count):
            start = <uint32_t>starts[row]
            if start + 8 > size or not parse_short_number(
                load(data + start), <uint32_t>ends[row] - start, point, out
            ):
                if not self.stage_text(out, i, self.at + row):
                    return row
            out += width
        return count

    cdef int stage_text(self, Addend* out, int i, size_t row) except -1 nogil:
        cdef Span text
        if not find_text(self.columns + self.keys + i, row, LONG_TEXT, &text):
            return 0
        return self.intake.read_text(out, self.intake.specs + i, text.at, text.end - text.at)

    cdef int stage_key(self, int count) except -1 nogil:
        cdef Column column = self.columns[0]
        cdef Buffer* staged = &self.table.staged_keys
        cdef Staged* pair = self.table.batch
        cdef size_t row, at = self.at
        cdef Span text
        for row in range(at, at + count):
            pair.key, pair.suffix, pair.lossy = 0, 0, False
            if column.kind == TEXTS and not is_none(&column, row):
                if find_text(&column, row, LONG_TEXT, &text):
                    pair.key = short_text_key(&column, text, pair.words)
            if not pair.key:
                pair.offset = staged.size
                if not put_key_part(staged, self.columns, row):
                    return row - at
                pair.key = staged.size - pair.offset
                pair.lossy = IN_COLUMNS * is_lossy(&column, row)
                self.table.summarise(pair)
            self.table.commit(pair)
            pair += 1
        return count

    cdef int stage_tuple(self, int count) except -1 nogil:
        cdef Buffer* staged = &self.table.staged_keys
        cdef Staged* pairs = self.table.batch
        cdef int i, row
        cdef bint leads = self.keys and self.columns.kind == WHOLES and self.columns.valid == NULL
        cdef int64_t leader = 0
        cdef uint64_t[2] start = [0, 0]  # of a key with that first part, as panes repeat
        cdef size_t size = 0
        for row in range(count):
            pairs[row].offset, pairs[row].suffix, pairs[row].lossy = staged.size, 0, False
            if size and number_at(self.columns, self.at + row).whole == leader:
                memcpy(reserve(staged, 16), start, 16)
                staged.size += size
            else:
                put_byte(staged, K_TUPLE)
                if leads:
                    leader = number_at(self.columns, self.at + row).whole
                    put_whole_key(staged, leader)
                    size = staged.size - pairs[row].offset
                    memcpy(start, staged.data + pairs[row].offset, size)
            for i in range(leads, self.keys):
                if not put_key_part(staged, self.columns + i, self.at + row):
                    count = min(count, row)
                if is_lossy(self.columns + i, self.at + row):
                    pairs[row].lossy = IN_COLUMNS
            put_byte(staged, K_END)
            pairs[row].key = staged.size - pairs[row].offset
        for row in range(count):  # apart, as bytes that were just stored are slow to load as words
            self.table.summarise(pairs + row)
            self.table.commit(pairs + row)
        return count

    cdef int put_original(self, Buffer* out, int index) except -1 nogil:
        """The key of a row that has just been staged, as a value."""
        cdef int i
        if not self.is_bare:
            put_head(out, V_TUPLE, self.keys)
        for i in range(self.keys):
            put_value_at(out, self.columns + i, self.at + index)
        return 0

    cdef int stage_objects(self) except -1:
        cdef Addend* addends = self.table.addends + self.table.staged * self.intake.width
        cdef int i
        if self.is_bare:
            key = self.object_at(0)
        else:
            key = PyTuple_New(self.keys)
            for i in range(self.keys):
                part = self.object_at(i)
                Py_INCREF(part)
                PyTuple_SET_ITEM(key, i, part)
        cdef Staged* pair = self.table.stage(key)
        cdef int rank = self.keys + self.intake.width
        for i in range(self.intake.width):
            if self.intake.specs[i].fold == CORR:
                corr = self.intake.accumulators[i]
                record = {corr.field: self.object_at(self.keys + i), corr.rank: self.object_at(rank)}
                self.intake.hold(addends + i, corr.read(record))
                rank += 1
            elif self.intake.specs[i].has_rank:  # which is given its contenders as records
                addends[i].kind = NOTHING
            else:
                self.intake.read_item(addends + i, i, self.object_at(self.keys + i))
        self.table.commit(pair)
        return 0

    cdef inline object object_at(self, int i):
        return object_in(self.columns + i, self.given[i], self.at, self.intake.codec)
