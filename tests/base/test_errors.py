"""An error names its place and its fix."""

import asyncio
import pickle
import sys
import threading
import traceback

import pytest

import amr
from tests.support import itself, listed, run_script, words


class Unpicklable(Exception):
    def __init__(self):
        super().__init__("it holds a lock")
        self.lock = threading.Lock()


class Particular(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} {second}")


RAISED = {
    "ValueError": lambda: ValueError("bad"),
    "StopIteration": StopIteration,
    "SystemExit": SystemExit,
    "KeyboardInterrupt": KeyboardInterrupt,
    "CancelledError": asyncio.CancelledError,
    "Unpicklable": Unpicklable,
    "Particular": lambda: Particular(1, 2),
    "ExceptionGroup": lambda: ExceptionGroup("many", [OSError()]),
    "InputError": lambda: amr.InputError("from a nested job"),
}


@pytest.mark.parametrize("name", RAISED)
async def test_any_exception_in_a_mapper_has_the_true_line(executor, file, name):
    def picky(line):
        if line == "777":
            raise RAISED[name]()

    path = file("".join(f"{n}\r\n" for n in range(1, 1000)))
    with pytest.raises(amr.TaskError, match=f"line 777: the mapper picky failed: {name}") as caught:
        await amr.run(path, picky, listed, executor=executor, split_size=900)
    error = caught.value
    assert (error.path, error.line, error.key) == (path, 777, None)
    assert name in repr(error.__cause__) or type(error.__cause__).__name__ == name
    frames = traceback.extract_tb(error.__cause__.__traceback__)
    assert [(frame.filename, frame.name) for frame in frames] == [(__file__, "picky")]
    assert "raise RAISED[name]()" in error.traceback


async def test_a_failing_reducer_names_its_key(executor):
    with pytest.raises(amr.TaskError, match="key 'b': the reducer <lambda> failed") as caught:
        pairs = amr.items([("a", 1), ("b", 0)])
        await amr.run(pairs, itself, lambda key, values: 1 / next(values), executor=executor)
    assert isinstance(caught.value.__cause__, ZeroDivisionError)
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (copy.key, str(copy)) == ("b", str(caught.value))


@pytest.mark.parametrize("values", [["1"], [1, "1"]])
async def test_text_is_not_summed(executor, values):
    with pytest.raises(amr.TaskError, match="key 'k': the reducer Sum failed: TypeError"):
        await amr.run(
            amr.items([values]), lambda all: [("k", v) for v in all], amr.Sum(), executor=executor
        )


async def fetch(*arguments):
    return []


@pytest.mark.parametrize(
    ("mapper", "fix"),
    [
        (lambda _: ("US", "CA"), r"a single pair; write `yield key, value`"),
        (lambda _: ["US", "CA"], r"'US', which is not a 2-tuple"),
        (lambda _: [(1, 2, 3)], "not a 2-tuple"),
        (lambda _: [[1, 2]], "not a 2-tuple"),
        (lambda _: {(1, 2): 3}, r"mapping\.items\(\)"),
        (lambda _: "", "write `yield key, value`"),
        (lambda _: 7, "it returned 7"),
        (lambda _: [([1], 2)], r"use tuple\(key\)"),
        (lambda _: [((1, {2}), 2)], r"use tuple\(sorted\(key\)\)"),
        (lambda _: [(1j, 2)], "use None, a number"),
        (lambda _: [(1, threading.Lock())], "cannot pickle"),
        (lambda record: fetch(record), "functools.partial"),
    ],
)
async def test_a_wrong_pair_is_shown_the_right_form(executor, mapper, fix):
    with pytest.raises(amr.TaskError, match=f"item 1: .*{fix}"):
        await amr.run(amr.items([0]), mapper, listed, executor=executor)


@pytest.mark.parametrize(
    ("options", "fix"),
    [
        ({"reducer": lambda key, values: values}, r"return list\(values\)"),
        ({"reducer": lambda key, values: fetch()}, "functools.partial"),
        ({"reducer": listed, "partitioner": lambda key, n: n}, "not from 0 to"),
        ({"reducer": listed, "partitioner": lambda key, n: key}, "partitioner <lambda> failed"),
    ],
)
async def test_a_wrong_reducer_or_partitioner(executor, options, fix):
    with pytest.raises(amr.TaskError, match=f"key 'a': .*{fix}"):
        await amr.run(amr.items(["a"]), words, executor=executor, **options)


async def test_a_partitioner_that_splits_a_key_is_caught(file):
    paths = [file("1", "a"), file("1.0", "b")]
    with pytest.raises(amr.Error, match="one key to two partitions"):
        await amr.run(
            paths, lambda line: [(eval(line), 0)], listed, partitioner=lambda key, n: len(str(key))
        )


