# Lines and characters.

cdef extern from "Python.h":
    """
    #ifdef __SSE2__
    #include <emmintrin.h>
    #endif

    /* The first of four bytes, or `end`. Sixteen at a time, a short cell costs no branch. */
    static inline const uint8_t *amr_find(
        const uint8_t *at, const uint8_t *end, uint8_t a, uint8_t b, uint8_t c, uint8_t d
    ) {
    #ifdef __SSE2__
        for (; end - at >= 16; at += 16) {
            __m128i bytes = _mm_loadu_si128((const __m128i *)at);
            #define AMR_IS(mark) _mm_cmpeq_epi8(bytes, _mm_set1_epi8(mark))
            int found = _mm_movemask_epi8(_mm_or_si128(
                _mm_or_si128(AMR_IS(a), AMR_IS(b)), _mm_or_si128(AMR_IS(c), AMR_IS(d))));
            if (found) return at + __builtin_ctz(found);
        }
    #endif
        while (at < end && *at != a && *at != b && *at != c && *at != d) at++;
        return at;
    }

    /* A bit for each of 64 bytes that is a delimiter, a quote or a line end. */
    static inline uint64_t amr_marks(const uint8_t *at, uint8_t delimiter) {
        uint64_t found = 0;
    #ifdef __SSE2__
        for (int i = 0; i < 64; i += 16) {
            __m128i bytes = _mm_loadu_si128((const __m128i *)(at + i));
            found |= (uint64_t)_mm_movemask_epi8(_mm_or_si128(
                _mm_or_si128(AMR_IS(delimiter), AMR_IS(34)),
                _mm_or_si128(AMR_IS(10), AMR_IS(13)))) << i;
        }
    #else
        for (int i = 0; i < 64; i++)
            found |= (uint64_t)(at[i] == delimiter || at[i] == 34 || at[i] == 10 || at[i] == 13) << i;
    #endif
        return found;
    }
    """
    uint64_t marks_in "amr_marks"(Bytes at, uint8_t delimiter) noexcept nogil
    int first_bit "__builtin_ctzll"(uint64_t bits) noexcept nogil
    Bytes find "amr_find"(Bytes at, Bytes end, uint8_t a, uint8_t b, uint8_t c, uint8_t d) nogil
    str PyUnicode_New(Py_ssize_t size, uint32_t largest)
    void* PyUnicode_DATA(object text)
    bint Py_UNICODE_ISSPACE(uint32_t character) nogil

cdef enum:
    LF = 10
    CR = 13
    SPACE = 32
    QUOTE = 34


cdef inline bint is_line_end(uint8_t byte) noexcept nogil:
    return byte == LF or byte == CR


cdef inline Bytes line_end(Bytes at, Bytes end) noexcept nogil:
    return find(at, end, LF, CR, LF, CR)


cdef inline Bytes past(Bytes at, Bytes end) noexcept nogil:
    """From a line's end to the start of the next."""
    if at == end:
        return end
    return at + 2 if at[0] == CR and at + 1 < end and at[1] == LF else at + 1


cdef Py_ssize_t line_ends(Bytes at, Bytes end) noexcept nogil:
    cdef Py_ssize_t total = 0
    cdef uint8_t some  # the compiler counts in vectors if the sum is as narrow as the data
    cdef int i
    while end - at > 240:
        some = 0
        for i in range(240):
            some += (at[i] == LF) | ((at[i] == CR) & (at[i + 1] != LF))
        total += some
        at += 240
    while at < end:
        total += at[0] == LF or (at[0] == CR and (at + 1 == end or at[1] != LF))
        at += 1
    return total


def count_lines(const uint8_t[::1] data):
    cdef Py_ssize_t count
    with nogil:
        count = line_ends(&data[0], &data[0] + data.shape[0])
    return count


def skip_lines(const uint8_t[::1] data, Py_ssize_t count):
    cdef Bytes at = &data[0], end = at + data.shape[0]
    while count > 0 and at < end:
        at = past(line_end(at, end), end)
        count -= 1
    return at - &data[0]


def is_braced(const uint8_t[::1] data):
    cdef Bytes at = &data[0], end = at + data.shape[0], stop
    with nogil:
        while at < end:
            stop = line_end(at, end)
            if at[0] != c"{" or (stop - 1)[0] != c"}":
                break
            at = past(stop, end)
    return at == end


def is_utf8(const uint8_t[::1] data):
    if data.shape[0] == 0:
        return True
    cdef Bytes at = &data[0], end = at + data.shape[0]
    cdef uint64_t[2] words
    cdef uint32_t character
    with nogil:
        while at != NULL and at < end:
            if end - at >= 16:
                memcpy(words, at, 16)
                if not (words[0] | words[1]) & 0x8080808080808080ULL:
                    at += 16
                    continue
                while at[0] < 128:
                    at += 1
            at = next_character(at, end, &character)
    return at != NULL


cdef inline Bytes next_character(Bytes at, Bytes end, uint32_t* character) noexcept nogil:
    """Step over one character. NULL if the bytes there are not UTF-8."""
    cdef uint32_t code = at[0]
    cdef int more, i
    if code < 128:
        character[0] = code
        return at + 1
    more = 1 if code < 0xE0 else 2 if code < 0xF0 else 3
    if not 0xC2 <= code <= 0xF4 or end - at <= more:
        return NULL
    code &= 0x3F >> more
    for i in range(1, more + 1):
        if at[i] & 0xC0 != 0x80:
            return NULL
        code = code << 6 | at[i] & 0x3F
    if more == 2 and (code < 0x800 or 0xD800 <= code <= 0xDFFF):
        return NULL
    if more == 3 and not 0x10000 <= code <= 0x10FFFF:
        return NULL
    character[0] = code
    return at + more + 1
