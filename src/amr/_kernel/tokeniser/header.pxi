# Telling, mostly from a row's first cell, that it is no repeat of the header.

@cython.final
cdef class Names:
    """A sieve: each name marks the slot for its length and its first and last bytes."""

    cdef bytes slots
    cdef uint8_t* marked
    cdef size_t mask
    cdef bint escapes  # whether a name may be written with any, so that its bytes tell nothing

    def __cinit__(self, header, dialect):
        cdef bytes name
        self.escapes = bool(dialect.escape) or '"' in "".join(header)
        self.mask = (256 << len(header).bit_length()) - 1 if header else 0
        self.mask = min(self.mask, 2**22 - 1)
        self.slots = bytes(self.mask + 2)
        self.marked = <uint8_t*>PyBytes_AS_STRING(self.slots)
        for text in header:
            name = text.encode("utf-8", "surrogatepass")
            self.marked[slot_of(name, <Bytes>name + len(name)) & self.mask] = True
        self.marked[0] = bool(header)  # for an empty cell

    cdef inline bint may_be(self, const Row* row) noexcept nogil:
        cdef Py_ssize_t i
        cdef const Cell* cell
        for i in range(min(row.count, row.width)):
            cell = row.cells + i
            if not self.marked[slot_of(cell.start, cell.end) & self.mask]:
                if not (cell.escaped and self.escapes):
                    return False
        return self.mask != 0


cdef inline size_t slot_of(Bytes start, Bytes end) noexcept nogil:
    """The same for cells that `bare` makes the same."""
    if end - start >= 3 and start[0] == 0xEF and start[1] == 0xBB and start[2] == 0xBF:
        start += 3
    while start < end and start[0] <= QUOTE:
        start += 1
    while start < end and (end - 1)[0] <= QUOTE:
        end -= 1
    if start == end:
        return 0
    return (start[0] | 32) * 1021 + ((end - 1)[0] | 32) * 37 + (end - start)
