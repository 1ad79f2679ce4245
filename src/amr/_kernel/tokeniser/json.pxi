# Finding fields in lines of JSON. No value is converted here, and a line that `json.loads` might
# refuse or read in some other way is left to it.

cdef extern from *:
    """
    /* The first quote, backslash or control character, or `end`. */
    static inline const uint8_t *amr_string_stop(const uint8_t *at, const uint8_t *end) {
    #ifdef __SSE2__
        for (; end - at >= 16; at += 16) {
            __m128i bytes = _mm_loadu_si128((const __m128i *)at);
            __m128i control = _mm_cmpeq_epi8(bytes, _mm_min_epu8(bytes, _mm_set1_epi8(31)));
            int found = _mm_movemask_epi8(
                _mm_or_si128(control, _mm_or_si128(AMR_IS(34), AMR_IS(92))));
            if (found) return at + __builtin_ctz(found);
        }
    #endif
        while (at < end && *at != 34 && *at != 92 && *at > 31) at++;
        return at;
    }
    """
    Bytes string_stop "amr_string_stop"(Bytes at, Bytes end) nogil

cdef enum:
    BACKSLASH = 92
    DEEPEST = 64
    MOST_DIGITS = 600  # below any limit that Python can set on integers
    MOST_FIELDS = 64  # a bit for each

cdef struct Field:
    Bytes name, name_end
    Bytes start, end  # of its value in this line, or NULL
    int depth  # at which that was found: an exact name wins over a dotted path
    bint plain  # it is a string with no escape

cdef struct Search:
    Bytes end  # where there is a NUL, at which every loop stops
    Field* fields
    int count
    bint escaped  # whether the last string had an escape


# Each of these steps over a thing, and gives what follows it, or NULL if it is not surely valid.


cdef inline Bytes over_spaces(Bytes at) noexcept nogil:
    while at[0] == SPACE or at[0] == c"\t":
        at += 1
    return at


cdef inline Bytes over_digits(Bytes at) noexcept nogil:
    cdef Bytes start = at
    while c"0" <= at[0] <= c"9":
        at += 1
    return at if 0 < at - start <= MOST_DIGITS else NULL


cdef inline Bytes over_number(Bytes at) noexcept nogil:
    at += at[0] == c"-"
    at = at + 1 if at[0] == c"0" else over_digits(at)
    if at != NULL and at[0] == c".":
        at = over_digits(at + 1)
    if at != NULL and at[0] | 32 == c"e":
        at = over_digits(at + 1 + (at[1] == c"+" or at[1] == c"-"))
    return at


cdef inline Bytes over_word(Bytes at, const char* word) noexcept nogil:
    while word[0]:
        if at[0] != word[0]:
            return NULL
        at, word = at + 1, word + 1
    return at


cdef inline Bytes over_string(Bytes at, Search* search) noexcept nogil:
    cdef int i
    search.escaped = False
    at = string_stop(at + 1, search.end)
    while at[0] == BACKSLASH:
        search.escaped = True
        if at[1] == c"u":
            for i in range(2, 6):
                if not (c"0" <= at[i] <= c"9" or c"a" <= at[i] | 32 <= c"f"):
                    return NULL
        elif at[1] not in b'"\\/bfnrt':
            return NULL
        at = string_stop(at + 2, search.end)
    return at + 1 if at[0] == QUOTE else NULL


cdef inline Bytes over_value(Bytes at, Search* search, int depth, uint64_t sought) noexcept nogil:
    if at[0] == QUOTE:
        return over_string(at, search)
    if at[0] <= c"9":
        return over_number(at)
    if at[0] == c"{" or at[0] == c"[":
        if depth == DEEPEST:
            return NULL
        if at[0] == c"[":
            return over_array(at, search, depth)
        return over_object(at, search, depth, sought)
    return over_word(at, "true" if at[0] == c"t" else "false" if at[0] == c"f" else "null")


cdef Bytes over_array(Bytes at, Search* search, int depth) noexcept nogil:
    at = over_spaces(at + 1)
    if at[0] == c"]":
        return at + 1
    while True:
        at = over_value(at, search, depth + 1, 0)
        if at == NULL:
            return NULL
        at = over_spaces(at)
        if at[0] != c",":
            return at + 1 if at[0] == c"]" else NULL
        at = over_spaces(at + 1)


cdef Bytes over_object(Bytes at, Search* search, int depth, uint64_t sought) noexcept nogil:
    """`sought` has a bit for each field whose first `depth` parts have led here."""
    cdef Bytes name, value
    cdef Py_ssize_t size
    cdef uint64_t named, leads
    at = over_spaces(at + 1)
    if at[0] == c"}":
        return at + 1
    while at[0] == QUOTE:
        name, at = at + 1, over_string(at, search)
        if at == NULL or (sought and search.escaped):
            return NULL
        size, at = at - 1 - name, over_spaces(at)
        if at[0] != c":":
            return NULL
        named = leads = 0
        if sought:
            match_name(name, size, search, depth, sought, &named, &leads)
        value = over_spaces(at + 1)
        at = over_value(value, search, depth + 1, leads)
        if at == NULL:
            return NULL
        if named:
            note_value(value, at, search, depth, named)
        at = over_spaces(at)
        if at[0] != c",":
            return at + 1 if at[0] == c"}" else NULL
        at = over_spaces(at + 1)
    return NULL


