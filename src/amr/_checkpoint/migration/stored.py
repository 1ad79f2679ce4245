"""Old entries as a conversion gets them, and stand-ins for the private classes that they name."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from amr._base.gauge import new_gauge
from amr._kernel.codec import Codec
from amr._operators.program import Step
from amr._runs.merging import merge_of
from amr._runs.runs import Run
from amr._storage.opening import InputFile


class Dialect2(NamedTuple):
    delimiter: str
    quoting: bool
    escape: str | None
    spaced: bool
    encoding: str


class Header2(NamedTuple):
    names: tuple[str, ...]
    dialect: Dialect2


class Times2(NamedTuple):
    pairs: dict[int, int]  # by window
    late: int
    latest: int  # in microseconds
    form: str


STAND_INS = {"Dialect": Dialect2, "Header": Header2, "Times": Times2}


@dataclass
class OldSplit:
    """A conversion may change `saved`, its description, and replace `runs`."""

    saved: dict[str, Any]
    runs: list[Run]
    file: InputFile
    step: Step
    codec: Codec

    def states(self) -> Iterator[Any]:
        for run in self.runs:
            for _, states in merge_of([run], self.codec, new_gauge()):
                yield from states


@dataclass
class OldState:
    """A conversion changes `state` in place. Its runs are tuples, with their pages in a list."""

    state: dict[str, Any]
    step: Step
    codec: Codec
    saved_at: int  # the time of its file
