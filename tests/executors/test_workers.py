"""A function behaves in a worker process as it does on a thread."""

import asyncio
import decimal
import logging
import os
import random
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import amr
from amr._base.machine import cpu_quota
from amr._kernel.codec import Codec
from tests.support import first_time, is_gone, meet, run_script, script, until, wait_until


async def values(function, executor, items=(0,), **options):
    job = amr.Job(amr.items(items), lambda item: [(0, function(item))], amr.Collect(), **options)
    return (await amr.run(job, executor=executor))[0]


async def test_log_records_follow_the_callers_levels(local_executor, caplog):
    def work(n):
        log = logging.getLogger("shop.till")
        log.debug("hidden")
        log.info("sale %d", n, extra={"till": 3, "lock": threading.Lock()})
        log.info("of %s", range(2))
        try:
            {}["price"]
        except KeyError:
            log.exception("no price")
        for number in range(500):
            log.info("%d %s", number, "x" * number * 3)

    caplog.set_level(logging.INFO, "shop")
    await values(work, local_executor, [7])
    sale, of, failure, *many = caplog.records
    assert (sale.getMessage(), sale.till, sale.funcName) == ("sale 7", 3, "work")
    assert (of.getMessage(), failure.levelname) == ("of range(0, 2)", "ERROR")
    assert [int(record.getMessage().split()[0]) for record in many] == list(range(500))
    assert '{}["price"]' in caplog.text

    caplog.clear()
    caplog.set_level(logging.NOTSET, "shop")
    await values(work, local_executor)
    assert [message.splitlines()[0] for message in caplog.messages] == ["no price"]


async def test_a_record_arrives_while_its_call_runs_and_outlives_the_worker(pool, caplog, tmp_path):
    def work(_):
        if first_time(tmp_path, "call"):
            logging.getLogger("shop").warning("begun")
            wait_until((tmp_path / "seen").exists)
            logging.getLogger("shop").warning("last words")
            os._exit(1)

    job = asyncio.create_task(values(work, pool))
    await until(lambda: caplog.messages)
    (tmp_path / "seen").touch()
    await job
    assert caplog.messages == ["begun", "last words"]


def test_a_worker_imports_little_and_logs_each_record_once(tmp_path):
    (tmp_path / "job.py").write_text(
        "import sys\n"
        "def mapper(n):\n"
        "    slow = {'logging', 'cloudpickle', 'tblib', 'asyncio'} & set(sys.modules)\n"
        "    import logging\n"
        "    logging.basicConfig(format='worker %(message)s')\n"
        "    logging.getLogger('own').addHandler(logging.StreamHandler(sys.stdout))\n"
        "    logging.getLogger('own.both').info('imported %s', sorted(slow))\n"
    )
    code = """
        import asyncio, logging, sys, amr, job
        assert not {"cloudpickle", "tblib"} & set(sys.modules)
        logging.basicConfig(format="caller %(message)s", level="INFO")
        logging.getLogger("own.both").addHandler(logging.NullHandler())
        asyncio.run(amr.run(amr.items([1]), job.mapper, amr.Sum(), executor="processes", workers=1))
    """
    done = run_script(tmp_path, code)
    assert (done.stdout, done.stderr) == ("imported []\n", "caller imported []\n")


async def test_the_decimal_context_is_each_jobs_own(local_executor):
    def third(_):
        return str(decimal.Decimal(2) / 3)

    with decimal.localcontext(prec=3, rounding=decimal.ROUND_FLOOR):
        assert await values(third, local_executor) == ["0.666"]
    assert await values(third, local_executor) == [third(0)]


def test_flags_and_limits_of_the_interpreter(tmp_path):
    code = """
        import asyncio, sys, amr
        def state():
            limits = sys.getrecursionlimit(), sys.get_int_max_str_digits()
            return __debug__, sys.flags.optimize, sys.flags.safe_path, sys.warnoptions, limits
        def mapper(n):
            yield repr(state()), hash("text")
        sys.setrecursionlimit(4321)
        sys.set_int_max_str_digits(0)
        async def main():
            job = amr.Job(amr.items(range(50)), mapper, amr.Distinct())
            async with amr.ProcessPool(2) as pool:
                both = await asyncio.gather(*(amr.run(job, executor=pool) for _ in "ab"))
            assert both[0] == both[1] and len(both[0][repr(state())]) == 1
        asyncio.run(main())
    """
    python, *_, path = script(tmp_path, code)
    # -I hides PYTHONPATH from the script too.
    start = (
        f"import runpy, sys; sys.path[:] = {sys.path}; runpy.run_path({path!r}, {{}}, '__main__')"
    )
    subprocess.run([python, "-OO", "-I", "-Werror", "-c", start], check=True)


@pytest.mark.parametrize("library", ["random", "numpy"])
async def test_each_worker_has_its_own_random_numbers(pool, tmp_path, library):
    if library == "numpy":
        source = pytest.importorskip("numpy.random")
        makers, shared = [source.default_rng, source.RandomState], [source.random, source.rand]
    else:
        makers, shared = [random.Random], [random.random, random.SystemRandom().random]
    seeded = [make(1) for make in makers]

    def draw(n):
        meet(tmp_path, os.getpid())
        return [one.random() for one in seeded], [function() for function in shared]

    first, second = await values(draw, pool, range(2))
    assert [make(1).random() for make in makers] in (first[0], second[0])
    assert not {*first[0], *first[1]} & {*second[0], *second[1]}


