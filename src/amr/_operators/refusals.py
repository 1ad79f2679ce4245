"""What an error says of the server's load. It goes by shape, so no HTTP library is imported."""

import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

_LONGEST = 300
_CAUSES = 5  # how far to follow `raise ... from`
_BUSY = 408, 429, 503, 504, 529
_STRAY = 1 / 16


def retry_after(error: BaseException) -> float:
    """The seconds for which the server has asked to be left alone, or 0."""
    for response in _responses(error):
        with suppress(AttributeError, KeyError, TypeError, ValueError, OverflowError):
            if (seconds := _seconds(response)) > 0:
                return min(seconds, _LONGEST)
    return 0


def strain(error: BaseException) -> float:
    """1, unless a status says that it is another trouble. Any API gives a 500 now and then."""
    for response in _responses(error):
        status = getattr(response, "status_code", None) or getattr(response, "status", None)
        if isinstance(status, int):
            return 1 if status in _BUSY or retry_after(error) else _STRAY
    return 1


def _responses(error: BaseException) -> Iterator[object]:
    """httpx, requests, openai and anthropic attach one. In aiohttp and urllib, the error is one."""
    for _ in range(_CAUSES):
        yield getattr(error, "response", None)
        yield error
        if error.__cause__ is None:
            return
        error = error.__cause__


def _seconds(response: Any) -> float:
    headers = {name.lower(): value for name, value in response.headers.items()}
    with suppress(KeyError, ValueError):
        return float(headers["retry-after-ms"]) / 1000  # OpenAI's, which is finer
    with suppress(ValueError):
        return float(headers["retry-after"])
    now = time.time()
    with suppress(KeyError, TypeError, ValueError):
        now = _timestamp(headers["date"])  # the server's clock may not agree with ours
    return _timestamp(headers["retry-after"]) - now


def _timestamp(text: str) -> float:
    from email.utils import mktime_tz, parsedate_tz  # which any HTTP library has loaded

    if (fields := parsedate_tz(text)) is None:
        raise ValueError(text)
    return mktime_tz(fields)
