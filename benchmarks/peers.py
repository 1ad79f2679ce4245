"""Other engines. Each context manager starts one, and gives a function that runs a job on it."""

import operator
import os
import sys
from contextlib import contextmanager
from functools import partial

from benchmarks.local_cluster import LocalCluster, stay_on_loopback

by_key = partial(sorted, key=operator.itemgetter(0))


@contextmanager
def pyspark():
    """RDDs on `local[N]`: `reduceByKey` or `aggregateByKey` where they apply, as its guide says."""
    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", SPARK_LOCAL_HOSTNAME="localhost")
    os.environ.update(PYSPARK_PYTHON=sys.executable, PYTHONPATH=os.getcwd())
    from pyspark import SparkConf, SparkContext

    settings = {
        "spark.master": f"local[{os.cpu_count()}]",
        "spark.app.name": "benchmark",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.memory": "4g",
        "spark.driver.maxResultSize": "0",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
    }

    def run(job, inputs):
        pairs = [
            spark.textFile(",".join(paths)).flatMap(mapper)
            for (_, mapper), paths in zip(job.sides, inputs, strict=True)
        ]
        if job.fold and job.fold.add is job.fold.merge:
            results = pairs[0].reduceByKey(job.fold.merge)
        elif job.fold:
            results = pairs[0].aggregateByKey(job.fold.start(), job.fold.add, job.fold.merge)
        elif len(pairs) == 2:
            results = pairs[0].cogroup(pairs[1]).map(lambda kv: (kv[0], job.reducer(kv[0], *kv[1])))
        else:
            results = pairs[0].groupByKey().map(lambda kv: (kv[0], job.reducer(*kv)))
        return by_key(results.collect())  # quicker than sortByKey, which shuffles again

    with SparkContext(conf=SparkConf().setAll(settings.items())) as spark:
        yield run


@contextmanager
def dask_client(workers=None):
    stay_on_loopback()
    from distributed import Client

    workers = workers or os.cpu_count()
    with LocalCluster(workers) as cluster, Client(cluster.address) as client:
        client.wait_for_workers(workers)
        yield client


def _pairs_of(mapper, lines):
    return (pair for line in lines for pair in mapper(line.rstrip("\n")))


def _append(values, pair):
    values.append(pair[1])
    return values


@contextmanager
def dask_bag():
    """`foldby`, which its documentation advises over `groupby`, on a worker for each core."""
    import dask.bag

    def run(job, inputs):
        ((_, mapper),), (paths,) = job.sides, inputs
        pairs = dask.bag.read_text(paths).map_partitions(partial(_pairs_of, mapper))
        key = operator.itemgetter(0)
        if job.fold:
            add, start = job.fold.add, job.fold.start
            results = pairs.foldby(
                key, lambda s, pair: add(s, pair[1]), start, job.fold.merge, start
            )
        else:
            grouped = pairs.foldby(key, _append, list, operator.iadd, list)
            results = grouped.map(lambda kv: (kv[0], job.reducer(*kv)))
        return by_key(results.compute())

    with dask_client():
        yield run


@contextmanager
def daft():
    """Its native runner, with the mapper in a function that has a process for each core."""
    os.environ.update(DO_NOT_TRACK="1", DAFT_ANALYTICS_ENABLED="0", DAFT_PROGRESS_BAR="0")
    import daft

    def run(job, inputs):
        ((_, mapper),), (paths,) = job.sides, inputs
        with open(paths[0]) as file:  # Daft wants the types before it calls anything
            _, example = next(iter(mapper(file.readline().rstrip("\n"))))
        is_tuple = isinstance(example, tuple)
        kind = daft.DataType.python() if is_tuple else daft.DataType.infer_from_object(example)
        pair = daft.DataType.struct({"key": daft.DataType.string(), "value": kind})

        @daft.cls(use_process=True, max_concurrency=os.cpu_count())
        class Mapper:
            @daft.method(return_dtype=daft.DataType.list(pair))
            def __call__(self, line):
                return [{"key": key, "value": value} for key, value in mapper(line)]

        pairs = daft.read_text(paths).select(Mapper()(daft.col("text")).alias("pair"))
        groups = pairs.explode("pair").select(daft.col("pair").unnest()).groupby("key")
        values = daft.col("value")
        table = groups.agg(values.sum() if job.fold else values.list_agg()).sort("key").to_pydict()
        rows = zip(table["key"], table["value"], strict=True)
        return list(rows) if job.fold else [(key, job.reducer(key, some)) for key, some in rows]

    yield run


@contextmanager
def duckdb():
    """The word count in SQL: the mark for an engine that calls no Python."""
    import duckdb

    query = """
        SELECT word, count(*) FROM (
            SELECT unnest(string_split(line, ' ')) AS word
            FROM read_csv(?, columns = {'line': 'TEXT'}, header = false, auto_detect = false)
        ) GROUP BY word ORDER BY word
    """
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
        yield lambda job, inputs: connection.execute(query, [inputs[0]]).fetchall()
