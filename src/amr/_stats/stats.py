"""What a job has done: `Stats` for the whole, `Progress` along the way."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any

from amr._base.checks import StrPath
from amr._base.errors import Error

if TYPE_CHECKING:
    from amr._stats.history import History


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
    failed: int = 0  # records and keys; of input with no known end, `errors` has only the latest
    late: int = 0  # pairs that came for a window that had closed
    # What this run's calls counted: failed attempts are in, and reused calls out.
    spent: dict[str, float] = field(default_factory=dict)
    upserted: int = 0  # rows that `amr.sync` wrote
    deleted: int = 0
    is_sample: bool = False  # whether it had a `head`, or read a `Result` that lacks records

    if TYPE_CHECKING:
        _history: History | None = field(init=False)
    else:
        _history = None  # of one stage. It is no field, so `asdict` and `==` leave it out.

    def explain(self) -> str:
        """Where the time went, in a few lines, and the change that would help most, if any."""
        from amr._stats.explain import explain

        return explain(self)

    def timeline(self, path: StrPath) -> None:
        """Write a lane for each worker and a bar for each task. It blocks, as `open` does.

        `.svg` gives a picture, and `.json` a trace for Perfetto. A file that is there is replaced.
        """
        from amr._stats.picture import picture
        from amr._stats.trace import trace

        draw = picture if timeline_suffix(path) == ".svg" else trace
        if not self._histories():
            raise ValueError("these stats have no timeline: no job has recorded one in them")
        text = draw(self)
        with open(path, "w", encoding="utf-8") as file:
            file.write(text)

    def _repr_svg_(self) -> str | None:
        from amr._stats.picture import picture

        return picture(self) if self._histories() else None

    def _histories(self) -> list["History"]:
        return [each._history for each in self.stages or [self] if each._history]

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
        state = {each.name: getattr(self, each.name) for each in fields(self)}
        return state | {"_history": self._history}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(vars(Stats()) | state)  # a field that it lacks has its default


def timeline_suffix(path: StrPath) -> str:
    suffix = os.path.splitext(path)[1].lower()
    if suffix not in (".svg", ".json"):
        raise ValueError(
            "a timeline's name must end in .svg, for a picture, or in .json, for Perfetto; "
            f"{os.fspath(path)!r} does not"
        )
    return suffix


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
    in_flight: int = 0  # async calls of this stage
    # As in `Stats`, for the whole job so far:
    reused: int = 0
    retried: int = 0
    failed: int = 0
    counters: dict[str, float] = field(default_factory=dict, hash=False)
    function: str = ""  # the name of the phase's mapper or reducer

    @property
    def fraction(self) -> float | None:
        """From 0 to 1, if a total is known."""
        if self.total_bytes:
            return self.bytes / self.total_bytes
        return self.records / self.total_records if self.total_records else None
