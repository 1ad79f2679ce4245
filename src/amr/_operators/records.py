"""From a map task's input to the arguments of the mapper's calls."""

from bisect import bisect_left
from collections.abc import Generator, Iterable, Iterator
from functools import partial

from amr._base.errors import Error, Halt, Place
from amr._base.gauge import Gauge
from amr._formats.records import Block, Chunk, Failed
from amr._formats.registry import reader_for
from amr._kernel.codec import Codec
from amr._operators.column_steps import fields_to_read
from amr._operators.program import Step
from amr._operators.task import MapChunks, MapFiles, MapResults, Task
from amr._runs.merging import merge_of, take

_OF_A_KEY = partial(Place, None, None)


def read_chunks(task: Task, step: Step, codec: Codec, gauge: Gauge) -> Generator[Chunk | Block]:
    match task.action:
        case MapFiles(pieces):
            fields = fields_to_read(step)
            for piece in pieces:
                yield from reader_for(step.reading).read(piece, gauge, fields or ())
        case MapChunks(chunks):
            yield from chunks
        case MapResults(shape):
            for runs in task.inputs:
                merge = merge_of(runs, codec, gauge, task.low, task.high)
                while (batch := take(merge))[0]:
                    keys, values = shape.spread(*batch[:2]) if shape else batch[:2]
                    records = shape.rows(keys, values) if shape else zip(keys, values, strict=True)
                    if keys:
                        yield Chunk(list(records), lines=keys, place_of=_OF_A_KEY)


def as_calls(chunks: Iterable[Chunk | Block], step: Step, failed: Failed) -> Iterator[Chunk]:
    """What the mapper is given: parsed records or, for a batched source, one list of them."""
    calls = None  # with the batch that is being filled
    for raw in chunks:
        if calls and log_of(raw) != calls.log:  # each log has its own clock
            yield calls
            calls = None
        for chunk in parsed(raw, step, failed):
            if step.batch is None:
                yield chunk
                continue
            at = 0
            while at < len(chunk):
                calls = calls or chunk.made_into([[]], [at])
                wanted = step.batch - len(batch := calls.records[0])
                batch += chunk.records[at : at + wanted]
                at += wanted
                if len(batch) == step.batch:
                    yield calls
                    calls = None
    if calls:
        yield calls


def log_of(raw: Chunk | Block) -> int | None:
    return getattr(raw, "log", None)


def parsed(raw: Chunk | Block, step: Step, failed: Failed) -> Iterator[Chunk]:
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
    chunk.log, start, rows = log_of(raw), 0, range(len(chunk))
    for error in errors:
        stop = bisect_left(rows, error.line or 0, start, key=lambda at: chunk.place(at).line or 0)
        if stop > start:
            yield chunk.part(start, stop)
        failed(error)
        start = stop
    yield chunk.part(start, None) if start else chunk
