"""Async functions in `derive` and `where`: what is paid for, and what comes out."""

import asyncio
import json
import threading

import pytest

import amr


class Bill:
    """A queue, which a checkpoint does not take for a setting."""

    def __init__(self):
        self._calls = asyncio.Queue()
        self.add = self._calls.put_nowait

    def take(self):
        return [self._calls.get_nowait() for _ in range(self._calls.qsize())]


@pytest.fixture
def bill():
    return Bill()


def numbers(values):
    return amr.items([{"n": n} for n in values])


def itself(row):
    yield 0, row


async def rows(source, **options):
    result = await amr.run(source, itself, amr.Collect(), **options)
    return result.get(0, []), result.stats


async def test_async_and_plain_steps_mix_and_keep_the_order(executor, bill):
    lock, loop_thread = threading.Lock(), threading.get_ident()  # a lock cannot go to a worker

    async def square(n):
        with lock:
            bill.add(n)
        await asyncio.sleep(n % 3 / 1000)
        return n * n

    async def is_large(square):
        return [it > 50 for it in square]

    source = (
        numbers([None, *(n % 40 for n in range(3000))])
        .where(lambda n=0: n != 20 and threading.get_ident() != loop_thread)
        .derive(square=square, next=lambda square: square + 1)
        .where(amr.Batch(is_large, limit=7))
        .derive(last=lambda next: next % 10)
    )
    found, stats = await rows(source, executor=executor, memory="100KB")
    kept = [n % 40 for n in range(3000) if n % 40 > 7 and n % 40 != 20]
    assert found == [
        {"n": n, "square": n * n, "next": n * n + 1, "last": (n * n + 1) % 10} for n in kept
    ]
    assert sorted(bill.take()) == [n for n in range(40) if n != 20]
    assert stats.records == 3001


async def test_equal_arguments_far_apart_are_paid_for_once_and_share_no_object(bill):
    async def wrap(n):
        bill.add(n)
        return [n, "x" * 100]

    source = numbers([*range(1500), *range(1500), 1.0, True]).derive(list=wrap)
    found, _ = await rows(source.derive(n=lambda list: list.pop(0)), memory="100KB")
    assert repr([row["n"] for row in found]) == repr([*range(1500), *range(1500), 1.0, True])
    assert len(bill.take()) == 1502


async def test_a_checkpoint_knows_a_call_by_its_arguments_alone(bill, file, tmp_path):
    async def length(text):
        bill.add(text)
        amr.increment("tokens", len(text))
        return len(text)

    saved = amr.Checkpoint(tmp_path / "saved", prune=True)
    source = amr.csv(file("text,other\na,1\nbb,2\na,3\n")).derive(size=length)
    assert (await rows(source, checkpoint=saved))[1].spent == {"tokens": 3}
    assert bill.take() == ["a", "bb"]
    source = amr.csv(file("text,other\nccc,4\nbb,5\na,6\n")).derive(x=lambda other: 1, n=length)
    found, stats = await rows(source, checkpoint=saved)
    assert ([row["n"] for row in found], bill.take()) == ([3, 2, 1], ["ccc"])
    assert (stats.spent, stats.counters, stats.reused) == ({"tokens": 3}, {"tokens": 6}, 2)


async def test_a_failure_names_its_file_line_and_field(file):
    async def parse(text):
        await asyncio.sleep(5 if text == "slow" else 0)
        return int(text)

    path = file("text\n1\ntwo\nslow\ntwo\n5\n")
    job = amr.Job(amr.csv(path).derive(n=parse), amr.by("n"), amr.Count(), timeout=0.2, retries=1)
    with pytest.raises(amr.TaskError, match=r"line 3: .*derive\(n=parse\), given text='two'"):
        await amr.run(job)
    result = await amr.run(job, max_errors=3)
    assert result == {1: 1, 5: 1}
    assert [(e.path, e.line, e.record, type(e.cause)) for e in result.stats.errors] == [
        (str(path), 3, {"text": "two"}, ValueError),
        (str(path), 4, {"text": "slow"}, TimeoutError),
        (str(path), 5, {"text": "two"}, ValueError),
    ]
    with pytest.raises(amr.TaskError):
        await amr.run(job, max_errors=2)


async def test_batches_are_full_though_misses_are_rare(bill, tmp_path):
    async def double(n):
        bill.add(n)
        return [2 * it for it in n]

    values = [n + 100 if n % 1000 == 0 else n % 50 for n in range(20_000)]
    options = {"checkpoint": amr.Checkpoint(tmp_path), "memory": "1MB", "concurrency": 2}
    await rows(numbers(range(50)).derive(twice=amr.Batch(double, limit=20)), **options)
    assert list(map(len, bill.take())) == [20, 20, 10]
    found, _ = await rows(numbers(values).derive(twice=amr.Batch(double, limit=10)), **options)
    assert found == [{"n": n, "twice": 2 * n} for n in values]
    assert list(map(len, bill.take())) == [10, 10]


