"""Random bytes through the compiled tokeniser and the `csv` and `json` modules, which must agree.

python -m tests.fuzz_tokeniser SECONDS [SEED]
"""

import itertools
import json
import random
import sys
import time
from array import array

from amr._fields.fields import look_up
from amr._kernel.pure import tokeniser as twin
from amr._kernel.pure.tokeniser import BROKEN, SPANS_LINES, STATES, Dialect

TEXTS = ['"', '"', '""', "\n", "\n", "\r", "\r\n", " ", "\\", "a", "7", "{", "}", "}\n{", "\0"]
TEXTS += ["\t", "\x1c", "\xa0", "\u3000", "é", "\U0001f600", "x" * 15, "y" * 70, "z" * 230]
BYTES = [bytes([byte]) for byte in b"\x80\x8f\x90\x9f\xa0\xbf\xc0\xc2\xe0\xed\xef\xf0\xf4\xf5\xff"]
NAMES = ["a", "b", "a.b", "a.b.c", "b.c", "c", "", "a.", "é"]
SCALARS = ["null", "true", "false", "0", "-0", "7", "-12.50", "1e3", "2E-2", "1e999", "9" * 30]
SCALARS += ['""', '"null"', '"é"', '"\\u00e9"', '"\\ud800"', '"a\\"\\n\\/"', f'"{"x" * 40}"']
ODDITIES = ["NaN", "-Infinity", "1" * 4400, "[" * 70 + "]" * 70, "01", "1.", "-", "1e", "nul", "+1"]
ODDITIES += ['"\\x"', '"\\u12g4"', '"\t"', '{"\\u0061":1}', "[1,]", '{"a":1,}', '{"a"}', "'a'"]


def make_json(rng):
    """Lines that are mostly objects, with names that repeat, and now and then a slip."""

    def listed(items):
        return rng.choice([",", ", ", " \t, "]).join(items) + " " * rng.randint(0, 1)

    def value(depth):
        kind = rng.random()
        if depth == 0 or (kind < 0.35 and depth < 4):
            names = rng.choices(NAMES, k=rng.randint(0, 4))
            colon = rng.choice([":", ": ", " : "])
            return "{" + listed(f'"{name}"{colon}{value(depth + 1)}' for name in names) + "}"
        if kind < 0.45 and depth < 4:
            return "[" + listed(value(depth + 1) for _ in range(rng.randint(0, 2))) + "]"
        return rng.choice(ODDITIES if kind > 0.98 else scalars)

    def line():
        text = rng.choice(["", "", " "]) + (value(0) if rng.random() < 0.95 else "")
        if rng.random() < 0.1:
            at = rng.randint(0, len(text))
            text = text[:at] + rng.choice(["", *TEXTS, *",:[]e.0"]) + text[at + rng.randint(0, 1) :]
        return text

    scalars = rng.sample(SCALARS, rng.randint(1, 6))
    return rng.choice(["\n", "\r\n", "\r"]).join(line() for _ in range(rng.randint(0, 6))).encode()


def make_case(rng):
    delimiter, escape = rng.choice(",;\t "), rng.choice([None, None, "\\"])
    dialect = Dialect(
        delimiter, rng.random() < 0.8, escape, delimiter != " " and rng.random() < 0.2
    )
    texts = [*rng.sample(TEXTS, rng.randint(2, len(TEXTS))), delimiter, delimiter]
    width = rng.randint(1, 4)

    def noise(most):
        return "".join(rng.choices(texts, k=rng.randint(0, most)))

    def cell():
        return rng.choice(['"' + noise(4).replace('"', '""') + '"', "", "cell", "cell", noise(1)])

    if rng.random() < 0.5:
        return noise(rng.choice([40, 200])).encode(), dialect, width
    rows = [delimiter.join(cell() for _ in range(width)) for _ in range(rng.randint(0, 30))]
    return rng.choice(["\n", "\r\n", "\r"]).join(rows).encode(), dialect, width