cdef inline void match_name(
    Bytes name, Py_ssize_t size, Search* search, int depth, uint64_t sought,
    uint64_t* named, uint64_t* leads,
) noexcept nogil:
    """Which fields a member is, and which it leads to, by the rule of `look_up`."""
    cdef Field* field
    cdef Bytes rest
    cdef int i, _
    for i in range(search.count):
        field = search.fields + i
        rest = field.name
        if not sought >> i & 1 or field.depth < depth:
            continue
        for _ in range(depth):
            rest = <Bytes>memchr(rest, c".", field.name_end - rest) + 1
        if field.name_end - rest < size or (rest[size] != c"." and rest + size != field.name_end):
            continue
        if size and (rest[0] != name[0] or memcmp(rest, name, size)):
            continue
        if rest + size == field.name_end:
            named[0] |= 1ULL << i
        elif field.depth > depth and memchr(name, c".", size) == NULL:
            leads[0] |= 1ULL << i
            field.start, field.depth = NULL, DEEPEST  # a member replaces any of the same name


cdef inline void note_value(
    Bytes start, Bytes end, Search* search, int depth, uint64_t named
) noexcept nogil:
    cdef Field* field
    cdef int i
    for i in range(search.count):
        if named >> i & 1:
            field = search.fields + i
            field.start, field.end, field.depth = start, end, depth
            field.plain = start[0] == QUOTE and not search.escaped


cdef inline Bytes over_line(Bytes at, Search* search) noexcept nogil:
    """From an object's brace to its line's end."""
    cdef int i
    for i in range(search.count):
        search.fields[i].start, search.fields[i].depth = NULL, DEEPEST
    at = over_object(at, search, 0, ~0ULL)
    if at == NULL:
        return NULL
    at = over_spaces(at)
    return at if at == search.end or is_line_end(at[0]) else NULL


def members(bytes data not None, names):
    """The `Spans` of fields in lines of JSON objects, in UTF-8. None if a line is no object.

    A column that is not all plain strings is a JSON array instead, and one that no row has is None.
    """
    if len(data) >= 2**31 - 1 or len(names) > MOST_FIELDS:
        return None
    cdef list encoded = [name.encode("utf-8", "surrogatepass") for name in names]
    cdef Bytes start = <Bytes>PyBytes_AS_STRING(data), end = start + len(data), at = start, after
    cdef Py_ssize_t asked = len(encoded), line = 0, count = 0, most, i
    cdef Field[MOST_FIELDS] fields
    cdef Search search = Search(end, &fields[0], asked, False)
    for i in range(asked):
        fields[i].name = <Bytes>PyBytes_AS_STRING(encoded[i])
        fields[i].name_end = fields[i].name + <Py_ssize_t>len(encoded[i])
    with nogil:
        most = line_ends(start, end) + 1
    cdef Sheet sheet = Sheet(most, asked)
    cdef uint64_t met = 0, not_text = 0
    cdef Field* field
    with nogil:
        while at < end:
            after = over_spaces(at)
            if after[0] == c"{":
                after = over_line(after, &search)
                sheet.set_row(count, line, at - start, after == NULL)
                for i in range(asked):
                    field = fields + i
                    met |= <uint64_t>(after != NULL and field.start != NULL) << i
                    if after == NULL or field.start == NULL or field.start[0] == c"n":
                        sheet.set_cell(count, i, 0, 0, False)
                    else:  # a plain string is its text
                        not_text |= <uint64_t>(not field.plain) << i
                        sheet.set_cell(
                            count, i, field.start - start + field.plain,
                            field.end - start - field.plain, 1 if field.plain else AS_JSON,
                        )
                after = line_end(at, end) if after == NULL else after
                count += 1
            elif after < end and not is_line_end(after[0]):
                break
            line += 1
            at = past(after, end)
    if at < end:
        return None
    cells = [
        None if not met >> i & 1
        else as_array(start, sheet, i, count) if not_text >> i & 1
        else sheet.column(i, count, True)
        for i in range(asked)
    ]
    return sheet.spans(count, cells, [])


cdef bytes as_array(Bytes data, Sheet sheet, Py_ssize_t column, Py_ssize_t count):
    """A column as one JSON array."""
    cdef const int32_t* starts = sheet.starts(column)
    cdef const int32_t* ends = starts + sheet.most
    cdef const uint8_t* valid = sheet.valid(column)
    cdef Py_ssize_t room = 1, row, size, quoted
    for row in range(count):
        room += ends[row] - starts[row] + 5
    cdef Memory memory = Memory(room)
    cdef char* array = <char*>memory.at
    cdef char* at = array
    with nogil:
        for row in range(count):
            at[0] = c"," if row else c"["
            if valid[row]:
                quoted = valid[row] != AS_JSON
                size = ends[row] - starts[row] + 2 * quoted
                memcpy(at + 1, data + starts[row] - quoted, size)
            else:
                size = 4
                memcpy(at + 1, <const char*>b"null", size)
            at += 1 + size
    at[0] = c"]"
    return PyBytes_FromStringAndSize(array, at + 1 - array)
