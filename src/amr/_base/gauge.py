"""The few integers that a running task shares with its driver.

They are plain memory, mapped into both processes where there are two, so that the kernel can look
at them for every record and the driver can read them after a worker has died.
"""

import time
from typing import TypeAlias

Gauge: TypeAlias = memoryview

STOP = 0  # set by the driver to end the task
RECORDS = 1  # records mapped, or keys reduced
BYTES = 2  # bytes read
CALL = 3  # the number of the call of user code that is being timed
SHARES_GIL = 4  # set by the driver if the task and the event loop take turns at one GIL
ATTEMPT = 5  # changes when that call is tried again
PAUSE = 6  # set by a pool while another job has the task's slot

GAUGE_SIZE = 128  # more than a cache line, so that two threads' gauges never share one
_TURN = 64 * 1024


def new_gauge() -> Gauge:
    return memoryview(bytearray(GAUGE_SIZE)).cast("q")


def pause(gauge: Gauge) -> None:
    """Wait for the task's slot to come back, but never within a call that is being timed."""
    while gauge[PAUSE] and not (gauge[STOP] or gauge[CALL]):
        time.sleep(0.002)


def count_read(gauge: Gauge, size: int) -> None:
    """Count bytes that were read, and now and then give the event loop a turn at the GIL.

    A read from the page cache frees the GIL too briefly for a waiting thread to wake and take it,
    yet restarts the 5 ms after which that thread may demand it. Quick reads would starve the loop.
    """
    if gauge[PAUSE]:
        pause(gauge)
    before = gauge[BYTES]
    gauge[BYTES] = after = before + size
    if after // _TURN > before // _TURN and gauge[SHARES_GIL]:
        time.sleep(1e-5)
