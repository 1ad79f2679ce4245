# From stored results to the cells of rows, with no Python object. _operators/shortcut.py has
# the interface. Each method stops before the first result that is not a row of plain cells.

cdef enum:
    ESCAPED = 1  # what a byte of text asks of a line
    QUOTED = 2
    VISIBLE = 4
    NO_START = 8

ctypedef struct RowCell:
    uint8_t tag  # V_NONE, V_FALSE, V_TRUE, V_INT, V_FLOAT or V_TEXT
    Number number
    Span text
    uint64_t met  # a bit for each sort of cell that its column has had
    Buffer valid, offsets, data  # its column's, as Arrow has them


cdef inline bint has_surrogate(Span text) noexcept nogil:
    while text.at + 1 < text.end:
        if text.at[0] == 0xED and text.at[1] >= 0xA0:
            return True
        text.at += 1
    return False


cdef inline int value_cell(Span* span, RowCell* cell) except -1 nogil:
    cdef Addend number
    cdef uint64_t size
    if next_number(span, &number):
        cell.tag, cell.number = V_INT if number.kind == WHOLE else V_FLOAT, number.value
        return 1
    cdef uint8_t tag = read_byte(span)
    cell.tag = tag
    if tag != V_ASCII and tag != V_TEXT:
        return tag <= V_TRUE
    read_varint(span, &size)
    cell.tag, cell.text.at = V_TEXT, read_bytes(span, size)
    cell.text.end = span.at
    return tag == V_ASCII or not has_surrogate(cell.text)


cdef inline int key_cell(Span* span, RowCell* cell) except -1 nogil:
    cdef uint8_t tag = read_byte(span), high = 0
    if tag == K_NEGATIVE or tag == K_POSITIVE:
        cell.tag, cell.number.whole = V_INT, read_whole_key(span, 255 if tag == K_NEGATIVE else 0)
        return 1
    if tag != K_TEXT:
        cell.tag, cell.number.whole = V_NONE if tag == K_NONE else V_INT, 0
        return tag == K_NONE or tag == K_ZERO
    cdef const uint8_t* at = span.at
    while at < span.end and at[0] > 1:
        high |= at[0]
        at += 1
    cell.tag, cell.text, span.at = V_TEXT, Span(span.at, at), at
    return read_byte(span) == K_END and (high < 128 or not has_surrogate(cell.text))


cdef inline uint64_t sort_of(RowCell* cell) noexcept nogil:
    """A bit. Ints differ by all that a survey asks: sign, digits, and whether they fit a float."""
    if cell.tag != V_INT:
        return <uint64_t>1 << cell.tag
    cdef bint minus = cell.number.whole < 0
    cdef uint64_t size = -<uint64_t>cell.number.whole if minus else cell.number.whole
    cdef int digits = 0
    while digits < 19 and size >= TENS[digits]:
        digits += 1
    return <uint64_t>1 << 8 + 24 * minus + digits + (size > <uint64_t>1 << 53)


