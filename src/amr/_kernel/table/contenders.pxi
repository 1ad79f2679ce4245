# The rows of a block that a fold with `key=` might keep. See _operators/contenders.py.
#
# A table of its own numbers the block's keys, and each has its best `k` rows so far, best first.

ctypedef struct Contender:
    Addend rank
    size_t row  # counted from 1, and 0 marks an empty one


def contenders(accumulators, codec, keys, values, size_t count, unusual, size_t k, bint least):
    """Rows that include each key's best `k`, in order; or None, to decline.

    The first of two accumulators reads a row's rank. One that is `unusual`, or that either
    accumulator passes over, has none.
    """
    cdef Table table = Table(None, codec, MAX_BUDGET, 1, None, (Row(accumulators), None), None)
    cdef ColumnFeed feed = ColumnFeed(table, keys, values, 0, count, False)
    cdef Buffer tops = Buffer(NULL, 0, 0)
    cdef bytearray marks = bytearray(count + 1)
    cdef uint8_t* chosen = marks  # by row, counted from 1
    cdef size_t at
    if feed.needs_python or k > MAX_TOP:
        return None
    for at in unusual:
        chosen[at + 1] = True
    table.make_room(ROWS)
    table.columns = feed
    try:
        with nogil:
            while feed.at < count:
                if tops.size > (count + BATCH) * sizeof(Contender):  # too many would be chosen
                    with gil:
                        return None
                sift_rows(feed, &tops, chosen, k, -1 if least else 1)
            for at in range(tops.size // sizeof(Contender)):
                chosen[(<Contender*>tops.data)[at].row] = True
    finally:
        table.columns = None
        release(&tops)
    return list(compress(range(count), marks[1:]))


cdef int sift_rows(
    ColumnFeed feed, Buffer* tops, uint8_t* chosen, size_t k, int better
) except -1 nogil:
    """Take the feed's next few rows. One that only Python can read or compare is chosen at once."""
    cdef int i, wanted = min(feed.stop - feed.at, <size_t>BATCH)
    cdef int count = feed.stage_rows(wanted)
    cdef size_t entry, size = k * sizeof(Contender)
    cdef Addend* rank
    feed.table.make_slots(count)
    for i in range(count):
        rank = feed.table.addends + 2 * i
        if chosen[feed.at + i + 1] or rank[0].kind == NOTHING or rank[1].kind == NOTHING:
            continue
        entry = feed.table.find(feed.table.batch + i, i).accumulator.entry
        if tops.size < entry * size:
            memset(reserve(tops, size), 0, size)
            tops.size += size
        chosen[feed.at + i + 1] = not contend(
            <Contender*>tops.data + (entry - 1) * k, k, Contender(rank[0], feed.at + i + 1),
            better, feed.intake.data.data,
        )
    feed.table.staged = feed.table.staged_keys.size = 0
    feed.at += count
    if count < wanted:
        feed.at += 1
        chosen[feed.at] = True
    return 0


cdef inline bint contend(
    Contender* top, size_t k, Contender new, int better, const uint8_t* data
) noexcept nogil:
    """Put it in its place, if it has one. False if it cannot be compared."""
    cdef size_t at = k
    cdef int order
    if new.rank.kind == WRITTEN or new.rank.kind == DECIMAL:
        if new.rank.kind == DECIMAL and <uint64_t>new.rank.value.whole >= 1000000000000000ULL:
            return False  # as a float, it could equal another
        round_to_real(&new.rank)
    if order_of_ranks(&new.rank, &new.rank, data) == UNORDERED:
        return False
    while at:
        if top[at - 1].row:
            order = order_of_ranks(&new.rank, &top[at - 1].rank, data)
            if order == UNORDERED:
                return False
            if order != better:
                break
        at -= 1
    if at < k:
        memmove(top + at + 1, top + at, (k - at - 1) * sizeof(Contender))
        top[at] = new
    return True


cdef inline int order_of_ranks(Addend* a, Addend* b, const uint8_t* data) noexcept nogil:
    if a.kind <= REAL and b.kind <= REAL:
        if a.kind == REAL and isnan(a.value.real):
            return UNORDERED
        return order_of(a.kind, a.value, b.kind, b.value)
    if a.kind != ENCODED or b.kind != ENCODED:
        return UNORDERED
    if data[a.value.whole] == V_BYTES:  # a marker, whose order depends on the other rows
        return UNORDERED
    return order_of_encodings(data + a.value.whole, a.size, data + b.value.whole, b.size, True)
