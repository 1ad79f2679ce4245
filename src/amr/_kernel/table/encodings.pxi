# Columns from Arrow's buffers and from typed text. _fields/schema.py is the judge of what text
# means. Each function may decline, by returning None, and the caller then makes objects.

cdef enum:
    AS_IS, AS_INT, AS_FLOAT, AS_DECIMAL, AS_BOOL, AS_DATE, AS_DATETIME

cdef dict TYPED = {  # how each kind is read, and the bytes that a row takes
    None: (AS_IS, 0), int: (AS_INT, 8), float: (AS_FLOAT, 8), Decimal: (AS_DECIMAL, MAX_DECIMAL),
    bool: (AS_BOOL, 1), date: (AS_DATE, 10), datetime: (AS_DATETIME, 18),
}
cdef Words TRUE_WORDS = Words("true True TRUE t T yes y Y 1".split())
cdef Words FALSE_WORDS = Words("false False FALSE f F no n N 0".split())


def decimal_column(digits, int scale, valid):
    """From integers of 16 bytes each."""
    cdef size_t row, rows = digits.nbytes // 16
    cdef const uint8_t* given = address_of(digits, 16 * rows)
    cdef Fixed number = Fixed(0, scale, DECIMAL)
    if not 0 <= scale < AS_TEXT:
        return None
    data = PyBytes_FromStringAndSize(NULL, rows * MAX_DECIMAL)
    cdef uint8_t* out = <uint8_t*>PyBytes_AS_STRING(data)
    with nogil:
        for row in range(rows):
            memcpy(&number.digits, given + 16 * row, 16)
            write_decimal(out + row * MAX_DECIMAL, number)
    return Encoded(data, MAX_DECIMAL, valid)


