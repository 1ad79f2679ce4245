"""From a map task's input to the arguments of the mapper's calls."""

from bisect import bisect_left
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any, NamedTuple

from amr._base.errors import Error, Halt, Place
from amr._base.gauge import Gauge
from amr._formats.records import Block, Chunk
from amr._formats.registry import reader_for
from amr._kernel.codec import Codec
from amr._operators.column_steps import fields_to_read
from amr._operators.program import Step
from amr._operators.task import MapChunks, MapFiles, MapResults, Task
from amr._runs.merging import merge_of, take


class Calls(NamedTuple):
    """Arguments for the mapper: records, or batches of them."""

    arguments: list[Any]
    place: Callable[[int], Place]
    records: int
    log: int | None = None  # if they are from one that is followed


class Results(Chunk):
    """The pairs or rows of another job. Their keys stand in for `lines`."""

    def place(self, index: int) -> Place:
        assert self.lines is not None
        return Place(key=self.lines[index])


def read_chunks(task: Task, step: Step, codec: Codec, gauge: Gauge) -> Generator[Chunk | Block]:
    match task.action:
        case MapFiles(pieces):
            fields = fields_to_read(step)
            for piece in pieces:
                yield from reader_for(step.reading).read(piece, gauge, fields or ())
        case MapChunks(chunks):
            yield from chunks
        case MapResults(low, high, shape):
            for runs in task.inputs:
                merge = merge_of(runs, codec, gauge, low, high)
                while (batch := take(merge))[0]:
                    keys, values, _ = batch
                    if shape is None:
                        yield Results(list(zip(keys, values, strict=True)), lines=keys)
                    elif (spread := shape.spread(keys, values))[0]:
                        yield Results(shape.rows(*spread), lines=spread[0])


def as_calls(
    chunks: Iterable[Chunk | Block], step: Step, failed: Callable[[Error], None]
) -> Iterator[Calls]:
    """Parse chunks and, for a batched source, gather their records into lists."""
    batch: list[Any] = []
    first = Chunk([]), 0  # where the batch starts
    log = None
    for raw in chunks:
        if batch and log_of(raw) != log:  # each log has its own clock
            yield _batch_call(batch, *first, log)
            batch = []
        log = log_of(raw)
        for chunk in parsed(raw, step, failed):
            if step.batch is None:
                yield Calls(chunk.records, chunk.place, len(chunk.records), log)
                continue
            at = 0
            while at < len(chunk.records):
                if not batch:
                    first = chunk, at
                wanted = step.batch - len(batch)
                batch += chunk.records[at : at + wanted]
                at += wanted
                if len(batch) == step.batch:
                    yield _batch_call(batch, *first, log)
                    batch = []
    if batch:
        yield _batch_call(batch, *first, log)


def log_of(raw: Chunk | Block) -> int | None:
    return getattr(raw, "log", None)


def parsed(raw: Chunk | Block, step: Step, failed: Callable[[Error], None]) -> Iterator[Chunk]:
    """A bad record fails after those before it are mapped, so errors come in input order."""
    if isinstance(raw, Chunk):
        yield raw
        return
    errors: list[Error] = []
    try:
        chunk = reader_for(step.reading).parse(raw, errors.append)
    except Halt:
        for error in errors:
            failed(error)
        raise
    start, rows = 0, range(len(chunk))
    for error in errors:
        stop = bisect_left(rows, error.line or 0, start, key=lambda at: chunk.place(at).line or 0)
        if stop > start:
            yield chunk.part(start, stop)
        failed(error)
        start = stop
    yield chunk.part(start, None) if start else chunk


def _batch_call(batch: list[Any], chunk: Chunk, index: int, log: int | None) -> Calls:
    return Calls([batch], lambda _: chunk.place(index), len(batch), log)