cdef inline int put_bit(Buffer* bits, size_t at, bint bit) except -1 nogil:
    if at % 8 == 0:
        put_byte(bits, 0)
    bits.data[at // 8] |= bit << at % 8
    return 0


@cython.final
cdef class Cells:
    cdef RowCell* cells
    cdef int parts, width
    cdef bint spreads, is_bare
    cdef Buffer names, text
    cdef uint8_t[256] asks

    def __init__(self, int parts, names, bint spreads, bint is_bare, codec):
        self.cells = <RowCell*>allocate(parts + len(names), sizeof(RowCell))
        self.parts, self.width = parts, parts + len(names)
        self.spreads, self.is_bare = spreads, is_bare and len(names) == 1
        for name in names:
            put_value(&self.names, name, codec)

    def __dealloc__(self):
        for i in range(self.width):
            release(&self.cells[i].valid)
            release(&self.cells[i].offsets)
            release(&self.cells[i].data)
        free(self.cells)
        release(&self.names)
        release(&self.text)

    cdef int read(self, Merge merge) except -1 nogil:
        """Find the cells of the next result, which stays the next."""
        cdef Cursor* top = merge.top()
        if top.done or not self.read_key(&top.name):
            return 0
        cdef Span value = Span(top.values, top.next), names = span_in(&self.names)
        cdef const uint8_t* name
        cdef int i
        if value.at == value.end or value.at[0] != V_DICT:
            return self.is_bare and value_cell(&value, self.cells + self.parts)
        if not self.spreads or next_head(&value, V_DICT) != self.width - self.parts:
            return 0
        for i in range(self.parts, self.width):
            name = names.at
            skip_value(&names, 0)
            if value.end - value.at < names.at - name or memcmp(value.at, name, names.at - name):
                return 0
            value.at += names.at - name
            if not value_cell(&value, self.cells + i):
                return 0
        return 1

    cdef inline int read_key(self, Name* name) except -1 nogil:
        cdef Span key = Span(name.data, name.data + name.key)
        cdef int i
        if name.original:
            key = Span(key.end + name.suffix, key.end + name.suffix + name.original)
        if self.parts > 1 and not (
            next_head(&key, V_TUPLE) == self.parts if name.original else read_byte(&key) == K_TUPLE
        ):
            return 0
        for i in range(self.parts):
            cell = self.cells + i
            if not (value_cell(&key, cell) if name.original else key_cell(&key, cell)):
                return 0
        return self.parts < 2 or name.original != 0 or read_byte(&key) == K_END

    cdef inline int drop(self, Merge merge) except -1 nogil:
        merge.enter()
        merge.step()
        if merge.inside and merge.name.key:
            with gil:
                raise messages.key_in_two_partitions(key_of(&merge.name, merge.codec))
        merge.inside = False
        return 0

    def skip_alike(self, Merge merge not None):
        cdef size_t count = 0
        cdef uint64_t news = 0
        cdef int i
        if not self.read(merge):
            return 0
        with nogil:
            while count < 1 << 16 and self.read(merge):
                for i in range(self.width):
                    news |= sort_of(self.cells + i) & ~self.cells[i].met
                if news:
                    break
                self.drop(merge)
                count += 1
        if news and count == 0:  # on which the caller takes the row itself
            for i in range(self.width):
                self.cells[i].met |= sort_of(self.cells + i)
        return count

    def buffers(self, Merge merge not None, bytes types not None, Py_ssize_t size):
        cdef const char* kinds = types
        cdef size_t count = 0
        cdef RowCell* cell
        cdef int i
        if len(types) != self.width or not self.read(merge):
            return 0, []
        for i in range(self.width):
            self.cells[i].valid.size = self.cells[i].offsets.size = self.cells[i].data.size = 0
            put_bytes(&self.cells[i].offsets, &count, 4)
        with nogil:
            while size > 0 and self.read(merge):
                for i in range(self.width):
                    size -= put_in_column(self.cells + i, kinds[i], count)
                self.drop(merge)
                count += 1
        return count, [copies_of(self.cells + i) for i in range(self.width)]

    def lines(self, Merge merge not None, spelling, size_t size):
        """It keeps the GIL, which Python's own digits for a float need."""
        cdef size_t count = 0, start
        cdef int i, asked
        cdef tuple before = spelling.before
        cdef dict escapes = spelling.escapes
        cdef bytes null = spelling.null, end = spelling.end
        cdef bint quotes_all = spelling.quoted is None
        if len(before) != self.width or not self.read(merge):
            return 0, b""
        for i in range(256):
            self.asks[i] = VISIBLE * (32 < i < 127)
        special = {ESCAPED: escapes, QUOTED: spelling.quoted, NO_START: spelling.no_start}
        for flag, marks in special.items():
            for i in marks or ():
                self.asks[<uint8_t>i] |= <int>flag
        self.text.size = 0
        while self.text.size < size and self.read(merge):
            start, asked = self.text.size, 0
            for i in range(self.width):
                put_span(&self.text, span_of(before[i]))
                if self.cells[i].tag == V_TEXT:
                    asked |= self.put_text(self.cells[i].text, escapes, quotes_all)
                else:
                    asked |= self.put_other(self.cells + i, null)
            if asked & NO_START or not asked & VISIBLE:
                self.text.size = start
                break
            put_span(&self.text, span_of(end))
            self.drop(merge)
            count += 1
        return count, copy_of(&self.text)

    cdef int put_text(self, Span text, dict escapes, bint quotes) except -1:
        cdef size_t at, size = text.end - text.at
        cdef int asked = 0
        for at in range(size):
            asked |= self.asks[text.at[at]]
        quotes = quotes or asked & QUOTED
        put_bytes(&self.text, b'"', quotes != 0)
        if not asked & ESCAPED:
            put_span(&self.text, text)
        for at in range(size if asked & ESCAPED else 0):
            if self.asks[text.at[at]] & ESCAPED:
                put_span(&self.text, span_of(escapes[text.at[at]]))
            else:
                put_byte(&self.text, text.at[at])
        put_bytes(&self.text, b'"', quotes != 0)
        return asked & VISIBLE | (self.asks[text.at[0]] & NO_START if size else 0)

    cdef int put_other(self, RowCell* cell, bytes null) except -1:
        cdef uint8_t[24] digits
        cdef int64_t whole = cell.number.whole
        cdef char* real
        if cell.tag == V_NONE:
            return put_span(&self.text, span_of(null))
        if cell.tag == V_INT:
            first = write_digits(digits + 24, -<uint64_t>whole if whole < 0 else whole)
            put_bytes(&self.text, b"-", whole < 0)
            put_bytes(&self.text, first, digits + 24 - first)
        elif cell.tag != V_FLOAT:
            put_span(&self.text, span_of(b"true" if cell.tag == V_TRUE else b"false"))
        elif isnan(cell.number.real) or isinf(cell.number.real):
            return NO_START
        else:
            real = PyOS_double_to_string(cell.number.real, c'r', 0, Py_DTSF_ADD_DOT_0, NULL)
            try:
                put_bytes(&self.text, real, strlen(real))
            finally:
                PyMem_Free(real)
        return VISIBLE


cdef extern from "Python.h":
    char* PyOS_double_to_string(double, char, int, int, int*) except NULL
    void PyMem_Free(void*)
    int Py_DTSF_ADD_DOT_0


cdef inline Py_ssize_t put_in_column(RowCell* cell, char kind, size_t row) except -1 nogil:
    """The survey has seen to it that the cell fits. Returns about how many bytes it took."""
    cdef size_t size = cell.text.end - cell.text.at if cell.tag == V_TEXT else 0
    put_bit(&cell.valid, row, cell.tag != V_NONE)
    if kind == c's':
        put_bytes(&cell.data, cell.text.at, size)
        put_bytes(&cell.offsets, &cell.data.size, 4)
    elif kind == c'b':
        put_bit(&cell.data, row, cell.tag == V_TRUE)
    else:
        if kind == c'f' and cell.tag == V_INT:
            cell.number.real = <double>cell.number.whole
        put_bytes(&cell.data, &cell.number, 8)
    return size + 8


cdef tuple copies_of(RowCell* cell):
    return copy_of(&cell.valid), copy_of(&cell.offsets), copy_of(&cell.data)
