# Growable byte buffers, and the machine operations the kernel leans on.

cdef extern from *:
    """
    #if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
    #error "amr's compiled kernel needs a little-endian machine"
    #endif
    static inline uint64_t amr_mix(uint64_t a, uint64_t b) {
        __uint128_t product = (__uint128_t)a * b;
        return (uint64_t)product ^ (uint64_t)(product >> 64);
    }
    #include <sys/mman.h>
    /* Random access to many megabytes misses the TLB as often as the cache. */
    static void amr_prefer_huge_pages(void *data, size_t size) {
    #ifdef MADV_HUGEPAGE
        size_t skipped = (size_t)data % 4096;
        if (size >= 4 << 20) madvise((char *)data - skipped, size + skipped, MADV_HUGEPAGE);
    #endif
    }
    /* An int of one digit, which is read without a call. */
    #if PY_VERSION_HEX >= 0x030C0000
    #define amr_is_compact(n) PyUnstable_Long_IsCompact((PyLongObject *)(n))
    #define amr_compact_value(n) PyUnstable_Long_CompactValue((PyLongObject *)(n))
    #else
    #define amr_is_compact(n) ((size_t)(Py_SIZE(n) + 1) < 3)
    #define amr_compact_value(n) (Py_SIZE(n) * (int64_t)((PyLongObject *)(n))->ob_digit[0])
    #endif
    """
    ctypedef unsigned long long uint128_t "__uint128_t"
    bint is_compact "amr_is_compact"(object) noexcept
    int64_t compact_value "amr_compact_value"(object) noexcept
    void prefer_huge_pages "amr_prefer_huge_pages"(void*, size_t) noexcept nogil
    uint64_t mix "amr_mix"(uint64_t, uint64_t) noexcept nogil
    uint64_t swap_bytes "__builtin_bswap64"(uint64_t) noexcept nogil
    int leading_zeros "__builtin_clzll"(uint64_t) noexcept nogil
    int trailing_zeros "__builtin_ctzll"(uint64_t) noexcept nogil
    bint add_overflows "__builtin_add_overflow"(int64_t, int64_t, int64_t*) noexcept nogil
    void prefetch "__builtin_prefetch"(const void*) noexcept nogil

cdef extern from "Python.h":
    ctypedef struct PyASCIIObject:
        pass
    bint PyUnicode_IS_ASCII(object)
    bint PyUnicode_IS_COMPACT_ASCII(object)
    int PyUnicode_KIND(object)
    void* PyUnicode_DATA(object)
    Py_ssize_t PyUnicode_GET_LENGTH(object)
    uint32_t PyUnicode_READ(int, void*, Py_ssize_t)
    object PyUnicode_New(Py_ssize_t, uint32_t)
    bint PyObject_GC_IsTracked(object)
    void PyObject_GC_UnTrack(void*)

cdef enum:
    SLACK = 32  # spare bytes after a buffer's end, so whole words can be read and written there

ctypedef struct Buffer:
    uint8_t* data
    size_t size
    size_t capacity

ctypedef struct Span:  # bytes that are yet to be read
    const uint8_t* at
    const uint8_t* end


cdef int no_memory() except -1 with gil:
    raise MemoryError


cdef int grow(Buffer* buffer, size_t extra) except -1 nogil:
    cdef size_t capacity = max(2 * buffer.capacity, buffer.size + extra + SLACK, <size_t>256)
    cdef void* data = realloc(buffer.data, capacity)
    if data == NULL:
        return no_memory()
    prefer_huge_pages(data, capacity)
    buffer.data = <uint8_t*>data
    buffer.capacity = capacity
    return 0


cdef inline uint8_t* reserve(Buffer* buffer, size_t extra) except NULL nogil:
    """Make room for `extra` bytes, and say where they go."""
    if buffer.size + extra + SLACK > buffer.capacity:
        grow(buffer, extra)
    return buffer.data + buffer.size


cdef inline void release(Buffer* buffer) noexcept:
    free(buffer.data)
    memset(buffer, 0, sizeof(Buffer))


cdef inline void* allocate(size_t count, size_t size) except NULL nogil:
    cdef void* data = calloc(count + 1, size)
    if data == NULL:
        no_memory()
    prefer_huge_pages(data, count * size)
    return data


cdef int resize_array(void** array, size_t size) except -1:
    cdef void* data = realloc(array[0], size)
    if data == NULL:
        raise MemoryError
    array[0] = data
    return 0


cdef inline int put_byte(Buffer* buffer, uint8_t byte) except -1 nogil:
    reserve(buffer, 1)[0] = byte
    buffer.size += 1
    return 0


cdef inline int put_bytes(Buffer* buffer, const void* data, size_t size) except -1 nogil:
    cdef uint8_t* out = reserve(buffer, size)
    if size:
        memcpy(out, data, size)
    buffer.size += size
    return 0


