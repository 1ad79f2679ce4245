"""What an error says of the server's load. It goes by shape, so no HTTP library is imported."""

import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import product
from types import SimpleNamespace
from typing import Any

_LONGEST = 300
_CAUSES = 5  # how far to follow `raise ... from`
_BUSY = 408, 429, 503, 504, 529
_STRAY = 1 / 16
# The base classes of time-outs and lost connections.
_LOST = {
    *("TimeoutError", "ConnectionError", "gaierror", "IncompleteRead"),  # Python's, and others'
    *("TimeoutException", "NetworkError", "RemoteProtocolError"),  # httpx
    *("Timeout", "ChunkedEncodingError"),  # requests
    *("ClientConnectionError", "ClientPayloadError"),  # aiohttp
    "APIConnectionError",  # openai and anthropic
    "HTTPClientError",  # botocore
}


def is_transient(error: BaseException) -> bool:
    """Whether it is a time-out, a lost connection, or HTTP's 408, 429 or 5xx.

    It is for `amr.Retry(5, on=amr.is_transient)`. It follows `raise ... from`, and a group of
    errors is transient if all of them are.
    """
    for cause in _causes(error):
        if isinstance(cause, BaseExceptionGroup):
            return all(map(is_transient, cause.exceptions))
        if status := _status(cause):
            return status in (408, 429) or status >= 500
        if any(kind.__name__ in _LOST for kind in type(cause).__mro__):
            return True
    return False


def retry_after(error: BaseException) -> float:
    """The seconds for which the server has asked to be left alone, or 0."""
    for cause in _causes(error):
        if isinstance(cause, BaseExceptionGroup):
            return max(map(retry_after, cause.exceptions))
        for read, where in (_seconds, _response(cause)), (_seconds, cause), (_retry_info, cause):
            with suppress(AttributeError, LookupError, TypeError, ValueError, OverflowError):
                if (seconds := read(where)) > 0:
                    return min(seconds, _LONGEST)
    return 0


def strain(error: BaseException) -> float:
    """1, unless a status says that it is another trouble. Any API gives a 500 now and then."""
    for cause in _causes(error):
        if isinstance(cause, BaseExceptionGroup):
            return max(map(strain, cause.exceptions))
        if status := _status(cause):
            return 1 if status in _BUSY or retry_after(error) else _STRAY
    return 1


def _causes(error: Any) -> Iterator[BaseException]:
    for _ in range(_CAUSES):
        yield error
        error = error.__cause__ or getattr(error, "reason", None)  # as urllib has it
        if not isinstance(error, BaseException):
            return


def _response(error: BaseException) -> Any:
    """Most clients attach one, botocore as a dict. In aiohttp and urllib, the error is one."""
    response: Any = getattr(error, "response", None)
    with suppress(KeyError, TypeError):
        sent, is_throttled = response["ResponseMetadata"], "Throttl" in response["Error"]["Code"]
        status = 429 if is_throttled else sent["HTTPStatusCode"]  # AWS may throttle with a 400
        return SimpleNamespace(status=status, headers=sent["HTTPHeaders"])
    return response


def _status(error: BaseException) -> int | None:
    for holder, name in product((_response(error), error), ("status_code", "status", "code")):
        if isinstance(status := getattr(holder, name, None), int):
            return status if 400 <= status < 600 else None
    return None


def _retry_info(error: Any) -> float:
    """Gemini sends no header, but this in the body."""
    delays = [part for part in error.details["error"]["details"] if "retryDelay" in part]
    return float(delays[0]["retryDelay"].removesuffix("s"))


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
