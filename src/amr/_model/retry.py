"""The `retries` option."""

import math
import os
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

from amr._base.checks import check_count, check_positive
from amr._base.errors import brief
from amr._base.functions import is_async

_MAX_BACKOFF = 60


@dataclass(frozen=True)
class Retry:
    """Try a failed call up to `n` more times, if it raised one of `on`, or if `on(error)` is true.

    The first wait is `backoff` seconds. Each later one is twice as long, up to a minute, and each
    is stretched by up to a quarter so that calls that failed together do not return together.
    An error that carries a `Retry-After` header holds calls back for that long, up to 5 minutes.
    """

    n: int
    _: KW_ONLY
    on: type[BaseException] | tuple[type[BaseException], ...] | Callable[[Any], object] = Exception
    backoff: float = 0.0

    def __post_init__(self) -> None:
        check_count("retries", self.n, least=0)
        if isinstance(self.on, type | tuple):
            kinds = self.on if isinstance(self.on, tuple) else (self.on,)
            fits = all(isinstance(kind, type) and issubclass(kind, BaseException) for kind in kinds)
        else:
            fits = callable(self.on) and not is_async(self.on)
        if not fits:
            raise TypeError(
                "on must be an exception class, a tuple of them, or a plain function of the "
                f"error, not {brief(self.on)}"
            )
        if self.backoff != 0:
            check_positive("backoff", self.backoff)


def covers(retry: Retry, error: BaseException) -> bool:
    """Whether it is an error of the kind to try again."""
    if isinstance(retry.on, type | tuple):
        return isinstance(error, retry.on)
    return isinstance(error, Exception) and bool(retry.on(error))


def backoff(retry: Retry, attempt: int) -> float:
    """How long to wait after attempt number `attempt`, from 0."""
    delay = min(math.ldexp(retry.backoff, min(attempt, 32)), max(retry.backoff, _MAX_BACKOFF))
    return delay * (1 + os.urandom(1)[0] / 1020)  # the host's seeded sequence is not ours
