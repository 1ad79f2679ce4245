"""The progress bar. Its methods write to stderr, so they are called on a thread."""

from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING

from amr._base.errors import visible
from amr._stats.stats import Progress
from amr._stats.words import size

if TYPE_CHECKING:
    from rich.live import Live

_COUNTERS = 8  # that are shown


class Bar:
    def __init__(self) -> None:
        self._live: Live | None = None
        self._rows: dict[int, Progress] = {}  # one for each stage that is running

    def show(self, progress: Progress) -> None:
        from rich.console import Console, Group
        from rich.live import Live
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        if self._live is None:
            self._live = Live(
                console=Console(stderr=True),
                auto_refresh=False,
                transient=True,
                redirect_stdout=False,  # the host's streams stay as they are
                redirect_stderr=False,
            )
            self._live.start()
        self._rows[progress.stage] = progress
        rows = [each for _, each in sorted(self._rows.items())]
        labels = list(map(_label, rows))
        width = min(self._live.console.width - max(map(len, labels)) - 36, 40)
        grid = Table.grid(padding=(0, 1))
        for label, each in zip(labels, rows, strict=True):
            bar = ProgressBar(None if each.fraction is None else 1, each.fraction or 0, width)
            grid.add_row(Text(label), *([bar] if width >= 5 else []), _figures(each))
        calls = _calls(replace(progress, in_flight=sum(each.in_flight for each in rows)))
        self._live.update(Group(grid, Text(calls)) if calls else grid, refresh=True)

    def remove(self, stage: int) -> None:
        """With the last of its rows, the bar leaves the screen until it is shown again."""
        self._rows.pop(stage, None)
        if self._live is not None and not self._rows:
            self._live.stop()
            self._live = None


def _label(progress: Progress) -> str:
    if progress.stages == 1:
        return progress.phase
    return f"{progress.stage}/{progress.stages} {progress.phase} {visible(progress.function)[:24]}"


def _calls(progress: Progress) -> str:
    """A counter's name is the user's text, and must not steer the terminal."""
    counts = [
        f"{count:,} {name.replace('_', ' ')}"
        for name in ("in_flight", "reused", "retried", "failed")
        if (count := getattr(progress, name))
    ]
    for name, count in islice(progress.counters.items(), _COUNTERS):
        label = name if isinstance(name, str) and name.isprintable() else repr(name)
        counts.append(f"{label}: {count:,{'.6g' if isinstance(count, float) else ''}}")
    return "  ".join(counts)


def _figures(progress: Progress) -> str:
    seconds, fraction = max(progress.seconds, 0.05), progress.fraction
    if progress.phase == "map" and progress.bytes and (progress.stage == 1 or fraction):
        rate = f"{size(progress.bytes / seconds)}/s"
    else:
        rate = f"{progress.records / seconds:,.0f}/s"
    if not fraction:
        return f"{progress.records:,} done  {rate}"
    minutes, left = divmod(round(seconds * (1 - fraction) / fraction), 60)
    return f"{fraction:4.0%}  {rate}  {minutes}:{left:02} left"
