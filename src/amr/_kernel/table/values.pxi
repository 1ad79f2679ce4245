# Values as bytes. ../values.py explains the layout.

cdef enum:
    V_NONE, V_FALSE, V_TRUE, V_INT, V_FLOAT, V_ASCII, V_TEXT, V_BYTES
    V_TUPLE, V_LIST, V_DICT, V_SET, V_PICKLE
    V_DECIMAL, V_WRITTEN, V_DATE, V_NAIVE_TIME, V_AWARE_TIME, V_DURATION
    V_SMALL_INT = 32
    MAX_DEPTH = 32
    AS_TEXT = 255
    MAX_DECIMAL = 19  # bytes, in the short layout
    MAX_TIME = 128


cdef object unshared(object codec):
    """A handle of one's own. Without the GIL, cores would fight over one reference count."""
    return SimpleNamespace(dumps=codec.dumps, loads=codec.loads)


cdef inline bint is_decimal_or_time(uint8_t tag) noexcept nogil:
    return V_DECIMAL <= tag <= V_DURATION


cdef inline int put_value(Buffer* buffer, object value, object codec) except -1:
    return put_inner(buffer, value, codec, 0)


cdef inline int put_inner(Buffer* buffer, object value, object codec, int depth) except -1:
    """Append a value that will lie within `depth` containers."""
    cdef size_t start = buffer.size
    if put_nested(buffer, value, codec, depth):
        buffer.size = start
        put_sized(buffer, V_PICKLE, codec.dumps(value))
    return 0


cdef inline int put_head(Buffer* buffer, uint8_t tag, uint64_t number) except -1 nogil:
    cdef uint8_t* out = reserve(buffer, 11)
    out[0] = tag
    return end_at(buffer, write_varint(out + 1, number))


cdef inline int put_sized(Buffer* buffer, uint8_t tag, bytes data) except -1:
    put_head(buffer, tag, PyBytes_GET_SIZE(data))
    return put_span(buffer, span_of(data))


cdef inline int put_text(Buffer* buffer, const uint8_t* text, size_t size) except -1 nogil:
    """Append UTF-8 as a str."""
    put_head(buffer, V_ASCII if is_ascii(text, size) else V_TEXT, size)
    return put_bytes(buffer, text, size)


cdef inline uint8_t* write_int(uint8_t* out, int64_t whole) noexcept nogil:
    """Takes up to 11 bytes."""
    if 0 <= whole < 256 - V_SMALL_INT:
        out[0] = V_SMALL_INT + whole
        return out + 1
    out[0] = V_INT
    return write_varint(out + 1, <uint64_t>whole << 1 ^ <uint64_t>(whole >> 63))


cdef inline int put_whole(Buffer* buffer, int64_t whole) except -1 nogil:
    return end_at(buffer, write_int(reserve(buffer, 11), whole))


cdef inline int put_float(Buffer* buffer, double number) except -1 nogil:
    put_byte(buffer, V_FLOAT)
    return put_bytes(buffer, &number, 8)


cdef int put_nested(Buffer* buffer, object value, object codec, int depth) except -1:
    """Append the value. Returns 1 if it is nested too deep."""
    cdef int64_t whole
    cdef Py_ssize_t i
    if type(value) is int:
        if as_int64(value, &whole):
            return put_whole(buffer, whole)
    elif type(value) is str:
        if not PyUnicode_IS_ASCII(value):
            return put_sized(buffer, V_TEXT, (<str>value).encode("utf-8", "surrogatepass"))
        put_head(buffer, V_ASCII, PyUnicode_GET_LENGTH(value))
        return put_bytes(buffer, PyUnicode_DATA(value), PyUnicode_GET_LENGTH(value))
    elif type(value) is float:
        return put_float(buffer, PyFloat_AS_DOUBLE(value))
    elif type(value) is tuple:
        if depth == MAX_DEPTH:
            return 1
        put_head(buffer, V_TUPLE, PyTuple_GET_SIZE(value))
        for i in range(PyTuple_GET_SIZE(value)):
            if put_nested(buffer, <object>PyTuple_GET_ITEM(value, i), codec, depth + 1):
                return 1
        return 0
    elif value is None:
        return put_byte(buffer, V_NONE)
    elif type(value) is bool:
        return put_byte(buffer, V_TRUE if value is True else V_FALSE)
    elif type(value) is bytes:
        return put_sized(buffer, V_BYTES, value)
    elif type(value) is list or type(value) is set or type(value) is dict:
        return depth == MAX_DEPTH or put_mutable(buffer, value, codec, depth + 1)
    elif type(value) is Decimal or type(value) is Written:
        return put_decimal(buffer, value)
    else:
        end = write_python_time(reserve(buffer, MAX_TIME), value)
        if end != NULL:
            return end_at(buffer, end)
    return put_sized(buffer, V_PICKLE, codec.dumps(value))


cdef int put_mutable(Buffer* buffer, object value, object codec, int depth) except -1:
    cdef Py_ssize_t left = len(value)
    if type(value) is dict:
        put_head(buffer, V_DICT, left)
        for key, item in (<dict>value).items():
            if put_nested(buffer, key, codec, depth) or put_nested(buffer, item, codec, depth):
                return 1
            left -= 1
    elif type(value) is set:
        return put_set(buffer, list(value), codec, depth)
    else:
        put_head(buffer, V_LIST, left)
        for item in value:
            if put_nested(buffer, item, codec, depth):
                return 1
            left -= 1
    if left:  # another thread, or a `__reduce__`, got at it: the count written above is wrong
        raise RuntimeError("a value changed size while it was being copied")
    return 0


