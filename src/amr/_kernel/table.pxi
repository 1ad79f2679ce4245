# The grouping table: open addressing, with short keys and numeric states in the slot itself.
#
# A look-up is a cache miss, so pairs are staged in batches: each one's slot is prefetched when it
# is emitted and probed when the batch is full. The pairs of a call that may be undone stay staged
# until it ends, however many they are.

cdef enum:
    BATCH = 32
    INLINE = 16  # keys up to this long are compared in the slot
    ENTRY_COST = 64  # what a key takes beside its slot and its name, draining included
    MAX_BUDGET = 1 << 30  # offsets are 32 bits wide
    MAX_PAIRS = 1 << 28  # and so is a slot's count, with its kind
    KIND_BITS = 3

cdef size_t MAX_HELD = <size_t>2 << 30  # with a full table, it stays within those offsets

cdef enum:  # what a slot's state, or a staged value, is
    NOTHING, WHOLE, REAL, OBJECT, LOGGED, FAILED

cdef enum:  # how a table treats values
    COLLECT, GENERIC, SUM, COUNT, MIN, MAX, MEAN

cdef dict NATIVE_FOLDS = {"sum": SUM, "count": COUNT, "min": MIN, "max": MAX, "mean": MEAN}

ctypedef union Number:
    int64_t whole  # also an index into `states`, or an offset in `log`
    double real

ctypedef struct Slot:
    uint64_t a, b  # a short key itself; for a long one, its first word and its hash
    Number state
    uint32_t entry  # counted from 1; 0 marks a free slot
    uint32_t tally  # the number of values, above the kind of the state

ctypedef struct Staged:
    uint64_t[2] words  # as `a` and `b` in its slot
    uint64_t hash
    Number value
    size_t offset, key, suffix  # the offset in `staged_keys`, which only a long key needs
    int kind
    bint lossy

ctypedef struct Mark:  # how much was staged when a call began
    size_t staged, keys, log, charged

ctypedef struct Logged:  # comes before each value in the log
    uint32_t entry, size


cdef inline int kind_of(Slot* slot) noexcept nogil:
    return slot.tally & ((1 << KIND_BITS) - 1)


cdef inline void set_kind(Slot* slot, int kind) noexcept nogil:
    slot.tally = slot.tally >> KIND_BITS << KIND_BITS | kind


cdef inline Logged logged_at(const uint8_t* at) noexcept nogil:
    cdef Logged head
    memcpy(&head, at, sizeof(Logged))
    return head


cdef inline bint fold_number(int fold, Slot* slot, Staged* pair) noexcept nogil:
    """Add a number to a numeric state, if that gives what Python would."""
    cdef int kind = kind_of(slot)
    cdef int64_t total
    cdef Number* state = &slot.state
    cdef Number value = pair.value
    if kind == NOTHING:
        state[0] = value
        set_kind(slot, pair.kind)
    elif kind > REAL:
        return False
    elif fold == MIN or fold == MAX:
        if kind != pair.kind:
            return False
        if kind == WHOLE:
            if value.whole < state.whole if fold == MIN else value.whole > state.whole:
                state[0] = value
        elif value.real < state.real if fold == MIN else value.real > state.real:
            state[0] = value
    elif kind == WHOLE and pair.kind == WHOLE:
        if add_overflows(state.whole, value.whole, &total):
            return False
        state.whole = total
    else:
        state.real = (
            (state.real if kind == REAL else <double>state.whole)
            + (value.real if pair.kind == REAL else <double>value.whole)
        )
        set_kind(slot, REAL)
    return True


