# From a block's columns to the table, with no record in between.
#
# Rows in buffers are staged a column at a time, without the GIL. At the first that needs Python,
# the GIL is taken and kept for the rest: asking for it can cost 5 ms each time.

cdef enum:
    ROWS = 256  # staged at once
    BRIEF = 4 * ROWS  # so few are not worth giving up the GIL for


@cython.final
cdef class ColumnFeed(ColumnReader):
    """Its columns are the key's, one for each accumulator, and the ranks of correlations."""

    cdef Table table
    cdef Intake intake
    cdef int keys
    cdef size_t at, stop
    cdef bint needs_python, is_bare

    def __init__(self, Table table, keys, values, size_t start, size_t stop, bint in_tuple):
        self.table, self.intake, self.codec = table, table.intake, table.codec
        cdef int ranks = sum([it.native == "corr" for it in self.intake.accumulators])
        if len(values) != self.intake.width + ranks or table.collects or table.sort_key is not None:
            raise ValueError("these columns are not for this table")
        self.keys, self.at, self.stop = len(keys), start, stop
        self.is_bare = self.keys == 1 and not in_tuple
        self.needs_python = self.lay_out((*keys, *values), start, stop)

    cdef Py_ssize_t run(self) except -1:
        cdef Table table = self.table
        table.probe_batch()
        if table.room < ROWS:
            table.make_room(ROWS)
        while self.at < self.stop and self.is_plain():
            self.take_plain(min(self.at + BRIEF, self.stop))
            if self.at < self.stop and self.is_plain():
                with nogil:
                    self.take_plain(self.stop)
            if table.is_full():
                table.drain()
        while self.at < self.stop:
            try:
                self.stage_objects()
            except Exception:
                break
            self.at += 1
            table.pairs += 1
            table.settle()
        return self.at

    cdef inline bint is_plain(self) noexcept nogil:
        return not self.needs_python and not self.intake.charged

    cdef int take_plain(self, size_t stop) except -1 nogil:
        cdef int wanted, count
        while self.at < stop and self.is_plain():
            wanted = min(stop - self.at, <size_t>ROWS)
            count = self.stage_rows(wanted)
            self.table.probe_batch()
            self.table.pairs += count
            self.at += count
            self.needs_python = count < wanted
            if self.table.is_full():
                break
        return 0

    # Each of these stages all or part of `count` rows, or gives the first that needs Python.

    cdef int stage_rows(self, int count) except -1 nogil:
        cdef const Column* values = self.columns + self.keys
        cdef const Column* rank = values + self.intake.width
        cdef int i
        for i in range(self.intake.width):
            if self.intake.specs[i].fold == CORR:
                count = self.stage_pairs(i, rank, values + i, count)
                rank += 1
            else:
                count = self.stage_addends(i, values + i, count)
        return self.stage_key(count) if self.is_bare else self.stage_tuple(count)

    cdef int stage_pairs(self, int i, const Column* x, const Column* y, int count) except -1 nogil:
        """For a correlation: both columns, as tuples of floats."""
        cdef Addend[ROWS] ranks
        cdef Addend* out
        cdef size_t start
        cdef int row
        count = self.stage_addends(i, x, count)
        for row in range(count):
            ranks[row] = self.table.addends[row * self.intake.width + i]
        count = self.stage_addends(i, y, count)
        for row in range(count):
            out, start = self.table.addends + row * self.intake.width + i, self.intake.data.size
            if ranks[row].kind == NOTHING:
                out.kind = NOTHING
            elif out.kind != NOTHING:
                put_head(&self.intake.data, V_TUPLE, 2)
                put_float(&self.intake.data, real_of(ranks + row))
                put_float(&self.intake.data, real_of(out))
                self.intake.end_encoded(out, start)
        return count

    cdef int stage_addends(self, int i, const Column* given, int count) except -1 nogil:
        cdef Column column = given[0]
        cdef Spec spec = self.intake.specs[i]
        cdef int row, width = self.intake.width
        cdef size_t at = self.at
        cdef Addend* out = self.table.addends + i
        if column.kind == TEXTS and spec.parses and column.valid == NULL and column.codes == NULL:
            return self.stage_spelt_numbers(i, given, count)
        for row in range(count):
            if not spec.has_field and not spec.has_rank:  # a count of rows
                out.kind = WHOLE
            elif is_none(&column, at + row):
                out.kind = NOTHING
            elif column.kind == ENCODINGS:
                if not self.intake.read_encoded(out, &spec, encoding_at(&column, at + row)):
                    return row
            elif column.kind != TEXTS:
                self.intake.read_number(
                    out, &spec, kind_at(&column, at + row), number_at(&column, at + row)
                )
            elif not self.stage_text(out, i, given, at + row):
                return row
            out += width
        return count

    cdef int stage_spelt_numbers(self, int i, const Column* column, int count) except -1 nogil:
        """The commonest column of all has a loop of its own, with little to decide for a row."""
        cdef const int32_t* starts = column.starts + self.at
        cdef const int32_t* ends = column.ends + self.at
        cdef const uint8_t* data = column.data
        cdef size_t start, size = column.size, width = self.intake.width
        cdef uint8_t point = self.intake.specs[i].point
        cdef Addend* out = self.table.addends + i
        cdef int row
        if self.intake.specs[i].reuses:
            for row in range(count):
                if is_reusable(out - 1):
                    out[0] = (out - 1)[0]
                elif not self.stage_text(out, i, column, self.at + row):
                    return row
                out += width
            return count
        for row in range(count):
            start = <uint32_t>starts[row]
            if start + 8 > size or not parse_short_number(
                load(data + start), <uint32_t>ends[row] - start, point, out
            ):
                if not self.stage_text(out, i, column, self.at + row):
                    return row
            out += width
        return count

    cdef int stage_text(self, Addend* out, int i, const Column* column, size_t row) except -1 nogil:
        cdef Span text
        if not find_text(column, row, LONG_TEXT, &text):
            return 0
        return self.intake.read_text(out, self.intake.specs + i, text.at, text.end - text.at)

    cdef int stage_key(self, int count) except -1 nogil:
        cdef Column column = self.columns[0]
        cdef Buffer* staged = &self.table.staged_keys
        cdef Staged* pair = self.table.batch
        cdef size_t row, at = self.at
        cdef Span text
        for row in range(at, at + count):
            pair.key, pair.suffix, pair.lossy = 0, 0, False
            if column.kind == TEXTS and not is_none(&column, row):
                if find_text(&column, row, LONG_TEXT, &text):
                    pair.key = short_text_key(&column, text, pair.words)
            if not pair.key:
                pair.offset = staged.size
                if not put_key_part(staged, self.columns, row):
                    return row - at
                pair.key = staged.size - pair.offset
                pair.lossy = IN_COLUMNS * is_lossy(&column, row)
                self.table.summarise(pair)
            self.table.commit(pair)
            pair += 1
        return count

    cdef int stage_tuple(self, int count) except -1 nogil:
        cdef Buffer* staged = &self.table.staged_keys
        cdef Staged* pairs = self.table.batch
        cdef int i, row
        cdef bint leads = self.keys and self.columns.kind == WHOLES and self.columns.valid == NULL
        cdef int64_t leader = 0
        cdef uint64_t[2] start = [0, 0]  # of a key with that first part, as panes repeat
        cdef size_t size = 0
        for row in range(count):
            pairs[row].offset, pairs[row].suffix, pairs[row].lossy = staged.size, 0, False
            if size and number_at(self.columns, self.at + row).whole == leader:
                memcpy(reserve(staged, 16), start, 16)
                staged.size += size
            else:
                put_byte(staged, K_TUPLE)
                if leads:
                    leader = number_at(self.columns, self.at + row).whole
                    put_whole_key(staged, leader)
                    size = staged.size - pairs[row].offset
                    memcpy(start, staged.data + pairs[row].offset, size)
            for i in range(leads, self.keys):
                if not put_key_part(staged, self.columns + i, self.at + row):
                    count = min(count, row)
                if is_lossy(self.columns + i, self.at + row):
                    pairs[row].lossy = IN_COLUMNS
            put_byte(staged, K_END)
            pairs[row].key = staged.size - pairs[row].offset
        for row in range(count):  # apart, as bytes that were just stored are slow to load as words
            self.table.summarise(pairs + row)
            self.table.commit(pairs + row)
        return count

    cdef int put_original(self, Buffer* out, int index) except -1 nogil:
        """The key of a row that has just been staged, as a value."""
        cdef int i
        if not self.is_bare:
            put_head(out, V_TUPLE, self.keys)
        for i in range(self.keys):
            put_value_at(out, self.columns + i, self.at + index)
        return 0

    cdef int stage_objects(self) except -1:
        cdef Addend* addends = self.table.addends + self.table.staged * self.intake.width
        cdef int i
        if self.is_bare:
            key = self.object_at(0, self.at)
        else:
            key = PyTuple_New(self.keys)
            for i in range(self.keys):
                part = self.object_at(i, self.at)
                Py_INCREF(part)
                PyTuple_SET_ITEM(key, i, part)
        cdef Staged* pair = self.table.stage(key)
        cdef int rank = self.keys + self.intake.width
        for i in range(self.intake.width):
            if self.intake.specs[i].fold == CORR:
                corr = self.intake.accumulators[i]
                own, ranked = self.object_at(self.keys + i, self.at), self.object_at(rank, self.at)
                self.intake.hold(addends + i, corr.read({corr.field: own, corr.rank: ranked}))
                rank += 1
            elif self.intake.specs[i].has_rank:  # which is given its contenders as records
                addends[i].kind = NOTHING
            else:
                self.intake.read_item(addends + i, i, self.object_at(self.keys + i, self.at))
        self.table.commit(pair)
        return 0
