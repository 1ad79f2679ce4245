"""What a job has done: `Stats` for the whole, `Progress` along the way."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any

from amr._model.errors import Error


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
    failed: int = 0  # records and keys: the length of `errors`, which costs more to find

    def _defer_errors(self, unpack: Callable[[], list[Error]]) -> None:
        """They are kept packed until someone reads them."""
        vars(self).pop("errors", None)
        self._unpack = unpack

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> list[Error]:
            if name != "errors":
                raise AttributeError(f"'Stats' object has no attribute {name!r}")
            self.errors = self._unpack()
            return self.errors

    def __getstate__(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)}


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
