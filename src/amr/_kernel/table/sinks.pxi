# Where a mapper's pairs go, and the pages they end up in. pure/sinks.py explains the layout.

cdef enum:
    PAGE_SIZE = 64 * 1024
    STOP = 0  # indexes in a gauge
    RECORDS = 1
    CALL = 3
    PAUSE = 6


cdef class Sink:
    cdef readonly Py_ssize_t pairs, position
    cdef public object probe
    cdef object codec
    cdef Buffer scratch
    cdef bint holding  # whether the pairs since `mark` may yet be undone

    def __dealloc__(self):
        release(&self.scratch)

    def feed(self, mapper, list records not None, int64_t[::1] gauge not None):
        cdef volatile int64_t* dials = &gauge[0]
        self.position = 0
        for record in records:
            if dials[<int>PAUSE]:
                pause(gauge.base)
            if dials[<int>STOP]:
                raise Halt
            self.take(mapper(record), dials)
            dials[<int>RECORDS] += 1
            self.position += 1

    def feed_guarded(
        self, mapper, list records not None, Py_ssize_t start, Py_ssize_t stop,
        int64_t[::1] gauge not None, int64_t first_call, dict pending not None, counters,
    ):
        cdef volatile int64_t* dials = &gauge[0]
        cdef Py_ssize_t i, pairs = self.pairs
        if start < 0 or stop > len(records):
            raise IndexError("no such record")
        try:
            for i in range(start, stop):
                if dials[<int>PAUSE]:
                    pause(gauge.base)
                if dials[<int>STOP]:
                    raise Halt
                self.position, pairs, self.holding = i, self.pairs, True
                self.mark()
                dials[<int>CALL] = first_call + i
                self.take(mapper(records[i]), dials)
                dials[<int>CALL] = 0
                self.holding = False
                dials[<int>RECORDS] += 1
                self.settle()
                if pending:
                    add_counts(counters, pending)
                    pending.clear()
        except BaseException as error:
            dials[<int>CALL] = 0
            if self.holding:
                self.pairs, self.holding = pairs, False
                self.undo()
            elif isinstance(error, Exception):
                raise messages.not_stored(error) from None
            raise

    cdef inline int take(self, object result, volatile int64_t* dials) except -1:
        if result is None:
            return 0
        if type(result) is not generator_type and type(result) is not list:
            messages.check_result(result)
        for pair in result:
            if dials[<int>STOP]:
                raise Halt
            if not isinstance(pair, tuple) or PyTuple_GET_SIZE(pair) != 2:
                raise messages.not_a_pair(pair, result)
            if self.probe is not None and self.probe(<object>PyTuple_GET_ITEM(pair, 1)):
                self.probe = None
            self.emit(<object>PyTuple_GET_ITEM(pair, 0), <object>PyTuple_GET_ITEM(pair, 1))
            self.pairs += 1
        return 0

    cdef int emit(self, object key, object value) except -1:
        raise NotImplementedError

    cdef void mark(self) noexcept:
        pass

    cdef int undo(self) except -1:
        raise NotImplementedError

    cdef int settle(self) except -1:
        raise NotImplementedError


cdef object generator_type = GeneratorType


ctypedef struct Name:
    # The first three parts of an entry, which lie one after another.
    const uint8_t* data
    size_t key, suffix, original


cdef inline object key_of(Name* name, object codec):
    if name.original:
        return decoded(name.data + name.key + name.suffix, name.original, codec)
    cdef Span span = Span(name.data, name.data + name.key)
    key = read_key(&span, 0)
    if span.at != span.end:
        damaged()
    return key


@cython.final
cdef class Writer(Sink):
    cdef object output
    cdef Buffer page, first_key
    cdef size_t limit, marked
    cdef list full  # pages that wait for the end of a call

    def __init__(self, output, codec, fine=False):
        self.output, self.codec = output, unshared(codec)
        self.limit = 64 if fine else PAGE_SIZE
        self.full = []

    def __dealloc__(self):
        release(&self.page)
        release(&self.first_key)

    cdef int emit(self, object key, object value) except -1:
        self.scratch.size = 0
        put_value(&self.scratch, key, self.codec)
        return self.finish_pair(0, value)

    cdef void mark(self) noexcept:
        self.marked = self.page.size

    cdef int undo(self) except -1:
        if self.full:
            memcpy(self.page.data, PyBytes_AS_STRING(self.full[0]), self.marked)
            self.full.clear()
        self.page.size = self.marked
        return 0

    cdef int settle(self) except -1:
        if self.full:
            for page in self.full:
                self.output.write(page, b"")
            self.full.clear()
        return 0

    cdef inline size_t put_name(self, object key) except? 0:
        """Start `scratch` with the key and then its original. Returns the size of the key."""
        self.scratch.size = 0
        cdef bint lossy = put_key(&self.scratch, key, 0)
        cdef size_t key_size = self.scratch.size
        if lossy:
            put_value(&self.scratch, key, self.codec)
        return key_size

    def add(self, key, value):
        self.finish_pair(self.put_name(key), value)

    cdef int finish_pair(self, size_t key_size, object value) except -1:
        """Write an entry for the key and original that are in `scratch`."""
        cdef size_t size = self.scratch.size
        put_value(&self.scratch, value, self.codec)
        cdef Name name = Name(self.scratch.data, key_size, 0, size - key_size)
        return self.entry(&name, self.scratch.data + size, self.scratch.size - size)

    def answer(self, Merge merge not None, value):
        self.scratch.size = 0
        put_value(&self.scratch, value, self.codec)
        self.entry(&merge.name, self.scratch.data, self.scratch.size)

    def copy(self, Merge merge not None):
        while merge.inside:
            size = merge.unread.end - merge.unread.at
            self.entry(&merge.top().name, merge.unread.at, size)
            merge.step()

    def copy_as(self, Merge merge not None, key):
        cdef size_t size = self.put_name(key)
        cdef Name name = Name(self.scratch.data, size, 0, self.scratch.size - size)
        while merge.inside:
            self.entry(&name, merge.unread.at, merge.unread.end - merge.unread.at)
            merge.step()

    cdef inline int entry(self, Name* name, const uint8_t* values, size_t size) except -1 nogil:
        memcpy(self.begin(name, size), values, size)
        return self.end()

    cdef inline uint8_t* begin(self, Name* name, size_t size) except NULL nogil:
        """Start an entry, and say where its `size` bytes of values go."""
        cdef size_t name_size = name.key + name.suffix + name.original
        cdef uint8_t* out = reserve(&self.page, 40 + name_size + size)
        if self.page.size == 0:
            self.first_key.size = 0
            put_bytes(&self.first_key, name.data, name.key)
        out = write_varint(out, name.key)
        out = write_varint(out, name.suffix)
        out = write_varint(out, name.original)
        out = write_varint(out, size)
        memcpy(out, name.data, name_size)
        self.page.size = out + name_size + size - self.page.data
        return out + name_size

    cdef inline int end(self) except -1 nogil:
        return self.flush() if self.page.size >= self.limit else 0

    cdef int flush(self) except -1 with gil:
        if self.page.size:
            page = copy_of(&self.page)
            if self.holding:
                self.full.append(page)
            else:
                self.output.write(page, copy_of(&self.first_key))
            self.page.size = 0
            self.limit = min(self.limit + self.limit // 2, <size_t>PAGE_SIZE)
        return 0

    def end_run(self, partition):
        self.flush()
        self.output.end_run(partition)
