# Where states are kept. A number lies in its accumulator, and anything larger in a block: a
# growable row of bytes, with perhaps a hash map. All blocks share one arena.
#
# A block that grows moves to the arena's end, and the arena itself may move. So it is known by its
# offset, and a pointer to one lasts until the next allocation.

cdef enum:
    KIND_BITS = 4

cdef uint64_t SEED = int.from_bytes(os.urandom(8))  # so that no input can be made to collide

ctypedef struct Accumulator:
    Number state  # a number, a block's offset in the arena, or an index into `objects`
    uint32_t entry  # only in a slot: see there
    uint32_t tally  # the number of values, above the kind of the state

ctypedef struct Block:  # its bytes follow
    size_t size, capacity
    size_t count  # of the items in its bytes, or in its map
    size_t map, mask  # the offset of its buckets, and their number less one; or zeros

ctypedef struct Bucket:
    uint64_t key
    uint64_t value  # 0 marks a free bucket


cdef inline int kind_of(Accumulator* accumulator) noexcept nogil:
    return accumulator.tally & ((1 << KIND_BITS) - 1)


cdef inline uint32_t count_of(Accumulator* accumulator) noexcept nogil:
    return accumulator.tally >> KIND_BITS


cdef inline void set_kind(Accumulator* accumulator, int kind) noexcept nogil:
    accumulator.tally = accumulator.tally >> KIND_BITS << KIND_BITS | kind


cdef inline Block* block_of(Buffer* arena, Accumulator* accumulator) noexcept nogil:
    return <Block*>(arena.data + accumulator.state.whole)


cdef inline uint8_t* bytes_of(Block* block) noexcept nogil:
    return <uint8_t*>(block + 1)


cdef inline int64_t carve(Buffer* arena, size_t size) except -1 nogil:
    size = (size + 7) & ~<size_t>7
    reserve(arena, size)
    arena.size += size
    return arena.size - size


cdef Block* open_block(
    Buffer* arena, Accumulator* accumulator, int kind, size_t capacity
) except NULL nogil:
    """Give the accumulator a new, empty block."""
    accumulator.state.whole = carve(arena, sizeof(Block) + capacity)
    set_kind(accumulator, kind)
    block_of(arena, accumulator)[0] = Block(0, capacity, 0, 0, 0)
    return block_of(arena, accumulator)


cdef inline uint8_t* lengthen(
    Buffer* arena, Accumulator* accumulator, size_t extra
) except NULL nogil:
    """Add `extra` bytes to its block, and say where they go."""
    cdef Block* block = block_of(arena, accumulator)
    cdef size_t size = block.size, capacity
    cdef int64_t moved
    if size + extra > block.capacity:
        capacity = max(2 * block.capacity, size + extra)
        moved = carve(arena, sizeof(Block) + capacity)
        block = <Block*>(arena.data + moved)
        memcpy(block, block_of(arena, accumulator), sizeof(Block) + size)
        block.capacity, accumulator.state.whole = capacity, moved
    block.size = size + extra
    return bytes_of(block) + size


cdef inline Bucket* buckets_of(Buffer* arena, Block* block) noexcept nogil:
    return <Bucket*>(arena.data + block.map)


cdef inline size_t home_of(uint64_t key) noexcept nogil:
    return mix(mix(key ^ SEED, 0x9E3779B97F4A7C15ULL), 0x9E3779B97F4A7C15ULL)


cdef inline size_t bucket_count(Block* block) noexcept nogil:
    return block.mask + 1 if block.mask else 0


cdef inline Block* with_free_bucket(Buffer* arena, Accumulator* accumulator) except NULL nogil:
    """Its block, whose map can take one more key."""
    cdef Block* block = block_of(arena, accumulator)
    return grow_map(arena, accumulator) if 2 * block.count >= block.mask else block


cdef Block* grow_map(Buffer* arena, Accumulator* accumulator) except NULL nogil:
    cdef size_t i, at, mask = max(2 * block_of(arena, accumulator).mask + 1, <size_t>7)
    cdef int64_t map = carve(arena, (mask + 1) * sizeof(Bucket))
    cdef Block* block = block_of(arena, accumulator)
    cdef Bucket* old = buckets_of(arena, block)
    cdef Bucket* buckets = <Bucket*>(arena.data + map)
    memset(buckets, 0, (mask + 1) * sizeof(Bucket))
    for i in range(bucket_count(block)):
        if old[i].value:
            at = home_of(old[i].key) & mask
            while buckets[at].value:
                at = (at + 1) & mask
            buckets[at] = old[i]
    block.map, block.mask = map, mask
    return block


cdef inline int add_to_count(
    Buffer* arena, Accumulator* accumulator, uint64_t key, uint64_t more
) except -1 nogil:
    """Treat a block's map as a count for each key."""
    cdef Block* block = with_free_bucket(arena, accumulator)
    cdef Bucket* buckets = buckets_of(arena, block)
    cdef size_t at = home_of(key) & block.mask
    while buckets[at].value and buckets[at].key != key:
        at = (at + 1) & block.mask
    block.count += buckets[at].value == 0
    buckets[at] = Bucket(key, buckets[at].value + more)
    return 0


cdef int add_if_new(
    Buffer* arena, Accumulator* accumulator, const uint8_t* value, size_t size
) except -1 nogil:
    """Treat a block as the items of a dict of `None`s. The encoded value has slack after it."""
    cdef uint64_t key = SEED
    cdef size_t at, start
    for at in range(0, size, 8):
        key = mix(key ^ word_at(value, size, at), SEED | 1) + key
    cdef Block* block = with_free_bucket(arena, accumulator)
    cdef Bucket* buckets = buckets_of(arena, block)
    at = home_of(key) & block.mask
    while buckets[at].value:
        start = buckets[at].value - 1
        if buckets[at].key == key and start + size <= block.size:
            if memcmp(bytes_of(block) + start, value, size) == 0:  # no encoding starts another
                return 0
        at = (at + 1) & block.mask
    buckets[at] = Bucket(key, block.size + 1)
    block.count += 1
    cdef uint8_t* out = lengthen(arena, accumulator, size + 1)
    memcpy(out, value, size)
    out[size] = V_NONE
    return 0
