# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True
# cython: initializedcheck=False, freethreading_compatible=True, auto_pickle=False
"""The fast form of `pure/tokeniser.py`, for dialects whose marks are ASCII.

Only `rows` needs the GIL for its loop. Nothing reads outside the data that it is given.
"""

cimport cython
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from cpython.dict cimport PyDict_Copy, PyDict_SetItem
from cpython.tuple cimport PyTuple_GET_ITEM
from cpython.unicode cimport PyUnicode_DecodeUTF8
from libc.stdint cimport int32_t, uint8_t, uint32_t, uint64_t
from libc.stdlib cimport free, malloc
from libc.string cimport memchr, memcmp, memcpy

from collections import namedtuple

ctypedef const uint8_t* Bytes

include "lines.pxi"
include "rows.pxi"
include "header.pxi"
include "sheet.pxi"
include "json.pxi"
include "access.pxi"


def scan(const uint8_t[::1] data, dialect, int state, bint first=False):
    cdef Marks marks = marks_of(dialect)
    cdef Row row
    cdef Bytes start = &data[0], end = start + data.shape[0], at = start, mark
    row.width = 0
    with nogil:
        while at < end:
            if state == BETWEEN_ROWS and not first:
                # Lines with no quote or escape in them are rows, and need no closer look.
                mark = next_mark(at, end, &marks)
                if mark == end:
                    at = end
                    break
                while mark > at and not is_line_end((mark - 1)[0]):
                    mark -= 1
                at = mark
            elif state == IN_QUOTES and next_mark(at, end, &marks) == end:
                break
            mark = next_row(at, end, &marks, state, &row)
            state = row.state
            if state != BETWEEN_ROWS:
                break
            at = mark
            if first:
                break
    return at - start, state


cdef inline Bytes next_mark(Bytes at, Bytes end, const Marks* marks) noexcept nogil:
    if marks.escape != NO_MARK:
        return find(at, end, marks.escape, QUOTE, QUOTE, QUOTE)
    at = <Bytes>memchr(at, QUOTE, end - at) if marks.quoting else NULL
    return at if at != NULL else end


cdef inline str text_of(Bytes start, Py_ssize_t size):
    cdef uint8_t bits = 0
    cdef Py_ssize_t i
    if 1 < size <= 64:  # Python keeps the shorter ones ready, and decodes long ones quickly
        for i in range(size):
            bits |= start[i]
        if bits < 128:
            text = PyUnicode_New(size, 127)
            memcpy(PyUnicode_DATA(text), start, size)
            return text
    return PyUnicode_DecodeUTF8(<const char*>start, size, "surrogatepass")


cdef str unescaped(const Cell* cell, const Marks* marks):
    cdef Memory memory = Memory(cell.end - cell.start)
    cdef uint8_t* text = <uint8_t*>memory.at
    cdef Bytes at = cell.start
    cdef Py_ssize_t size = 0
    while at < cell.end:
        if at + 1 < cell.end and (at[0] == marks.escape or (at[0] == QUOTE and cell.quoted)):
            at += 1
        text[size] = at[0]
        size += 1
        at += 1
    return text_of(text, size)


def rows(bytes data not None, dialect, names, bint ragged, header=()):
    cdef Names known = Names(header, dialect)
    cdef Marks marks = marks_of(dialect)
    cdef tuple keys = tuple(names)
    cdef Memory cells = Memory(len(keys) * sizeof(Cell))
    cdef Bytes start = <Bytes>PyBytes_AS_STRING(data), end = start + len(data), at = start, after
    cdef Py_ssize_t line = 0, count = 0, i, verdict
    cdef list records = [], odd = [], lines = None
    cdef dict blank = dict.fromkeys(keys)  # a copy is quicker to fill than a new dict
    cdef Ahead ahead = Ahead(start, 0)
    cdef Row row
    cdef Cell* cell
    row.cells, row.width = <Cell*>cells.at, len(keys)
    while at < end:
        after = read_row(at, end, &marks, &ahead, &row)
        verdict = judge(&row, &marks, ragged)
        if verdict != FITS and verdict != BLANK:
            odd.append((line, at - start, after - start, verdict))
        if verdict == FITS or verdict == SPANS_LINES:
            if known.may_be(&row):
                odd.append((line, at - start, after - start, LIKE_HEADER))
            record = PyDict_Copy(blank)
            for i in range(min(row.count, row.width)):
                cell = row.cells + i
                if cell.escaped:
                    text = unescaped(cell, &marks)
                else:
                    text = text_of(cell.start, cell.end - cell.start)
                PyDict_SetItem(record, <object>PyTuple_GET_ITEM(keys, i), text)
            records.append(record)
            if lines is None and line != count:
                lines = list(range(count))
            if lines is not None:
                lines.append(line)
            count += 1
        line += row.breaks + 1
        at = after
    return records, range(count) if lines is None else lines, odd


def spans(bytes data not None, dialect, Py_ssize_t width, bint ragged, wanted, header=()):
    """The `Spans` of the `wanted` columns, by number; or None, to decline."""
    if len(data) >= 2**31 - 1:
        return None
    cdef Marks marks = marks_of(dialect)
    cdef Bytes start = <Bytes>PyBytes_AS_STRING(data), end = start + len(data), at = start, after
    cdef Py_ssize_t asked = len(wanted), line = 0, count = 0, most, i, verdict
    cdef Memory cells = Memory(width * sizeof(Cell)), chosen = Memory(asked * sizeof(Py_ssize_t))
    cdef Py_ssize_t* columns = <Py_ssize_t*>chosen.at
    for i in range(asked):
        columns[i] = wanted[i]
        if not 0 <= columns[i] < width:
            raise IndexError("there is no such column")
    with nogil:
        most = line_ends(start, end) + 1
    cdef Sheet sheet = Sheet(most, asked)
    cdef Names known = Names(header, dialect)
    cdef bint is_unusual
    cdef list odd = []
    cdef Ahead ahead = Ahead(start, 0)
    cdef Row row
    cdef Cell* cell
    row.cells, row.width = <Cell*>cells.at, width
    with nogil:
        while at < end:
            after = read_row(at, end, &marks, &ahead, &row)
            verdict = judge(&row, &marks, ragged)
            if verdict == BROKEN or verdict == SPANS_LINES:
                with gil:
                    odd.append((line, at - start, after - start, verdict))
            if verdict != BLANK:
                is_unusual = verdict != FITS and verdict != SPANS_LINES
                if not is_unusual and known.may_be(&row):
                    with gil:
                        odd.append((line, at - start, after - start, LIKE_HEADER))
                for i in range(asked):
                    if columns[i] < row.count:
                        cell = row.cells + columns[i]
                        is_unusual |= cell.escaped
                        sheet.set_cell(count, i, cell.start - start, cell.end - start, True)
                    else:
                        sheet.set_cell(count, i, 0, 0, False)
                sheet.set_row(count, line, at - start, is_unusual)
                count += 1
            line += row.breaks + 1
            at = after
    return sheet.spans(count, [sheet.column(i, count, ragged) for i in range(asked)], odd)
