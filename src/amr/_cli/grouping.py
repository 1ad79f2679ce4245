"""`amr count` and `amr stats`: from fields and aggregates to a job."""

import math
import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from amr._cli import mappers
from amr._cli.inputs import executor_for, files_of, filtered, kind_of, paths_of, source_of
from amr._fields.fields import By, by
from amr._folds.agg import Agg
from amr._folds.basic import Count, First, Last, Mean, Sum
from amr._folds.cardinality import CountDistinct
from amr._folds.fold import Fold
from amr._folds.quantile import Quantile
from amr._folds.ranking import Max, Min
from amr._folds.stdev import Stdev
from amr._model.job import Job
from amr._model.steps import arguments_read
from amr._model.window import Window
from amr._rows.shape import Shape

_FOLDS: dict[str, Callable[[str], Fold[Any]]] = {
    "count": Count,
    "sum": Sum,
    "mean": Mean,
    "min": Min,
    "max": Max,
    "stdev": Stdev,
    "first": First,
    "last": Last,
    "distinct": CountDistinct,
}


def count(given: dict[str, Any]) -> tuple[Job[Any, Any], Shape]:
    """`stats` with one aggregate. That of one field, or of whole lines, is a plain pair."""
    keys = given.get("by", [])
    if len(keys) > 1 or _window(given):
        return stats(given)
    if keys:
        return _job(keys, [], Count(), given), Shape()
    files = files_of(given)
    kind = kind_of([files[0].name], given)
    if kind in ("parquet", "log") or given.get("input", "lines") != "lines":
        raise ValueError("only plain lines can be counted whole; name a --field")
    source, executor = filtered(source_of("lines", given), given), executor_for(files, given)
    return Job(source, mappers.count_line, Sum(), executor=executor), Shape()


def stats(given: dict[str, Any]) -> tuple[Job[Any, Any], Shape]:
    fields = given.get("field", [])
    names = given.get("agg", ["count", "mean", "min", "max"] if fields else ["count"])
    makers = {name: _fold_called(name, not is_sketched(given)) for name in names}
    if not fields and makers.keys() != {"count"}:
        raise ValueError(f"name the --field to find the {','.join(names)} of")
    folds = {f"{field}_{name}": make(field) for field in fields for name, make in makers.items()}
    folds, keys = folds or {"count": Count()}, given.get("by", [])
    keys = list(dict.fromkeys([given["time"], *keys] if "time" in given else keys))
    return _job(keys, fields, Agg(**folds), given), Shape(tuple(keys), tuple(folds))


def is_sketched(given: dict[str, Any]) -> bool:
    """Whether it asks for quantiles of input with no end, whose values cannot all be kept."""
    endless = bool(given.get("follow")) and "window" not in given
    return endless and any(name == "median" or name[:1] == "p" for name in given.get("agg", ()))


def _fold_called(name: str, exact: bool) -> Callable[[str], Fold[Any]]:
    name = "p50" if name == "median" else name
    if re.fullmatch(r"p(100|\d\d?(\.\d+)?)", name, re.ASCII):
        return partial(Quantile, float(f"{name[1:]}e-2"), exact=exact)
    if name not in _FOLDS:
        raise ValueError(f"--agg has {', '.join(_FOLDS)}, median and p0 to p100, but no {name!r}")
    return _FOLDS[name]


def _window(given: dict[str, Any]) -> Window | None:
    if not given.keys() & {"window", "time", "lateness", "idle", "step", "zone"}:
        return None
    if not given.keys() >= {"window", "time"}:
        raise ValueError("a window needs both --window SECONDS and --time FIELD")
    options = {name: given[name] for name in ("lateness", "idle", "step", "zone") if name in given}
    if "-" in paths_of(given) and not given.keys() & {"follow", "idle"}:
        options["lateness"] = math.inf  # the pipe is taken to have an end
    return Window(given["window"], **options)


def _job(
    keys: list[str], fields: list[str], fold: Fold[Any], given: dict[str, Any]
) -> Job[Any, Any]:
    files = files_of(given)
    kind, wanted = kind_of((file.name for file in files), given), [*keys, *fields]
    if any(name.isdecimal() and int(name) == 0 for name in wanted):
        raise ValueError("a field's position is counted from 1")
    mapper: Callable[[Any], Any]
    if kind == "lines":
        for name in wanted:
            if not name.isdecimal():
                raise ValueError(
                    f"to find a field named {name!r}, add --input csv, jsonl or combined"
                )
        mapper = mappers.ByPosition(keys, fields, given.get("delimiter"))
    elif kind == "csv":
        mapper = by(*keys)
    elif any(part.isdecimal() for name in wanted for part in name.split(".")):
        mapper = mappers.ByPath(keys, fields)
    else:
        mapper = mappers.ByText(tuple(keys))
    flags = {name: it for name, it in given.items() if (kind, name) != ("lines", "delimiter")}
    source = filtered(source_of(kind, flags), given)
    if kind == "csv":
        wanted += [str(it.field) for it in arguments_read(source.steps) if it.field not in wanted]
        source = replace(source, reading=source.reading._replace(called=tuple(wanted)))
    executor = executor_for(files, given, isinstance(mapper, By) and "sort_values" not in given)
    return Job(source, mapper, fold, executor=executor, window=_window(given))
