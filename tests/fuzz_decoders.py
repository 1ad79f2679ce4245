"""Damaged input for the decoders: `python -m tests.fuzz_decoders SECONDS`, best under `make asan`.

A case is its seed: pages of values, pages of a fold's states, or columns. It passes if each kernel
reads them or raises an ordinary exception, and if the two agree wherever both read one sound input.
"""

import random
import sys
import time
from array import array
from collections import Counter
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from functools import cache, reduce
from itertools import accumulate, count, takewhile

import amr
from amr._base.errors import Halt
from amr._base.gauge import new_gauge
from amr._fields.columns import Numbers, Text
from amr._kernel.accumulators import accumulators_of
from amr._kernel.codec import Codec
from amr._kernel.pure import kernel as twin
from amr._kernel.pure.table import Combiner
from amr._kernel.values import varint

EDGES = [*range(20), 31, 32, 64, 65, 127, 128, 129, 254, 255]
TYPED = [Decimal("-1.50"), Decimal("9" * 30), Decimal("1E+9"), date.max, timedelta(-1, 5)]
TYPED += [datetime.min, datetime(2024, 1, 1, tzinfo=UTC)]


class NoPickles:
    """Unpickling damaged bytes could run anything; checksums keep those from a real codec."""

    def dumps(self, value):
        return repr(value).encode()

    def loads(self, data):
        return data


class Pages(list):
    def write(self, page, first_key):
        self.append(page)

    def end_run(self, partition):
        pass


def entry(key, values):
    return varint(len(key)) + b"\0\0" + varint(len(values)) + key + values


def some_key(rng, depth=0):
    if depth < 3 and rng.random() < 0.25:
        return tuple(some_key(rng, depth + 1) for _ in range(rng.randrange(4)))
    whole = rng.getrandbits(rng.randrange(1, 70)) * rng.choice([1, -1])
    text = "".join(rng.choices("ab\0\1é😀", k=rng.choice([0, 2, 14, 40])))
    return rng.choice([None, whole, whole, text, text.encode(), "word", whole / 3, True])


def some_value(rng, depth=0):
    if depth == 4 or rng.random() < 0.6:
        return some_key(rng) if rng.random() < 0.7 else rng.choice(TYPED)
    items = [some_value(rng, depth + 1) for _ in range(rng.randrange(4))]
    return rng.choice([items, tuple(items), dict(enumerate(items)), set(range(len(items))), 1j])


@cache
def sound_run(seed):
    rng, pages = random.Random(seed), Pages()
    table = twin.Table(pages, NoPickles(), 10**9, 1, None, None, repr if seed % 4 == 0 else None)
    keys = [some_key(rng) for _ in range(rng.randint(1, 5))]
    table.feed(lambda _: [(rng.choice(keys), some_value(rng))], [None] * 6, new_gauge())
    table.drain()
    return pages


def damage(rng, page):
    page = bytearray(page)
    for _ in range(rng.choice([0, 1, 1, 1, 2, 5])):
        at, size = rng.randrange(len(page) + 1), rng.choice([1, 1, 2, 9, 64])
        match rng.randrange(7):
            case 0 | 1:
                page[at : at + 1] = [rng.choice(EDGES)]
            case 2:
                page[at : at + size] = rng.randbytes(size)
            case 3:
                page[at : at + size] = bytes([rng.choice(EDGES)]) * size
            case 4:
                del page[at : rng.choice([at + size, len(page)])]
            case 5:
                page[at:at] = varint(2 ** rng.randrange(66) - rng.randrange(2))
            case 6:  # sound lengths, so that the noise reaches the decoders of keys and values
                noise = bytes(rng.choices(EDGES, k=rng.randint(1, 4))) * rng.choice([1, 3, 200])
                page = bytearray(rng.choice([entry(noise, b"\0"), entry(b"\1", noise)]))
    return bytes(page)


def grouped(merge):
    return [(key, list(values)) for key, values in merge]


def taken(merge):
    return list(iter(lambda: merge.take(100), ([], [], [])))


def copied(kernel, merge):
    writer = kernel.Writer(pages := Pages(), NoPickles())
    for _ in merge:
        writer.copy(merge)
    writer.end_run(0)
    return pages


def stubborn(merge):
    """A reducer that swallows errors and reads on."""
    values = iter(())
    for step in range(40):
        try:
            values = next(merge)[1] if step % 4 == 0 else (next(values), values)[1]
        except Exception:
            continue


def outcome(kernel, runs, use, bounds):
    try:
        merge = kernel.Merge(runs, NoPickles(), *bounds)
        return repr(copied(kernel, merge) if use is copied else use(merge))
    except (ValueError, TypeError, AttributeError, Halt):  # a list as a dict's key, say
        return None


