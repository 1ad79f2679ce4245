"""Figures and names as a person reads them."""

from rich import filesize

from amr._base.errors import visible
from amr._stats.history import CALLER, MARKS, History, Interval, Phase


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def size(count: float) -> str:
    return filesize.decimal(int(count))


def duration(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{seconds * 1000:.3g} ms" if seconds >= 1e-5 else "0 ms"
    if seconds < 600:
        return f"{seconds:.3g} s"
    return f"{seconds / 60:.3g} min" if seconds < 7200 else f"{seconds / 3600:,.1f} h"


def lane_name(lane: int) -> str:
    return "caller" if lane == CALLER else f"worker {lane + 1}"


def phase_name(history: History, phase: Phase, stages: int) -> str:
    return f"{phase.name} {history.stage + 1}" if stages > 1 else phase.name


def describe(kind: str, bar: Interval) -> str:
    if kind in MARKS:
        times = f", {bar.times:,} times" if bar.times > 1 else ""
        return MARKS[kind] + times + (f": {size(bar.amount)}" if bar.amount else "")
    parts = [f"{bar.times:,} tasks" if bar.times > 1 else visible(bar.label)]
    if bar.amount:
        parts.append(counted(bar.amount, "record" if kind == "map" else "key"))
    return f"{kind}: {', '.join(filter(None, [*parts, duration(bar.ended - bar.began)]))}"
