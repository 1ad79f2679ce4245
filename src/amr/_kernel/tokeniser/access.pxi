# Finding the fields of access logs in the combined format. `_formats/log.py` is the judge of what a
# line means: one that is not of the commonest shape is left to it.

cdef enum:  # in the order of `COMBINED` there
    IP, USER, TIME, METHOD, PATH, QUERY, PROTOCOL, STATUS, SIZE, REFERRER, AGENT, PARTS

cdef enum:
    LOG_TIME = 26  # bytes in 31/Jan/2025:23:59:59 +0100
    ISO_TIME = 25  # and in 2025-01-31T23:59:59+01:00

cdef struct Part:
    Bytes start, end  # NULL for None


# Each of these steps over a thing and the mark after it, or gives NULL, as it does if given NULL.
# A line's end is a byte that none of them takes.


cdef inline Bytes over_mark(Bytes at, const char* mark) noexcept nogil:
    return NULL if at == NULL else over_word(at, mark)


cdef inline Bytes over_part(Bytes at, Bytes end, uint8_t mark, Part* part) noexcept nogil:
    if at == NULL:
        return NULL
    part.start, part.end = at, find(at, end, mark, SPACE, QUOTE, BACKSLASH)
    return part.end + 1 if part.end > at and part.end[0] == mark else NULL


cdef inline Bytes over_quoted(Bytes at, Bytes end, Part* part) noexcept nogil:
    at = part.start = over_mark(at, ' "')
    while at != NULL and at < end:
        at = part.end = find(at, end, QUOTE, BACKSLASH, QUOTE, QUOTE)
        if at[0] != BACKSLASH:
            return over_mark(at, '"')
        at += 2
    return NULL


cdef inline Bytes over_request(Bytes at, Bytes end, Part* parts) noexcept nogil:
    cdef Bytes mark
    parts[METHOD].start = at
    while c"A" <= at[0] <= c"Z":
        at += 1
    parts[METHOD].end = at
    if at == parts[METHOD].start or over_word(at, " /") == NULL:
        return NULL
    at = over_part(at + 1, end, SPACE, parts + PATH)
    if over_mark(at, "HTTP/") == NULL or not fits(at + 5, '0.0"'):
        return NULL
    parts[PROTOCOL] = Part(at, at + 8)
    mark = <Bytes>memchr(parts[PATH].start, c"?", at - parts[PATH].start)
    parts[QUERY].start = NULL
    if mark != NULL:
        parts[QUERY], parts[PATH].end = Part(mark + 1, at - 1), mark
    return at + 9


cdef inline bint fits(Bytes at, const char* shape) noexcept nogil:
    """In the shape, 0 is any digit and ? is anything above a space."""
    while shape[0]:
        if not (
            c"0" <= at[0] <= c"9" if shape[0] == c"0"
            else at[0] > SPACE if shape[0] == c"?"
            else at[0] == shape[0]
        ):
            return False
        at, shape = at + 1, shape + 1
    return True


cdef inline bint find_parts(Bytes at, Bytes end, Part* parts) noexcept nogil:
    at = over_mark(over_part(at, end, SPACE, parts + IP), "- ")
    at = over_mark(over_part(at, end, SPACE, parts + USER), "[")
    if at == NULL or end - at < LOG_TIME or (parts[IP].end - 1)[0] == c",":
        return False
    parts[TIME].start = at
    at = over_word(at + LOG_TIME, '] "')
    at = NULL if at == NULL else over_request(at, end, parts)
    if at == NULL or not fits(at, " 000 "):
        return False
    parts[STATUS], parts[SIZE].start = Part(at + 1, at + 4), at + 5
    at = parts[SIZE].end = at + 6 if at[5] == c"-" else over_digits(at + 5)
    if at == NULL or at - parts[SIZE].start > 18:
        return False
    parts[REFERRER].start = parts[AGENT].start = NULL
    if at < end:
        at = over_quoted(over_quoted(at, end, parts + REFERRER), end, parts + AGENT)
    return at == end or (at != NULL and at[0] == SPACE)


cdef inline bint write_iso(uint8_t* out, Bytes time) noexcept nogil:
    cdef const char* months = "JanFebMarAprMayJunJulAugSepOctNovDec"
    cdef int month = 1
    if not fits(time, "00/???/0000:00:00:00 ?0000") or time[21] not in b"+-":
        return False
    while month <= 12 and memcmp(months + 3 * month - 3, time + 3, 3):
        month += 1
    memcpy(out, <const char*>b"0000-00-00T00:00:00+00:00", ISO_TIME)
    memcpy(out, time + 7, 4)
    out[5], out[6] = 48 + month // 10, 48 + month % 10
    memcpy(out + 8, time, 2)
    memcpy(out + 11, time + 12, 8)
    memcpy(out + 19, time + 21, 3)
    memcpy(out + 23, time + 24, 2)
    return month <= 12


def requests(bytes data not None, wanted):
    """The `Spans` of some fields, by number, and the bytes that hold the times as ISO text."""
    if len(data) >= 2**31 // ISO_TIME or len(wanted) > PARTS:
        return None
    cdef Bytes start = <Bytes>PyBytes_AS_STRING(data), end = start + len(data), at = start, stop
    cdef Py_ssize_t asked = len(wanted), line = 0, count = 0, most, i
    cdef int[PARTS] chosen
    for i in range(asked):
        chosen[i] = range(PARTS)[wanted[i]]
    with nogil:
        most = line_ends(start, end) + 1
    cdef Sheet sheet = Sheet(most, asked)
    times = PyBytes_FromStringAndSize(NULL, ISO_TIME * (most + 1))
    cdef uint8_t* iso = <uint8_t*>PyBytes_AS_STRING(times)
    cdef int32_t written = 0  # of which the last time is `latest`: neighbours often share one
    cdef Bytes latest = NULL
    cdef Part[PARTS] parts
    cdef Part part
    cdef bint is_usual
    with nogil:
        while at < end and (SPACE < at[0] < 128 or is_line_end(at[0])):  # or else it may be blank
            stop = line_end(at, end)
            is_usual = find_parts(at, stop, parts)
            if is_usual and (latest == NULL or memcmp(latest, parts[TIME].start, LOG_TIME)):
                is_usual = write_iso(iso + written, parts[TIME].start)
                if is_usual:
                    latest, written = parts[TIME].start, written + ISO_TIME
            for i in range(asked):
                part = parts[chosen[i]]
                if is_usual and chosen[i] == TIME:
                    sheet.set_cell(count, i, written - ISO_TIME, written, True)
                elif not is_usual or part.start == NULL or (chosen[i] != QUERY and is_dash(part)):
                    sheet.set_cell(count, i, 0, 0, False)
                else:
                    sheet.set_cell(count, i, part.start - start, part.end - start, True)
                    if chosen[i] >= REFERRER:
                        is_usual = memchr(part.start, BACKSLASH, part.end - part.start) == NULL
            sheet.set_row(count, line, at - start, not is_usual)
            count += stop > at
            line += 1
            at = past(stop, end)
    if at < end:
        return None
    cells = [sheet.column(i, count, True) for i in range(asked)]
    return sheet.spans(count, cells, []), times[:written]


cdef inline bint is_dash(Part part) noexcept nogil:
    return part.end - part.start == 1 and part.start[0] == c"-"
