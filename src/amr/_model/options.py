"""A job's options: their names, defaults and checks."""

import math
import os
import random
import re
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, TypedDict

from amr._model.errors import brief
from amr._model.functions import is_async
from amr._model.stats import Progress

StrPath = str | os.PathLike[str]

_MAX_BACKOFF = 60


class Cluster:
    """Workers that outlive a job: a `ProcessPool` or a `DaskExecutor`."""


@dataclass(frozen=True)
class Retry:
    """Try a failed call up to `n` more times, if it raised one of `on`.

    The first wait is `backoff` seconds. Each later one is twice as long, up to a minute, and each
    is stretched by up to a quarter so that calls that failed together do not return together.
    """

    n: int
    _: KW_ONLY
    on: type[BaseException] | tuple[type[BaseException], ...] = Exception
    backoff: float = 0.0

    def __post_init__(self) -> None:
        check_count("retries", self.n, least=0)
        kinds = self.on if isinstance(self.on, tuple) else (self.on,)
        if not all(isinstance(kind, type) and issubclass(kind, BaseException) for kind in kinds):
            raise TypeError(f"on must be an exception class or a tuple of them, not {self.on!r}")
        if self.backoff != 0:
            check_positive("backoff", self.backoff)


def retry_delay(retry: Retry, error: BaseException, attempt: int) -> float | None:
    """How long to wait after attempt number `attempt` (from 0), or `None` to give up."""
    if attempt >= retry.n or not isinstance(error, retry.on):
        return None
    delay = min(math.ldexp(retry.backoff, min(attempt, 32)), max(retry.backoff, _MAX_BACKOFF))
    return delay * random.SystemRandom().uniform(1, 1.25)  # the host's seeded sequence is not ours


@dataclass(frozen=True)
class Checkpoint:
    """A folder in which finished work is kept for later runs. Trust it as you would a pickle.

    Change `version` when something changes that the mapper uses but does not contain.
    """

    folder: StrPath
    _: KW_ONLY
    version: str | int = ""

    def __post_init__(self) -> None:
        _check_type("a checkpoint's folder", self.folder, str | os.PathLike, "a path")
        _check_type("version", self.version, str | int, "a string or an integer")


class Options(TypedDict, total=False):
    """The keyword arguments of the verbs and of `Job`."""

    executor: Literal["threads", "processes"] | Cluster
    workers: int | None
    partitions: int | None
    split_size: int | str | None
    partitioner: Callable[[Any, int], int] | None
    sort_values: bool | Callable[[Any], Any]
    ordered: bool
    memory: int | str | None
    temp_dir: StrPath | None
    concurrency: int
    retries: int | Retry
    timeout: float | None
    max_errors: int | None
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
            return lambda name, value: _check_type(name, value, kind, wanted)

        flag = of_type(bool, "True or False")
        self.executor: str | Cluster = option("executor", _executor, "threads")
        self.workers: int | None = option("workers", check_count)
        self.partitions: int | None = option("partitions", _partitions)
        self.split_size: int | None = option("split_size", parse_size)
        self.partitioner: Callable[[Any, int], int] | None = option("partitioner", _plain)
        self.sort_key: Callable[[Any], Any] | None = option("sort_values", _sort_key)
        self.ordered: bool = option("ordered", flag, True)
        self.memory: int | None = option("memory", _memory)
        self.temp_dir: StrPath | None = option("temp_dir", of_type(str | os.PathLike, "a path"))
        self.concurrency: int = option("concurrency", check_count, 32)
        self.retry: Retry = option("retries", _retry, _NO_RETRY)
        self.timeout: float | None = option("timeout", check_positive)
        self.max_errors: int | None = options.get("max_errors", 0)
        if self.max_errors is not None:
            check_count("max_errors", self.max_errors, least=0)
        self.speculate: bool = option("speculate", flag, False)
        self.checkpoint: Checkpoint | None = option(
            "checkpoint", of_type(Checkpoint, "amr.Checkpoint(folder)")
        )
        self.progress: bool | Callable[[Progress], object] = option(
            "progress", of_type(bool | Callable, "True or a callback"), False
        )


def _check_type(name: str, value: Any, kind: Any, wanted: str) -> Any:
    if not isinstance(value, kind):
        raise TypeError(f"{name} must be {wanted}, not {brief(value)}")
    return value


def check_count(name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, int):
        raise TypeError(f"{name} must be an integer, not {brief(value)}")
    if value < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    return value


def check_positive(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise TypeError(f"{name} must be a number, not {brief(value)}")
    if not 0 < value < math.inf:
        raise ValueError(f"{name} must be above 0 and finite, not {value}")
    return value


def parse_size(name: str, size: Any) -> int:
    """Bytes, from a number or from text such as "512MB" (powers of 1000) or "1.5 GiB" (of 1024)."""
    if not isinstance(size, str):
        return check_count(name, size)
    match = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*(?:([kmgt])(i?))?b?\s*", size, re.IGNORECASE)
    if not match:
        raise ValueError(f'{name} must be a number of bytes or a size like "512MB", not {size!r}')
    number, unit, binary = match.groups()
    scale = (1024 if binary else 1000) ** " kmgt".index((unit or " ").lower())
    return check_count(name, int(float(number) * scale))


def _memory(name: str, value: Any) -> int:
    size = parse_size(name, value)
    if size < 10_000:
        raise ValueError(f'memory is in bytes, and {size} is too few; write it like "512MB"')
    return size


def _partitions(name: str, value: Any) -> int:
    if check_count(name, value) > 65_536:
        raise ValueError(f"partitions must be at most 65536, not {value}")
    return int(value)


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


def _itself(value: Any) -> Any:
    return value


def _sort_key(name: str, value: Any) -> Any:
    if isinstance(value, bool):
        return _itself if value else None
    return _plain(name, value)


def _retry(name: str, value: Any) -> Retry:
    return value if isinstance(value, Retry) else Retry(value)


_NO_RETRY = Retry(0)
