# Reading sorted runs as one, through a tournament tree. pure/merge.py explains the interface.

ctypedef struct Cursor:
    uint128_t prefix  # the first 16 bytes of the entry's key and suffix, the first one highest
    Name name
    const uint8_t* values
    const uint8_t* next  # the end of the entry
    const uint8_t* end  # the end of the page
    bint is_long  # whether an equal prefix can belong to another key or suffix
    bint done


cdef inline bint wins(Cursor* cursors, uint32_t left, uint32_t right) noexcept nogil:
    """Short keys take no branch, since who wins cannot be predicted."""
    cdef Cursor* x = cursors + left
    cdef Cursor* y = cursors + right
    cdef int order
    if x.is_long and x.prefix == y.prefix:
        order = compare(
            x.name.data, x.name.key + x.name.suffix, y.name.data, y.name.key + y.name.suffix
        )
        return order < 0 if order else left < right
    return x.prefix < y.prefix + (left < right)


cdef inline uint128_t prefix_at(const uint8_t* data, size_t size) noexcept nogil:
    return <uint128_t>swap_bytes(word_at(data, size, 0)) << 64 | swap_bytes(word_at(data, size, 8))


cdef inline int read_entry(Cursor* cursor) except -1 nogil:
    cdef Span page = Span(cursor.next, cursor.end)
    cdef uint64_t key, suffix, original, values
    read_varint(&page, &key)
    read_varint(&page, &suffix)
    read_varint(&page, &original)
    read_varint(&page, &values)
    cursor.name = Name(read_bytes(&page, key), key, suffix, original)
    read_bytes(&page, suffix)
    read_bytes(&page, original)
    cursor.values = read_bytes(&page, values)
    cursor.next = page.at
    return damaged() if key + suffix and cursor.name.data[0] == 255 else 0


