"""A map task: read records, call the mapper, and group its pairs into sorted runs."""

import operator
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from functools import partial
from typing import Any, NamedTuple

from amr._kernel import kernel
from amr._kernel.codec import Codec
from amr._model.errors import Error, Halt, Place
from amr._model.gauge import RECORDS, STOP, Gauge
from amr._operators.failures import blame, portable
from amr._operators.folding import FailedState, combiner_for
from amr._operators.guard import FAILED, Guard
from amr._operators.program import Runtime, Step
from amr._operators.task import MapChunks, MapFiles, MapResults, Outcome, Task
from amr._readers.reader import reader_for
from amr._readers.records import Chunk
from amr._runs.merging import merge_of, take
from amr._runs.runs import Spool


class Calls(NamedTuple):
    """Arguments for the mapper: records, or batches of them."""

    arguments: list[Any]
    place: Callable[[int], Place]
    records: int


def run_map(task: Task, runtime: Runtime, guard: Guard) -> Outcome:
    step, gauge = runtime.program.steps[task.step], guard.gauge
    assert step.mapper is not None
    output = MapOutput(step, runtime)
    with closing(read_chunks(task, step, runtime.codec, gauge)) as chunks:
        for calls in as_calls(chunks, step, guard.failed):
            if step.guarded:
                _call_one_by_one(calls, step, runtime.codec, output.sink, guard)
            else:
                try:
                    output.sink.feed(step.mapper, calls.arguments, gauge)
                except Halt:
                    raise
                except BaseException as error:
                    place = calls.place(output.sink.position)
                    raise blame("mapper", step.mapper, error, place) from error
            guard.stats.records += calls.records
            gauge[RECORDS] = guard.stats.records
    guard.stats.pairs = output.sink.pairs
    output.flush()
    guard.stats.spilled = output.spool.spilled
    return Outcome(guard.stats, output.spool.runs, bool(output.failed_keys))


def _call_one_by_one(
    calls: Calls, step: Step, codec: Codec, sink: kernel.Sink, guard: Guard
) -> None:
    """Hold each call's pairs back until it has succeeded."""
    mapper, gauge = step.mapper, guard.gauge
    assert mapper is not None

    def attempt() -> list[tuple[Any, Any]]:
        capture = kernel.Capture(codec, step.keyed, step.sort_key)
        capture.extend(mapper(calls.arguments[index]), gauge)
        return capture.held

    for index in range(len(calls.arguments)):
        if gauge[STOP]:
            raise Halt
        pairs = guard.call("mapper", mapper, attempt, partial(calls.place, index))
        if pairs is not FAILED:
            sink.extend(pairs, gauge)
        gauge[RECORDS] += 1


def read_chunks(task: Task, step: Step, codec: Codec, gauge: Gauge) -> Generator[Chunk]:
    match task.action:
        case MapFiles(pieces):
            for piece in pieces:
                yield from reader_for(step.reading).read(piece, gauge)
        case MapChunks(chunks):
            yield from chunks
        case MapResults(low, high):
            for runs in task.inputs:
                merge = merge_of(runs, codec, gauge, low, high)
                while (batch := take(merge))[0]:
                    yield Chunk(list(zip(batch[0], batch[1], strict=True)))


def as_calls(
    chunks: Iterable[Chunk], step: Step, failed: Callable[[Error], None]
) -> Iterator[Calls]:
    """Parse chunks and, for a batched source, gather their records into lists."""
    batch: list[Any] = []
    first = Chunk([]), 0  # where the batch starts
    reader = reader_for(step.reading)
    for raw in chunks:
        chunk = raw if isinstance(raw, Chunk) and raw.path is None else reader.parse(raw, failed)
        if step.batch is None:
            yield Calls(chunk.records, chunk.place, len(chunk.records))
            continue
        at = 0
        while at < len(chunk.records):
            if not batch:
                first = chunk, at
            wanted = step.batch - len(batch)
            batch += chunk.records[at : at + wanted]
            at += wanted
            if len(batch) == step.batch:
                yield _batch_call(batch, *first)
                batch = []
    if batch:
        yield _batch_call(batch, *first)


def _batch_call(batch: list[Any], chunk: Chunk, index: int) -> Calls:
    return Calls([batch], lambda _: chunk.place(index), len(batch))


class MapOutput:
    """The kernel's sink for a step, and the spool that its runs end up in."""

    def __init__(self, step: Step, runtime: Runtime) -> None:
        space, codec = runtime.program.space, runtime.codec
        self.spool: Spool = space.spool()
        self.failed_keys: list[Any] = []
        self._step = step
        self.sink: kernel.Table | kernel.Writer
        if not step.keyed:
            self.sink = kernel.Writer(self.spool, codec)
            return
        partitioner = step.partitioner and partial(_partition, step.partitioner, step.partitions)
        combiner = None
        if fold := step.combiner:
            combiner = combiner_for(fold, partial(_failed_state, step, codec, self.failed_keys))
        self.sink = kernel.Table(
            self.spool, codec, space.table, step.partitions, partitioner, combiner, step.sort_key
        )

    def flush(self) -> None:
        if isinstance(self.sink, kernel.Writer):
            self.sink.end_run(0)
            return
        try:
            self.sink.drain()
        except Exception as error:  # a state that cannot be pickled, say
            raise blame("reducer", self._step.combiner, error, Place()) from error


def _partition(partitioner: Callable[[Any, int], int], partitions: int, key: Any) -> int:
    try:
        partition = operator.index(partitioner(key, partitions))
        if not 0 <= partition < partitions:
            raise ValueError(f"it gave {partition}, which is not from 0 to {partitions - 1}")
    except BaseException as error:
        raise Halt(blame("partitioner", partitioner, error, Place(key=key))) from None
    return partition


def _failed_state(
    step: Step, codec: Codec, failed_keys: list[Any], key: Any, cause: BaseException
) -> FailedState:
    """Whichever task meets the bad value, it is the key that fails, as in a sequential loop."""
    error = blame("reducer", step.combiner, cause, Place(key=key))
    if step.max_errors == 0:
        raise Halt(error)
    portable(error, codec)
    failed_keys.append(key)
    return FailedState(error)
