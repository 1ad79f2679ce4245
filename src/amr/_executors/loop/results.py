"""From the results of keys that were reduced on the loop, to runs."""

from typing import Any, NamedTuple

from amr._kernel import kernel
from amr._kernel.codec import Codec
from amr._operators.tally import Tally
from amr._operators.task import Outcome
from amr._runs.runs import Space, Spool


class Reduced(NamedTuple):
    key: Any
    partition: int
    result: Any


class ResultWriter:
    """A writer for each partition."""

    def __init__(self, partitions: int, space: Space, codec: Codec) -> None:
        keep = space.keep // partitions
        self._spools = [Spool(space.folder, keep, True) for _ in range(partitions)]
        self._writers = [kernel.Writer(spool, codec, True) for spool in self._spools]

    def store(self, reduced: list[Reduced], flush: bool) -> Outcome:
        tally, runs = Tally(keys=len(reduced)), []
        for key, partition, result in sorted(reduced, key=lambda it: kernel.encode_key(it.key)):
            self._writers[partition].add(key, result)
        for partition, spool in enumerate(self._spools if flush else []):
            self._writers[partition].end_run(partition)
            finished, spilled = spool.hand_over()
            runs += finished
            tally.spilled += spilled
        return Outcome(tally, runs)