def fuzz_values(compiled, rng, seed):
    sound = [sound_run(rng.randrange(seed // 50 % 2000 + 20)) for _ in range(rng.randint(1, 3))]
    runs = [[damage(rng, page) for page in pages * rng.randint(1, 2)] for pages in sound]
    use = rng.choice([grouped, grouped, taken, copied, stubborn])
    bounds = rng.choice([(), (), (b"\5", b"\x0e")])
    ours = outcome(compiled, runs, use, bounds)
    if rng.random() < 0.25:
        theirs = outcome(twin, runs, use, bounds)
        if use is grouped and len(runs) == 1 and not bounds and None not in (ours, theirs):
            assert ours == theirs, seed
    return ours is not None


@cache
def some_fold(number):
    rng = random.Random(number)
    kinds = amr.Count, amr.Sum, amr.Mean, amr.Min, amr.Max, amr.Stdev, amr.First, amr.Last
    folds = [kind("x") for kind in (*kinds, amr.Collect, amr.Distinct)]
    folds += [amr.CountDistinct("x", exact=False), amr.Quantile(0.5, "x", exact=False)]
    folds += [amr.Quantile(0.5, "x"), amr.TopK(3)]
    if number < len(folds):
        return folds[number]
    return amr.Agg(**{f"f{n}": rng.choice(folds[:-1]) for n in range(rng.randint(1, 4))})


@cache
def sound_state(number, variant):
    """Some are past the size at which they become sketches, and some are of another fold."""
    rng = random.Random(f"{number} {variant}")
    fold = some_fold(rng.randrange(40) if variant == 0 else number)
    is_top = isinstance(fold, amr.TopK)
    size = 1100 if variant == 1 else rng.randrange(6)
    values = [rng.choice([rng.random(), rng.getrandbits(rng.randint(1, 63))]) for _ in range(size)]
    values = list(map({3: Decimal, 4: str}.get(variant, lambda x: x), values))
    state = reduce(fold.add, values if is_top else [{"x": x} for x in values], fold.start())
    return twin.encode_value(state, Codec())


def fuzz_states(compiled, rng, seed):
    number, runs = rng.randrange(40), []
    for _ in range(rng.randint(2, 4)):
        state = sound_state(number, rng.randrange(12))
        if rng.random() < 0.5:
            state = damage(rng, state[:99]) + state[99:]
        runs.append([entry(b"\1", state) + entry(b"\4", sound_state(number, 2))])
    try:
        states = compiled.StateMerge(compiled.Merge(runs, NoPickles()), some_fold(number).add)
        if rng.random() < 0.5:
            states.copy(compiled.Writer(Pages(), NoPickles()), rng.random() < 0.5)
        list(states)
    except (ValueError, TypeError, Halt):
        return False
    return True


def some_column(rng, rows, sound):
    """Each buffer ends where its memory does, so that the sanitizer sees any read past it."""

    def view(code, items):
        return memoryview(array(code, list(items)))

    def edges(items):
        return view("i", (n if sound or rng.random() < 0.9 else rng.randint(-9, 99) for n in items))

    valid = rng.choice([None, view("B", rng.choices([0, 1, 1], k=rows))])
    numbers = rng.choices([0, -1, 7, 2**63 - 1, -(2**63), 2**53 + 1], k=rows)
    parts = rng.choice(["0123456789", "0123456789.-", "0019.,-+e /:", "ab\0\1é😀"])
    sizes = rng.choices([0, 1, 2, 3, 7, 8, 9, 14, 15, 21], k=rows)
    texts = ["".join(rng.choices(parts, k=size)).encode() for size in sizes]
    ends = list(accumulate(map(len, texts)))
    codes = rng.choice([None, edges(rng.choices(range(rows), k=rows))])
    text = Text(view("B", b"".join(texts)), edges([0, *ends[:-1]]), edges(ends), valid, codes)
    mixed = [rng.choice([None, n, n / 4]) for n in numbers]
    others = Numbers(view("q", numbers), valid), Numbers(view("d", numbers), valid), mixed, None
    return rng.choice([text, rng.choice(others)])


def value_at(column, row):
    if isinstance(column, list):
        return column[row]
    if column is None or (column.valid is not None and not column.valid[row]):
        return None
    if isinstance(column, Numbers):
        return column.values[row]
    at = row if column.codes is None else column.codes[row]
    return str(column.data[column.starts[at] : column.ends[at]], "utf-8")


def fuzz_columns(compiled, rng, seed):
    fold, sound = some_fold(rng.choice([*range(13), *range(14, 40)])), rng.random() < 0.5
    rows = rng.choices([1, 4, 12, 300], [30, 30, 30, 1])[0]
    keys = [some_column(rng, rows, sound) for _ in range(rng.choice([0, 1, 1, 2]))]
    values = [some_column(rng, rows, sound)] * len(accumulators_of(fold.add))

    def pairs(row):
        key = tuple(value_at(column, row) for column in keys)
        record = {it.field: value_at(values[0], row) for it in accumulators_of(fold.add)}
        return [(key[0] if len(key) == 1 else key, record)]

    def by_columns(table, start):
        return table.feed_columns(keys, values, start, rows)

    def by_records(table, start):
        try:
            table.feed(pairs, list(range(start, rows)), new_gauge())
        except Exception:
            return start + table.position
        return rows

    def fed(kernel, feed):
        combiner = Combiner(fold.add, lambda key, error: "failed")
        table = kernel.Table(pages := Pages(), Codec(), 10**8, 1, None, combiner, None)
        stops = [-1]
        while stops[-1] + 1 < rows:
            stops.append(feed(table, stops[-1] + 1))
        table.drain()
        states = [(key, next(some)) for key, some in kernel.Merge([pages], Codec())]
        return stops, repr([(k, s if s == "failed" else fold.finish(s)) for k, s in states])

    try:
        ours = fed(compiled, by_columns)
    except (ValueError, OverflowError, Halt):  # an edge within a character, or far too late
        assert not sound, seed
        return False
    assert not sound or ours == fed(twin, by_records), seed
    return True


def fuzz(seeds):
    from amr._kernel.table import compiled

    tally = Counter()
    for seed in seeds:
        case = [fuzz_values, fuzz_values, fuzz_states, fuzz_columns][seed % 4]
        tally["read" if case(compiled, random.Random(seed), seed) else "refused"] += 1
    return tally


if __name__ == "__main__":
    deadline = time.monotonic() + float(sys.argv[1])
    tally = fuzz(takewhile(lambda _: time.monotonic() < deadline, count()))
    print(f"{tally.total():,} cases: {tally['read']:,} read, {tally['refused']:,} refused")
