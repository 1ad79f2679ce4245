# Keys as bytes. ../keys.py explains the layout, and encodes the rarer types for both kernels.

cdef enum:
    K_END, K_NONE, K_MINUS_INFINITY, K_NEGATIVE, K_ZERO, K_POSITIVE, K_INFINITY, K_NAN
    K_TEXT, K_BYTES, K_UNIQUE_ID, K_DATE, K_NAIVE_TIME, K_AWARE_TIME, K_TUPLE
    K_NAIVE_CLOCK, K_AWARE_CLOCK, K_DURATION
    MAX_KEY_DEPTH = 100


cdef inline int put_key(Buffer* buffer, object key, int depth) except -1:
    """Append the key. Returns 1 if it is not plain, and so must travel with its original."""
    cdef uint64_t[2] words
    cdef size_t size = short_ascii_key(key, words)
    if size:
        memcpy(reserve(buffer, 16), words, 16)
        buffer.size += size
        return 0
    return put_text_key(buffer, key) if type(key) is str else put_other_key(buffer, key, depth)


cdef inline uint64_t needs_escape(uint64_t word) noexcept nogil:
    """Not zero if any byte is 0 or 1."""
    return (word - 0x0202020202020202ULL) & ~word & 0x8080808080808080ULL


cdef uint64_t[4] ONES_THEN_ZEROS = [<uint64_t>-1, <uint64_t>-1, 0, 0]


cdef inline size_t short_ascii_key(object text, uint64_t* words) noexcept:
    """The commonest key of all, as two words. Returns its size, or 0 if this is not one."""
    if type(text) is not str or not PyUnicode_IS_COMPACT_ASCII(text):
        return 0
    cdef size_t length = PyUnicode_GET_LENGTH(text)
    if length > 14:
        return 0
    # The characters follow the object's header, so the 16 bytes that end in them are safe to load.
    cdef const uint8_t* end = <uint8_t*>(<PyASCIIObject*><void*>text + 1) + length
    cdef const uint8_t* header = <uint8_t*>ONES_THEN_ZEROS + length
    cdef uint64_t a = load(end - 16) | load(header), b = load(end - 8) | load(header + 8)
    if needs_escape(a) | needs_escape(b):
        return 0
    cdef uint128_t both = (<uint128_t>b << 64 | a) >> 8 * (15 - length)
    words[0], words[1] = <uint64_t>both ^ 255 ^ K_TEXT, <uint64_t>(both >> 64)
    return length + 2


cdef int put_other_key(Buffer* buffer, object key, int depth) except -1:
    cdef int lossy
    cdef int64_t whole
    cdef uint8_t[MAX_TIME] time
    cdef Fixed number
    cdef Py_ssize_t i
    if isinstance(key, int):
        if as_int64(key, &whole):
            put_whole_key(buffer, whole)
            return type(key) is not int
    elif isinstance(key, tuple):
        lossy = type(key) is not tuple
        put_byte(buffer, K_TUPLE)
        if depth == MAX_KEY_DEPTH:
            raise messages.key_too_deep(MAX_KEY_DEPTH)
        for i in range(PyTuple_GET_SIZE(key)):
            lossy |= put_key(buffer, <object>PyTuple_GET_ITEM(key, i), depth + 1)
        put_byte(buffer, K_END)
        return lossy
    elif key is None:
        return put_byte(buffer, K_NONE)
    elif isinstance(key, str):
        put_text_key(buffer, key)
        return 1
    elif isinstance(key, bytes):
        put_terminated(buffer, K_BYTES, <uint8_t*>PyBytes_AS_STRING(key), PyBytes_GET_SIZE(key))
        return type(key) is not bytes
    elif isinstance(key, float):
        put_float_key(buffer, PyFloat_AS_DOUBLE(key))
        return 1
    elif type(key) is Decimal:
        if fixed_of_decimal(key, &number) and put_decimal_key(buffer, number):
            return 1
    elif write_python_time(time, key) != NULL and put_time_key(buffer, time):
        return 1
    encoded = encode_rare_key(key)
    put_span(buffer, span_of(encoded))
    return PyBytes_AS_STRING(encoded)[0] != K_NONE  # pandas' NA and NaT are None


cdef inline bint put_key_of(Buffer* buffer, const uint8_t* value) except -1 nogil:
    """Append the key of an encoded value, if that is an ordinary decimal or time."""
    cdef Fixed number
    if fixed_in(value, &number):
        return put_decimal_key(buffer, number)
    return is_time(value[0]) and put_time_key(buffer, value)


cdef inline int put_terminated(
    Buffer* buffer, uint8_t tag, const uint8_t* data, size_t size
) except -1 nogil:
    cdef uint8_t* out = reserve(buffer, 2 * size + 2)
    cdef size_t i, done = 0
    out[0] = tag
    out += 1
    while done + 8 <= size and not needs_escape(load(data + done)):
        memcpy(out, data + done, 8)
        out += 8
        done += 8
    for i in range(done, size):
        if data[i] > 1:
            out[0] = data[i]
            out += 1
        else:
            out[0] = 1
            out[1] = data[i] + 1
            out += 2
    out[0] = K_END
    return end_at(buffer, out + 1)


cdef int put_text_key(Buffer* buffer, object text) except -1:
    cdef Py_ssize_t i, length = PyUnicode_GET_LENGTH(text)
    cdef void* data = PyUnicode_DATA(text)
    if PyUnicode_IS_ASCII(text):
        return put_terminated(buffer, K_TEXT, <uint8_t*>data, length)
    cdef int kind = PyUnicode_KIND(text)
    cdef uint32_t code
    cdef uint8_t* out = reserve(buffer, 4 * length + 2)
    out[0] = K_TEXT
    out += 1
    for i in range(length):
        code = PyUnicode_READ(kind, data, i)
        if code > 1:
            out = write_utf8(out, code)
        else:
            out[0] = 1
            out[1] = code + 1
            out += 2
    out[0] = K_END
    return end_at(buffer, out + 1)


