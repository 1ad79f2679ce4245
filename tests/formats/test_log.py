"""`amr.log`. Apache 2.4 and nginx 1.22 wrote the files in logs/, for the same odd requests."""

import random
import re
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

import amr
from amr._formats.blocks import TextBlock
from amr._formats.log import COMBINED
from amr._formats.registry import reader_for
from amr._kernel import KERNEL_NAME
from tests.support import records_of

LOGS = Path(__file__).parent / "logs"
LINE = '10.0.0.1 - ann [31/Jan/2025:23:59:59 +0100] "GET /a?b=c HTTP/1.1" 200 12 "http://r/" "b 1"'
TIMED = (
    '$time_iso8601 $remote_addr "$request" $status $bytes_sent rt=$request_time '
    'ut="$upstream_response_time" ${host} $msec'
)


@pytest.mark.parametrize("name", ["apache", "apache-vhost", "apache-common", "nginx"])
async def test_what_servers_write(name):
    hits = await records_of(amr.log(LOGS / f"{name}.log"))
    assert [list(hit) for hit in hits] == [COMBINED] * 12
    is_nginx = name == "nginx"
    assert [(hit["method"], hit["path"], hit["query"], hit["protocol"]) for hit in hits] == [
        ("GET", "/index.html", "q=a%20b&n=1", "HTTP/1.1"),
        ("GET", "/index.html", None, "HTTP/1.1"),
        ("GET", "/café", None, "HTTP/1.1"),
        ("HEAD", "/private/index.html", None, "HTTP/1.1"),
        *[("GET", "/private/index.html", None, "HTTP/1.1")] * 2,
        ("GET", "/a b", None, "HTTP/1.1" if is_nginx else None),
        ("OPTIONS", "*", None, "HTTP/1.0"),
        ("GET", "/index.html", None, None),
        *[(None, None, None, None)] * 3,
    ]
    assert [hit["ip"] for hit in hits[:2]] == ["127.0.0.1", "2001:db8::1"]
    assert [hit["user"] for hit in hits[2:6]] == [None, "ann lee", 'a [b] "c', None]
    assert [hit["status"] for hit in hits[-4:]] == [200, 400, 400, 408]
    assert hits[-1]["size"] == (0 if is_nginx or "vhost" in name else None)
    time = "2026-12-29T12:19:53-03:30" if is_nginx else "2026-12-29T16:49:48+01:00"
    assert hits[0]["time"].isoformat() == time
    agents = ["curl/8.4.0", 'bot "quoted" \\ 1.0\tx', "caf\\xe9", None]
    assert [hit["agent"] for hit in hits[:4]] == ([None] * 4 if "common" in name else agents)


async def test_an_nginx_format(executor):
    hits = await records_of(amr.log(LOGS / "nginx-timed.log", TIMED), executor=executor)
    assert len(hits) == 12
    assert hits[2] == {
        "method": "GET",
        "path": "/café",
        "query": None,
        "protocol": "HTTP/1.1",
        "time_iso8601": datetime(2026, 12, 29, 15, 49, 53, tzinfo=UTC),
        "remote_addr": "127.0.0.1",
        "request": "GET /café HTTP/1.1",
        "status": 404,
        "bytes_sent": 303,
        "request_time": 0.0,
        "upstream_response_time": None,
        "host": "localhost",
        "msec": 1798559393.967,
    }
    main = '$remote_addr - $remote_user [$time_local] "$request" $status $n "$r" "$agent" "$for"'
    hits = await records_of(amr.log(LOGS / "nginx.log", main, types={"n": int}))
    assert (hits[4]["remote_user"], hits[4]["n"], hits[1]["agent"][:5]) == ('a [b] "c', 3, 'bot "')


async def test_the_lists_that_upstreams_and_proxies_make(file):
    source = amr.log(file("0.1, 0.2 : 0.3 502\n"), "$upstream_response_time $status")
    assert await records_of(source) == [{"upstream_response_time": "0.1, 0.2 : 0.3", "status": 502}]
    (hit,) = await records_of(amr.log(file(f"1.1.1.1, {LINE}")))
    assert (hit["ip"], hit["user"]) == ("1.1.1.1, 10.0.0.1", "ann")