@cython.final
cdef class Table(Sink):
    cdef Writer writer
    cdef object partitioner, sort_key, start, add, failed
    cdef uint32_t partitions
    cdef int fold
    cdef uint64_t[2] seeds
    cdef size_t budget

    cdef void* slot_memory
    cdef Slot* slots
    cdef size_t mask, count
    cdef Buffer entries, names
    cdef Buffer log  # collected values, in the order they came
    cdef list states  # fold states that are Python objects
    cdef size_t taken  # values since the last drain
    cdef size_t charged  # a ceiling on the memory of `states`: that of all values added to them

    cdef Staged* batch
    cdef int staged, room  # the batch has a place more than `room`, for a key's empty first entry
    cdef Mark marked
    cdef size_t probed_bulk
    cdef Buffer staged_keys
    cdef list staged_originals, staged_values

    def __init__(self, output, codec, budget, partitions, partitioner, combiner, sort_key):
        self.writer, self.codec = Writer(output, codec), unshared(codec)
        self.budget = min(budget, MAX_BUDGET)
        self.partitions, self.partitioner, self.sort_key = partitions, partitioner, sort_key
        if combiner is not None:
            self.start, self.add, native, self.failed = combiner
            self.fold = NATIVE_FOLDS.get(native, GENERIC)
        self.staged_originals, self.staged_values = [], []
        self.make_room(2 * BATCH)
        self.states = []
        seeds = os.urandom(16)  # so that no input can be made to collide
        memcpy(self.seeds, PyBytes_AS_STRING(seeds), 16)
        self.resize(256)

    def __dealloc__(self):
        free(self.slot_memory)
        free(self.batch)
        release(&self.entries)
        release(&self.names)
        release(&self.log)
        release(&self.staged_keys)

    # Taking pairs

    cdef int emit(self, object key, object value) except -1:
        cdef Staged* pair = self.batch + self.staged
        pair.key, pair.suffix, pair.lossy = short_ascii_key(key, pair.words), 0, False
        if self.sort_key is not None:
            pair = self.stage_with_suffix(pair, key, value)
        elif not pair.key:
            self.stage_key(pair, key)
        if self.fold == COLLECT:
            self.log_value(pair, value)
        else:
            self.stage_addend(pair, value)
        self.commit(pair)
        if not self.holding:
            return self.settle()
        if self.staged >= self.room or self.bulk() > MAX_HELD:
            if self.bulk() + self.staged * sizeof(Staged) > MAX_HELD:
                raise complaints.too_much_held()
            self.make_room(2 * self.room)
        return 0

    cdef int make_room(self, int room) except -1:
        cdef void* batch = realloc(self.batch, (room + 2) * sizeof(Staged))
        if batch == NULL:
            raise MemoryError
        self.batch, self.room = <Staged*>batch, room
        for objects in self.staged_originals, self.staged_values:
            objects[room + 2:] = []
            objects += [None] * (room + 2 - len(objects))
        return 0

    cdef void mark(self) noexcept:
        self.marked = Mark(self.staged, self.staged_keys.size, self.log.size, self.charged)

    cdef int undo(self) except -1:
        self.staged, self.staged_keys.size = self.marked.staged, self.marked.keys
        self.log.size, self.charged = self.marked.log, self.marked.charged
        return 0

    cdef inline int settle(self) except -1:
        if self.staged >= BATCH or self.bulk() > self.probed_bulk + PAGE_SIZE:
            self.probe_batch()
            if self.is_full():
                self.drain()
        return 0

    cdef int stage_key(self, Staged* pair, object key) except -1:
        pair.offset = self.staged_keys.size
        pair.lossy = put_key(&self.staged_keys, key, 0)
        pair.key, pair.suffix = self.staged_keys.size - pair.offset, 0
        if pair.lossy:
            self.staged_originals[self.staged] = key
        return self.summarise(pair)

    cdef Staged* stage_with_suffix(self, Staged* pair, object key, object value) except NULL:
        self.stage_key(pair, key)
        pair.kind = NOTHING
        self.commit(pair)  # the key's empty first entry: see table.py
        pair += 1
        self.stage_key(pair, key)
        put_key(&self.staged_keys, self.sort_key(value), 0)
        pair.suffix = self.staged_keys.size - pair.offset - pair.key
        self.summarise(pair)
        return pair

    cdef inline int summarise(self, Staged* pair) except -1:
        """Fill in the two words that stand for a staged key in its slot."""
        cdef const uint8_t* key = self.staged_keys.data + pair.offset
        cdef size_t at, size = pair.key + pair.suffix
        if size > MAX_BUDGET:
            raise complaints.too_large("key")
        pair.words[0], pair.words[1] = word_at(key, size, 0), word_at(key, size, 8)
        for at in range(INLINE, size, 8):
            pair.words[1] = self.hash(pair.words[1], word_at(key, size, at))
        return 0

    cdef inline int log_value(self, Staged* pair, object value) except -1:
        cdef size_t start = self.log.size
        cdef uint8_t* out = reserve(&self.log, sizeof(Logged) + 11) + sizeof(Logged)
        if type(value) is int and is_compact(value):
            self.log.size = write_int(out, compact_value(value)) - self.log.data
        else:
            self.log.size += sizeof(Logged)
            put_value(&self.log, value, self.codec)
        cdef size_t size = self.log.size - start - sizeof(Logged)
        if size > MAX_BUDGET:
            raise complaints.too_large("value")
        cdef Logged head = Logged(0, size)
        memcpy(self.log.data + start, &head, sizeof(Logged))
        pair.kind, pair.value.whole = LOGGED, start
        return 0

    cdef inline int stage_addend(self, Staged* pair, object value) except -1:
        if self.fold == COUNT:
            pair.kind, pair.value.whole = WHOLE, 1
            return 0
        if self.fold != GENERIC:
            if type(value) is int or type(value) is bool and self.fold in (SUM, MEAN):
                pair.kind = WHOLE
                if as_int64(value, &pair.value.whole):
                    return 0
            elif type(value) is float:
                pair.kind, pair.value.real = REAL, PyFloat_AS_DOUBLE(value)
                return 0
        return self.stage_object(pair, value)

    cdef int stage_object(self, Staged* pair, object value) except -1:
        cdef Py_ssize_t size = frozen_size(value, 0)
        if size < 0:
            value = round_trip(&self.scratch, value, self.codec)
            size = 128 + 4 * self.scratch.size
        self.charged += size + 32
        self.staged_values[self.staged] = value
        pair.kind = OBJECT
        return 0

    cdef inline void commit(self, Staged* pair) noexcept:
        pair.hash = self.hash(pair.words[0], pair.words[1])
        prefetch(self.slots + (pair.hash & self.mask))
        self.staged += 1

    cdef inline uint64_t hash(self, uint64_t a, uint64_t b) noexcept nogil:
        return mix(mix(a ^ self.seeds[0], b ^ self.seeds[1]), 0x9E3779B97F4A7C15ULL)

    cdef inline size_t bulk(self) noexcept:
        """What grows as pairs are staged. Large ones must not wait for a full batch."""
        return self.staged_keys.size + self.log.size + self.charged

    cdef inline bint is_full(self) noexcept:
        # Growing briefly needs the old slots beside twice as many new ones; count half of that.
        return self.taken >= MAX_PAIRS or self.budget < (
            self.names.size + self.log.size + self.charged + self.count * ENTRY_COST
            + self.mask * 2 * sizeof(Slot) + (4 * self.taken if self.fold == COLLECT else 0)
        )

    cdef int probe_batch(self) except -1:
        cdef int i, staged = self.staged
        cdef Staged* pair
        cdef Slot* slot
        self.staged = 0
        for i in range(staged):
            if 2 * self.count > self.mask:
                self.resize(2 * (self.mask + 1))
            pair = self.batch + i
            slot = self.find(pair, i)
            if pair.kind == NOTHING:
                continue
            if pair.kind == LOGGED:
                memcpy(self.log.data + pair.value.whole, &slot.entry, 4)
            elif pair.kind == OBJECT:
                self.fold_object(slot, self.staged_values[i])
            elif not fold_number(self.fold, slot, pair):
                self.fold_object(slot, boxed(pair.kind, pair.value))
            slot.tally += 1 << KIND_BITS
        self.taken += staged
        self.staged_keys.size = 0
        self.probed_bulk = self.bulk()
        if self.room > 64 * BATCH:
            self.make_room(2 * BATCH)
        return 0

    cdef inline Slot* find(self, Staged* pair, int index) except NULL:
        cdef size_t at = pair.hash & self.mask, size = pair.key + pair.suffix
        cdef Slot* slot = self.slots + at
        cdef Name name
        while slot.entry:
            if slot.a == pair.words[0] and slot.b == pair.words[1]:
                if size <= INLINE:
                    return slot
                name = self.name_of(slot.entry - 1)
                if not compare(
                    name.data, name.key + name.suffix, self.staged_keys.data + pair.offset, size
                ):
                    return slot
            at = (at + 1) & self.mask
            slot = self.slots + at
        self.occupy(slot, pair, index)
        return slot

    cdef int occupy(self, Slot* slot, Staged* pair, int index) except -1:
        cdef size_t size = pair.key + pair.suffix
        cdef Entry entry = Entry(self.names.size, pair.key, pair.suffix, 0)
        if size <= INLINE:
            put_bytes(&self.names, pair.words, size)
        else:
            put_bytes(&self.names, self.staged_keys.data + pair.offset, size)
        if pair.lossy:
            put_value(&self.names, self.staged_originals[index], self.codec)
            entry.original = self.names.size - entry.offset - size
        put_bytes(&self.entries, &entry, sizeof(Entry))
        self.count += 1
        slot.a, slot.b, slot.entry = pair.words[0], pair.words[1], self.count
        return 0

    cdef inline Name name_of(self, uint32_t index) noexcept nogil:
        cdef Entry* entry = <Entry*>self.entries.data + index
        return Name(self.names.data + entry.offset, entry.key, entry.suffix, entry.original)

    cdef int fold_object(self, Slot* slot, object value) except -1:
        cdef int kind = OBJECT
        cdef Name name
        if kind_of(slot) == FAILED:
            return 0
        try:
            state = self.start() if kind_of(slot) == NOTHING else self.state_of(slot)
            state = self.add(state, value)
        except BaseException as error:
            name = self.name_of(slot.entry - 1)
            state = self.failed(key_of(&name, self.codec), error)
            kind = FAILED
        if kind_of(slot) == OBJECT:
            self.states[slot.state.whole] = state
        else:
            slot.state.whole = len(self.states)
            self.states.append(state)
            self.charged += 256
        set_kind(slot, kind)
        return 0

    cdef inline object state_of(self, Slot* slot):
        if kind_of(slot) > REAL:
            return self.states[slot.state.whole]
        number = boxed(kind_of(slot), slot.state)
        return (number, slot.tally >> KIND_BITS) if self.fold == MEAN else number

    cdef int resize(self, size_t size) except -1:
        cdef void* memory = allocate(size + 1, sizeof(Slot))
        cdef Slot* slots = <Slot*>((<size_t>memory + 63) & ~<size_t>63)  # never across cache lines
        cdef size_t i, at
        if self.count:
            with nogil:
                for i in range(self.mask + 1):
                    if self.slots[i].entry:
                        at = self.hash(self.slots[i].a, self.slots[i].b) & (size - 1)
                        while slots[at].entry:
                            at = (at + 1) & (size - 1)
                        slots[at] = self.slots[i]
        free(self.slot_memory)
        self.slot_memory, self.slots, self.mask = memory, slots, size - 1
        return 0

    # Writing runs

    def drain(self):
        cdef uint32_t* homes = NULL  # each entry's partition
        cdef uint32_t* ends = NULL  # where each partition ends in `items`
        cdef uint32_t* firsts = NULL  # where each entry's values start in `offsets`
        cdef uint32_t* offsets = NULL  # places in the log, by entry
        cdef Item* items = NULL
        cdef size_t partition, start = 0
        self.probe_batch()
        try:
            homes = <uint32_t*>allocate(self.count, 4)
            ends = <uint32_t*>allocate(self.partitions, 4)
            items = <Item*>allocate(2 * self.count, sizeof(Item))
            self.assign(homes)
            if self.fold == COLLECT:
                firsts = <uint32_t*>allocate(self.count + 1, 4)
                offsets = <uint32_t*>allocate(self.taken, 4)
            with nogil:
                self.sort(homes, ends, items)
                if self.fold == COLLECT:
                    self.index_log(firsts, offsets)
            for partition in range(self.partitions):
                if ends[partition] > start:
                    self.write_run(items + start, ends[partition] - start, firsts, offsets)
                    self.writer.end_run(partition)
                start = ends[partition]
        finally:
            free(homes)
            free(ends)
            free(firsts)
            free(offsets)
            free(items)
        self.count = self.taken = self.charged = self.probed_bulk = 0
        self.entries.size = self.names.size = self.log.size = 0
        self.states = []
        self.resize(256)

    cdef int assign(self, uint32_t* homes) except -1:
        cdef size_t i
        cdef Name name
        if self.partitioner is None:
            with nogil:
                for i in range(self.count):
                    name = self.name_of(i)
                    homes[i] = partition_of(name.data, name.key, self.partitions)
            return 0
        for i in range(self.count):
            name = self.name_of(i)
            homes[i] = self.partitioner(key_of(&name, self.codec))
            if homes[i] >= self.partitions:
                raise IndexError("no such partition")
        return 0

    cdef void sort(self, uint32_t* homes, uint32_t* ends, Item* items) noexcept nogil:
        """Fill `items` with the entries, by partition and then by key."""
        cdef Keys keys = Keys(self.names.data, <Entry*>self.entries.data)
        cdef Item* spare = items + self.count
        cdef size_t i, start = 0
        for i in range(self.mask + 1):
            if self.slots[i].entry:
                spare[self.slots[i].entry - 1] = Item(
                    swap_bytes(self.slots[i].a), self.slots[i].entry - 1, i
                )
        for i in range(self.count):
            ends[homes[i] + 1] += 1
        for i in range(self.partitions):
            ends[i + 1] += ends[i]
        for i in range(self.count):
            items[ends[homes[i]]] = spare[i]
            ends[homes[i]] += 1
        for i in range(self.partitions):
            sort_items(&keys, items + start, spare, ends[i] - start, 0)
            start = ends[i]

    cdef void index_log(self, uint32_t* firsts, uint32_t* offsets) noexcept nogil:
        """A counting sort of the log by entry, which keeps each key's values in order."""
        cdef size_t i, at = 0
        cdef Logged head
        for i in range(self.mask + 1):
            if self.slots[i].entry:
                firsts[self.slots[i].entry + 1] = self.slots[i].tally >> KIND_BITS
        for i in range(self.count + 1):
            firsts[i + 1] += firsts[i]
        while at < self.log.size:
            head = logged_at(self.log.data + at)
            offsets[firsts[head.entry]] = at
            firsts[head.entry] += 1
            at += sizeof(Logged) + head.size

    cdef int write_run(
        self, Item* items, size_t count, uint32_t* firsts, uint32_t* offsets
    ) except -1:
        cdef Entry* entries = <Entry*>self.entries.data
        cdef size_t i
        cdef uint32_t entry
        cdef Name name
        for i in range(count):
            # Sorted order is random order in memory: fetch each link of the chain a little ahead.
            if i + 12 < count:
                prefetch(entries + items[i + 12].entry)
                prefetch(self.names.data + entries[items[i + 8].entry].offset)
                if self.fold == COLLECT:
                    prefetch(firsts + items[i + 12].entry)
                    prefetch(offsets + firsts[items[i + 8].entry])
                    entry = offsets[firsts[items[i + 4].entry]]
                    prefetch(self.log.data + entry)
                    prefetch(self.log.data + entry + 64)
                else:
                    prefetch(self.slots + items[i + 12].slot)
            entry = items[i].entry
            name = self.name_of(entry)
            if self.fold == COLLECT:
                self.write_values(&name, offsets + firsts[entry], offsets + firsts[entry + 1])
            else:
                self.scratch.size = 0
                put_value(&self.scratch, self.state_of(self.slots + items[i].slot), self.codec)
                self.writer.entry(&name, self.scratch.data, self.scratch.size)
        return 0

    cdef inline int write_values(self, Name* name, uint32_t* offset, uint32_t* end) except -1:
        cdef uint32_t* stop
        cdef uint8_t* out
        cdef size_t size
        while True:
            size, stop = 0, offset
            while stop < end and size < PAGE_SIZE:
                size += logged_at(self.log.data + stop[0]).size
                stop += 1
            out = self.writer.begin(name, size)
            while offset < stop:
                size = logged_at(self.log.data + offset[0]).size
                if size <= 16:  # a fixed size needs no call, and both buffers have slack
                    memcpy(out, self.log.data + offset[0] + sizeof(Logged), 16)
                else:
                    memcpy(out, self.log.data + offset[0] + sizeof(Logged), size)
                out += size
                offset += 1
            self.writer.end()
            if offset == end:
                return 0


cdef inline object boxed(int kind, Number number):
    return <object>number.whole if kind == WHOLE else <object>number.real


cdef inline object key_of(Name* name, object codec):
    if name.original:
        return decoded(name.data + name.key + name.suffix, name.original, codec)
    cdef Span span = Span(name.data, name.data + name.key)
    key = read_key(&span, 0)
    if span.at != span.end:
        damaged()
    return key
