# How Min and Max order a field's text. _fields/ordering.py is the judge, and explains the rules.

ctypedef struct Moment:
    int64_t seconds  # from the start of the day whose ordinal is 0, in UTC if it is zoned
    int nanoseconds
    bint zoned
    int offset  # in seconds


@cython.final
cdef class Words:
    """A few texts, to be looked for without the GIL."""

    cdef bytes listed  # each comes after its size
    cdef Span span
    cdef size_t longest

    def __init__(self, texts):
        words = [text.encode("utf-8", "surrogatepass") for text in texts]
        self.listed = b"".join([len(word).to_bytes(8, "little") + word for word in words])
        self.span, self.longest = span_of(self.listed), max(map(len, words), default=0)

    cdef inline bint has(self, Span text) noexcept nogil:
        cdef size_t size = text.end - text.at
        cdef Span words = self.span
        if size > self.longest:
            return False
        while words.at < words.end:
            if load(words.at) == size and memcmp(words.at + 8, text.at, size) == 0:
                return True
            words.at += 8 + load(words.at)
        return False


cdef Words MARKERS = Words(sorted(numbers.MARKERS - {""}))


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


cdef inline int order_of_encodings(
    const uint8_t* a, size_t a_size, const uint8_t* b, size_t b_size, bint parses
) noexcept nogil:
    """Of two encoded times, decimals or texts: -1, 0 or 1; or `UNORDERED`."""
    cdef Fixed x, y
    if is_time(a[0]) and a[0] == b[0]:
        return (number_in(a) > number_in(b)) - (number_in(a) < number_in(b))
    if fixed_in(a, &x) and fixed_in(b, &y) and align(&x, &y):
        return (x.digits > y.digits) - (x.digits < y.digits)
    if is_decimal_or_time(a[0]) or is_decimal_or_time(b[0]):
        return UNORDERED
    return order_of_texts(text_in(a, a_size), text_in(b, b_size), parses)


cdef inline Span text_in(const uint8_t* value, size_t size) noexcept nogil:
    """The UTF-8 of an encoded str, whose byte order is the order of the text."""
    cdef size_t at = 1
    while value[at] & 128:
        at += 1
    return Span(value + at + 1, value + size)


cdef inline int order_of_texts(Span a, Span b, bint parses) noexcept nogil:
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
