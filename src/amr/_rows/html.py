"""The first rows of a result, for a notebook."""

from collections.abc import Collection, Iterable
from html import escape
from itertools import chain, islice
from typing import Any

from amr._base.errors import brief
from amr._rows.shape import Shape

_ROWS, _COLUMNS, _CHARACTERS = 10, 20, 80


def html_table(shape: Shape, pairs: Collection[tuple[Any, Any]]) -> str:
    first = list(islice(pairs, _ROWS + 1))
    values = [v[: _ROWS + 1] if shape.several and type(v) is list else v for _, v in first]
    keys, cells = shape.spread([key for key, _ in first], values)
    if shape.repeats is None:
        shape = shape._replace(repeats=shape.is_repeated(keys, cells))
    rows = shape.rows(keys[:_ROWS], cells[:_ROWS])
    names = list(dict.fromkeys(chain(shape.header, *rows)))
    shown, beyond = names[:_COLUMNS], ["…"] * (len(names) > _COLUMNS)
    lines = [_line("td", [*map(row.get, shown), *beyond]) for row in rows]
    if len(pairs) > len(first) or len(cells) > _ROWS:
        lines.append(_line("td", ["…"] * len(shown + beyond)))
    # The classes keep MathJax from reading what lies between two dollar signs.
    return (
        '<table class="tex2jax_ignore mathjax_ignore">'
        f"<caption>{len(pairs):,} key{'s' * (len(pairs) != 1)}</caption>"
        f"<thead>{_line('th', shown + beyond)}</thead><tbody>{''.join(lines)}</tbody></table>"
    )


def _line(tag: str, values: Iterable[Any]) -> str:
    return f"<tr>{''.join(f'<{tag}>{escape(_text(value))}</{tag}>' for value in values)}</tr>"


def _text(value: Any) -> str:
    if value is None:
        return ""
    text = brief(value) if isinstance(value, (list, tuple, dict, set)) else str(value)
    text = text if len(text) <= _CHARACTERS else text[: _CHARACTERS - 1] + "…"
    return text.encode("utf-8", "backslashreplace").decode()
