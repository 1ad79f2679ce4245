"""The compiled kernel against its twin. Each must read what the other wrote."""

import ctypes
import gc
import random
import sys
import tracemalloc
from itertools import islice

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import amr
from amr._base.gauge import CALL, RECORDS, new_gauge
from amr._kernel import KERNEL_NAME
from amr._kernel.codec import Codec
from amr._kernel.pure import kernel as twin
from amr._runs.runs import Spool
from tests import fuzz_decoders, strategies
from tests.support import itself, listed, rank, reference, same

compiled = pytest.importorskip("amr._kernel.table.compiled")
many = settings(max_examples=10 * settings.default.max_examples)


@many
@given(strategies.keys, strategies.keys)
def test_byte_order_is_key_order(a, b):
    x, y = compiled.encode_key(a), compiled.encode_key(b)
    assert (x, y) == (twin.encode_key(a), twin.encode_key(b))
    assert (x == y, x < y) == (rank(a) == rank(b), rank(a) < rank(b))


@many
@given(strategies.values | st.sets(st.integers()))
def test_values_have_one_encoding(value):
    assert compiled.encode_value(value, Codec()) == twin.encode_value(value, Codec())


def runs_of(kernel, pairs, budget, codec):
    spool = Spool("", 2**40)
    table = kernel.Table(spool, codec, budget, 3, None, None, None)
    table.feed(itself, pairs, new_gauge())
    table.drain()
    return spool.runs


def read(kernel, runs, codec):
    return [(key, list(values)) for key, values in kernel.Merge([r.pages for r in runs], codec)]


@given(strategies.pairs(strategies.values), st.sampled_from([1, 10**6]))
def test_each_reads_the_others_runs(pairs, budget):
    codec, homes = Codec(), []
    for writer, reader in (compiled, twin), (twin, compiled):
        runs = runs_of(writer, pairs, budget, codec)
        assert same(read(reader, runs, codec), reference(pairs, itself, listed))
        homes.append(
            {twin.encode_key(k): r.partition for r in runs for k, _ in read(reader, [r], codec)}
        )
    assert homes[0] == homes[1]


def with_prefix(prefix):
    """Enough for several runs, each of which is sorted in many passes of over 24 keys."""
    rng = random.Random(0)
    return [(prefix + "".join(rng.choices("ab\0", k=rng.randrange(20))), n) for n in range(8000)]


@pytest.mark.parametrize(
    "make",
    [
        lambda: with_prefix(""),
        lambda: with_prefix("é" * 7) + [("hot", "x" * 50)] * 5000,  # whose values fill pages
        lambda: with_prefix("https://example.org/" * 9),
        lambda: [("a" * length, 0) for length in range(3000)],
    ],
    ids=["none", "short", "long", "each the start of the next"],
)
def test_many_keys_with_a_common_start(make):
    runs = runs_of(compiled, pairs := make(), 600_000, codec := Codec())
    assert len(runs) > 3  # the partitions of one drain
    assert read(compiled, runs, codec) == reference(pairs, itself, listed)


@pytest.mark.parametrize("kernel", [compiled, twin])
def test_deep_and_circular_values(kernel):
    circle = []
    circle += [circle, circle]
    copy = kernel.copy_value(circle, Codec())
    assert copy[0] is copy[1] is copy is not circle
    deep = ()
    for _ in range(100):
        deep = [deep]
    assert kernel.copy_value(deep, Codec()) == deep
    for _ in range(200_000):
        deep = (deep,)
    with pytest.raises(ValueError, match="nested more than 100 deep"):
        kernel.encode_key(deep)


@pytest.mark.parametrize("kernel", [compiled, twin])
@pytest.mark.parametrize("kind", ["writer", "table", "sorted"])
def test_a_failed_call_leaves_no_trace(kernel, kind):
    codec, gauge, pending, counters = Codec(), new_gauge(), {}, {}

    def mapper(n):
        assert gauge[CALL] == 100 + n
        pending["calls"] = 1
        for at in range(2000 if n in (0, 1, 21) else n % 5):
            yield (at % 7 * 0.5, "long" * 9) if at % 2 else f"{at}", (n, "x" * 30)
        if n % 3 == 0:
            yield "not a pair"

    def pairs_after(feed):
        spool, order = Spool("", 2**40), (lambda value: -value[0]) if kind == "sorted" else None
        if kind == "writer":
            feed(sink := kernel.Writer(spool, codec))
            sink.end_run(0)
            return sink.pairs, b"".join(page for run in spool.runs for page in run.pages)
        feed(sink := kernel.Table(spool, codec, 200_000, 3, None, None, order))
        sink.drain()
        return sink.pairs, read(kernel, spool.runs, codec)

    def guarded(sink):
        start = 0
        while start < 23:
            try:
                sink.feed_guarded(mapper, list(range(23)), start, 23, gauge, 100, pending, counters)
            except TypeError:
                assert (sink.position % 3, gauge[CALL], pending.pop("calls")) == (0, 0, 1)
            start = sink.position + 1
        assert (gauge[RECORDS], counters) == (15, {"calls": 15})

    def plain(sink):
        for n in range(23):
            gauge[CALL] = 100 + n
            sink.feed(mapper, [n] if n % 3 else [], gauge)

    assert pairs_after(guarded) == pairs_after(plain)