async def test_logfmt_and_patterns(file):
    path = file('at=info msg="a \\"b\\"\\n\\u00e9" url=/?a=b  none= fast ms=12\n\nms=?\n')
    assert await records_of(amr.log(path, "logfmt", types={"ms": int}, missing=["?"])) == [
        {"at": "info", "msg": 'a "b"\né', "url": "/?a=b", "none": "", "fast": True, "ms": 12},
        {"ms": None},
    ]
    pattern = re.compile(r"(?P<n>\d+)(?: (?P<rest>.*))?", re.DOTALL)
    source = amr.log(file("1 a\n b\n2\n"), pattern, types={"n": int}, starts=r"\d")
    assert await records_of(source) == [{"n": 1, "rest": "a\n b"}, {"n": 2, "rest": None}]


@pytest.mark.parametrize(
    ("format", "good", "bad"),
    [
        ("combined", LINE, LINE[:-3]),
        ("combined", LINE, LINE + LINE),
        ("combined", LINE, LINE.replace("Jan", "Feb")),
        ("combined", LINE, LINE.replace(" 12 ", " 12 0.1 ")),
        ("logfmt", "status=200", "just some words"),
        ("logfmt", "status=200", 'status=200 msg="cut'),
        ("$host $status", "a 200", "a b 200"),
        (re.compile(r"(?P<status>\d+)"), "200", "x"),
    ],
)
async def test_a_line_that_does_not_fit(file, format, good, bad):
    path = file(f"{good}\n" * 300 + f"\n{bad}\n{good}")
    job = amr.Job(amr.log(path, format), amr.by("status"), amr.Count(), split_size=3000)
    with pytest.raises(amr.InputError) as caught:
        await amr.run(job)
    assert (caught.value.path, caught.value.line, caught.value.record) == (path, 302, bad)
    assert list((await amr.run(job, max_errors=1)).values()) == [301]


@pytest.mark.parametrize(
    "format", ["common?", "%h %l %u", r"(?P<a>\d+)$", re.compile("(a)"), "$a$b", "$a $a", None]
)
def test_formats_that_cannot_work(format):
    with pytest.raises((TypeError, ValueError), match="format"):
        amr.log("access.log", format)


def damaged(rng, line):
    marks = [*'"\\ -?[],/:+09é\tZ\0', "", "", '\\"', "\\x22", " - ", "60", "24", "Feb", '" "']
    for _ in range(rng.choice([1, 1, 2, 4])):
        at = rng.randrange(1, len(line) + 1)
        line = line[:at] + rng.choice(marks) + line[at + rng.choice([0, 1, 1, 2, 3, 99]) :]
    return line


@pytest.mark.parametrize("fields", [COMBINED[:4], COMBINED[4:8], COMBINED[8:], ["path"]])
async def test_columns_agree_with_records(file, fields):
    rng = random.Random(fields[0])
    real = (LOGS / "apache.log").read_text().splitlines() + [LINE, LINE[:-18], f"{LINE} 0.1"] * 6
    lines = [damaged(rng, rng.choice(real)) if n % 10 == 0 else LINE for n in range(6000)]
    source, mapper = amr.log(file("\r\n".join(lines))), amr.by(*fields)
    fast = await amr.run(source, mapper, amr.Count(), max_errors=10**6)
    slow = await amr.run(source, lambda hit: mapper(hit), amr.Count(), max_errors=10**6)
    assert repr(list(fast.items())) == repr(list(slow.items()))
    assert [error.line for error in fast.stats.errors] == [
        error.line for error in slow.stats.errors
    ]


@pytest.mark.skipif(KERNEL_NAME == "python", reason="it has no columns")
def test_usual_lines_need_no_python():
    data = f"{LINE}\n\n{LINE[:-18]}\n{LINE} 0.1\n{LINE.replace('GET', 'x')}\n".encode()
    reader = reader_for(amr.log("-", missing=["b 1"]).reading)
    found = reader.columns(TextBlock(data, 5, "-", 1, 0), COMBINED)
    assert (found.count, found.unusual, found.place(3).line) == (4, [3], 5)


async def test_windows(executor, file):
    start = datetime(2025, 1, 31, 22, tzinfo=UTC)
    lines = (LINE.replace("23:59", f"{22 + n % 2}:{n % 60:02}") for n in range(2000))
    result = await amr.run(
        amr.log(file("\n".join(lines))),
        amr.by("time", "path"),
        amr.Sum("size"),
        window=amr.Window(3600),
        executor=executor,
    )
    assert result == {(start - timedelta(hours=1), "/a"): 12_000, (start, "/a"): 12_000}