def test_ordinary_code_in_main(tmp_path):
    code = """
        import asyncio, dataclasses, functools, amr

        class Base:
            __slots__ = "__secret", "__weakref__"
            def __init__(self, n): self.__secret = n
            def __repr__(self): return f"<{self.__secret} {self.more}>"

        class Box(Base):
            __slots__ = "more"

        @dataclasses.dataclass(slots=True, frozen=True)
        class Point:
            x: int = 0

        @functools.cache
        def fib(n):
            return n if n < 2 else fib(n - 1) + fib(n - 2)

        @functools.singledispatch
        def show(thing): return "thing"
        show.register(Point, lambda point: f"point of {show(point.x)}")

        class Shop:
            @functools.cached_property
            def stock(self): return []
            @functools.lru_cache(maxsize=2)
            def price(self, n): return 2 * n
            @functools.singledispatchmethod
            def sell(self, thing): return "no"
            @sell.register
            def _(self, thing: int): return "yes"

        def mapper(point):
            box, shop = Box(fib(80)), Shop()
            box.more = shop.stock is shop.stock, shop.price(point.x), shop.sell(1), show(point)
            yield 0, (box, Point(point.x + 1), Shop.price.cache_info().maxsize)

        for executor in "threads", "processes":
            job = amr.Job(amr.items([Point(4)]), mapper, amr.Collect(), workers=1)
            print(asyncio.run(amr.run(job, executor=executor))[0])
    """
    line = "[(<23416728348467685 (True, 8, 'yes', 'point of thing')>, Point(x=5), 2)]"
    assert run_script(tmp_path, code).stdout.splitlines() == [line, line]


def test_a_slotted_instance_as_the_first_release_stored_it():
    class Box:
        __slots__ = ("n",)

    class AsAWorkerSawIt:
        def __reduce__(self):
            return Box, (), {"n": 5}

    codec = Codec()
    assert codec.loads(codec.dumps(AsAWorkerSawIt())).n == 5
    stored = b"camr._kernel.codec\n_with_filename\n."
    assert codec.loads(stored)(compile, ("1", "old", "eval"), "new").co_filename == "new"


@pytest.mark.parametrize(
    ("code", "names"),
    [
        ("'é'.encode('ascii')", "encoding object start end reason"),
        ("compile('(1 2', 'rule', 'eval')", "msg filename lineno offset text"),
        ("import no_such_module", "name msg"),
        ("no_such_name", "name"),
        ("(1).nothing", "name"),
        ("raise SystemExit(4)", "code"),
        ("open('/no/such/file')", "errno filename"),
    ],
)
async def test_a_built_in_exception_keeps_its_attributes(pool, code, names):
    seen = []
    for executor in "threads", pool:
        with pytest.raises(amr.TaskError) as caught:
            await values(exec, executor, [code])
        cause = caught.value.cause
        seen.append([type(cause), str(cause), *(getattr(cause, name) for name in names.split())])
    assert seen[0] == seen[1]


async def test_a_dead_workers_children_neither_hide_it_nor_outlive_it(pool, tmp_path):
    def work(n):
        if first_time(tmp_path, "call"):
            if not (pid := os.fork()):
                threading.Event().wait()
            (tmp_path / "pid").write_text(str(pid))
            os._exit(1)
        return n

    assert await values(work, pool, [5]) == [5]
    await asyncio.to_thread(wait_until, lambda: is_gone(int((tmp_path / "pid").read_text())))


async def test_timeout_is_for_each_call_and_leaves_alarms_to_user_code(pool):
    def work(n):
        time.sleep(0.1)
        return signal.getitimer(signal.ITIMER_REAL)[0]

    assert await values(work, pool, range(12), timeout=1, workers=1) == [0] * 12


def test_timeout_in_a_host_that_ignores_sigchld(tmp_path):
    code = """
        import asyncio, signal, time, amr
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        job = amr.Job(amr.items([0, 99]), time.sleep, amr.Sum(), timeout=0.5, max_errors=1)
        (error,) = asyncio.run(amr.run(job, executor="processes", workers=1)).stats.errors
        assert (error.line, type(error.cause)) == (2, TimeoutError)
    """
    run_script(tmp_path, code)


def test_loops_on_several_threads_share_a_pool():
    pool = amr.ProcessPool(1)

    async def jobs(n):
        given_up = asyncio.create_task(values(abs, pool, range(50)))
        results = [await values(lambda item: item * n, pool, range(20)) for _ in range(3)]
        given_up.cancel()
        await asyncio.wait([given_up])
        return results

    with ThreadPoolExecutor(4) as threads:
        try:
            results = list(threads.map(lambda n: asyncio.run(jobs(n)), range(1, 5)))
        finally:
            list(threads.map(lambda _: asyncio.run(pool.aclose()), range(2)))
    assert results == [[list(range(0, 20 * n, n))] * 3 for n in range(1, 5)]


@pytest.mark.parametrize(
    ("own", "files", "quota"),
    [
        ("0::/", {"cpu.max": "max 100000"}, None),
        ("0::/a/b", {"a/cpu.max": "150000 100000", "a/b/cpu.max": "400000 100000"}, 2),
        ("3:cpu,cpuacct:/a", {"cpu/a/cpu.cfs_quota_us": "5", "cpu/a/cpu.cfs_period_us": "10"}, 1),
        ("3:cpu:/unseen", {"cpu/cpu.cfs_quota_us": "30", "cpu/cpu.cfs_period_us": "10"}, 3),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "10"}, None),
    ],
)
def test_a_containers_cpu_quota(file, tmp_path, own, files, quota):
    for name, text in {"own": own, **files}.items():
        file(text + "\n", name)
    assert cpu_quota(tmp_path, tmp_path / "own") == quota