def time_column(ticks, epoch, int64_t nanoseconds, valid):
    """From the ticks since `epoch`, each so many `nanoseconds` long. Its type and zone are kept."""
    cdef uint8_t[MAX_TIME] first
    cdef size_t row, rows = len(ticks), size = ticks.itemsize
    cdef const uint8_t* given = address_of(ticks, size * rows)
    cdef const uint8_t* present = NULL
    if valid is not None:
        present = address_of(valid, rows)
    if write_python_time(first, epoch) == NULL:
        return None
    cdef size_t width = 2 + first[1]
    cdef int64_t unit = 1000 * DAY if first[0] == V_DATE else 1000, tick, start = number_in(first)
    cdef int64_t divisor = max(unit // nanoseconds, 1), factor = max(nanoseconds // unit, 1)
    cdef int64_t low = -(10**8 - 1) * DAY, high = -low
    if first[0] == V_DATE:
        low, high = 1, LAST_DAY
    elif first[0] != V_DURATION:
        low, high = DAY, (LAST_DAY + 1) * DAY - 1
    if first[0] == V_AWARE_TIME and epoch.tzinfo.utcoffset(None) != timedelta():
        low, high = low + DAY, high - DAY  # so that the clock too is in range
        if epoch.tzinfo.utcoffset(None) is None:
            memcpy(first + 10, &ASK_ZONE, 8)
    low, high = (low - start) // factor, (high - start) // factor
    data = PyBytes_FromStringAndSize(NULL, rows * width)
    cdef uint8_t* out = <uint8_t*>PyBytes_AS_STRING(data)
    cdef bint fits = True
    with nogil:
        for row in range(rows):
            tick = (<int32_t*>given)[row] if size == 4 else <int64_t>load(given + 8 * row)
            if present != NULL and not present[row]:
                tick = 0
            if divisor > 1:
                fits &= tick % divisor == 0
                tick //= divisor
            fits &= low <= tick <= high
            write_time(out, first[0], <uint64_t>tick * factor + start)
            if width > 10:
                out[1] = first[1]
                memcpy(out + 10, first + 10, width - 10)
            out += width
    return Encoded(data, width, valid) if fits else None


def typed_column(text, size_t rows, kind, schema):
    """What the schema makes of a field of this kind, and the rows that are left to the schema."""
    cdef int how
    cdef size_t row, width
    cdef Span cell
    if kind is str and not schema.missing:
        return text, []
    if not isinstance(kind, type | None) or kind not in TYPED:
        return None
    how, width = TYPED[kind]
    cdef Column column = column_of(text, rows)
    cdef uint8_t point = ord(schema.decimal), mark = 0
    if schema.thousands and schema.thousands.isascii():
        mark = ord(schema.thousands)
    cdef Words missing = Words(schema.missing)
    data, valid, odd = bytes(rows * width + 8), bytearray(rows + 1), bytearray(rows + 1)
    cdef uint8_t* out = <uint8_t*>PyBytes_AS_STRING(data)
    cdef uint8_t* present = valid
    cdef uint8_t* declined = odd
    with nogil:
        for row in range(rows):
            if is_none(&column, row):
                continue
            if not find_text(&column, row, column.size, &cell):
                declined[row] = True
            elif missing.has(cell):
                pass
            elif how == AS_IS:
                present[row] = True
            elif cell.at < cell.end:
                present[row] = read_typed(out + row * width, cell, how, point, mark)
                declined[row] = not present[row] and not MARKERS.has(cell)
    unusual = list(compress(range(rows), odd)) if 1 in odd else []
    valid, view = memoryview(valid)[:rows], memoryview(data)[: rows * width]
    if how == AS_IS:
        return text._replace(valid=valid), unusual
    if how == AS_BOOL:
        return list(map((None, False, True).__getitem__, view)), unusual
    if how == AS_INT or how == AS_FLOAT:
        return Numbers(view.cast("q" if how == AS_INT else "d"), valid), unusual
    return Encoded(data, width, valid), unusual


cdef bint read_typed(uint8_t* out, Span text, int how, uint8_t point, uint8_t mark) noexcept nogil:
    cdef uint8_t[64] bare
    cdef Addend addend
    cdef Fixed number
    if text.at[0] <= c' ' or (text.end - 1)[0] <= c' ':
        return False
    if how >= AS_DATE:
        return read_typed_time(out, text, how)
    if how == AS_BOOL:
        out[0] = 2 if TRUE_WORDS.has(text) else FALSE_WORDS.has(text)
        return out[0]
    if mark and text.end - text.at <= 64 and memchr(text.at, mark, text.end - text.at):
        text = Span(&bare[0], without_marks(bare, text, point, mark))
        if text.end == NULL:
            return False
    if how == AS_DECIMAL:
        if not parse_decimal(text.at, text.end, point, &number):
            return False
        write_decimal(out, number)
        return True
    if not parse_number(text.at, text.end, point, &addend):
        return False
    if how == AS_FLOAT and addend.kind == WHOLE:
        addend.value.real = copysign(<double>addend.value.whole, -1 if text.at[0] == c'-' else 1)
    elif how == AS_FLOAT:
        round_to_real(&addend)
    memcpy(out, &addend.value, 8)
    return how == AS_FLOAT or addend.kind == WHOLE


cdef uint8_t* without_marks(uint8_t* out, Span text, uint8_t point, uint8_t mark) noexcept nogil:
    """Copy a number whose digits are marked off in threes. Returns its end, or else NULL."""
    cdef const uint8_t* whole = text.at + (text.at[0] == c'-')
    cdef const uint8_t* end = <uint8_t*>memchr(text.at, point, text.end - text.at)
    if end == NULL:
        end = text.end
    if (end - whole) % 4 == 0 or not c'1' <= whole[0] <= c'9':
        return NULL
    while text.at < text.end:
        if whole <= text.at < end and (end - text.at) % 4 == 0:
            if text.at[0] != mark:
                return NULL
        elif is_digit(text.at[0]) or text.at < whole or text.at == end:
            out[0] = text.at[0]
            out += 1
        else:
            return NULL
        text.at += 1
    return out


cdef bint read_typed_time(uint8_t* out, Span text, int how) noexcept nogil:
    cdef Moment moment
    cdef size_t size = text.end - text.at
    if not parse_moment(text, &moment) or how == AS_DATE and size != 10:
        return False
    if size > 11 and ((text.end - 1)[0] == c'C' or memchr(text.at + 11, c' ', size - 11)):
        return False  # which `fromisoformat` may not take
    cdef int64_t clock = (moment.seconds + moment.offset) * 1_000_000 + moment.nanoseconds // 1000
    if how == AS_DATE:
        write_time(out, V_DATE, clock // DAY)
    elif moment.zoned:
        write_aware(out, clock, <int64_t>moment.offset * 1_000_000)
    else:
        write_time(out, V_NAIVE_TIME, clock)
    return True
