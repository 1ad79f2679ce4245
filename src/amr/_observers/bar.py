"""The progress bar. Its methods write to stderr, so they are called on a thread."""

from itertools import islice
from typing import TYPE_CHECKING

from amr._stats.stats import Progress

if TYPE_CHECKING:
    from rich.live import Live

_COUNTERS = 8  # that are shown


class Bar:
    def __init__(self) -> None:
        self._live: Live | None = None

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
        stage = f"{progress.stage}/{progress.stages} " if progress.stages > 1 else ""
        label, figures = f"{stage}{progress.phase}", _figures(progress)
        width = min(self._live.console.width - len(label) - 36, 40)
        fraction = progress.fraction
        bar = ProgressBar(None if fraction is None else 1, fraction or 0, width)
        row = Table.grid(padding=(0, 1))
        row.add_row(label, *([bar] if width >= 5 else []), figures)
        calls = _calls(progress)
        self._live.update(Group(row, Text(calls)) if calls else row, refresh=True)

    def close(self) -> None:
        """Take the bar off the screen, until it is shown again."""
        if self._live is not None:
            self._live.stop()
            self._live = None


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
    from rich.filesize import decimal

    seconds, fraction = max(progress.seconds, 0.05), progress.fraction
    if progress.phase == "map" and progress.bytes:
        rate = f"{decimal(int(progress.bytes / seconds))}/s"
    else:
        rate = f"{progress.records / seconds:,.0f}/s"
    if not fraction:
        return f"{progress.records:,} done  {rate}"
    minutes, left = divmod(round(seconds * (1 - fraction) / fraction), 60)
    return f"{fraction:4.0%}  {rate}  {minutes}:{left:02} left"
