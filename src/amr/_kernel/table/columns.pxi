# A block's columns, read without the GIL. See _fields/columns.py.

cdef enum:
    NONES, TEXTS, WHOLES, REALS, MIXED, ENCODINGS, OBJECTS

cdef enum:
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
    return put_text(out, text.at, text.end - text.at)


cdef const uint8_t* address_of(object buffer, size_t size) except? NULL:
    """It lasts as long as the buffer, which is bytes or a memoryview."""
    cdef const uint8_t[::1] view = memoryview(buffer).cast("B") if len(buffer) else b""
    if <size_t>view.shape[0] < size:
        raise ValueError("a column is too short")
    return &view[0]


cdef Column column_of(object column, size_t rows) except *:
    cdef Column out
    memset(&out, 0, sizeof(Column))
    if column is None:
        return out
    if type(column) is list:
        if <size_t>len(column) < rows:
            raise ValueError("a column is too short")
        out.kind = OBJECTS
        return out
    if column.valid is not None:
        out.valid = address_of(column.valid, rows)
    if type(column) is Numbers:
        out.kind = WHOLES if column.values.format == "q" else REALS
        out.data = address_of(column.values, 8 * rows)
    elif type(column) is Encoded:
        out.kind, out.size = ENCODINGS, column.width
        out.data = address_of(column.data, rows * out.size)
    else:
        out.kind, out.texts, out.size = TEXTS, rows, len(column.data)
        if column.codes is not None:
            out.codes, out.texts = <int32_t*>address_of(column.codes, 4 * rows), len(column.starts)
        out.starts = <int32_t*>address_of(column.starts, 4 * out.texts)
        out.ends = <int32_t*>address_of(column.ends, 4 * out.texts)
        out.data = address_of(column.data, out.size)
    return out


cdef bytes pack(Column* out, list values, size_t start, size_t stop):
    """Copy a list of nothing but numbers and `None`, so that it too needs no GIL."""
    cdef bytes copy = PyBytes_FromStringAndSize(NULL, 9 * stop)
    cdef Number* numbers = <Number*>PyBytes_AS_STRING(copy)
    cdef uint8_t* kinds = <uint8_t*>(numbers + stop)
    cdef size_t row
    cdef int kind = WHOLES
    for row in range(start, stop):
        value = values[row]
        if type(value) is float:
            kind, kinds[row], numbers[row].real = MIXED, REAL, PyFloat_AS_DOUBLE(value)
        elif type(value) is int and as_int64(value, &numbers[row].whole):
            kinds[row] = WHOLE
        elif value is None:
            kinds[row] = NOTHING
        else:
            return None
    out.kind, out.data, out.valid = kind, <uint8_t*>numbers, kinds
    return copy


cdef class ColumnReader:
    """Has a `Column` for each that it is given, and keeps the memory that those point to."""

    cdef tuple given
    cdef list copies
    cdef Column* columns
    cdef object codec

    def __dealloc__(self):
        free(self.columns)

    cdef bint lay_out(self, tuple given, size_t start, size_t stop) except -1:
        """Returns whether any column has objects, and so needs the GIL."""
        cdef bint has_objects = False
        cdef Py_ssize_t i
        self.given, self.copies = given, []
        resize_array(<void**>&self.columns, (len(given) + 1) * sizeof(Column))
        for i in range(len(given)):
            if i and given[i] is given[i - 1]:
                self.columns[i] = self.columns[i - 1]
                continue
            self.columns[i] = column_of(given[i], stop)
            if self.columns[i].kind == OBJECTS:
                self.copies.append(pack(self.columns + i, given[i], start, stop))
            has_objects |= self.columns[i].kind == OBJECTS
        return has_objects

    @cython.final
    cdef inline object object_at(self, int i, size_t row):
        cdef const Column* column = self.columns + i
        cdef Span text
        if column.kind == OBJECTS:
            with cython.boundscheck(True):
                return (<list>self.given[i])[row]
        if is_none(column, row):
            return None
        if column.kind == ENCODINGS:
            return decoded(encoding_at(column, row), column.size, self.codec)
        if column.kind != TEXTS:
            return boxed(kind_at(column, row), number_at(column, row))
        if not find_text(column, row, column.size, &text):
            damaged()
        return utf8_text(text.at, text.end - text.at)
