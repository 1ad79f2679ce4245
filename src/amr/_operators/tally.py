"""What a task has done and found. A stage's is the sum of its tasks'."""

from dataclasses import dataclass, field

from amr._kernel.codec import Codec
from amr._model.counters import add_counts
from amr._model.fields import Field
from amr._model.window import Times
from amr._operators.failures import Failures

COUNTS = "records", "pairs", "keys", "bytes", "spilled", "retried", "reused", "late"


@dataclass(slots=True)
class Tally:
    records: int = 0
    pairs: int = 0
    keys: int = 0
    bytes: int = 0
    spilled: int = 0
    retried: int = 0
    reused: int = 0
    late: int = 0
    crowded: float = 0  # seconds in which async calls were ready, and waited only for a slot
    counters: dict[str, float] = field(default_factory=dict)
    failures: Failures = field(default_factory=Failures)
    fold_failed: bool = False  # in a map task; the key's error comes when it is reduced
    yielded: bool = False  # a reducer did, so its results are lists of yields
    reread: bool = False  # a reducer looped over spent values again and again
    times: Times | None = None  # what a map task saw, under `window`; it is not summed
    fields_found: set[Field] = field(default_factory=set)  # of those that the job names
    fields_seen: set[str] = field(default_factory=set)  # some that records have

    def add(self, other: "Tally", codec: Codec) -> None:
        for name in COUNTS:
            setattr(self, name, getattr(self, name) + getattr(other, name))
        self.crowded += other.crowded
        add_counts(self.counters, other.counters)
        self.failures.extend(other.failures, codec)
        self.fold_failed |= other.fold_failed
        self.yielded |= other.yielded
        self.reread |= other.reread
        self.fields_found |= other.fields_found
        if len(self.fields_seen) < 1000:
            self.fields_seen |= other.fields_seen