@cython.final
cdef class Merge:
    cdef object codec
    cdef list runs, pages
    cdef bytes high
    cdef Span bound  # the bytes of `high`, or nulls
    cdef Cursor* cursors
    cdef uint32_t* losers  # of each match; the first place holds the winner
    cdef uint32_t size

    cdef Buffer current  # the current key and its original, which outlive their page
    cdef Buffer noted  # a page of keys with no values
    cdef Name name
    cdef uint128_t prefix
    cdef readonly uint32_t run
    cdef size_t generation  # counts keys, so that an earlier key's `Values` reads no further
    cdef bint inside  # whether the winning entry belongs to the current key
    cdef Span unread  # its values
    cdef bint broken  # by damage, which a reducer must not be able to swallow
    cdef readonly Py_ssize_t restarts

    def __init__(self, runs, codec, low=b"", high=None):
        cdef uint32_t i
        self.runs = [iter(pages) for pages in runs] or [iter(())]
        self.codec, self.high = unshared(codec), high
        if high is not None:
            self.bound = span_of(high)
        self.size = len(self.runs)
        self.pages = [None] * self.size
        self.cursors = <Cursor*>allocate(self.size, sizeof(Cursor))
        self.losers = <uint32_t*>allocate(self.size, 4)
        for i in range(self.size):
            self.advance(i)
            while not self.cursors[i].done and is_before(self.cursors + i, span_of(low)):
                self.advance(i)
        self.losers[0] = self.play(1)

    def __dealloc__(self):
        free(self.cursors)
        free(self.losers)
        release(&self.current)
        release(&self.noted)

    cdef uint32_t play(self, uint32_t match) noexcept:
        if match >= self.size:
            return match - self.size
        cdef uint32_t left = self.play(2 * match), right = self.play(2 * match + 1)
        if not wins(self.cursors, left, right):
            left, right = right, left
        self.losers[match] = right
        return left

    cdef inline Cursor* top(self) noexcept nogil:
        return self.cursors + self.losers[0]

    cdef inline int advance(self, uint32_t run) except -1 nogil:
        cdef Cursor* cursor = self.cursors + run
        if cursor.next == cursor.end and not self.turn_page(run):
            return finish(cursor)
        self.broken = True
        read_entry(cursor)
        self.broken = False
        cdef const uint8_t* at = cursor.name.data
        cdef size_t sorted_size = cursor.name.key + cursor.name.suffix
        if self.bound.at != NULL and not is_before(cursor, self.bound):
            return finish(cursor)
        cdef uint8_t[16] tail
        if cursor.end - at < 16:  # a page has no slack
            memset(tail, 0, 16)
            memcpy(tail, at, sorted_size)
            at = tail
        cursor.prefix, cursor.is_long = prefix_at(at, sorted_size), sorted_size >= 16
        return 0

    cdef int turn_page(self, uint32_t run) except -1 with gil:
        cdef bytes page = next(self.runs[run], None)
        if page is None:
            return False
        self.pages[run] = page
        self.cursors[run].next = <uint8_t*>PyBytes_AS_STRING(page)
        self.cursors[run].end = self.cursors[run].next + PyBytes_GET_SIZE(page)
        return True

    cdef inline int pop(self) except -1 nogil:
        """Drop the winning entry."""
        cdef uint32_t winner = self.losers[0], match = (winner + self.size) >> 1
        cdef uint32_t rival, swap
        self.advance(winner)
        while match:
            rival = self.losers[match]
            swap = (rival ^ winner) & -<uint32_t>wins(self.cursors, rival, winner)
            winner, self.losers[match] = winner ^ swap, rival ^ swap
            match >>= 1
        self.losers[0] = winner
        return 0

    cdef int enter(self) except -1 nogil:
        """Make the winning entry's key the current one."""
        cdef Cursor* top = self.top()
        self.current.size = 0
        put_bytes(&self.current, top.name.data, top.name.key)
        put_bytes(&self.current, top.values - top.name.original, top.name.original)
        self.name = Name(self.current.data, top.name.key, 0, top.name.original)
        self.prefix = prefix_at(self.name.data, self.name.key)
        self.run = self.losers[0]
        self.generation += 1
        self.inside, self.unread = True, Span(top.values, top.next)
        return 0

    cdef int step(self) except -1 nogil:
        """Go on to the current key's next entry, if it has one."""
        self.inside, self.unread.at = False, self.unread.end
        self.pop()
        cdef Cursor* top = self.top()
        if top.done or top.name.key != self.name.key:
            return 0
        if (
            top.prefix == self.prefix if self.name.key <= 16 and not top.name.suffix
            else memcmp(top.name.data, self.name.data, self.name.key) == 0
        ):
            self.inside, self.unread = True, Span(top.values, top.next)
        return 0

    cdef inline int has_value(self) except -1:
        while self.unread.at == self.unread.end and self.inside:
            self.step()
        return damaged() if self.broken else self.inside

    cdef inline int leave(self) except -1 nogil:
        while self.inside:
            self.step()
        return damaged() if self.broken else 0

    def __iter__(self):
        return self

    def __next__(self):
        self.leave()
        if self.top().done:
            raise StopIteration
        self.enter()
        cdef Values values = Values.__new__(Values)
        values.merge, values.generation = self, self.generation
        return key_of(&self.name, self.codec), values

    def peek(self):
        self.leave()
        return None if self.top().done else as_bytes(self.top().name.data, self.top().name.key)

    def take(self, Py_ssize_t size, bint noting=False):
        cdef list keys = [], values = [], runs = []
        self.leave()
        while size > 0 and not self.top().done:
            self.enter()
            size -= self.current.size + (self.unread.end - self.unread.at) + 32
            if noting:
                self.note_key()
            keys.append(key_of(&self.name, self.codec))
            values.append(read_value(&self.unread, self.codec, 0))
            runs.append(self.run)
            self.step()
            while self.inside and self.name.key:
                if self.losers[0] != self.run:
                    raise messages.key_in_two_partitions(keys.pop())
                values[len(values) - 1].extend(read_value(&self.unread, self.codec, 0))
                self.step()
            self.inside = False
            untrack_list(values[len(values) - 1])
        return keys, values, runs

    cdef int note_key(self) except -1:
        cdef uint8_t* out = write_varint(reserve(&self.noted, 13), self.name.key)
        memset(out, 0, 3)  # the sizes of the entry's other parts
        end_at(&self.noted, out + 3)
        return put_bytes(&self.noted, self.name.data, self.name.key)

    def take_noting(self, Py_ssize_t size):
        """The keys and values that `take` gives, and a page of those keys for `interleave`."""
        self.noted.size = 0
        keys, values, _ = self.take(size, True)
        return keys, values, copy_of(&self.noted)

    def interleave(self, Py_ssize_t count, list keys_of_runs, list values_of_runs, list homes):
        """Over such pages, and iterators of each run's objects: the next results in key order."""
        cdef list keys = [], values = [], partitions = []
        while len(keys) < count and not self.top().done:
            self.enter()
            keys.append(next(keys_of_runs[self.run]))
            values.append(next(values_of_runs[self.run]))
            partitions.append(homes[self.run])
            self.step()
            if self.inside:
                raise messages.key_in_two_partitions(keys.pop())
        return keys, values, partitions


cdef inline bint is_before(Cursor* cursor, Span bound) noexcept nogil:
    return compare(cursor.name.data, cursor.name.key, bound.at, bound.end - bound.at) < 0


cdef inline int finish(Cursor* cursor) noexcept nogil:
    cursor.done, cursor.is_long = True, False
    cursor.prefix = <uint128_t>255 << 120  # no key starts with 0xFF
    return 0


@cython.final
@cython.no_gc
@cython.freelist(4)
cdef class Values:
    cdef Merge merge
    cdef size_t generation
    cdef bint ended
    cdef Py_ssize_t restarts

    def __init__(self):
        raise TypeError("values come from a merge")

    def __iter__(self):
        self.restarts += self.ended
        self.merge.restarts = max(self.merge.restarts, self.restarts)
        return self

    def __next__(self):
        if self.generation != self.merge.generation or not self.merge.has_value():
            self.ended = True
            raise StopIteration
        return read_value(&self.merge.unread, self.merge.codec, 0)

    def __bool__(self):
        return self.generation == self.merge.generation and self.merge.has_value()

    def __reduce__(self):
        raise messages.values_returned()