def test_damaged_pages_raise_ordinary_errors():
    tally = fuzz_decoders.fuzz(range(1500))
    assert min(tally["read"], tally["refused"]) > 150


@pytest.mark.parametrize("kernel", [compiled, twin])
@pytest.mark.parametrize(
    ("key", "values"),
    [
        (b"\x08abc", b"\0"),  # text with no end
        (b"\x0e" * 5000 + b"\0" * 5000, b"\0"),  # tuples too deep
        (b"\x05\xf0\x00", b"\0"),  # a number too large
        (b"\x01", b"\x09\x01" * 5000 + b"\0"),  # lists too deep
        (b"\x01", b"\x09" + b"\xff" * 8 + b"\x01"),  # a list too long
        (b"\x01", b"\x03" + b"\xff" * 20 + b"\x01"),  # a varint too long
        (b"\x01", b"\x07\x05ab"),  # bytes cut short
        (b"\x01", b"\x04abc"),  # a float cut short
        (b"\x01", b"\x1f\x00"),  # no such tag
    ],
    ids=lambda data: data[:3].hex(),
)
def test_each_bound_is_checked(kernel, key, values):
    with pytest.raises(ValueError, match="damaged"):
        fuzz_decoders.grouped(kernel.Merge([[fuzz_decoders.entry(key, values)]], Codec()))


@pytest.mark.parametrize("kernel", [compiled, twin])
def test_a_damaged_page_cannot_be_passed_over(kernel):
    merge = kernel.Merge([[fuzz_decoders.entry(b"\x01", b"\0"), b"\x7f\0\0\0"]], Codec())
    with pytest.raises(ValueError, match="damaged"):
        list(next(merge)[1])
    with pytest.raises(ValueError, match="damaged"):
        next(merge)


@pytest.mark.parametrize("kernel", [compiled, twin])
def test_restarts_are_counted_for_the_worst_key(kernel):
    runs = runs_of(kernel, [(key, n) for key in "abcd" for n in range(3)], 10**6, Codec())
    merge = kernel.Merge([run.pages for run in runs], Codec())
    for _, values in islice(merge, 3):
        while list(islice(values, 2)):
            pass
    assert merge.restarts == 1
    _, values = next(merge)
    assert [list(values) for _ in range(3)] == [[0, 1, 2], [], []]
    assert merge.restarts == 2


def allocated():
    """The bytes that `malloc` has given out. Resident memory also counts what it keeps in hand."""
    if (mallinfo := getattr(ctypes.CDLL(None), "mallinfo2", None)) is None:
        pytest.skip("this takes glibc")

    class Figures(ctypes.Structure):
        _fields_ = (("all", ctypes.c_size_t * 10),)

    mallinfo.restype = Figures
    figures = mallinfo().all
    return figures[4] + figures[7]  # hblkhd and uordblks


@pytest.mark.skipif(KERNEL_NAME != "compiled", reason="the twin has only Python's memory")
async def test_repeated_jobs_do_not_leak():
    key, value = strategies.Point("a" * 40, 1.5), "v" * 100

    def mapper(n):
        yield key, value
        yield f"{n}é" * 20, (value, [n, 2.5], {"k": None})
        if n < 0:
            yield [], 0

    async def jobs(count):
        for _ in range(count):
            for reducer in listed, amr.Count(), amr.TopK(2, key=repr):
                await amr.run(amr.items(range(1000)), mapper, reducer, memory="1MB")
            with pytest.raises(amr.TaskError):
                await amr.run(amr.items([*range(1000), -1]), mapper, listed)
        gc.collect()
        gc.collect()  # without the GIL, the first only queues what other threads made
        counts = sys.getrefcount(key), sys.getrefcount(value)
        return counts, tracemalloc.get_traced_memory()[0], allocated()

    tracemalloc.start()
    try:
        before, after = await jobs(2), await jobs(5)
    finally:
        tracemalloc.stop()
    assert after[0] == before[0]
    assert after[1] - before[1] < 100_000  # 20 bytes for each record of any one of the jobs
    assert after[2] - before[2] < 1_000_000  # the tables' buffers would come to many times that
