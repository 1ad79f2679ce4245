"""How much of the machine this process may use."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress

from amr._base.checks import StrPath

_CGROUPS = "/sys/fs/cgroup"
_OWN = "/proc/self/cgroup"


def cores() -> int:
    """Those that this process may run on, or the container's quota if that is less."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(count or 1, _QUOTA or count or 1)


def cpu_quota(cgroups: StrPath = _CGROUPS, own: StrPath = _OWN) -> int | None:
    """In cores, rounded up."""
    quotas = []
    for folder in _own_cgroups(cgroups, own, "cpu"):
        for names in ["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]:
            with suppress(OSError, ValueError):  # absent, or "max"
                words = " ".join(_read(folder, name) for name in names).split()
                quota, period = map(int, words)
                if quota > 0:
                    quotas.append(math.ceil(quota / period))
    return min(quotas, default=None)


def default_memory(cgroups: StrPath = _CGROUPS, own: StrPath = _OWN) -> int:
    """A quarter of the machine's memory, or of the container's if that is less."""
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for folder in _own_cgroups(cgroups, own, "memory"):
        for name in "memory.max", "memory.limit_in_bytes":
            with suppress(OSError, ValueError):  # absent, or "max"
                limits.append(int(_read(folder, name)))
    return min(limits) // 4


def _own_cgroups(root: StrPath, own: StrPath, controller: str) -> Iterator[str]:
    """The group of this process and those above it, any of which may set a limit.

    Version 2 has one tree, at the root. Version 1 has one for each controller.
    """
    groups = {"": "/", controller: "/"}
    with suppress(OSError):
        for line in _read(own).splitlines():
            _, controllers, path = line.split(":", 2)
            groups.update(dict.fromkeys(controllers.split(","), path))
    for tree in "", controller:
        names = groups[tree].split("/")
        yield from (os.path.join(root, tree, *names[:n]) for n in range(len(names), 0, -1))


def _read(*path: StrPath) -> str:
    with open(os.path.join(*path), errors="surrogateescape") as file:
        return file.read()


# Read now, since they are needed on the event loop.
_QUOTA, DEFAULT_MEMORY = cpu_quota(), default_memory()