cdef inline int put_whole_key(Buffer* buffer, int64_t whole) except -1 nogil:
    return put_number(buffer, whole < 0, -<uint64_t>whole if whole < 0 else <uint64_t>whole, 0)


cdef int put_float_key(Buffer* buffer, double number) except -1 nogil:
    cdef int exponent
    if isnan(number):
        return put_byte(buffer, K_NAN)
    if isinf(number):
        return put_byte(buffer, K_INFINITY if number > 0 else K_MINUS_INFINITY)
    cdef double fraction = frexp(abs(number), &exponent)
    return put_number(buffer, number < 0, <uint64_t>ldexp(fraction, 53), exponent - 53)


cdef int put_number(Buffer* buffer, bint negative, uint64_t magnitude, int scale) except -1 nogil:
    """Append ±magnitude × 2**scale."""
    if magnitude == 0:
        return put_byte(buffer, K_ZERO)
    cdef uint8_t* out = reserve(buffer, 16)
    cdef int zeros = leading_zeros(magnitude), exponent = 63 - zeros + scale, size
    cdef uint64_t bits = magnitude << zeros << 1
    out[0] = K_NEGATIVE if negative else K_POSITIVE
    if exponent < -64:
        out[1], out[2], out[3] = 0, (exponent + 1100) >> 8, (exponent + 1100) & 255
        size = 4
    elif exponent < 190:
        out[1] = exponent + 65
        size = 2
    else:
        out[1], out[2], out[3], out[4], out[5] = 255, 0, 0, exponent >> 8, exponent & 255
        size = 6
    while True:
        out[size] = bits >> 57 << 1 | (bits << 7 != 0)
        size += 1
        bits <<= 7
        if bits == 0:
            break
    if negative:
        complement(out + 1, out + size)
    buffer.size += size
    return 0


cdef inline void complement(uint8_t* at, const uint8_t* end) noexcept nogil:
    """Make the bytes sort the other way."""
    while at < end:
        at[0] ^= 255
        at += 1


cdef object read_key(Span* span, int depth):
    """Decode a plain key."""
    cdef uint8_t tag = read_byte(span)
    if tag == K_TEXT or tag == K_BYTES:
        return read_terminated(span, tag)
    if tag == K_NONE:
        return None
    if tag == K_ZERO:
        return 0
    if tag == K_NEGATIVE or tag == K_POSITIVE:
        return read_whole_key(span, 255 if tag == K_NEGATIVE else 0)
    if tag != K_TUPLE or depth == MAX_KEY_DEPTH:
        damaged()
    items = []
    while read_byte(span) != K_END:
        span.at -= 1
        items.append(read_key(span, depth + 1))
    return untracked(tuple(items))


cdef inline int64_t read_whole_key(Span* span, uint8_t flip) except? -1 nogil:
    cdef int exponent = (read_byte(span) ^ flip) - 65, shift = 56, byte = 1
    cdef uint64_t bits = <uint64_t>1 << 63
    while byte & 1 and shift >= 0:
        byte = read_byte(span) ^ flip
        bits |= <uint64_t>(byte >> 1) << shift
        shift -= 7
    if byte & 1 or not 0 <= exponent < 63 + (flip != 0 and bits << 1 == 0):
        damaged()
    bits >>= 63 - exponent
    return <int64_t>(-bits if flip else bits)


cdef inline object read_terminated(Span* span, uint8_t tag):
    cdef const uint8_t* start = span.at
    cdef size_t size = 0, most = span.end - start
    cdef uint8_t high = 0
    cdef bint escaped = False
    while size < most and start[size] != K_END:
        high |= start[size]
        escaped |= start[size] == 1
        size += 1
    read_bytes(span, size + 1)
    if tag == K_TEXT and not escaped:
        return ascii_text(start, size) if high < 128 else utf8_text(start, size)
    raw = as_bytes(start, size)
    if escaped:
        raw = raw.replace(b"\1\1", b"\0").replace(b"\1\2", b"\1")
    return raw.decode("utf-8", "surrogatepass") if tag == K_TEXT else raw


cdef inline uint64_t fnv1a(const uint8_t* key, size_t size) noexcept nogil:
    cdef uint64_t code = 0xCBF29CE484222325ULL
    cdef size_t i
    for i in range(size):
        code = (code ^ key[i]) * 0x100000001B3ULL
    return code


cdef inline uint32_t partition_of(const uint8_t* key, size_t size, uint32_t count) noexcept nogil:
    cdef uint64_t code = fnv1a(key, size)
    return <uint32_t>(code ^ code >> 32) % count


cdef inline uint64_t stable_hash_of(const uint8_t* key, size_t size) noexcept nogil:
    """See `stable_hash` in pure/sketches.py."""
    cdef uint64_t code = fnv1a(key, size)
    code = (code ^ code >> 33) * 0xFF51AFD7ED558CCDULL
    code = (code ^ code >> 33) * 0xC4CEB9FE1A85EC53ULL
    return (code ^ code >> 33) >> 1


def stable_hash(value):
    cdef bytes key = encode_key(value)
    return stable_hash_of(<uint8_t*>PyBytes_AS_STRING(key), PyBytes_GET_SIZE(key))


def encode_key(key):
    cdef Buffer buffer = Buffer(NULL, 0, 0)
    try:
        put_key(&buffer, key, 0)
        return copy_of(&buffer)
    finally:
        release(&buffer)
