"""A job's options: their names, defaults and checks."""

import os
from collections.abc import Callable, Mapping
from typing import Any, Literal, TypedDict

from amr._base.checks import StrPath, check_count, check_positive, check_type, parse_size
from amr._base.errors import brief
from amr._base.functions import is_async
from amr._base.identity import known_as
from amr._model.checkpoint import Checkpoint
from amr._model.retry import Retry
from amr._model.window import Window
from amr._stats.stats import Progress


class Cluster:
    """Workers that outlive a job: a `ProcessPool` or a `DaskExecutor`."""

    _place = "processes"


class Options(TypedDict, total=False):
    """The keyword arguments of the verbs and of `Job`."""

    executor: Literal["threads", "processes"] | Cluster
    workers: int | None
    partitions: int | None
    split_size: int | str | None
    partitioner: Callable[[Any, int], int] | None
    sort_values: bool | Callable[[Any], Any]
    ordered: bool
    window: Window | None
    memory: int | str | None
    temp_dir: StrPath | None
    concurrency: int | Literal["auto"]
    retries: int | Retry
    timeout: float | None
    max_errors: int | None
    budget: Mapping[str, float] | None
    speculate: bool
    checkpoint: Checkpoint | None
    progress: bool | Callable[[Progress], object] | None


class Settings:
    """Options, checked, with their defaults. `None` leaves the choice to the engine."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        for name in options.keys() - Options.__annotations__.keys():
            from difflib import get_close_matches  # on demand: every worker imports this module

            close = get_close_matches(name, Options.__annotations__, n=1)
            hint = f"; did you mean {close[0]!r}?" if close else ""
            raise TypeError(f"there is no option {name!r}{hint}")

        def option(name: str, check: Callable[[str, Any], Any], default: Any = None) -> Any:
            value = options.get(name)
            return default if value is None else check(name, value)

        def of_type(kind: Any, wanted: str) -> Callable[[str, Any], Any]:
            return lambda name, value: check_type(name, value, kind, wanted)

        flag = of_type(bool, "True or False")
        self.executor: str | Cluster = option("executor", _executor, "threads")
        self.place = self.executor if isinstance(self.executor, str) else self.executor._place
        self.workers: int | None = option("workers", check_count)
        self.partitions: int | None = option("partitions", _partitions)
        self.split_size: int | None = option("split_size", parse_size)
        self.partitioner: Callable[[Any, int], int] | None = option("partitioner", _plain)
        self.sort_key: Callable[[Any], Any] | None = option("sort_values", _sort_key)
        self.ordered: bool = option("ordered", flag, True)
        self.window: Window | None = option("window", of_type(Window, "amr.Window(seconds)"))
        self.memory: int | None = option("memory", _memory)
        self.temp_dir: StrPath | None = option("temp_dir", of_type(str | os.PathLike, "a path"))
        self.concurrency: int | Literal["auto"] = option("concurrency", _concurrency, 32)
        self.retry: Retry = option("retries", _retry, _NO_RETRY)
        self.timeout: float | None = option("timeout", check_positive)
        self.max_errors: int | None = options.get("max_errors", 0)
        if self.max_errors is not None:
            check_count("max_errors", self.max_errors, least=0)
        self.budget: dict[str, float] = option("budget", _budget, {})
        self.speculate: bool = option("speculate", flag, False)
        self.checkpoint: Checkpoint | None = option(
            "checkpoint", of_type(Checkpoint, "amr.Checkpoint(folder)")
        )
        self.progress: bool | Callable[[Progress], object] = option(
            "progress", of_type(bool | Callable, "True or a callback"), False
        )


def _memory(name: str, value: Any) -> int:
    size = parse_size(name, value)
    if size < 10_000:
        raise ValueError(f'memory is in bytes, and {size} is too few; write it like "512MB"')
    return size


def _partitions(name: str, value: Any) -> int:
    if check_count(name, value) > 65_536:
        raise ValueError(f"partitions must be at most 65536, not {value}")
    return int(value)


def _concurrency(name: str, value: Any) -> Any:
    if isinstance(value, str) and value != "auto":
        raise TypeError(f'concurrency must be an integer or "auto", not {brief(value)}')
    return value if value == "auto" else check_count(name, value)


def _budget(name: str, value: Any) -> dict[str, float]:
    check_type(name, value, Mapping, 'a limit for each counter, such as {"tokens": 1_000_000}')
    return {
        counter: 0 if most == 0 else check_positive(f"the budget for {counter!r}", most)
        for counter, most in value.items()
    }


def _executor(name: str, value: Any) -> Any:
    if isinstance(value, Cluster) or value in ("threads", "processes"):
        return value
    raise (ValueError if isinstance(value, str) else TypeError)(
        'executor must be "threads", "processes", an amr.ProcessPool or an amr.DaskExecutor, '
        f"not {brief(value)}"
    )


def _plain(name: str, value: Any) -> Any:
    if not callable(value) or is_async(value):
        raise TypeError(f"{name} must be a plain function, not {brief(value)}")
    return value


@known_as("_itself")
def _itself(value: Any) -> Any:
    return value


def _sort_key(name: str, value: Any) -> Any:
    if isinstance(value, bool):
        return _itself if value else None
    return _plain(name, value)


def _retry(name: str, value: Any) -> Retry:
    return value if isinstance(value, Retry) else Retry(value)


_NO_RETRY = Retry(0)