cdef inline int put_span(Buffer* buffer, Span span) except -1 nogil:
    return put_bytes(buffer, span.at, span.end - span.at)


cdef inline int end_at(Buffer* buffer, const uint8_t* end) noexcept nogil:
    """Keep what has been written in the room that `reserve` made."""
    buffer.size = end - buffer.data
    return 0


cdef inline Span span_in(Buffer* buffer) noexcept nogil:
    return Span(buffer.data, buffer.data + buffer.size)


cdef inline Span span_of(bytes data):
    cdef const uint8_t* start = <uint8_t*>PyBytes_AS_STRING(data)
    return Span(start, start + PyBytes_GET_SIZE(data))


cdef inline bytes as_bytes(const uint8_t* data, size_t size):
    return PyBytes_FromStringAndSize(<const char*>data, size)


cdef inline bytes copy_of(Buffer* buffer):
    return as_bytes(buffer.data, buffer.size)


cdef inline bint as_int64(object number, int64_t* whole) except -1:
    """Whether an int fits."""
    cdef int overflow = 0
    if is_compact(number):
        whole[0] = compact_value(number)
    else:
        whole[0] = PyLong_AsLongLongAndOverflow(number, &overflow)
    return not overflow


cdef inline uint8_t* write_varint(uint8_t* out, uint64_t number) noexcept nogil:
    while number >= 128:
        out[0] = <uint8_t>(number | 128)
        out += 1
        number >>= 7
    out[0] = <uint8_t>number
    return out + 1


cdef int too_large(const char* what) except -1 with gil:
    raise messages.too_large(what.decode())


cdef int damaged() except -1 with gil:
    raise messages.Damaged


cdef inline const uint8_t* read_bytes(Span* span, uint64_t size) except NULL nogil:
    """Every decoder gets its bytes here, so none reads past the end."""
    if size > <uint64_t>(span.end - span.at):
        damaged()
    span.at += size
    return span.at - size


cdef inline int read_byte(Span* span) except -1 nogil:
    if span.at == span.end:
        return damaged()
    span.at += 1
    return (span.at - 1)[0]


cdef inline int read_varint(Span* span, uint64_t* number) except -1 nogil:
    cdef int byte = read_byte(span), shift = 7
    number[0] = byte & 127
    while byte & 128:
        byte = read_byte(span)
        if shift == 63 and byte > 1:
            return damaged()
        number[0] |= <uint64_t>(byte & 127) << shift
        shift += 7
    return 0


cdef inline uint64_t load(const uint8_t* data) noexcept nogil:
    cdef uint64_t word
    memcpy(&word, data, 8)
    return word


cdef inline uint64_t low_bytes(size_t count) noexcept nogil:
    """A mask of 0 to 8 bytes, with no branch: the lengths of keys cannot be predicted."""
    return (<uint64_t>1 << 4 * count << 4 * count) - 1


cdef inline uint64_t word_at(const uint8_t* data, size_t size, size_t offset) noexcept nogil:
    """Eight bytes from `offset`, zero past `size`. Reads up to 8 bytes of slack."""
    offset = min(offset, size)
    return load(data + offset) & low_bytes(min(size - offset, <size_t>8))


cdef inline int compare(
    const uint8_t* a, size_t a_size, const uint8_t* b, size_t b_size
) noexcept nogil:
    cdef int order = memcmp(a, b, min(a_size, b_size))
    return order if order else (a_size > b_size) - (a_size < b_size)


cdef inline uint8_t* write_utf8(uint8_t* out, uint32_t code) noexcept nogil:
    """Surrogates are written like any other code point, as `surrogatepass` does."""
    if code < 0x80:
        out[0] = code
        return out + 1
    if code < 0x800:
        out[0] = 0xC0 | code >> 6
        out[1] = 0x80 | code & 63
        return out + 2
    if code < 0x10000:
        out[0] = 0xE0 | code >> 12
        out[1] = 0x80 | code >> 6 & 63
        out[2] = 0x80 | code & 63
        return out + 3
    out[0] = 0xF0 | code >> 18
    out[1] = 0x80 | code >> 12 & 63
    out[2] = 0x80 | code >> 6 & 63
    out[3] = 0x80 | code & 63
    return out + 4


cdef inline bint is_ascii(const uint8_t* data, size_t size) noexcept nogil:
    cdef uint8_t high = 0
    cdef size_t i
    for i in range(size):
        high |= data[i]
    return high < 128


cdef inline object ascii_text(const uint8_t* data, size_t size):
    if size < 2:  # Python shares these
        return utf8_text(data, size)
    text = PyUnicode_New(size, 127)
    memcpy(PyUnicode_DATA(text), data, size)
    return text


cdef inline object utf8_text(const uint8_t* data, size_t size):
    return PyUnicode_DecodeUTF8(<const char*>data, size, "surrogatepass")
