# A column of times as numbers of panes. _model/instants.py is the judge of what a time is.

cdef enum:
    NO_TIME = 0
    AS_SECONDS = 1
    AS_NAIVE = 2
    AS_AWARE = 4

cdef int64_t EPOCH = 719_163 * DAY  # since the ordinal 0
cdef int64_t MOST_SECONDS = 100_000_000_000
cdef int64_t EARLIEST = 366 * DAY - EPOCH, LATEST = (LAST_DAY - 366) * DAY - EPOCH


cdef inline int64_t floor_divided(int64_t number, int64_t by) noexcept nogil:
    return number // by - (number % by < 0)


# Each of these gives the form of the time, having put its microseconds in `out`; or it declines.

cdef inline int instant_of_number(int kind, Number number, int64_t* out) noexcept nogil:
    cdef double size = fabs(as_real(kind, number))
    cdef int64_t unit = 1_000_000 if size < MOST_SECONDS else 1000 if size < 1e14 else 1
    if kind == REAL:
        if not size < 1e17:
            return NO_TIME
        out[0] = <int64_t>number.real
        out[0] = out[0] * unit + <int64_t>rint((number.real - out[0]) * unit)
    elif -1_000_000 * MOST_SECONDS < number.whole < 1_000_000 * MOST_SECONDS:
        out[0] = number.whole * unit
    else:
        out[0] = floor_divided(number.whole, 1000)
    return AS_SECONDS


cdef inline int instant_of_text(Span text, uint8_t point, int64_t* out) noexcept nogil:
    cdef Moment moment
    cdef Addend number
    if text.end - text.at > 4 and text.at[4] == c'-':
        if not parse_moment(text, &moment):
            return NO_TIME
        out[0] = moment.seconds * 1_000_000 + moment.nanoseconds // 1000 - EPOCH
        return AS_AWARE if moment.zoned else AS_NAIVE
    if text.at == text.end or not parse_number(text.at, text.end, point, &number):
        return NO_TIME
    if number.kind == WRITTEN:
        round_to_real(&number)
    return instant_of_number(number.kind, number.value, out)


cdef inline int instant_of_encoding(const uint8_t* value, int64_t* out) noexcept nogil:
    if not is_time(value[0]) or value[0] == V_DURATION:
        return NO_TIME
    out[0] = number_in(value) * (DAY if value[0] == V_DATE else 1) - EPOCH
    return AS_AWARE if value[0] == V_AWARE_TIME else AS_NAIVE


cdef int instant_of_object(object value, uint8_t point, int64_t* out) except -1:
    cdef uint8_t[MAX_TIME] encoded
    cdef Number number
    cdef Py_ssize_t size
    cdef const uint8_t* text
    if type(value) is int:
        return as_int64(value, &number.whole) and instant_of_number(WHOLE, number, out)
    if type(value) is float:
        number.real = PyFloat_AS_DOUBLE(value)
        return instant_of_number(REAL, number, out)
    if type(value) is str and value.isascii():
        text = <const uint8_t*>PyUnicode_AsUTF8AndSize(value, &size)
        return instant_of_text(Span(text, text + size), point, out)
    return write_python_time(encoded, value) != NULL and instant_of_encoding(encoded, out)


cdef inline int instant_at(
    const Column* column, size_t row, uint8_t point, int64_t* out
) noexcept nogil:
    cdef Span text
    if is_none(column, row):
        return NO_TIME
    if column.kind == ENCODINGS:
        return instant_of_encoding(encoding_at(column, row), out)
    if column.kind != TEXTS:
        return instant_of_number(kind_at(column, row), number_at(column, row), out)
    return find_text(column, row, 64, &text) and instant_of_text(text, point, out)


def read_times(column, size_t rows, str decimal, int64_t length):
    cdef bytes found = PyBytes_FromStringAndSize(NULL, 17 * rows)
    cdef int64_t* instants = <int64_t*>PyBytes_AS_STRING(found)
    cdef int64_t* spans = instants + rows
    cdef uint8_t* forms = <uint8_t*>(spans + rows)
    cdef uint8_t point = ord(decimal)
    cdef int64_t span = 0, start = 0
    cdef int seen = 0
    cdef size_t row
    cdef Column laid
    cdef bint is_list = type(column) is list
    memset(&laid, 0, sizeof(Column))
    if is_list:
        if <size_t>len(column) < rows:
            raise ValueError("a column is too short")
        for row in range(rows):
            forms[row] = instant_of_object((<list>column)[row], point, instants + row)
    elif column is not None:
        lay_out(&laid, column, rows)
    with nogil:
        for row in range(rows):
            if not is_list:
                forms[row] = instant_at(&laid, row, point, instants + row)
            if not (forms[row] and EARLIEST < instants[row] < LATEST):
                forms[row], instants[row] = NO_TIME, start
            elif not 0 <= instants[row] - start < length:  # neighbours mostly need no division
                span = floor_divided(instants[row], length)
                start = span * length
            spans[row] = span
            seen |= forms[row]
    declined = []
    if memchr(forms, NO_TIME, rows):
        declined = [row for row in range(rows) if not forms[row]]
    numbers = memoryview(found)[: 16 * rows].cast("q")
    named = {form for bit, form in enumerate(FORMS) if seen >> bit & 1}
    return numbers[:rows], numbers[rows:], named, declined


def renumber(const int64_t[::1] numbers, function):
    cdef bytes made = PyBytes_FromStringAndSize(NULL, 8 * numbers.shape[0])
    cdef int64_t* out = <int64_t*>PyBytes_AS_STRING(made)
    cdef Py_ssize_t i
    for i in range(numbers.shape[0]):
        out[i] = out[i - 1] if i and numbers[i] == numbers[i - 1] else function(numbers[i])
    return memoryview(made).cast("q")
