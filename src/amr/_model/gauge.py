"""The few integers that a running task shares with its driver.

They are plain memory, mapped into both processes where there are two, so that the kernel can look
at them for every record and the driver can read them after a worker has died.
"""

from typing import TypeAlias

Gauge: TypeAlias = memoryview

STOP = 0  # set by the driver to end the task
RECORDS = 1  # records mapped, or keys reduced
BYTES = 2  # bytes read
CALL = 3  # the number of the call of user code that is being timed

GAUGE_SIZE = 128  # more than a cache line, so that two threads' gauges never share one


def new_gauge() -> Gauge:
    return memoryview(bytearray(GAUGE_SIZE)).cast("q")
