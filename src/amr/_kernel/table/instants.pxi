# A column of times as numbers of panes. _fields/instants.py is the judge of what a time is.

cdef enum:
    NO_TIME = 0
    AS_SECONDS = 1
    AS_NAIVE = 2
    AS_AWARE = 4

cdef int64_t EPOCH = 719_163 * DAY  # since the ordinal 0
cdef int64_t MOST_SECONDS = 100_000_000_000
cdef int64_t EARLIEST = 366 * DAY - EPOCH, LATEST = (LAST_DAY - 366) * DAY - EPOCH

# Neighbouring rows are mostly of one minute, and then only their seconds need reading.
ctypedef struct TimeReader:
    uint8_t point
    Span last  # text that was read in full, and has seconds
    size_t zone_at  # where its seconds end
    int64_t minute
    int form


cdef inline int64_t micros_in_minute(const uint8_t* text, size_t end) noexcept nogil:
    """Or -1, if the text has other than digits for them."""
    cdef int64_t micros = 0, unit = 100_000
    cdef size_t at
    if not (c'0' <= text[17] < c'6' and is_digit(text[18])):
        return -1
    for at in range(20, end):
        if not is_digit(text[at]):
            return -1
        micros, unit = micros + unit * (text[at] - c'0'), unit // 10
    return micros + 1_000_000 * (10 * (text[17] - c'0') + text[18] - c'0')


cdef inline void note_minute(Span text, TimeReader* reader, int64_t instant) noexcept nogil:
    cdef size_t end = 19, size = text.end - text.at
    reader.last = Span(NULL, NULL)
    if size < 19 or text.at[16] != c':':
        return
    if size > 19 and text.at[19] in b".,":
        end = 20
        while end < size and is_digit(text.at[end]):
            end += 1
    reader.last, reader.zone_at = text, end
    reader.minute = instant - micros_in_minute(text.at, end)


cdef inline bint is_in_minute(Span text, const TimeReader* reader, int64_t* out) noexcept nogil:
    cdef size_t at, size = text.end - text.at
    cdef const uint8_t* last = reader.last.at
    if last == NULL or size != <size_t>(reader.last.end - last):
        return False
    if load(text.at) != load(last) or load(text.at + 8) != load(last + 8) or text.at[16] != c':':
        return False
    if size > 19 and text.at[19] != last[19]:
        return False
    for at in range(reader.zone_at, size):
        if text.at[at] != last[at]:
            return False
    out[0] = reader.minute + micros_in_minute(text.at, reader.zone_at)
    return out[0] >= reader.minute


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


cdef inline int instant_of_text(Span text, TimeReader* reader, int64_t* out) noexcept nogil:
    cdef Moment moment
    cdef Addend number
    if is_in_minute(text, reader, out):
        return reader.form
    if text.end - text.at > 4 and text.at[4] == c'-':
        if not parse_moment(text, &moment):
            return NO_TIME
        out[0] = moment.seconds * 1_000_000 + moment.nanoseconds // 1000 - EPOCH
        reader.form = AS_AWARE if moment.zoned else AS_NAIVE
        note_minute(text, reader, out[0])
        return reader.form
    if text.at == text.end or not parse_number(text.at, text.end, reader.point, &number):
        return NO_TIME
    if number.kind == WRITTEN:
        round_to_real(&number)
    return instant_of_number(number.kind, number.value, out)


cdef inline int instant_of_encoding(const uint8_t* value, int64_t* out) noexcept nogil:
    if not is_time(value[0]) or value[0] == V_DURATION:
        return NO_TIME
    out[0] = number_in(value) * (DAY if value[0] == V_DATE else 1) - EPOCH
    return AS_AWARE if value[0] == V_AWARE_TIME else AS_NAIVE


cdef int instant_of_object(object value, TimeReader* reader, int64_t* out) except -1:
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
        return instant_of_text(Span(text, text + size), reader, out)
    return write_python_time(encoded, value) != NULL and instant_of_encoding(encoded, out)


cdef inline int instant_at(
    const Column* column, size_t row, TimeReader* reader, int64_t* out
) noexcept nogil:
    cdef Span text
    if is_none(column, row):
        return NO_TIME
    if column.kind == ENCODINGS:
        return instant_of_encoding(encoding_at(column, row), out)
    if column.kind != TEXTS:
        return instant_of_number(kind_at(column, row), number_at(column, row), out)
    return find_text(column, row, 64, &text) and instant_of_text(text, reader, out)


cdef inline bint repeats_code(const Column* column, size_t row) noexcept nogil:
    cdef bint is_same = column.codes[row] == column.codes[row - 1]
    return is_same and is_none(column, row) == is_none(column, row - 1)


def read_times(column, size_t rows, str decimal, int64_t length):
    """Each row's instant, and how many whole `length`s that is from the epoch; the forms that the
    times had; and the rows that are not plainly times, which have the numbers of another row, or 0.
    """
    cdef bytes found = PyBytes_FromStringAndSize(NULL, 17 * rows)
    cdef int64_t* instants = <int64_t*>PyBytes_AS_STRING(found)
    cdef int64_t* spans = instants + rows
    cdef uint8_t* forms = <uint8_t*>(spans + rows)
    cdef TimeReader reader = TimeReader(ord(decimal), Span(NULL, NULL), 0, 0, NO_TIME)
    cdef int64_t span = 0, start = 0
    cdef int seen = 0
    cdef size_t row
    cdef Column laid = column_of(column, rows)
    if laid.kind == OBJECTS:
        for row in range(rows):
            forms[row] = instant_of_object((<list>column)[row], &reader, instants + row)
    with nogil:
        for row in range(rows):
            if row and laid.codes != NULL and repeats_code(&laid, row):
                forms[row], instants[row] = forms[row - 1], instants[row - 1]
            elif laid.kind != OBJECTS:
                forms[row] = instant_at(&laid, row, &reader, instants + row)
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
    """The function is called once for equal neighbours."""
    cdef bytes made = PyBytes_FromStringAndSize(NULL, 8 * numbers.shape[0])
    cdef int64_t* out = <int64_t*>PyBytes_AS_STRING(made)
    cdef Py_ssize_t i
    for i in range(numbers.shape[0]):
        out[i] = out[i - 1] if i and numbers[i] == numbers[i - 1] else function(numbers[i])
    return memoryview(made).cast("q")
