"""A timeline as SVG. It has no style sheet and no ids, so any number can share a page."""

import math
from collections.abc import Iterator
from html import escape
from itertools import accumulate

from amr._base.errors import visible
from amr._stats.explain import headline
from amr._stats.history import CALLER, MARKS, History, Interval, Track, all_bars, extent
from amr._stats.stats import Stats
from amr._stats.words import describe, duration, lane_name, phase_name

_WIDTH, _LEFT, _RIGHT = 900, 116, 872
_TOP, _HEADING, _GAP = 40, 28, 12
_LETTER = 7  # pixels, about
_NAME = 14  # letters of a function that fit in the margin
_GREY, _INK = "#6b7280", "#1f2937"
_COLOURS = {"map": "#3b76c4", "reduce": "#2a9273", "write": "#8660b8", "deliver": _GREY}
# Each mark's colour, its outline, and its height in the lane, so that none hides another kind.
_SIGNS = {
    "retry": ("#f5b301", "m-4 0a4 4 0 1 0 8 0a4 4 0 1 0-8 0", 0.2),
    "timeout": ("#f97316", "m-4-4h8l-8 8h8z", 0.5),
    "lost": ("#dc2626", "m0-2l3-3 2 2-3 3 3 3-2 2-3-3-3 3-2-2 3-3-3-3 2-2z", 0.5),
    "backup": ("#e879f9", "m0-5l5 5-5 5-5-5z", 0.5),
    "spill": (_INK, "m-4-3h8l-4 7z", 0.85),
}


def picture(stats: Stats) -> str:
    drawing = _Picture(stats._histories())
    return "\n".join(drawing.elements(headline(stats, drawing.span))) + "\n"


