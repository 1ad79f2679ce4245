"""What a job has done: `Stats` for the whole, `Progress` along the way."""

from dataclasses import dataclass, field

from amr._model.counters import add_counts
from amr._model.errors import Error, Halt


@dataclass
class Stats:
    """Totals of a job. For a chain they are summed over `stages`, but `keys` is the last one's."""

    records: int = 0
    pairs: int = 0
    keys: int = 0
    bytes: int = 0  # of input, as stored
    spilled: int = 0  # bytes written to temporary files
    retried: int = 0  # calls and tasks that were tried again
    reused: int = 0  # splits and async calls that came from a checkpoint
    seconds: dict[str, float] = field(default_factory=dict)  # by phase
    counters: dict[str, float] = field(default_factory=dict)
    errors: list[Error] = field(default_factory=list, repr=False)
    stages: list["Stats"] = field(default_factory=list, repr=False)


def absorb(total: Stats, part: Stats, max_errors: int | None = None) -> None:
    total.records += part.records
    total.pairs += part.pairs
    total.keys += part.keys
    total.bytes += part.bytes
    total.spilled += part.spilled
    total.retried += part.retried
    total.reused += part.reused
    add_counts(total.seconds, part.seconds)
    add_counts(total.counters, part.counters)
    for error in part.errors:
        tolerate(total, error, max_errors)


def tolerate(stats: Stats, error: Error, max_errors: int | None) -> None:
    """List a failed record or key, or halt if it is one too many."""
    if max_errors is not None and len(stats.errors) >= max_errors:
        if max_errors:
            error.add_note(f"That is one failure more than max_errors={max_errors} allows.")
        raise Halt(error)
    stats.errors.append(error)


@dataclass(frozen=True)
class Progress:
    """How far one phase of one stage has come. A total is `None` where it is not known."""

    phase: str  # "map", "reduce" or "write"
    stage: int  # from 1
    stages: int
    records: int  # records mapped, or keys reduced or written
    bytes: int
    total_records: int | None
    total_bytes: int | None
    seconds: float  # since the phase began

    @property
    def fraction(self) -> float | None:
        """From 0 to 1, if a total is known."""
        if self.total_bytes:
            return self.bytes / self.total_bytes
        return self.records / self.total_records if self.total_records else None
