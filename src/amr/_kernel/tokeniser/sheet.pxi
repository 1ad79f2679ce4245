# Where the cells of a block lie.

cdef enum:
    AS_JSON = 2  # in place of a cell's validity: its bytes are not its text

# `lines` and `offsets` have an int32 for each row. `cells` has, for each column, its starts, its
# ends, and valid bytes or None. An `unusual` row is at fault, or has cells that are not just their
# bytes. `odd` is as `rows` gives it, for those that are broken, span lines or are like the header.
Spans = namedtuple("Spans", ["lines", "offsets", "cells", "unusual", "odd"])


@cython.final
cdef class Memory:
    cdef void* at

    def __cinit__(self, Py_ssize_t size):
        self.at = malloc(size + 1)
        if self.at == NULL:
            raise MemoryError

    def __dealloc__(self):
        free(self.at)


@cython.final
cdef class Sheet:
    """The arrays of a `Spans`, with room for `most` rows, filled without the GIL."""

    cdef Py_ssize_t most
    cdef int32_t* numbers  # lines, offsets, then starts and ends for each column
    cdef uint8_t* flags  # unusual rows, then validity for each column
    cdef object number_view, flag_view

    def __cinit__(self, Py_ssize_t most, Py_ssize_t columns):
        numbers = PyBytes_FromStringAndSize(NULL, 4 * most * (2 + 2 * columns))
        flags = PyBytes_FromStringAndSize(NULL, most * (1 + columns))
        self.most = most
        self.numbers = <int32_t*>PyBytes_AS_STRING(numbers)
        self.flags = <uint8_t*>PyBytes_AS_STRING(flags)
        self.number_view, self.flag_view = memoryview(numbers).cast("i"), memoryview(flags)

    cdef inline int32_t* starts(self, Py_ssize_t column) noexcept nogil:
        return self.numbers + (2 + 2 * column) * self.most

    cdef inline uint8_t* valid(self, Py_ssize_t column) noexcept nogil:
        return self.flags + (1 + column) * self.most

    cdef inline void set_row(
        self, Py_ssize_t row, int32_t line, int32_t offset, bint unusual
    ) noexcept nogil:
        self.numbers[row], self.numbers[self.most + row], self.flags[row] = line, offset, unusual

    cdef inline void set_cell(
        self, Py_ssize_t row, Py_ssize_t column, int32_t start, int32_t end, uint8_t valid
    ) noexcept nogil:
        cdef int32_t* at = self.starts(column) + row
        at[0], at[self.most], self.valid(column)[row] = start, end, valid

    cdef object array(self, Py_ssize_t number, Py_ssize_t count):
        return self.number_view[number * self.most :][:count]

    cdef tuple column(self, Py_ssize_t column, Py_ssize_t count, bint has_gaps):
        valid = self.flag_view[(1 + column) * self.most :][:count] if has_gaps else None
        return self.array(2 + 2 * column, count), self.array(3 + 2 * column, count), valid

    cdef object spans(self, Py_ssize_t count, list cells, list odd):
        cdef list unusual = []
        cdef Bytes at = <Bytes>memchr(self.flags, 1, count)
        while at != NULL:
            unusual.append(at - self.flags)
            at = <Bytes>memchr(at + 1, 1, self.flags + count - at - 1)
        return Spans(self.array(0, count), self.array(1, count), cells, unusual, odd)
