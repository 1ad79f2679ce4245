"""The `retries` option."""

import math
import random
from dataclasses import KW_ONLY, dataclass

from amr._model.checks import check_count, check_positive

_MAX_BACKOFF = 60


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
