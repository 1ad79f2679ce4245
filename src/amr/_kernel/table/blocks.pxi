# The states that do not fit in an accumulator: growable rows of bytes, and hash maps, in one arena.
#
# A block that grows moves to the arena's end, and the arena itself may move. So they are known by
# offset, and a pointer to one lasts until the next allocation.

ctypedef struct Block:  # its bytes follow
    size_t size, capacity
    size_t count  # of the items in its bytes, or in its map
    size_t map, mask  # the offset of its buckets, and their number less one; or zeros

ctypedef struct Bucket:
    uint64_t key
    uint64_t value  # 0 marks a free bucket


cdef inline Block* block_at(Buffer* arena, int64_t offset) noexcept nogil:
    return <Block*>(arena.data + offset)


cdef inline uint8_t* bytes_of(Block* block) noexcept nogil:
    return <uint8_t*>(block + 1)


cdef inline int64_t carve(Buffer* arena, size_t size) except -1 nogil:
    size = (size + 7) & ~<size_t>7
    reserve(arena, size)
    arena.size += size
    return arena.size - size


cdef int64_t new_block(Buffer* arena, size_t capacity) except -1 nogil:
    cdef int64_t offset = carve(arena, sizeof(Block) + capacity)
    block_at(arena, offset)[0] = Block(0, capacity, 0, 0, 0)
    return offset


cdef inline uint8_t* lengthen(Buffer* arena, int64_t* offset, size_t extra) except NULL nogil:
    """Add `extra` bytes to a block, and say where they go."""
    cdef Block* block = block_at(arena, offset[0])
    cdef size_t size = block.size, capacity
    cdef int64_t moved
    if size + extra > block.capacity:
        capacity = max(2 * block.capacity, size + extra)
        moved = carve(arena, sizeof(Block) + capacity)
        block = block_at(arena, moved)
        memcpy(block, block_at(arena, offset[0]), sizeof(Block) + size)
        block.capacity, offset[0] = capacity, moved
    block.size = size + extra
    return bytes_of(block) + size


cdef inline Bucket* buckets_of(Buffer* arena, Block* block) noexcept nogil:
    return <Bucket*>(arena.data + block.map)


cdef inline size_t home_of(uint64_t key, uint64_t seed) noexcept nogil:
    return mix(mix(key ^ seed, 0x9E3779B97F4A7C15ULL), 0x9E3779B97F4A7C15ULL)


cdef inline int make_map_room(Buffer* arena, int64_t offset, uint64_t seed) except -1 nogil:
    """Make sure that a block's map can take one more key."""
    cdef Block* block = block_at(arena, offset)
    return grow_map(arena, offset, seed) if 2 * block.count >= block.mask else 0


cdef int grow_map(Buffer* arena, int64_t offset, uint64_t seed) except -1 nogil:
    cdef size_t i, at, mask = max(2 * block_at(arena, offset).mask + 1, <size_t>7)
    cdef int64_t map = carve(arena, (mask + 1) * sizeof(Bucket))
    cdef Block* block = block_at(arena, offset)
    cdef Bucket* old = buckets_of(arena, block)
    cdef Bucket* buckets = <Bucket*>(arena.data + map)
    memset(buckets, 0, (mask + 1) * sizeof(Bucket))
    for i in range(block.mask + 1 if block.mask else 0):
        if old[i].value:
            at = home_of(old[i].key, seed) & mask
            while buckets[at].value:
                at = (at + 1) & mask
            buckets[at] = old[i]
    block.map, block.mask = map, mask
    return 0


cdef inline int add_to_count(
    Buffer* arena, int64_t offset, uint64_t seed, uint64_t key, uint64_t more
) except -1 nogil:
    """Treat a block's map as a count for each key."""
    make_map_room(arena, offset, seed)
    cdef Block* block = block_at(arena, offset)
    cdef Bucket* buckets = buckets_of(arena, block)
    cdef size_t at = home_of(key, seed) & block.mask
    while buckets[at].value and buckets[at].key != key:
        at = (at + 1) & block.mask
    block.count += buckets[at].value == 0
    buckets[at] = Bucket(key, buckets[at].value + more)
    return 0


cdef int add_if_new(
    Buffer* arena, int64_t* offset, uint64_t seed, const uint8_t* value, size_t size
) except -1 nogil:
    """Treat a block as the items of a dict of `None`s. The encoded value has slack after it."""
    cdef uint64_t key = seed
    cdef size_t at, start
    for at in range(0, size, 8):
        key = mix(key ^ word_at(value, size, at), seed | 1) + key
    make_map_room(arena, offset[0], seed)
    cdef Block* block = block_at(arena, offset[0])
    cdef Bucket* buckets = buckets_of(arena, block)
    at = home_of(key, seed) & block.mask
    while buckets[at].value:
        start = buckets[at].value - 1
        if buckets[at].key == key and start + size <= block.size:
            if memcmp(bytes_of(block) + start, value, size) == 0:  # no encoding starts another
                return 0
        at = (at + 1) & block.mask
    buckets[at] = Bucket(key, block.size + 1)
    block.count += 1
    cdef uint8_t* out = lengthen(arena, offset, size + 1)
    memcpy(out, value, size)
    out[size] = V_NONE
    return 0
