"""A pickled `Result` names no private module, so that it opens wherever the code has moved."""

import copyreg
from typing import Any

from amr._base.errors import Error, InputError, TaskError
from amr._kernel import kernel
from amr._kernel.picklers import OWN, _new, stored_as, stored_name
from amr._model.result import Result, ResultBatch, SortedMapping
from amr._rows.shape import Shape
from amr._stats.history import History, Interval, Intervals, Phase, Track
from amr._stats.stats import Stats

_PARTS: dict[str, type] = {
    "Result": Result,
    "SortedMapping": SortedMapping,
    "Stats": Stats,
    "History": History,
    "Phase": Phase,
    "Bars": Intervals,
    "Bar": Interval,
    "Track": Track,
    "Error": Error,
    "InputError": InputError,
    "TaskError": TaskError,
}


def make(name: str, *arguments: Any) -> Any:
    if not issubclass(kind := OWN[name], SortedMapping):
        return kind.__new__(kind, *arguments)
    (batches, shape), mapping = arguments, kind.__new__(kind)
    SortedMapping.__init__(mapping, kernel.encode_key)
    for batch in batches:
        mapping._extend(ResultBatch(*batch))
    if shape is not None:
        mapping._shape = Shape(**shape)
    return mapping


def _reduce(thing: Any) -> tuple[Any, ...]:
    name = stored_name(type(thing))
    if isinstance(thing, tuple):
        return _new, (name, *thing)
    if not isinstance(thing, SortedMapping):
        return _new, (name, *getattr(thing, "args", ())), thing.__getstate__()
    shape = thing._shape._asdict() if isinstance(thing, Result) else None
    state = {it: value for it, value in vars(thing).items() if it in ("stats", "_partition_count")}
    return _new, (name, list(map(tuple, thing._batches)), shape), state


for _name, _kind in _PARTS.items():
    copyreg.pickle(stored_as(_name)(_kind), _reduce)
    if issubclass(_kind, Error):  # Dask has tblib replace how every exception is pickled
        _kind.__module__ = "amr"