cdef int put_set(Buffer* buffer, list items, object codec, int depth) except -1:
    put_head(buffer, V_SET, len(items))
    cdef size_t start = buffer.size
    for at in range(len(items)):
        if put_nested(buffer, items[at], codec, depth):
            return 1
        items[at], buffer.size = as_bytes(buffer.data + start, buffer.size - start), start
    items.sort()
    for item in items:
        put_span(buffer, span_of(item))
    return 0


cdef inline object untracked(tuple items):
    """Spare the garbage collector a tuple that cannot be in a cycle, as its first pass would."""
    for item in items:
        if PyObject_GC_IsTracked(item) or type(item) is dict:
            return items
    if PyObject_GC_IsTracked(items):
        PyObject_GC_UnTrack(<void*>items)
    return items


cdef bint untrack_list(object value) noexcept:
    """Hide a list of plain things from the garbage collector, which would otherwise stop the loop
    to walk all results so far, again and again. Returns whether it did."""
    cdef Py_ssize_t i
    if type(value) is not list:
        return False
    for i in range(PyList_GET_SIZE(value)):
        item = <object>PyList_GET_ITEM(value, i)
        if PyObject_GC_IsTracked(item) and not untrack_list(item):
            return False
    PyObject_GC_UnTrack(<void*>value)
    return True


cdef object read_value(Span* span, object codec, int depth):
    cdef uint8_t tag = read_byte(span)
    cdef double number
    cdef uint64_t size
    if tag >= V_SMALL_INT:
        return <long>(tag - V_SMALL_INT)
    if tag <= V_TRUE:
        return None if tag == V_NONE else True if tag == V_TRUE else False
    if tag == V_FLOAT:
        memcpy(&number, read_bytes(span, 8), 8)
        return nan if isnan(number) else <object>number
    read_varint(span, &size)
    if tag == V_INT:
        return unzigzag(size)
    if V_TUPLE <= tag <= V_SET:
        if depth == MAX_DEPTH or size > <uint64_t>(span.end - span.at):  # an item takes a byte
            damaged()
        return read_container(span, codec, tag, size, depth + 1)
    cdef const uint8_t* data = read_bytes(span, size)
    if tag == V_ASCII and is_ascii(data, size):
        return ascii_text(data, size)
    if tag == V_TEXT:
        return utf8_text(data, size)
    if tag == V_DECIMAL or tag == V_WRITTEN:
        return read_decimal(tag, data, size)
    if is_time(tag):
        return read_time(tag, data, size)
    if tag != V_BYTES and tag != V_PICKLE:
        damaged()
    return as_bytes(data, size) if tag == V_BYTES else codec.loads(as_bytes(data, size))


cdef inline int64_t unzigzag(uint64_t number) noexcept nogil:
    return <int64_t>(number >> 1 ^ -(number & 1))


cdef inline void give_way(Py_ssize_t items) noexcept:
    """Let the event loop have the GIL within a huge value. `count_read` says why this sleeps."""
    if items & 0x7FFF == 0x7FFF:
        with nogil:
            usleep(10)


cdef object read_container(Span* span, object codec, uint8_t tag, Py_ssize_t size, int depth):
    cdef Py_ssize_t i
    if tag == V_DICT:
        items = {}
        for i in range(size):
            give_way(i)
            key = read_value(span, codec, depth)
            items[key] = read_value(span, codec, depth)
        return items
    if tag == V_TUPLE:
        row = PyTuple_New(size)
        for i in range(size):
            give_way(i)
            item = read_value(span, codec, depth)
            Py_INCREF(item)
            PyTuple_SET_ITEM(row, i, item)
        return untracked(row)
    sequence = PyList_New(size)
    for i in range(size):
        give_way(i)
        item = read_value(span, codec, depth)
        Py_INCREF(item)
        PyList_SET_ITEM(sequence, i, item)
    return sequence if tag == V_LIST else set(sequence)


cdef inline object decoded(const uint8_t* data, size_t size, object codec):
    cdef Span span = Span(data, data + size)
    return read_value(&span, codec, 0)


cdef Py_ssize_t frozen_size(object value, int depth) noexcept:
    """Roughly the memory of a value that cannot change, or -1 for one that can."""
    cdef Py_ssize_t i, size, total = 56
    if type(value) is int or type(value) is float or type(value) is bool or value is None:
        return 32
    if type(value) is str:
        return 56 + PyUnicode_GET_LENGTH(value) * PyUnicode_KIND(value)
    if type(value) is bytes:
        return 40 + PyBytes_GET_SIZE(value)
    if PyDate_CheckExact(value) or PyDelta_CheckExact(value):
        return 40
    if PyDateTime_CheckExact(value) and type(datetime_tzinfo(value)) in (type(None), type(UTC)):
        return 48
    if type(value) is Decimal and value.is_finite():  # a NaN is known by its identity
        return value.__sizeof__()
    if type(value) is not tuple or depth == MAX_DEPTH:
        return -1
    for i in range(PyTuple_GET_SIZE(value)):
        size = frozen_size(<object>PyTuple_GET_ITEM(value, i), depth + 1)
        if size < 0:
            return -1
        total += 8 + size
    return total


cdef object round_trip(Buffer* scratch, object value, object codec):
    scratch.size = 0
    put_value(scratch, value, codec)
    return decoded(scratch.data, scratch.size, codec)


def encode_value(value, codec):
    cdef Buffer buffer = Buffer(NULL, 0, 0)
    try:
        put_value(&buffer, value, codec)
        return copy_of(&buffer)
    finally:
        release(&buffer)


cpdef copy_value(value, codec):
    cdef Buffer buffer = Buffer(NULL, 0, 0)
    if frozen_size(value, 0) >= 0:
        return value
    try:
        return round_trip(&buffer, value, codec)
    finally:
        release(&buffer)
