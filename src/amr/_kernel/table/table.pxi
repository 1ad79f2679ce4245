# The grouping table: open addressing, with short keys and numeric states in the slot itself.
#
# A look-up is a cache miss, so pairs are staged in batches: each one's slot is prefetched when it
# is emitted and probed when the batch is full. The pairs of a call that may be undone stay staged
# until it ends, however many they are.

cdef enum:
    BATCH = 32
    IN_COLUMNS = 2
    INLINE = 16  # keys up to this long are compared in the slot
    SPARSE_SLOTS = 4096
    ENTRY_COST = 64  # what a key takes beside its slot and its name, draining included
    MAX_BUDGET = 1 << 30  # offsets are 32 bits wide
    MAX_PAIRS = 1 << 27  # and so is a slot's count, with its kind
    MAX_PACKED = 8 << 20  # it may be one state, on one page, and a merge holds a page of each run

cdef size_t MAX_HELD = <size_t>2 << 30  # with a full table, it stays within those offsets

ctypedef struct Slot:
    uint64_t a, b  # a short key itself; for a long one, its first word and its hash
    # Its `entry` is counted from 1, and 0 marks a free slot. Under a lone fold this is the key's
    # accumulator. Under `Agg` that is in `rows`, and this only says whether the key has failed.
    Accumulator accumulator

ctypedef struct Staged:
    uint64_t[2] words  # as `a` and `b` in its slot
    uint64_t hash
    size_t offset, key, suffix  # the offset in `staged_keys`, which only a long key needs
    int lossy  # if the key has an original: 1, or else `IN_COLUMNS`

ctypedef struct Mark:  # how much was staged when a call began
    size_t staged, keys, log, data, objects, charged

ctypedef struct Logged:  # comes before each value in the log
    uint32_t entry, size


cdef inline Logged logged_at(const uint8_t* at) noexcept nogil:
    cdef Logged head
    memcpy(&head, at, sizeof(Logged))
    return head


