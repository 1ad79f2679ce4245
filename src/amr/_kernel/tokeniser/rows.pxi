# One row, as the standard `csv` module reads it with `strict=True`.

cdef enum:  # as in pure/tokeniser.py
    BETWEEN_ROWS = 0
    IN_QUOTES = 1
    AFTER_ESCAPE = 2
    BAD_QUOTE = -1
    BROKEN = -2
    SPANS_LINES = -3
    LIKE_HEADER = -5

cdef enum:
    FITS = 0
    BLANK = -4
    NO_MARK = 256

cdef struct Marks:
    uint8_t delimiter
    int escape
    bint quoting, spaced
    bint is_plain  # whether it has neither an escape nor spaces to skip

cdef struct Cell:
    Bytes start, end  # within its quotes
    bint quoted, escaped

cdef struct Row:
    Cell* cells
    Py_ssize_t width  # of `cells`; any beyond it are only counted
    Py_ssize_t count
    Py_ssize_t breaks  # line ends within it
    int state  # BETWEEN_ROWS, unless the data ended within it
    bint bad_quote
    bint overflows, overflows_with_text


cdef Marks marks_of(dialect) except *:
    cdef Marks marks
    marks.delimiter = ord(dialect.delimiter)
    marks.escape = ord(dialect.escape) if dialect.escape else NO_MARK
    marks.quoting, marks.spaced = dialect.quoting, dialect.spaced
    marks.is_plain = not (dialect.escape or dialect.spaced)
    return marks


cdef inline Bytes next_row(
    Bytes at, Bytes end, const Marks* marks, int state, Row* row
) noexcept nogil:
    """Read the row at `at`, or the rest of one in that state. Gives the start of the next."""
    cdef Cell cell
    cdef Py_ssize_t count = 0
    cdef uint8_t delimiter = marks.delimiter
    cdef uint8_t escape = LF if marks.escape == NO_MARK else marks.escape
    row.breaks, row.state = 0, BETWEEN_ROWS
    row.bad_quote = row.overflows = row.overflows_with_text = False
    while True:
        cell.quoted, cell.escaped = state == IN_QUOTES, False
        if state == BETWEEN_ROWS:
            while marks.spaced and at < end and at[0] == SPACE and escape != SPACE:
                at += 1
            if at < end and at[0] == QUOTE and marks.quoting:
                cell.quoted = True
                at += 1
        state = BETWEEN_ROWS
        cell.start = at
        if cell.quoted:
            at = quoted_cell(at, end, escape, &cell, row)
            if at < end and at[0] != delimiter and not is_line_end(at[0]):
                row.bad_quote = True
                at = line_end(at, end)
        else:
            at = find(at, end, delimiter, LF, CR, escape)
            if escape != LF and at < end and at[0] == escape:
                at = escaped_cell(at, end, marks, &cell, row)
            cell.end = at
        if count < row.width:
            row.cells[count] = cell
        elif row.width and cell.end > cell.start:
            row.overflows = True
            row.overflows_with_text |= has_text(&cell, marks)
        count += 1
        if at == end or at[0] != delimiter:
            row.count = count
            return past(at, end)
        at += 1


cdef struct Ahead:  # the marks in the 64 bytes before `end` that have not been passed
    Bytes end
    uint64_t bits


cdef inline Bytes read_row(
    Bytes at, Bytes end, const Marks* marks, Ahead* ahead, Row* row
) noexcept nogil:
    """As `next_row`, for one row after another. Searching from each cell to the next would have
    each search wait for the last, so the marks of a plain row are found many at a time.
    """
    cdef Ahead seen = ahead[0]
    cdef Bytes start = at, mark
    cdef Cell* cell = row.cells
    cdef Cell* last = cell + row.width
    cdef uint8_t delimiter = marks.delimiter
    if seen.end <= at:
        seen = Ahead(at, 0)
    else:
        seen.bits &= ~<uint64_t>0 << (at + 64 - seen.end)
    while cell < last and marks.is_plain:
        if (mark := next_of(&seen, end, delimiter)) == NULL:
            break
        cell[0] = Cell(start, mark, False, False)
        if mark[0] == QUOTE:
            if mark != start or not marks.quoting:
                break
            while (mark := next_of(&seen, end, delimiter)) != NULL and mark[0] == delimiter:
                pass
            if mark == NULL or mark[0] != QUOTE or next_of(&seen, end, delimiter) != mark + 1:
                break
            cell[0], mark = Cell(start + 1, mark, True, False), mark + 1
            if mark[0] == QUOTE:
                break
        cell, start = cell + 1, mark + 1
        if mark[0] != delimiter:
            ahead[0], row.count, row.breaks, row.state = seen, cell - row.cells, 0, BETWEEN_ROWS
            row.bad_quote = row.overflows = row.overflows_with_text = False
            return past(mark, end)
    return next_row(at, end, marks, BETWEEN_ROWS, row)