def check_bytes(fast, rng, data, dialect):
    """What is done before the data is known to be text."""
    # With nothing after it, such as the NUL of a `bytes`, to hide an overrun from the sanitizer.
    exact = array("B", list(data))
    for name in "count_lines", "is_utf8", "is_braced":
        assert getattr(fast, name)(exact) == getattr(twin, name)(data), name
    count = rng.randint(0, 6)
    assert fast.skip_lines(exact, count) == twin.skip_lines(data, count)
    possible = True, dialect.quoting, dialect.escape
    for state, first in itertools.product(itertools.compress(STATES, possible), (False, True)):
        assert fast.scan(exact, dialect, state, first) == twin.scan(data, dialect, state, first)


def check_rows(fast, rng, data, dialect, width):
    names, ragged = list("abcd"[:width]), rng.random() < 0.3
    records, lines, odd = twin.rows(data, dialect, names, ragged)
    got = fast.rows(data, dialect, names, ragged)
    assert (got[0], list(got[1]), got[2]) == (records, lines, odd)

    wanted = rng.choices(range(width), k=rng.randint(0, 3))
    spans = fast.spans(data, dialect, width, ragged, wanted)
    by_line = dict(zip(lines, records, strict=True))
    assert list(spans.lines) == sorted({*lines, *(row[0] for row in odd)})
    assert spans.odd == [row for row in odd if row[3] in (BROKEN, SPANS_LINES)]
    for row, line in enumerate(spans.lines):
        assert spans.offsets[row] == twin.skip_lines(data, line)
        if row not in spans.unusual:
            cells = [
                data[starts[row] : ends[row]].decode() if valid is None or valid[row] else None
                for starts, ends, valid in spans.cells
            ]
            assert cells == [by_line[line][names[column]] for column in wanted]


def check_members(fast, rng, data):
    names, lines = rng.sample(NAMES, rng.randint(0, 4)), data.splitlines()
    filled = [at for at, line in enumerate(lines) if line.strip(b" \t")]
    if (spans := fast.members(data, names)) is None:
        assert any(lines[at].lstrip(b" \t")[:1] != b"{" for at in filled)
        return
    assert list(spans.lines) == filled
    assert list(spans.offsets) == [twin.skip_lines(data, at) for at in filled]
    usual = [row for row in range(len(filled)) if row not in spans.unusual]
    records = [json.loads(lines[filled[row]].decode()) for row in usual]
    for name, cells in zip(names, spans.cells, strict=True):
        assert (cells is None) == all(look_up(name, record, ...) is ... for record in records)
        if isinstance(cells, tuple):
            values = [
                data[a:b].decode() if valid else None for a, b, valid in zip(*cells, strict=True)
            ]
        else:
            values = json.loads(cells.decode()) if cells else [None] * len(filled)
        assert repr([values[row] for row in usual]) == repr([look_up(name, r) for r in records])


def check(seed):
    from amr._kernel.tokeniser import compiled as fast

    rng = random.Random(seed)
    data, dialect, width = make_case(rng)
    at = rng.randint(0, len(data))
    damaged = data[:at] + b"".join(rng.choices(BYTES, k=rng.randint(0, 4)))
    damaged += data[at:] * rng.randint(0, 1)
    objects = make_json(rng)
    try:
        check_members(fast, rng, objects)
        check_members(
            fast, rng, objects[: rng.randint(0, len(objects))].decode(errors="ignore").encode()
        )
        check_bytes(fast, rng, data, dialect)
        check_rows(fast, rng, data, dialect, width)
        check_bytes(fast, rng, damaged, dialect)
        fast.spans(damaged, dialect, width, True, [0])
    except Exception as error:
        error.add_note(f"seed {seed}: {dialect}, width {width}, {data!r}, {damaged!r}, {objects!r}")
        raise


if __name__ == "__main__":
    deadline, first = time.monotonic() + float(sys.argv[1]), int([*sys.argv, 0][2])
    for seed in itertools.count(first):
        check(seed)
        if time.monotonic() > deadline:
            break
    print(f"{seed - first + 1:,} cases, from seed {first}: no difference")