@cython.final
cdef class Table(Sink):
    cdef Writer writer
    cdef object partitioner, sort_key, failed
    cdef uint32_t partitions
    cdef uint64_t[2] seeds
    cdef size_t budget

    cdef Intake intake
    cdef Accumulators accumulators
    cdef bint collects, has_rows
    cdef int width  # the number of addends for a pair

    cdef void* slot_memory
    cdef Slot* slots
    cdef size_t mask, count
    cdef Buffer entries, names
    cdef Buffer log  # collected values, in the order they came
    cdef Buffer rows  # of accumulators, by entry
    cdef size_t taken  # values since the last drain

    cdef Staged* batch
    cdef Addend* addends
    cdef int staged, room  # the batch has one more than `room`, for a key's empty first entry
    cdef Mark marked
    cdef size_t probed_bulk
    cdef Buffer staged_keys
    cdef list staged_originals
    cdef ColumnFeed columns  # while it runs

    def __init__(self, output, codec, budget, partitions, partitioner, combiner, sort_key):
        self.writer, self.codec = Writer(output, codec), unshared(codec)
        self.budget = min(budget, MAX_BUDGET)
        self.partitions, self.partitioner, self.sort_key = partitions, partitioner, sort_key
        self.collects, accumulators = combiner is None, ()
        if combiner is not None:
            layout, self.failed = combiner
            self.has_rows, accumulators = isinstance(layout, Row), accumulators_of(layout)
        self.intake = Intake(accumulators, self.codec)
        self.accumulators = Accumulators(self.intake)
        self.width = max(len(accumulators), 1)
        self.staged_originals = []
        self.make_room(2 * BATCH)
        seeds = os.urandom(16)  # so that no input can be made to collide
        memcpy(self.seeds, PyBytes_AS_STRING(seeds), 16)
        self.resize(256)

    def __dealloc__(self):
        free(self.slot_memory)
        free(self.batch)
        free(self.addends)
        release(&self.entries)
        release(&self.names)
        release(&self.log)
        release(&self.rows)
        release(&self.staged_keys)

    # Taking pairs

    cdef int emit(self, object key, object value) except -1:
        cdef Staged* pair
        if self.sort_key is None:
            pair = self.stage(key)
        else:
            pair = self.stage_with_suffix(self.batch + self.staged, key, value)
        if self.collects:
            self.log_value(self.addends + self.staged, value)
        else:
            self.intake.read(self.addends + <size_t>self.staged * self.width, value)
        self.commit(pair)
        if not self.holding:
            return self.settle()
        if self.staged >= self.room or self.bulk() > MAX_HELD:
            if self.bulk() + self.staged * (sizeof(Staged) + sizeof(Addend)) > MAX_HELD:
                raise messages.too_much_held()
            self.make_room(2 * self.room)
        return 0

    def feed_columns(self, keys, values, start, stop, in_tuple=False):
        """Take rows as `amr.by` would give them, with a column of `values` for each accumulator.

        After those comes the rank of each correlation. One column of `keys` is the key itself,
        unless it is to be `in_tuple`.
        Returns `stop`, or the first row that it cannot take, which then leaves no trace.
        """
        self.columns = ColumnFeed(self, keys, values, start, stop, in_tuple)
        try:
            return self.columns.run()
        finally:
            self.columns = None

    cdef int make_room(self, int room) except -1:
        self.room = min(self.room, room)
        resize_array(<void**>&self.batch, (room + 2) * sizeof(Staged))
        resize_array(<void**>&self.addends, <size_t>(room + 2) * self.width * sizeof(Addend))
        self.staged_originals[room + 2:] = []
        self.staged_originals += [None] * (room + 2 - len(self.staged_originals))
        self.room = room
        return 0

    cdef void mark(self) noexcept:
        self.marked = Mark(
            self.staged, self.staged_keys.size, self.log.size,
            self.intake.data.size, PyList_GET_SIZE(self.intake.objects), self.intake.charged,
        )

    cdef int undo(self) except -1:
        self.staged, self.staged_keys.size = self.marked.staged, self.marked.keys
        self.log.size, self.intake.data.size = self.marked.log, self.marked.data
        self.intake.charged = self.marked.charged
        del self.intake.objects[self.marked.objects:]
        return 0

    cdef inline int settle(self) except -1:
        if self.batch_is_due():
            self.probe_batch()
            self.tidy()
            if self.is_full():
                self.drain()
        return 0

    cdef inline bint batch_is_due(self) noexcept nogil:
        return self.staged >= BATCH or self.bulk() > self.probed_bulk + PAGE_SIZE

    cdef inline int tidy(self) except -1:
        """Let go of what a batch held."""
        if self.intake.objects:
            self.intake.objects.clear()
        return self.make_room(2 * BATCH) if self.room > 64 * BATCH else 0

    cdef inline Staged* stage(self, object key) except NULL:
        cdef Staged* pair = self.batch + self.staged
        pair.key, pair.suffix, pair.lossy = short_ascii_key(key, pair.words), 0, False
        if not pair.key:
            self.stage_key(pair, key)
        return pair

    cdef int stage_key(self, Staged* pair, object key) except -1:
        pair.offset = self.staged_keys.size
        pair.lossy = put_key(&self.staged_keys, key, 0)
        pair.key, pair.suffix = self.staged_keys.size - pair.offset, 0
        if pair.lossy:
            self.staged_originals[self.staged] = key
        return self.summarise(pair)

    cdef Staged* stage_with_suffix(self, Staged* pair, object key, object value) except NULL:
        self.stage_key(pair, key)
        self.addends[self.staged].kind = NOTHING
        self.commit(pair)  # the key's empty first entry: see pure/table.py
        pair += 1
        self.stage_key(pair, key)
        put_key(&self.staged_keys, self.sort_key(value), 0)
        pair.suffix = self.staged_keys.size - pair.offset - pair.key
        self.summarise(pair)
        return pair

    cdef inline int summarise(self, Staged* pair) except -1 nogil:
        """Fill in the two words that stand for a staged key in its slot."""
        cdef const uint8_t* key = self.staged_keys.data + pair.offset
        cdef size_t at, size = pair.key + pair.suffix
        if size > MAX_BUDGET:
            too_large("key")
        pair.words[0], pair.words[1] = word_at(key, size, 0), word_at(key, size, 8)
        for at in range(INLINE, size, 8):
            pair.words[1] = self.hash(pair.words[1], word_at(key, size, at))
        return 0

    cdef inline int log_value(self, Addend* addend, object value) except -1:
        cdef size_t start = self.log.size
        cdef uint8_t* out = reserve(&self.log, sizeof(Logged) + 11) + sizeof(Logged)
        if type(value) is int and is_compact(value):
            end_at(&self.log, write_int(out, compact_value(value)))
        else:
            self.log.size += sizeof(Logged)
            put_value(&self.log, value, self.codec)
        cdef size_t size = self.log.size - start - sizeof(Logged)
        if size > MAX_VALUE:
            too_large("value")
        cdef Logged head = Logged(0, size)
        memcpy(self.log.data + start, &head, sizeof(Logged))
        addend.kind, addend.value.whole = ENCODED, start
        return 0

    cdef inline void commit(self, Staged* pair) noexcept nogil:
        pair.hash = self.hash(pair.words[0], pair.words[1])
        prefetch(self.slots + (pair.hash & self.mask))
        self.staged += 1

    cdef inline uint64_t hash(self, uint64_t a, uint64_t b) noexcept nogil:
        return mix(mix(a ^ self.seeds[0], b ^ self.seeds[1]), 0x9E3779B97F4A7C15ULL)

    cdef inline size_t bulk(self) noexcept nogil:
        """What grows as pairs are staged. Large ones must not wait for a full batch."""
        return self.staged_keys.size + self.log.size + self.intake.data.size + self.intake.charged

    cdef inline bint is_full(self) noexcept nogil:
        if self.accumulators.packed >= min(self.budget // 16, <size_t>MAX_PACKED) + 1024:
            return True
        # Growing briefly needs the old slots beside twice as many new ones; count half of that.
        return self.taken >= MAX_PAIRS or self.budget < (
            self.names.size + self.log.size + self.rows.size + self.count * ENTRY_COST
            + self.intake.charged + self.accumulators.arena.size
            + self.mask * 2 * sizeof(Slot) + (4 * self.taken if self.collects else 0)
        )

    # Grouping

    cdef int probe_batch(self) except -1 nogil:
        cdef int start = 0, staged = self.staged
        self.staged = 0
        while start < staged:
            self.probe_some(start, min(staged - start, <int>BATCH))
            start += BATCH
        self.taken += staged
        self.staged_keys.size = self.intake.data.size = 0
        self.probed_bulk = self.bulk()
        return 0

    cdef inline int probe_some(self, int start, int count) except -1 nogil:
        cdef (Slot*)[BATCH] found
        cdef Addend* addend = self.addends + <size_t>start * self.width
        cdef Slot* slot
        cdef int i
        self.make_slots(count)
        for i in range(count):
            found[i] = slot = self.find(self.batch + start + i, start + i)
            if self.has_rows:
                prefetch(self.row_of(slot))
                prefetch(self.row_of(slot) + self.width - 1)
            elif addend[i].kind == NOTHING:
                pass
            elif self.collects:
                memcpy(self.log.data + addend[i].value.whole, &slot.accumulator.entry, 4)
                slot.accumulator.tally += 1 << KIND_BITS
            elif not add_alike(&slot.accumulator, self.intake.specs.fold, addend + i):
                self.add(slot, &slot.accumulator, 0, addend + i)
        for i in range(self.width if self.has_rows else 0):
            self.add_to_rows(found, count, i, addend + i)
        return 0

    cdef inline int make_slots(self, int keys) except -1 nogil:
        """While slots are few, what costs is not a cache miss but a collision's branch."""
        cdef size_t spread = 8 if self.mask < min(<size_t>SPARSE_SLOTS, self.budget // 1024) else 2
        return self.resize(2 * (self.mask + 1)) if spread * (self.count + keys) > self.mask else 0

    cdef inline int add_to_rows(
        self, Slot** slots, int count, int i, Addend* addend
    ) except -1 nogil:
        """Accumulator `i` of each slot's row."""
        cdef int at, fold = self.intake.specs[i].fold
        cdef size_t width = self.width
        cdef Accumulator* accumulators = <Accumulator*>self.rows.data + i
        cdef Accumulator* accumulator
        for at in range(count):
            accumulator = accumulators + (slots[at].accumulator.entry - 1) * width
            if addend.kind != NOTHING and not add_alike(accumulator, fold, addend):
                self.add(slots[at], accumulator, i, addend)
            addend += width
        return 0

    cdef inline int add(
        self, Slot* slot, Accumulator* accumulator, int i, Addend* addend
    ) except -1 nogil:
        if not self.accumulators.add(accumulator, self.intake.specs + i, addend):
            self.add_object(slot, accumulator, i, addend)
        return 0

    cdef inline Accumulator* row_of(self, Slot* slot) noexcept nogil:
        return <Accumulator*>self.rows.data + <size_t>(slot.accumulator.entry - 1) * self.width

    cdef inline Slot* find(self, Staged* pair, int index) except NULL nogil:
        cdef size_t at = pair.hash & self.mask, size = pair.key + pair.suffix
        cdef Slot* slot = self.slots + at
        cdef Name name
        while slot.accumulator.entry:
            if slot.a == pair.words[0] and slot.b == pair.words[1]:
                if size <= INLINE:
                    return slot
                name = self.name_of(slot.accumulator.entry - 1)
                if not compare(
                    name.data, name.key + name.suffix, self.staged_keys.data + pair.offset, size
                ):
                    return slot
            at = (at + 1) & self.mask
            slot = self.slots + at
        self.occupy(slot, pair, index)
        return slot

    cdef int occupy(self, Slot* slot, Staged* pair, int index) except -1 nogil:
        cdef size_t size = pair.key + pair.suffix, row_size = self.width * sizeof(Accumulator)
        cdef Entry entry = Entry(self.names.size, pair.key, pair.suffix, 0)
        if size <= INLINE:
            put_bytes(&self.names, pair.words, size)
        else:
            put_bytes(&self.names, self.staged_keys.data + pair.offset, size)
        if pair.lossy == IN_COLUMNS:
            self.columns.put_original(&self.names, index)
        elif pair.lossy:
            self.put_original(index)
        entry.original = self.names.size - entry.offset - size
        if self.has_rows:
            memset(reserve(&self.rows, row_size), 0, row_size)
            self.rows.size += row_size
        put_bytes(&self.entries, &entry, sizeof(Entry))
        self.count += 1
        slot.a, slot.b, slot.accumulator.entry = pair.words[0], pair.words[1], self.count
        return 0

    cdef int put_original(self, int index) except -1 with gil:
        return put_value(&self.names, self.staged_originals[index], self.codec)

    cdef inline Name name_of(self, uint32_t index) noexcept nogil:
        cdef Entry* entry = <Entry*>self.entries.data + index
        return Name(self.names.data + entry.offset, entry.key, entry.suffix, entry.original)

    cdef int add_object(
        self, Slot* slot, Accumulator* accumulator, int i, Addend* addend
    ) except -1 with gil:
        cdef Name name
        if kind_of(&slot.accumulator) == FAILED:
            return 0
        try:
            state = self.accumulators.state_of(accumulator, i)
            state = self.intake.accumulators[i].add(state, self.intake.object_of(addend))
        except BaseException as error:
            name = self.name_of(slot.accumulator.entry - 1)
            state = self.failed(key_of(&name, self.codec), error)
            return self.accumulators.set_state(&slot.accumulator, state, FAILED)
        if addend.kind != OBJECT:  # which was charged as it was staged
            self.intake.charged += 64 + (addend.size if addend.kind == ENCODED else 0)
        return self.accumulators.set_state(accumulator, state, OBJECT)

    cdef int resize(self, size_t size) except -1 nogil:
        cdef void* memory = allocate(size + 1, sizeof(Slot))
        cdef Slot* slots = <Slot*>((<size_t>memory + 63) & ~<size_t>63)  # never across cache lines
        cdef size_t i, at
        if self.count:
            with nogil:
                for i in range(self.mask + 1):
                    if self.slots[i].accumulator.entry:
                        at = self.hash(self.slots[i].a, self.slots[i].b) & (size - 1)
                        while slots[at].accumulator.entry:
                            at = (at + 1) & (size - 1)
                        slots[at] = self.slots[i]
        free(self.slot_memory)
        self.slot_memory, self.slots, self.mask = memory, slots, size - 1
        return 0

    def drain(self):
        self.probe_batch()
        self.tidy()
        write_runs(self)
        self.count = self.taken = self.intake.charged = self.probed_bulk = 0
        self.accumulators.packed = 0
        self.entries.size = self.names.size = self.log.size = self.rows.size = 0
        self.accumulators.arena.size, self.accumulators.objects = 0, []
        self.resize(256)