async def test_sizes_add_up_to_the_limit(bill):
    async def same(n):
        bill.add(n)
        return n

    source = numbers([4, 5, 2, 11, 8, 1]).derive(m=amr.Batch(same, limit=10, size=lambda n: n))
    found, stats = await rows(source, max_errors=1)
    assert (len(found), bill.take()) == (5, [[4, 5], [2, 8], [1]])
    assert "item 4" in str(stats.errors[0]) and "limit=10" in str(stats.errors[0])


@pytest.mark.parametrize(
    ("error", "lost", "calls"), [(ValueError, [5], 7), (TimeoutError, range(8), 1)]
)
async def test_a_batch_is_halved_unless_its_failure_is_transient(bill, error, lost, calls):
    async def same(n):
        bill.add(n)
        if 5 in n:
            raise error
        return n

    found, stats = await rows(numbers(range(16)).derive(m=amr.Batch(same, limit=8)), max_errors=8)
    assert [row["m"] for row in found] == [n for n in range(16) if n not in lost]
    assert [error.record["n"] for error in stats.errors] == list(lost)
    assert len(bill.take()) == calls + 1


@pytest.mark.parametrize("result", [[1], None, "ab"])
async def test_a_wrong_number_of_results(result):
    async def short(n):
        return result

    with pytest.raises(amr.TaskError, match="for a batch of 2; return a list with one result"):
        await rows(numbers([1, 2]).derive(m=amr.Batch(short, limit=2)))


async def test_a_part_filled_batch_does_not_wait_for_an_input_that_waits_for_it():
    answered = asyncio.Event()

    async def questions():
        for n in range(2):
            yield {"n": n}
            await answered.wait()

    async def same(n):
        return n

    source = amr.items(questions()).derive(m=amr.Batch(same, limit=64))
    async with asyncio.timeout(20):
        assert [(row["m"], answered.set()) async for _, row in amr.stream(source, itself)] == [
            (0, None),
            (1, None),
        ]


@pytest.mark.parametrize("where", ["before", "between", "after", "after a filter"])
async def test_head_pays_only_for_its_records(bill, file, where):
    async def first(n):
        bill.add(n)
        return n

    async def second(a):
        bill.add(a)
        return a

    source = amr.jsonl(file("".join(f'{{"n": {n}}}\n' for n in range(5000))))
    a, b = {"a": first}, {"b": amr.Batch(second, limit=8)}
    source = {
        "before": source.head(20).derive(**a, **b),
        "between": source.derive(**a).head(20).derive(**b),
        "after": source.derive(**a, **b).head(20),
        "after a filter": source.derive(**a).where(lambda a: a % 2).derive(**b).head(20),
    }[where]
    wanted = range(1, 40, 2) if "filter" in where else range(20)
    assert [row["b"] for row in (await rows(source))[0]] == list(wanted)
    calls = bill.take()
    assert sorted(it for it in calls if type(it) is int) == list(range(wanted[-1] + 1))
    assert sorted(n for it in calls if type(it) is list for n in it) == list(wanted)


async def test_a_stalled_reader_holds_back_the_calls(bill):
    async def same(n):
        bill.add(n)
        return n

    source = amr.items({"n": n} for n in range(10**9)).derive(m=same)
    async with amr.stream(source, itself, concurrency=2, workers=1) as results:
        await anext(results)
        await asyncio.sleep(0.5)
        assert len(bill.take()) < 500


async def test_a_function_that_is_a_context_manager_is_entered():
    class Client:
        async def __aenter__(self):
            self.offset = 10

        async def __aexit__(self, *error):
            del self.offset

        async def __call__(self, n):
            return n + self.offset

    assert (await rows(numbers([1]).derive(n=Client())))[0] == [{"n": 11}]


async def test_a_followed_log_goes_on_from_its_checkpoint(bill, tmp_path):
    async def parity(n):
        bill.add(n)
        return [it % 2 for it in n]

    source = amr.jsonl(tmp_path / "log", follow=True).derive(odd=amr.Batch(parity, limit=8))
    job = amr.Job(source, amr.by("odd"), amr.Count(), checkpoint=amr.Checkpoint(tmp_path / "saved"))
    for end in 10, 20:
        lines = "".join(json.dumps({"n": n}) + "\n" for n in range(end - 10, end))
        with await asyncio.to_thread(open, tmp_path / "log", "a") as log:
            await asyncio.to_thread(print, lines, end="", file=log, flush=True)
        async with asyncio.timeout(20), amr.live(job) as view:
            while await view.snapshot() != {0: end // 2, 1: end // 2}:
                await asyncio.sleep(0.02)
        assert [n for batch in bill.take() for n in batch] == list(range(end - 10, end))


def test_what_a_step_cannot_be():
    async def many(n):
        yield n

    async def nothing():
        return []

    with pytest.raises(TypeError, match="must return one value, not yield"):
        numbers([]).derive(m=many)
    with pytest.raises(TypeError, match="to_thread"):
        amr.Batch(len, limit=2)
    with pytest.raises(TypeError, match="needs a parameter"):
        numbers([]).derive(m=amr.Batch(nothing, limit=2))
