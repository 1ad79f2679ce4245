"""Reading many runs as one, key by key."""

from collections.abc import Iterator
from typing import Any, Self

from amr._base.gauge import Gauge, new_gauge
from amr._kernel import kernel
from amr._kernel.codec import Codec
from amr._runs.runs import Run, Space, Spool, delete, files_of, read_pages

_FAN_IN = 64
_LEAST_ROOM = 5 * 2**20  # for a merge's pages, so that only large values narrow it
HELD_IN_MEMORY = 256 * 1024
BATCH_SIZE = 512 * 1024


def merge_of(
    runs: list[Run], codec: Codec, gauge: Gauge, low: bytes = b"", high: bytes | None = None
) -> kernel.Merge:
    """It holds one page of each run."""
    return kernel.Merge([read_pages(run, gauge) for run in runs], codec, low, high)


def take(merge: kernel.Merge) -> tuple[list[Any], list[Any], list[int]]:
    return merge.take(BATCH_SIZE)


def merge_into_one(
    runs: list[Run], codec: Codec, gauge: Gauge, spool: Spool, fine: bool = False, low: bytes = b""
) -> None:
    merge, writer = merge_of(runs, codec, gauge, low), kernel.Writer(spool, codec, fine)
    for _ in merge:
        writer.copy(merge)
    writer.end_run(runs[0].partition)


def _fan_in(runs: list[Run], space: Space) -> int:
    """A merge holds a page of each run, and a page is as large as its largest value."""
    held = sum(max(run.sizes, default=0) for run in runs)
    return min(max(len(runs) * max(space.table, _LEAST_ROOM) // (held or 1), 4), _FAN_IN)


def narrowed(runs: list[Run], space: Space, codec: Codec, gauge: Gauge) -> list[Run]:
    """The same entries in few enough runs to merge at once. Neighbours merge, to keep order."""
    made: list[Run] = []
    while len(runs) > (fan_in := _fan_in(runs, space)):
        spool, at = space.spool(), 0
        while at < len(runs) and (excess := len(spool.runs) + len(runs) - at - fan_in) > 0:
            group = runs[at : at + min(fan_in, excess + 1)]
            merge_into_one(group, codec, gauge, spool)
            at += len(group)
        runs = spool.runs + runs[at:]
        delete(files_of(made, space.folder) - files_of(runs, space.folder))
        made = spool.runs
    return runs


class NoValues:
    """The values of a join's side that does not have the key."""

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        raise StopIteration

    def __bool__(self) -> bool:
        return False


def groups(merges: list[kernel.Merge]) -> Iterator[tuple[kernel.Merge, Any, list[Any]]]:
    """For every key on any side: the first merge that has it, the key, and each side's values."""
    if len(merges) == 1:
        for key, values in merges[0]:
            yield merges[0], key, [values]
        return
    nothing = NoValues()
    while True:
        heads = [merge.peek() for merge in merges]
        least = min(filter(None, heads), default=None)
        if least is None:
            return
        leader, first = None, None
        sides: list[Any] = []
        for merge, head in zip(merges, heads):  # noqa: B905 - `strict` is slow
            if head != least:
                sides.append(nothing)
                continue
            key, values = next(merge)
            sides.append(values)
            if leader is None:
                leader, first = merge, key
        assert leader is not None
        yield leader, first, sides


def hold(
    merges: list[kernel.Merge], sides: list[Any], space: Space, codec: Codec
) -> list[Run | None]:
    """Copy each side's values to a run of their own, which can be read later or twice."""
    held: list[Run | None] = []
    for merge, values in zip(merges, sides, strict=True):
        spool = Spool(space.folder, min(space.keep, HELD_IN_MEMORY))
        if not isinstance(values, NoValues):
            writer = kernel.Writer(spool, codec)
            writer.copy(merge)
            writer.end_run(0)
        held.append(spool.runs[0] if spool.runs else None)
    return held


def values_of(held: Run | None, codec: Codec) -> Any:
    return NoValues() if held is None else next(merge_of([held], codec, new_gauge()))[1]