class _Picture:
    def __init__(self, histories: list[History]) -> None:
        self._histories, self._tracks = histories, all_bars(histories)
        self._began, ended = extent(histories)
        self.span = max(ended - self._began, 1e-6)
        all_lanes = [self._lanes_of(history) for history in histories]
        self._pitch = max(min(30, 640 // max(sum(map(len, all_lanes)), 1)), 2)
        # Each stage has a band: its phases, and under them its lanes.
        heights = (_HEADING + self._pitch * len(lanes) + _GAP for lanes in all_lanes)
        *tops, end = accumulate(heights, initial=_TOP)
        bands = zip(histories, tops, all_lanes, strict=True)
        self._bands = {history.stage: (top, lanes) for history, top, lanes in bands}
        self._bottom = end - _GAP

    def _lanes_of(self, history: History) -> range:
        """Among several stages, one that is all async calls has no lanes for workers."""
        used = {track.lane for track in self._tracks if track.stage == history.stage}
        workers = 0 if used == {CALLER} and self._histories[1:] else history.workers
        return range(CALLER if CALLER in used else 0, workers)

    def elements(self, title: str) -> Iterator[str]:
        height = self._bottom + 52
        yield (
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}" '
            f'viewBox="0 0 {_WIDTH} {height}" font-family="sans-serif" font-size="12" '
            f'fill="{_INK}" class="tex2jax_ignore mathjax_ignore">'
        )
        yield f'<rect width="{_WIDTH}" height="{height}" fill="#fff"/>'
        yield _text(_LEFT, 24, title, 'font-size="14" font-weight="bold"')
        yield from self._axis()
        yield from self._phases()
        for stage, (_, lanes) in self._bands.items():
            for lane in lanes[:: math.ceil(14 / self._pitch)]:
                middle = self._top(stage, lane) + self._pitch / 2
                yield _text(_LEFT - 8, middle + 3, lane_name(lane), 'text-anchor="end"')
        for track, bars in sorted(self._tracks.items(), key=lambda item: item[0].kind in MARKS):
            if track.kind in MARKS:
                yield from self._marks(track, bars)
            else:
                yield f'<g fill="{_COLOURS.get(track.kind, _GREY)}">'
                yield from (self._bar(track, bar) for bar in bars)
                yield "</g>"
        yield from self._legend()
        yield "</svg>"

    def _x(self, at: float) -> float:
        return _LEFT + (at - self._began) / self.span * (_RIGHT - _LEFT)

    def _top(self, stage: int, lane: int) -> int:
        top, lanes = self._bands[stage]
        return top + _HEADING + (lane - lanes.start) * self._pitch

    def _axis(self) -> Iterator[str]:
        units = (3600, "h"), (60, "min"), (1, "s")
        unit, name = next(((n, name) for n, name in units if self.span >= 2 * n), (0.001, "ms"))
        power = 10 ** math.floor(math.log10(self.span / unit / 10))
        step = next(n * power for n in (1, 2, 5, 10) if self.span / unit / (n * power) <= 10.01)
        for number in range(int(self.span / unit / step) + 1):
            x = self._x(self._began + number * step * unit)
            yield f'<path d="M{x:.1f} {_TOP + _HEADING - 4}V{self._bottom + 2}" stroke="#e5e7eb"/>'
            label = f"{number * step:,g} {name}"
            yield _text(x, self._bottom + 16, label, f'text-anchor="middle" fill="{_GREY}"')

    def _phases(self) -> Iterator[str]:
        for history in self._histories:
            top, _ = self._bands[history.stage]
            if self._histories[1:]:
                name = history.functions.partition(", ")[0]
                name = name if len(name) <= _NAME else f"{name[: _NAME - 1]}…"
                yield _text(_LEFT - 8, top + 14, name, 'text-anchor="end" font-weight="bold"')
            for phase in history.phases:
                left, right = self._x(phase.began), self._x(phase.ended)
                name = phase_name(history, phase, len(self._histories))
                timed = f"{name}, {duration(phase.seconds)}"
                colour = f'fill="{_COLOURS.get(phase.name, _GREY)}" opacity=".22"'
                shape = _rect(left, right - 1, top, 20, colour)
                yield _titled(shape, f"{timed}: {history.functions}")
                for label in timed, name:
                    if len(label) * _LETTER + 6 < right - left:
                        yield _text(left + 4, top + 14, label, 'pointer-events="none"')
                        break

    def _bar(self, track: Track, bar: Interval) -> str:
        """What is pale was not spent in the task. Merged tasks are as pale as they were idle."""
        stage, lane, kind = track
        left, right, top = self._x(bar.began), self._x(bar.ended), self._top(stage, lane)
        height = self._pitch - max(self._pitch // 6, 1)
        share = 1 if lane == CALLER else min(bar.busy / max(bar.ended - bar.began, 1e-9), 1)
        if bar.times > 1:
            shape = _rect(left, right, top, height, f'opacity="{0.3 + 0.7 * share:.2f}"')
            return _titled(shape, describe(kind, bar))
        start = right - (right - left) * share
        right -= min((right - left) / 5, 1)
        shape = _rect(left, right, top, height, 'opacity=".3"') if start - left > 1 else ""
        shape += _rect(min(start, right) if shape else left, right, top, height)
        return _titled(shape, describe(kind, bar))

    def _marks(self, track: Track, bars: list[Interval]) -> Iterator[str]:
        stage, lane, kind = track
        y = self._top(stage, lane) + _SIGNS[kind][2] * self._pitch * 5 / 6
        groups: list[Interval] = []  # those that would be drawn over each other are one
        for bar in bars:
            if groups and self._x(bar.began) - self._x(groups[-1].began) < 10:
                groups[-1] = groups[-1].merged(bar)
            else:
                groups.append(bar)
        for bar in groups:
            yield _titled(_sign(kind, self._x(bar.began), y), describe(kind, bar))

    def _legend(self) -> Iterator[str]:
        x, y = _LEFT, self._bottom + 36
        kinds = {track.kind for track in self._tracks}
        for kind in filter(kinds.__contains__, [*_COLOURS, *MARKS]):
            if kind in MARKS:
                yield _sign(kind, x + 5, y)
            else:
                yield _rect(x, x + 10, y - 5, 10, f'fill="{_COLOURS[kind]}"')
            yield _text(x + 15, y + 4, label := MARKS.get(kind, kind))
            x += len(label) * _LETTER + 26
        yield _text(
            _RIGHT, 24, "pale: starting, sending or lost", f'text-anchor="end" fill="{_GREY}"'
        )


def _rect(left: float, right: float, top: int, height: int, more: str = "") -> str:
    width = max(right - left, 0.4)
    return f'<rect x="{left:.2f}" y="{top}" width="{width:.2f}" height="{height}" {more}/>'


def _sign(kind: str, x: float, y: float) -> str:
    colour, outline, _ = _SIGNS[kind]
    return f'<path d="M{x:.1f} {y:.1f}{outline}" fill="{colour}" stroke="#fff" stroke-width=".7"/>'


def _text(x: float, y: float, text: str, more: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {more}>{escape(visible(text))}</text>'


def _titled(shape: str, title: str) -> str:
    return f"<g><title>{escape(visible(title))}</title>{shape}</g>"
