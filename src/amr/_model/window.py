"""`amr.Window`: how a job groups by time."""

import math
from dataclasses import KW_ONLY, dataclass
from datetime import timedelta, tzinfo

from amr._base.checks import check_count, check_positive, check_type
from amr._fields.instants import SECOND

HOUR = 3600 * SECOND
_MOST_PANES = 10_000


@dataclass(frozen=True)
class Window:
    """Groups a fold's keys by time, into windows of `size` seconds.

    A key is `(time, ...)`, and its result's is `(window_start, ...)`. A window starts every `step`
    seconds, by default `size`, counted from midnight on 1 January 1970 in `zone`, by default UTC.

        amr.Window(300, step=60)  # the last five minutes, every minute
        amr.Window(86_400, zone="Europe/Berlin")  # days, some of 23 or 25 hours

    Over input that has an end, that is all. Otherwise a window closes once every log's time is
    `lateness` past its end, or all logs have been quiet for `idle` seconds. Pairs that come for it
    after that are counted in `stats.late`. `live` holds the open windows and the last `keep`
    closed ones, or by default all.
    """

    size: float
    lateness: float = 0
    idle: float | None = None
    keep: int | None = None
    _: KW_ONLY
    step: float | None = None
    zone: str | tzinfo | None = None

    def __post_init__(self) -> None:
        for name in "size", "lateness", "idle", "step":
            if isinstance(span := getattr(self, name), timedelta):
                raise TypeError(f"{name} is in seconds: write {name}={span.total_seconds():g}")
        for name, span in ("size", self.size), ("step", self.step):
            if (name == "size" or span is not None) and check_positive(name, span) < 1 / SECOND:
                raise ValueError(f"{name} must be at least a microsecond, not {span}")
        if self.lateness not in (0, math.inf):
            check_positive("lateness", self.lateness)
        if self.idle is not None:
            check_positive("idle", self.idle)
        if self.keep is not None:
            check_count("keep", self.keep, least=0)
        size, step = micros_of(self)
        if step > size:
            raise ValueError(f"step={self.step} is above the size, and would leave records out")
        if size // math.gcd(size, step) > _MOST_PANES:
            raise ValueError(
                f"step={self.step} would cut each window into over {_MOST_PANES:,} panes; "
                "choose a larger step, which divides the size"
            )
        if zone_of(self) and HOUR % step and (step % HOUR or size % HOUR):
            raise ValueError("with a zone, windows must divide an hour, or be whole hours")


def micros_of(window: Window) -> tuple[int, int]:
    """Its size and its step."""
    return round(window.size * SECOND), round((window.step or window.size) * SECOND)


def zone_of(window: Window) -> tzinfo | None:
    if window.zone is None or isinstance(window.zone, tzinfo):
        return window.zone
    from zoneinfo import ZoneInfo

    try:
        return ZoneInfo(check_type("zone", window.zone, str, 'a name such as "Europe/Berlin"'))
    except (KeyError, ValueError, OSError):
        raise ValueError(
            f'there is no time zone {window.zone!r}; names are like "Europe/Berlin"'
        ) from None
