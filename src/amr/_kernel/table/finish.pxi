# From merged states to results, for the folds whose `finish` is marked with `ends_as` in _folds/.
# It has no twin in Python: a key that it declines goes to that function, which is its reference.

cdef enum:
    END_WHOLE, END_BARE, END_KEPT, END_TOTAL, END_MEAN
    FEW_KEYS = 256  # are not worth giving up the GIL for

cdef dict ENDINGS = {
    "whole": END_WHOLE, "bare": END_BARE, "kept": END_KEPT, "total": END_TOTAL, "mean": END_MEAN,
}


@cython.final
cdef class Finisher:
    """Writes the results that it can, and iterates over the other keys and their states."""

    cdef StateMerge states
    cdef Writer writer
    cdef Buffer endings, names, result
    cdef int64_t[::1] gauge

    def __init__(self, StateMerge states not None, Writer writer not None, endings, names, gauge):
        """`endings` and, under `Agg`, `names` have an item for each accumulator."""
        if len(endings) != states.width or len(names) != states.width * states.is_row:
            raise ValueError("these endings are not for these states")
        self.states, self.writer, self.gauge = states, writer, gauge
        for ending in endings:
            put_byte(&self.endings, ENDINGS[ending])
        for name in names:
            put_value(&self.names, name, writer.codec)

    def __dealloc__(self):
        release(&self.endings)
        release(&self.names)
        release(&self.result)

    def __iter__(self):
        return self

    def __next__(self):
        cdef int stopped = self.finish_keys(FEW_KEYS)
        if not stopped:
            with nogil:
                stopped = self.finish_keys(-1)
        if stopped == 1:
            raise StopIteration
        return self.states.left()

    cdef int finish_keys(self, size_t most) except -1 nogil:
        """Returns 1 at the end, and 2 at a key that it declines. The gauge counts the others."""
        cdef size_t _
        for _ in range(most):
            if not self.states.gather(-1):
                return 1
            if self.states.count != 1 or not self.finish_row():
                return 2
            self.writer.entry(&self.states.merge.name, self.result.data, self.result.size)
            self.gauge[<int>RECORDS] += 1
        return 0

    cdef inline int finish_row(self) except -1 nogil:
        cdef Span state = span_in(&self.states.states), names = span_in(&self.names)
        cdef const uint8_t* name
        cdef int i
        self.result.size = 0
        if not self.states.is_row:
            return self.finish_one(&state, self.endings.data[0])
        if next_head(&state, V_LIST) != self.states.width:
            return 0
        put_head(&self.result, V_DICT, self.states.width)
        for i in range(self.states.width):
            name = names.at
            skip_value(&names, 0)
            put_bytes(&self.result, name, names.at - name)
            if not self.finish_one(&state, self.endings.data[i]):
                return 0
        return 1

    cdef inline int finish_one(self, Span* state, int ending) except -1 nogil:
        cdef const uint8_t* start = state.at
        cdef Fixed total
        cdef Addend number
        if ending == END_MEAN:
            return next_head(state, V_TUPLE) == 2 and self.finish_mean(state)
        if ending != END_WHOLE:
            skip_value(state, 0)
        elif not next_of_kind(state, &number, WHOLE):
            return 0
        if start[0] == V_WRITTEN:
            if ending != END_TOTAL or not fixed_in(start, &total) or not is_narrow(total.digits):
                return 0
            number = addend_of(total)
            round_to_real(&number)
            put_float(&self.result, number.value.real + 0.0)
        elif not V_BYTES <= start[0] <= V_PICKLE:
            put_bytes(&self.result, start, state.at - start)
        elif ending == END_BARE or not is_no_state(start, state.at - start):
            return 0
        else:
            put_byte(&self.result, V_NONE)
        return 1

    cdef inline int finish_mean(self, Span* state) except -1 nogil:
        """Only where both sides are exact as floats, so that one division rounds as it should."""
        cdef const uint8_t* start = state.at
        cdef Addend number, count
        cdef Fixed total = Fixed(0, 0, REAL)
        if not next_number(state, &number):
            if skip_value(state, 0) or not fixed_in(start, &total):
                total.kind = NOTHING
        elif number.kind == WHOLE:
            total = fixed_of(&number)
        if not next_of_kind(state, &count, WHOLE):
            return 0
        if count.value.whole == 0:
            return put_byte(&self.result, V_NONE) + 1
        if total.kind == NOTHING or total.kind == DECIMAL or total.scale > 15:
            return 0
        cdef double below = <double>count.value.whole * POWERS_OF_TEN[total.scale]
        cdef int64_t limit = <int64_t>1 << 53
        if below >= limit or not -limit < total.digits < limit:
            return 0
        cdef double above = number.value.real if total.kind == REAL else <double>total.digits
        return put_float(&self.result, above / below) + 1
