"""How much of the machine this process may use."""

import os
import re
from contextlib import suppress
from pathlib import Path


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def default_memory(cgroups: Path = Path("/sys/fs/cgroup")) -> int:
    """A quarter of the machine's memory, or of the container's if that is less."""
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for folder in _own_cgroups(cgroups):
        for name in ("memory.max", "memory/memory.limit_in_bytes"):
            with suppress(OSError, ValueError):  # absent, or "max"
                limits.append(int((folder / name).read_text()))
    return min(limits) // 4


def _own_cgroups(root: Path) -> list[Path]:
    """The group of this process and those above it, any of which may set a limit."""
    with suppress(OSError):
        if match := re.search(r"^0::/(.+)$", Path("/proc/self/cgroup").read_text(), re.MULTILINE):
            own = Path(match[1])
            return [root / group for group in (own, *own.parents)]
    return [root]