@pytest.mark.parametrize("place", ["pool", "dask"])
def test_what_cannot_be_sent_to_a_process(request, place):
    executor, lock = request.getfixturevalue(place), threading.Lock()

    def locking(line):
        yield lock.locked(), 1

    with pytest.raises(TypeError, match=r"the mapper locking cannot be sent.*__enter__"):
        asyncio.run(amr.run(amr.items(["a"]), locking, listed, executor=executor))
    with pytest.raises(amr.InputError, match="an item cannot be sent"):
        asyncio.run(amr.run(amr.items([lock]), words, listed, executor=executor))


async def test_a_module_that_a_worker_lacks(pool, monkeypatch):
    monkeypatch.setitem(sys.modules, "only_here", module := type(sys)("only_here"))
    exec("def mapper(line): pass", vars(module))
    with pytest.raises(amr.Error, match=r"only_here.*must be importable"):
        await amr.run(amr.items(["a"]), module.mapper, listed, executor=pool)


@pytest.mark.parametrize(
    ("changes", "kind", "message"),
    [
        ({"source": [1, 2]}, TypeError, r"amr\.items"),
        ({"source": sys.__stdin__}, TypeError, "open as text"),
        ({"mapper": None}, TypeError, "mapper must be a function"),
        ({"mapper": listed}, TypeError, r"function of \(record\)"),
        ({"reducer": None}, TypeError, "needs a reducer"),
        ({"reducer": amr.Sum}, TypeError, r"write amr\.Sum\(\)"),
        ({"reducer": sum}, TypeError, r"lambda key, values: sum\(values\)"),
        ({"worker": 2}, TypeError, "did you mean 'workers'"),
        ({"workers": 0}, ValueError, "at least 1"),
        ({"partitions": 2.0}, TypeError, "an integer"),
        ({"partitions": 10**6}, ValueError, "at most"),
        ({"executor": "process"}, ValueError, '"processes"'),
        ({"memory": "lots"}, ValueError, "512MB"),
        ({"memory": 512}, ValueError, "in bytes"),
        ({"retries": -1}, ValueError, "at least 0"),
        ({"timeout": 1}, ValueError, "cannot stop the mapper words"),
        ({"speculate": True}, ValueError, "needs executor"),
        ({"checkpoint": "folder"}, TypeError, r"amr\.Checkpoint"),
        ({"progress": "yes"}, TypeError, "callback"),
    ],
)
async def test_wrong_arguments_are_refused_before_any_work(changes, kind, message):
    with pytest.raises(kind, match=message):
        await amr.run(**{"source": "missing.txt", "mapper": words, "reducer": listed, **changes})


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: amr.lines("a", encoding="klingon"), "unknown encoding"),
        (lambda: amr.lines("a", encodng="ascii"), "no option"),
        (lambda: amr.csv("a", delimiter="::"), "one character"),
        (lambda: amr.items(words), "call the function"),
        (lambda: amr.Fold(start=0, add=max, merge=max), "start=lambda: 0"),
        (lambda: amr.Retry(1, on="OSError"), "exception class"),
        (lambda: amr.live("a", words, listed), "takes a fold"),
        (lambda: amr.stream("a", words, sort_values=True), "need a reducer"),
        (lambda: amr.join(*[amr.Job("a", words, listed)] * 2, reducer=max), "without reducers"),
        (lambda: amr.join(*[amr.Job("a", words)] * 2, reducer=listed), "key, values, values"),
    ],
)
def test_wrong_descriptions_are_refused(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()


async def test_a_spent_iterator_is_refused():
    generator = (letter for letter in "ab")
    job = amr.Job(amr.items(iter("ab")), words, listed)
    for fresh in job, amr.Job(amr.items(generator), words, listed):
        assert len(await amr.run(fresh)) == 2
    for spent in job, amr.Job(amr.items(generator), words, listed):
        with pytest.raises(ValueError, match="used already"):
            await amr.run(spent)


async def test_an_iterable_that_raises(executor):
    def source():
        yield "a"
        raise OSError("gone")

    with pytest.raises(amr.InputError, match="item 2: the iterable raised OSError") as caught:
        await amr.run(amr.items(source()), words, listed, executor=executor)
    assert isinstance(caught.value.__cause__, OSError)


def test_without_the_compiled_kernel_it_warns_once_and_works(tmp_path, monkeypatch):
    monkeypatch.delenv("AMR_KERNEL", raising=False)
    code = """
        import asyncio, sys, warnings
        warnings.simplefilter("always")
        sys.modules["amr._kernel.table.compiled"] = None
        import amr
        job = amr.Job(amr.items("aba"), lambda letter: [(letter, 1)], amr.Sum())
        print(asyncio.run(amr.run(job, executor="processes")))
    """
    done = run_script(tmp_path, code)
    assert done.stdout == "Result({'a': 2, 'b': 1})\n"
    assert done.stderr.count("without its compiled kernel") == 1
