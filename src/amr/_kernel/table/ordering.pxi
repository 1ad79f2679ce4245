# How Min and Max order a field's text. _fields/ordering.py is the judge, and explains the rules.

ctypedef struct Moment:
    int64_t seconds  # from the start of the day whose ordinal is 0, in UTC if it is zoned
    int nanoseconds
    bint zoned
    int offset  # in seconds


cdef inline bint is_among(Span text, const char* words) noexcept nogil:
    """The words have up to five letters, and a space on each side."""
    cdef size_t size = text.end - text.at
    cdef char[8] word
    if not 0 < size <= 5 or memchr(text.at, c' ', size) or memchr(text.at, 0, size):
        return False
    word[0], word[size + 1], word[size + 2] = c' ', c' ', 0
    memcpy(word + 1, text.at, size)
    return strstr(words, word) != NULL


cdef bytes MARKER_WORDS = f" {' '.join(numbers.MARKERS)} ".encode()
cdef const char* MARKERS = MARKER_WORDS


cdef inline bint is_marker(Span text) noexcept nogil:
    return is_among(text, MARKERS)


cdef inline bint take_byte(Span* text, const char* choices) noexcept nogil:
    cdef bint found = text.at < text.end and text.at[0] and strchr(choices, text.at[0]) != NULL
    text.at += found
    return found


cdef inline bint take_pair(Span* text, uint8_t before, int limit, int* out) noexcept nogil:
    """Two digits that are below `limit`, after the byte `before` unless that is 0."""
    cdef const uint8_t* at = text.at + (before != 0)
    if text.end - at < 2 or before and text.at[0] != before:
        return False
    if not (is_digit(at[0]) and is_digit(at[1])) or (at[0] - c'0') * 10 + at[1] - c'0' >= limit:
        return False
    out[0], text.at = (at[0] - c'0') * 10 + at[1] - c'0', at + 2
    return True


cdef bint parse_moment(Span text, Moment* out) noexcept nogil:
    cdef int century, year, month, day, hour, minute, second = 0, step = 100000000, sign
    if not (
        take_pair(&text, 0, 100, &century) and take_pair(&text, 0, 100, &year)
        and take_pair(&text, c'-', 13, &month) and take_pair(&text, c'-', 32, &day)
    ):
        return False
    cdef bint leap = (year or century) % 4 == 0
    year += 100 * century
    cdef int days = 28 + leap if month == 2 else 30 + (month + month // 8) % 2
    if not (year and month and 0 < day <= days):
        return False
    out[0] = Moment(ordinal_of(year, month, day) * 86400, 0, False, 0)
    if text.at == text.end:
        return True
    if not (
        take_byte(&text, b"T ") and take_pair(&text, 0, 24, &hour)
        and take_pair(&text, c':', 60, &minute)
    ):
        return False
    if take_pair(&text, c':', 60, &second) and take_byte(&text, b".,"):
        while step and text.at < text.end and is_digit(text.at[0]):
            out.nanoseconds += step * (text.at[0] - c'0')
            step, text.at = step // 10, text.at + 1
        if step == 100000000:
            return False
    out.seconds += 3600 * hour + 60 * minute + second
    out.zoned = text.at < text.end
    take_byte(&text, b" ")
    if text.end - text.at == 3 and memcmp(text.at, b"UTC", 3) == 0:
        return True
    if out.zoned and not take_byte(&text, b"Z"):
        sign, minute = -1 if take_byte(&text, b"-") else take_byte(&text, b"+"), 0
        if not (sign and take_pair(&text, 0, 24, &hour)):
            return False
        if not take_pair(&text, c':', 60, &minute):
            take_pair(&text, 0, 60, &minute)
        out.offset = sign * (3600 * hour + 60 * minute)
        out.seconds -= out.offset
    return text.at == text.end


cdef bint is_plain_to_order(Span text) noexcept nogil:
    """Whether it is an ISO time, or text that is surely no number, amount or other date."""
    cdef size_t i, size = text.end - text.at
    cdef bint digits = False, signs = False, colons = False
    cdef Moment moment
    if parse_moment(text, &moment):
        return True
    if not is_no_number(text.at, size) or text.at[0] <= c' ' or (text.end - 1)[0] <= c' ':
        return False
    for i in range(size):
        digits |= is_digit(text.at[i])
        signs |= text.at[i] > 127 or text.at[i] <= c' ' or text.at[i] in b"$%("
        colons |= text.at[i] == c':'
    if not digits or size > 64:
        return True
    if signs:
        return False
    if is_digit(text.at[0]) or text.at[0] in b"+-.":
        return size > 20 and not colons
    return size < 4 or text.at[3] not in b"-/."


cdef enum:
    UNORDERED = 2


cdef inline int order_of_values(const uint8_t* a, const uint8_t* b) noexcept nogil:
    """Of two encoded times or decimals: -1, 0 or 1; or `UNORDERED`."""
    cdef Fixed x, y
    if is_time(a[0]) and a[0] == b[0]:
        return (number_in(a) > number_in(b)) - (number_in(a) < number_in(b))
    if fixed_in(a, &x) and fixed_in(b, &y) and align(&x, &y):
        return (x.digits > y.digits) - (x.digits < y.digits)
    return UNORDERED


cdef inline int order_of_texts(Span a, Span b, bint parses) noexcept nogil:
    """-1, 0 or 1; or `UNORDERED`."""
    cdef Moment x, y
    cdef bint timed = parses and parse_moment(a, &x)
    cdef int64_t gap
    if parses and timed != parse_moment(b, &y) or timed and x.zoned != y.zoned:
        return UNORDERED
    if timed:
        gap = x.seconds - y.seconds or x.nanoseconds - y.nanoseconds
    else:
        gap = compare(a.at, a.end - a.at, b.at, b.end - b.at)
    return (gap > 0) - (gap < 0)
