# From a full table to a sorted run for each partition.


cdef int write_runs(Table table) except -1:
    cdef uint32_t* assigned = NULL  # each entry's partition
    cdef uint32_t* ends = NULL  # where each partition ends in `items`
    cdef uint32_t* firsts = NULL  # where each entry's values start in `offsets`
    cdef uint32_t* offsets = NULL  # in the log, by entry
    cdef Item* items = NULL
    cdef size_t partition, start = 0
    try:
        assigned = <uint32_t*>allocate(table.count, 4)
        ends = <uint32_t*>allocate(table.partitions, 4)
        items = <Item*>allocate(2 * table.count, sizeof(Item))
        assign_partitions(table, assigned)
        if table.collects:
            firsts = <uint32_t*>allocate(table.count + 1, 4)
            offsets = <uint32_t*>allocate(table.taken, 4)
        with nogil:
            sort_entries(table, assigned, ends, items)
            if table.collects:
                index_log(table, firsts, offsets)
        for partition in range(table.partitions):
            if ends[partition] > start:
                write_run(table, items + start, ends[partition] - start, firsts, offsets)
                table.writer.end_run(partition)
            start = ends[partition]
    finally:
        free(assigned)
        free(ends)
        free(firsts)
        free(offsets)
        free(items)
    return 0


cdef int assign_partitions(Table table, uint32_t* assigned) except -1:
    cdef size_t i
    cdef Name name
    if table.partitioner is None:
        with nogil:
            for i in range(table.count):
                name = table.name_of(i)
                assigned[i] = partition_of(name.data, name.key, table.partitions)
        return 0
    for i in range(table.count):
        name = table.name_of(i)
        assigned[i] = table.partitioner(key_of(&name, table.codec))
        if assigned[i] >= table.partitions:
            raise IndexError("no such partition")
    return 0


cdef void sort_entries(Table table, uint32_t* assigned, uint32_t* ends, Item* items) noexcept nogil:
    """Fill `items` with the entries, by partition and then by key."""
    cdef Keys keys = Keys(table.names.data, <Entry*>table.entries.data)
    cdef Item* spare = items + table.count
    cdef size_t i, start = 0
    for i in range(table.mask + 1):
        if table.slots[i].accumulator.entry:
            spare[table.slots[i].accumulator.entry - 1] = Item(
                swap_bytes(table.slots[i].a), table.slots[i].accumulator.entry - 1, i
            )
    for i in range(table.count):
        ends[assigned[i] + 1] += 1
    for i in range(table.partitions):
        ends[i + 1] += ends[i]
    for i in range(table.count):
        items[ends[assigned[i]]] = spare[i]
        ends[assigned[i]] += 1
    for i in range(table.partitions):
        sort_items(&keys, items + start, spare, ends[i] - start, 0)
        start = ends[i]


cdef void index_log(Table table, uint32_t* firsts, uint32_t* offsets) noexcept nogil:
    """A counting sort of the log by entry, which keeps each key's values in order."""
    cdef size_t i, at = 0
    cdef Logged head
    for i in range(table.mask + 1):
        if table.slots[i].accumulator.entry:
            firsts[table.slots[i].accumulator.entry + 1] = count_of(&table.slots[i].accumulator)
    for i in range(table.count + 1):
        firsts[i + 1] += firsts[i]
    while at < table.log.size:
        head = logged_at(table.log.data + at)
        offsets[firsts[head.entry]] = at
        firsts[head.entry] += 1
        at += sizeof(Logged) + head.size


cdef int write_run(
    Table table, Item* items, size_t count, uint32_t* firsts, uint32_t* offsets
) except -1:
    cdef Entry* entries = <Entry*>table.entries.data
    cdef Accumulator* rows = <Accumulator*>table.rows.data
    cdef size_t i
    cdef uint32_t entry
    cdef Name name
    for i in range(count):
        # Sorted order is random order in memory: fetch each link of the chain a little ahead.
        if i + 12 < count:
            prefetch(entries + items[i + 12].entry)
            prefetch(table.names.data + entries[items[i + 8].entry].offset)
            if table.collects:
                prefetch(firsts + items[i + 12].entry)
                prefetch(offsets + firsts[items[i + 8].entry])
                entry = offsets[firsts[items[i + 4].entry]]
                prefetch(table.log.data + entry)
                prefetch(table.log.data + entry + 64)
            else:
                prefetch(table.slots + items[i + 12].slot)
                prefetch(rows + <size_t>items[i + 12].entry * table.width)
        entry = items[i].entry
        name = table.name_of(entry)
        if table.collects:
            write_values(table, &name, offsets + firsts[entry], offsets + firsts[entry + 1])
        else:
            table.scratch.size = 0
            put_row(table, table.slots + items[i].slot)
            table.writer.entry(&name, table.scratch.data, table.scratch.size)
    return 0


cdef inline int put_row(Table table, Slot* slot) except -1:
    cdef int i
    if not table.has_rows or kind_of(&slot.accumulator) == FAILED:
        return table.accumulators.put_state(&table.scratch, &slot.accumulator, 0, 0)
    put_head(&table.scratch, V_LIST, table.width)
    for i in range(table.width):
        table.accumulators.put_state(&table.scratch, table.row_of(slot) + i, i, 1)
    return 0


cdef inline int write_values(Table table, Name* name, uint32_t* offset, uint32_t* end) except -1:
    cdef uint32_t* stop
    cdef uint8_t* out
    cdef size_t size
    while True:
        size, stop = 0, offset
        while stop < end and size < PAGE_SIZE:
            size += logged_at(table.log.data + stop[0]).size
            stop += 1
        out = table.writer.begin(name, size)
        while offset < stop:
            size = logged_at(table.log.data + offset[0]).size
            if size <= 16:  # a fixed size needs no call, and both buffers have slack
                memcpy(out, table.log.data + offset[0] + sizeof(Logged), 16)
            else:
                memcpy(out, table.log.data + offset[0] + sizeof(Logged), size)
            out += size
            offset += 1
        table.writer.end()
        if offset == end:
            return 0
