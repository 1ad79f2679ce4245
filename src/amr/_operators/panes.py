"""Which windows a time belongs to. It knows nothing of when they close.

Time is cut into panes, the longest spans that no window's edge falls within, and each pair is
folded into one pane. A window is `width` neighbouring panes, and the next starts `stride` panes
later. Panes and windows are numbered from the epoch.

In a zone, windows that start more than an hour apart are counted on the local clock, so a day may
have 23 hours or 25. Shorter ones are only aligned to it, so an hour that comes twice is two hours.
"""

import math
from datetime import datetime, timedelta, timezone

from amr._base.errors import Error
from amr._fields.instants import EPOCH, MICROSECOND, SECOND, Form
from amr._model.window import HOUR, Window, micros_of, zone_of


class Panes:
    def __init__(self, window: Window) -> None:
        size, self._step = micros_of(window)
        self.length, self.zone = math.gcd(size, self._step), zone_of(window)
        self.width, self.stride = size // self.length, self._step // self.length

    def instant(self, time: int, form: Form) -> int:
        """A time with no offset is one on the zone's clock."""
        if self.zone is None or form != "naive":
            return time
        return ((EPOCH + time * MICROSECOND).replace(tzinfo=self.zone) - EPOCH) // MICROSECOND

    def pane_at(self, instant: int) -> int:
        return (instant + self._shift(instant) if self.zone else instant) // self.length

    def windows_with(self, pane: int) -> range:
        return range((pane - self.width) // self.stride + 1, pane // self.stride + 1)

    def panes_in(self, window: int) -> range:
        return range(window * self.stride, window * self.stride + self.width)

    def start(self, window: int, form: Form) -> float | datetime:
        micros = window * self._step
        try:
            if self._step > HOUR:
                micros = self.instant(micros, "naive")
            elif self.zone:
                micros -= self._shift(micros)
            if form == "seconds":
                return micros / SECOND if self._step % SECOND else micros // SECOND
            start = EPOCH + micros * MICROSECOND
            if self.zone:  # Python takes the two 02:00 of one night for equal, if they share a zone
                return start.astimezone(timezone(self._offset(micros)))
        except OverflowError:
            raise Error(
                f"a window starts {micros // SECOND:,} seconds from the epoch, "
                "where there is no datetime; leave out the records with such times"
            ) from None
        return start if form == "aware" else start.replace(tzinfo=None)

    def _offset(self, instant: int) -> timedelta:
        return (EPOCH + instant * MICROSECOND).astimezone(self.zone).utcoffset() or timedelta()

    def _shift(self, instant: int) -> int:
        offset = self._offset(instant) // MICROSECOND
        return offset if self._step > HOUR else offset % self._step
