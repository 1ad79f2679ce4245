"""What a task has done and found. A stage's is the sum of its tasks'."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from amr._base.counters import add_counts
from amr._fields.fields import Field
from amr._fields.instants import Form, joint_form
from amr._kernel.codec import Codec
from amr._operators.failures import Failures

COUNTS = "records", "pairs", "keys", "bytes", "spilled", "retried", "reused", "late"
RECENT = 5  # records of a log, by which its time is told


@dataclass(slots=True)
class Times:
    """What a map task saw of time. It cannot know which windows have closed."""

    pairs: Counter[int] = field(default_factory=Counter)  # by pane
    recent: dict[int | None, list[int]] = field(default_factory=dict)  # by log

    def note(self, log: int | None, panes: Iterable[int], instants: Sequence[int]) -> None:
        self.pairs.update(panes)
        self.recent[log] = [*self.recent.get(log, ()), *instants[-RECENT:]][-RECENT:]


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
    spent: dict[str, float] = field(default_factory=dict)  # counted by this run's attempts
    failures: Failures = field(default_factory=Failures)
    off_columns: int = 0  # about how many records a task could not map as columns
    why_off: str = ""
    fold_failed: bool = False  # in a map task; the key's error comes when it is reduced
    yielded: bool = False  # a reducer did, so its results are lists of yields
    reread: bool = False  # a reducer looped over spent values again and again
    time_form: Form | None = None  # under `window`
    times: Times | None = None  # where windows close as the input goes on; it is not summed
    fields_found: set[Field] = field(default_factory=set)  # of those that the job names
    fields_seen: set[str] = field(default_factory=set)  # some that records have

    def add(self, other: "Tally", codec: Codec) -> None:
        for name in COUNTS:
            setattr(self, name, getattr(self, name) + getattr(other, name))
        self.crowded += other.crowded
        add_counts(self.counters, other.counters)
        add_counts(self.spent, other.spent)
        self.failures.extend(other.failures, codec)
        self.fold_failed |= other.fold_failed
        self.time_form = joint_form(self.time_form, other.time_form)
        self.yielded |= other.yielded
        self.reread |= other.reread
        self.fields_found |= other.fields_found
        if len(self.fields_seen) < 1000:
            self.fields_seen |= other.fields_seen
