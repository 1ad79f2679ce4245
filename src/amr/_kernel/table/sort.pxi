# Sorting a table's distinct keys: a radix sort on eight cached bytes at a time, without the GIL.

ctypedef struct Entry:
    uint32_t offset  # in the table's arena of names
    uint32_t key, suffix, original  # the three lengths

ctypedef struct Item:
    uint64_t prefix  # eight bytes of the key, the first one highest
    uint32_t entry
    uint32_t slot

ctypedef struct Keys:
    const uint8_t* arena
    const Entry* entries


cdef inline uint64_t prefix_of(Keys* keys, uint32_t index, size_t depth) noexcept nogil:
    cdef const Entry* entry = keys.entries + index
    return swap_bytes(word_at(keys.arena + entry.offset, entry.key + entry.suffix, depth))


cdef inline bint precedes(Keys* keys, Item* a, Item* b) noexcept nogil:
    if a.prefix != b.prefix:
        return a.prefix < b.prefix
    cdef const Entry* x = keys.entries + a.entry
    cdef const Entry* y = keys.entries + b.entry
    return compare(
        keys.arena + x.offset, x.key + x.suffix, keys.arena + y.offset, y.key + y.suffix
    ) < 0


cdef void insertion_sort(Keys* keys, Item* items, size_t count) noexcept nogil:
    cdef size_t i, j
    cdef Item item
    for i in range(1, count):
        item = items[i]
        j = i
        while j and precedes(keys, &item, items + j - 1):
            items[j] = items[j - 1]
            j -= 1
        items[j] = item


cdef void sort_items(
    Keys* keys, Item* items, Item* spare, size_t count, size_t depth
) noexcept nogil:
    """Sort distinct keys that agree on their first `depth` bytes."""
    cdef uint32_t[257] ends
    cdef uint64_t differing
    cdef size_t i, start, size, largest_start, largest
    cdef int shift
    while count > 24:
        differing = 0
        for i in range(1, count):
            differing |= items[i].prefix ^ items[0].prefix
        if differing == 0:
            depth += 8
            for i in range(count):
                items[i].prefix = prefix_of(keys, items[i].entry, depth)
            continue
        shift = max(56 - leading_zeros(differing), 0)
        memset(ends, 0, sizeof(ends))
        for i in range(count):
            ends[(items[i].prefix >> shift & 255) + 1] += 1
        for i in range(256):
            ends[i + 1] += ends[i]
        for i in range(count):
            spare[ends[items[i].prefix >> shift & 255]] = items[i]
            ends[items[i].prefix >> shift & 255] += 1
        memcpy(items, spare, count * sizeof(Item))
        # Going on with the largest bucket in this frame keeps the recursion shallow.
        start = largest_start = largest = 0
        for i in range(256):
            size = ends[i] - start
            if size > largest:
                start, size, largest_start, largest = largest_start, largest, start, size
            if size > 1:
                sort_items(keys, items + start, spare, size, depth)
            start = ends[i]
        items += largest_start
        count = largest
    insertion_sort(keys, items, count)