cdef inline Bytes next_of(Ahead* ahead, Bytes end, uint8_t delimiter) noexcept nogil:
    """NULL near the end."""
    while not ahead.bits:
        if end - ahead.end < 64:
            return NULL
        ahead[0] = Ahead(ahead.end + 64, marks_in(ahead.end, delimiter))
    cdef Bytes mark = ahead.end - 64 + first_bit(ahead.bits)
    ahead.bits &= ahead.bits - 1
    return mark


cdef inline Bytes quoted_cell(
    Bytes at, Bytes end, uint8_t escape, Cell* cell, Row* row
) noexcept nogil:
    """From after an opening quote to after the closing one."""
    while True:
        at = find(at, end, QUOTE, LF, CR, escape)
        if at == end:
            row.state, cell.end = IN_QUOTES, end
            return end
        if is_line_end(at[0]):
            row.breaks += 1
            at = past(at, end)
        elif at[0] == QUOTE and (at + 1 == end or at[1] != QUOTE):
            cell.end = at
            return at + 1
        else:
            cell.escaped = True
            at += 1 if at + 1 == end or is_line_end(at[1]) else 2


cdef Bytes escaped_cell(
    Bytes at, Bytes end, const Marks* marks, Cell* cell, Row* row
) noexcept nogil:
    """From the first escape in a cell that has no quotes to its end."""
    cell.escaped = True
    while at < end and at[0] == marks.escape:
        if at + 1 == end or (at + 2 == end and is_line_end(at[1])):
            row.state = AFTER_ESCAPE
            return end
        row.breaks += at[1] == LF or (at[1] == CR and at[2] != LF)
        at = find(at + 2, end, marks.delimiter, LF, CR, marks.escape)
    return at


cdef bint has_text(const Cell* cell, const Marks* marks) noexcept nogil:
    """Whether `str.strip` would leave anything of it."""
    cdef Bytes at = cell.start
    cdef uint32_t character = 0
    while at < cell.end:
        if at[0] == marks.escape and at + 1 < cell.end:
            at += 1
        at = next_character(at, cell.end, &character)
        if at == NULL or not Py_UNICODE_ISSPACE(character):
            return True
    return False


cdef inline Py_ssize_t judge(const Row* row, const Marks* marks, bint ragged) noexcept nogil:
    """FITS, BLANK, or what is odd about the row."""
    cdef const Cell* first = row.cells
    if row.state != BETWEEN_ROWS or row.bad_quote:
        return BROKEN if row.state != BETWEEN_ROWS or row.breaks else BAD_QUOTE
    if row.width == 0:
        return row.count
    if first.start == first.end or first.escaped or not SPACE < first.start[0] < 128:
        if is_blank(row, marks):
            return BLANK
    if row.overflows or (row.count < row.width and not ragged):
        return row.count
    return SPANS_LINES if row.breaks and marks.delimiter == c"\t" else FITS


cdef bint is_blank(const Row* row, const Marks* marks) noexcept nogil:
    cdef Py_ssize_t i
    cdef const Cell* last = row.cells + row.width - 1
    if row.count == row.width and row.cells[0].quoted:  # as `rows` in pure/tokeniser.py explains
        if row.width == 1 or not last.quoted or last.end > last.start:
            return False
    for i in range(min(row.count, row.width)):
        if has_text(row.cells + i, marks):
            return False
    return not row.overflows_with_text
