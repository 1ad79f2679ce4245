"""Files as people really save them, and bad input that must never be misread."""

import asyncio
import bz2
import gzip
import io
import json
import lzma
import os
import socket
import sys
import tarfile
import zipfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import pytest

import amr
from tests.support import listed, meet, records_of, run_script, until

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

CODECS = {"gz": gzip, "bz2": bz2, "xz": lzma, "zst": zstd}


async def at_every_split_size(source, size, **options):
    first, *others = [await records_of(source, split_size=n, **options) for n in range(1, size + 2)]
    assert all(other == first for other in others)
    return first


@pytest.mark.parametrize(
    ("content", "lines"),
    [
        (b"a\r\nbb\r\n\r\nc", ["a", "bb", "", "c"]),
        (b"\xef\xbb\xbfa\rb\r", ["a", "b"]),
        (b"\xef\xbb\xbf", []),
        ("a\u2028b\fc\x85\n\n".encode(), ["a\u2028b\fc\x85", ""]),
    ],
)
async def test_line_ends(local_executor, file, content, lines):
    assert await at_every_split_size(file(content), len(content), executor=local_executor) == lines


async def test_a_line_end_across_two_reads(file):
    for end in "\r\n", "\r":
        lines = ["x" * 65_535, "y", "é" * 70_000]
        assert await records_of(file(end.join(lines)), workers=1, split_size="1MB") == lines


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be", "utf-32", "cp1252", "shift_jis"])
async def test_other_encodings(file, encoding):
    lines = ["a\u0a0a" if "utf" in encoding else "a§", "b", "c"]
    content = "\r\n".join(lines).encode(encoding)
    source = amr.lines(file(content), encoding=encoding)
    assert await at_every_split_size(source, len(content)) == lines


@pytest.mark.parametrize("suffix", CODECS)
async def test_archives(executor, file, suffix):
    compress, read = CODECS[suffix].compress, partial(records_of, executor=executor, split_size=3)
    assert await read(file(compress(b"a\nb") + compress(b"c\n"), f"two.{suffix}")) == ["a", "bc"]
    assert await read(file(b"", f"empty.{suffix}")) == []
    assert await read(file(compress(b"a\n") + bytes(16) + compress(b"b"), f"0.{suffix}")) == [
        "a",
        "b",
    ]
    with pytest.raises(amr.InputError, match="line 2: the archive is cut short or damaged"):
        await read(file(compress(b"a\n") + b"?" + compress(b"b")[1:], f"later.{suffix}"))
    whole = compress(os.urandom(3000).hex().encode())
    for bad in whole[:-1], whole[: len(whole) // 2], b"plain text\n":
        with pytest.raises(amr.InputError, match=r"line 1: the archive is cut short or damaged"):
            await read(file(bad, f"bad.{suffix}"))


async def test_folders_globs_and_odd_names(executor, file, tmp_path):
    for name in "b.txt", "a b [1].txt", "sub/c.txt", "sub/_own.txt", "x[1]/d.txt":
        file(name, name)
    for name in ".hidden", "_SUCCESS", "sub/.git/config", "_temporary/part.txt":
        file("left out", name)
    (tmp_path / "sub/loop").symlink_to(tmp_path)
    read = partial(records_of, executor=executor)
    assert await read(tmp_path) == [
        "a b [1].txt",
        "b.txt",
        "sub/_own.txt",
        "sub/c.txt",
        "x[1]/d.txt",
    ]
    (tmp_path / "sub/loop").unlink()
    assert await read(tmp_path / "**") == await read(tmp_path / "*") == await read(tmp_path)
    assert await read([tmp_path / "b.txt", tmp_path / "a b [1].txt"]) == ["b.txt", "a b [1].txt"]
    assert await read(tmp_path / "x[1]/*.txt") == ["x[1]/d.txt"]
    assert await read([tmp_path / "_SUCCESS", tmp_path / ".hid*"]) == ["left out"] * 2


async def test_whole_files(executor, file):
    def mapper(one):
        with one.open() as text, one.open("rb") as binary:
            yield Path(one).name, (one.path, one.size, text.read(), binary.read())

    paths = [file(b"\xef\xbb\xbfa\r\n", "a"), file(b"", "b")]
    assert await amr.run(amr.files(paths), mapper, listed, executor=executor, split_size=1) == {
        "a": [(paths[0], 6, "a\n", b"\xef\xbb\xbfa\r\n")],
        "b": [(paths[1], 0, "", b"")],
    }


async def test_open_files(executor, file):
    upload = io.BytesIO(b"n\n1\n\n2\n")
    assert await records_of(amr.csv(upload, located=True), executor=executor) == [
        ("<file>", 2, {"n": "1"}),
        ("<file>", 4, {"n": "2"}),
    ]
    assert not upload.closed
    path = file(gzip.compress(b"1\n"), "a.gz")
    with open(path, "rb") as raw, gzip.open(path) as unwrapped:
        assert await records_of(amr.jsonl([raw, file("2"), unwrapped]), executor=executor) == [
            1,
            2,
            1,
        ]


async def test_json_lines(executor, file):
    path = file('\ufeff{"a": "x\u2028y"}\r\n\n  \n[1]\nnull')
    assert await records_of(amr.jsonl(path, located=True), executor=executor, split_size=7) == [
        (path, 1, {"a": "x\u2028y"}),
        (path, 4, [1]),
        (path, 5, None),
    ]


async def test_csv_spectrum(shared):
    cases = sorted((shared / "csv-spectrum/csvs").iterdir())
    assert len(cases) == 11
    for case in cases:
        expected = json.loads((shared / f"csv-spectrum/json/{case.stem}.json").read_text())
        assert await at_every_split_size(amr.csv(case), case.stat().st_size) == expected


async def test_a_row_is_never_cut_inside_quotes(local_executor, file):
    path = file(b'id,t\n1,"x\r\n2,y"\n3,"q""r"\n')
    assert await at_every_split_size(amr.csv(path, located=True), 26, executor=local_executor) == [
        (path, 2, {"id": "1", "t": "x\r\n2,y"}),
        (path, 4, {"id": "3", "t": 'q"r'}),
    ]


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("a;b\n1;2,5\n", {}),
        ('\ufeff"a","b"\r\n\r\n,\r\n  \r\n1,"2,5"', {}),
        ("\n\na\tb\r1\t2,5\r", {}),
        ("a;b;;\n1;2,5;;\n", {}),
        ("a|b\n1|2,5\n", {}),
        ("a;b\n1;2,5;\n", {}),
        ("\ufeffa;b\n1;2,5\n", {"encoding": "utf-8"}),
        ('\ufeff"1";"2,5"\n', {"names": ["a", "b"]}),
        ("x,y\n1,2\\,5\n", {"names": ["a", "b"], "skip": 1, "escape": "\\"}),
        ('a, b\n1,  "2,5"\n', {}),
        ('"a"; "b"\n 1;2,5\n', {}),
        ('A "title\n\na§b\n1§2,5\n', {"skip": 1, "delimiter": "§"}),
    ],
)
async def test_csv_dialects(file, content, options):
    rows = await at_every_split_size(amr.csv(file(content), **options), len(content))
    assert rows == [{"a": "1", "b": "2,5"}]


@pytest.mark.parametrize(
    ("content", "options", "rows"),
    [
        ('a\tb\n1\t"2\n3\t4"', {"quoting": True}, [{"a": "1", "b": "2\n3\t4"}]),
        ('a\tb\n1\t"2\n3\t4"', {"quoting": False}, [{"a": "1", "b": '"2'}, {"a": "3", "b": '4"'}]),
        ('a\tb\n1\t"2\n3"', {}, [{"a": "1", "b": "2\n3"}]),
        ("a\tb (c,d,e)\n1\t2,3,4", {}, [{"a": "1", "b (c,d,e)": "2,3,4"}]),
        ("a,b\n1\n2,", {"ragged": True}, [{"a": "1", "b": None}, {"a": "2", "b": ""}]),
        ('a\n1\n""\n\n', {}, [{"a": "1"}, {"a": ""}]),
        ('"\na",b\n1,2', {}, [{"\na": "1", "b": "2"}]),
        (",a\n1,2", {}, [{"column_1": "1", "a": "2"}]),
        ("a,a,a_2\n1,2,3", {}, [{"a": "1", "a_3": "2", "a_2": "3"}]),
        ("a,,,b\n1,2,3,4", {}, [{"a": "1", "column_2": "2", "column_3": "3", "b": "4"}]),
    ],
)
async def test_names_and_cells(file, content, options, rows):
    source = amr.csv(file(content, "a.tsv"), **options)
    assert await records_of(source, split_size=3) == await records_of(source) == rows


async def test_a_decimal_comma(local_executor, file):
    path, job = file("a;b\nx;1,5\nx;2\n"), (amr.by("a"), amr.Sum("b"))
    assert await amr.run(amr.csv(path, decimal=","), *job, executor=local_executor) == {"x": 3.5}
    with pytest.raises(amr.InputError, match=r'line 2.*decimal=","'):
        await amr.run(amr.csv(path), *job, executor=local_executor)


def test_a_file_that_is_not_text_is_called_what_it_is(file):
    def zipped(name):
        with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
            archive.writestr(name, "a")
        return buffer.getvalue()

    kinds = {module.compress(b"a"): f"suffix .{suffix}" for suffix, module in CODECS.items()}
    kinds |= {zipped("a.csv"): "zip://", zipped("xl/workbook.xml"): "Excel"}
    kinds |= {tarfile.TarInfo("a").tobuf(): "tar://", b"PAR1\x15\x04": "amr.parquet"}
    for content, kind in kinds.items():
        for source in file(content), amr.csv(io.BytesIO(content), errors="replace"):
            with pytest.raises(amr.InputError, match=f"not text.*{kind}"):
                asyncio.run(records_of(source))


async def test_zstd_with_a_long_window(file):
    packer = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: 31})
    assert await records_of(file(packer.compress(b"a\n") + packer.flush(), "a.zst")) == ["a"]


@pytest.mark.parametrize("opened", [False, True])
async def test_one_large_archive_is_mapped_on_every_worker(local_executor, file, tmp_path, opened):
    def mapper(line):
        if line in ("first", "next"):
            meet(tmp_path / "met", line)
        yield len(line), 1

    lines = ["first", "next", *(os.urandom(50_000).hex() for _ in range(30))]
    path = file(gzip.compress("\n".join(lines).encode(), 1), "a.gz")
    with open(path, "rb") as raw:
        job = amr.Job(raw if opened else path, mapper, amr.Sum(), workers=2)
        assert await amr.run(job, executor=local_executor) == {4: 1, 5: 1, 100_000: 30}


async def test_a_field_of_a_megabyte(executor, file):
    field = "line\n" * 200_000
    source = amr.csv(file(f'a,b\n1,"{field}"\n2,x\n'))
    rows = await records_of(source, executor=executor, split_size="100KB")
    assert rows == [{"a": "1", "b": field}, {"a": "2", "b": "x"}]


# An error travels from a process alike, however its file was cut.
@pytest.mark.parametrize(("runs_on", "split_size"), [("pool", 4), ("threads", 10**6)])
@pytest.mark.parametrize(
    ("kind", "content", "line", "message"),
    [
        (amr.lines, b"a\r\nb\rcaf\xe9\n", 3, "not utf-8.*encoding="),
        (amr.lines, b"a\r\xff", 2, "not utf-8"),
        (amr.lines, b"a\nb\xc3", 2, "not utf-8"),
        (amr.lines, "a\n".encode("utf-16"), 1, 'encoding="utf-16"'),
        (partial(amr.csv, names=["a", "b"]), b"1;2,5\n", 1, "pass delimiter="),
        (partial(amr.lines, encoding="utf-16"), b"ab", 1, "not utf-16"),
        (partial(amr.lines, max_record=9), b"123456789\n1234567890\n", 2, "max_record="),
        (amr.jsonl, b'1\n\n{"a":\n', 3, "not one whole JSON value.*max_errors="),
        (amr.jsonl, b"1\n2 3\n", 2, "Extra data"),
        (amr.jsonl, b'[\n{"a": 1}]', 1, "one JSON document"),
        (amr.csv, b'a\tb\n1\t2\n3\t"4\n5\t6"\n', 3, "quoting=False.*quoting=True"),
        (amr.csv, b'a,b\n1,"2\\"3"\n', 2, "escape="),
        (amr.csv, b"Stock\nWeek 2\na;b\n1;2\n", 3, "skip="),
        (amr.csv, b'a,b\n1,2\n3,"4\n5,6\n', 3, "not closed"),
        (amr.csv, b'a,b\n1,"2\n3,"4"\n5,6\n', 2, "not closed"),
        (amr.csv, b"a,b\n1,2\n3,4,5\n", 3, "3 cells but the header has 2.*delimiter="),
        (amr.csv, b"a,b\n1,2\n3\n", 3, "1 cell.*ragged=True"),
        (amr.csv, b"1,5,1\n1,2,3\n", 1, "2 columns of the header are called '1'.*names="),
        (amr.csv, b"Report\n\na;b\n1;2\n", 3, "skip="),
        (amr.csv, b"Report,,\na,b,c\n1,2,3\n", 2, "skip="),
        (amr.csv, b"Report,\na,b\n1,2\n", 2, "skip="),
        (amr.csv, b"sep=;\na;b\n1;2\n", 1, "skip=1"),
        (amr.csv, b"a,b;c\n1,2;3\n", 1, "pass delimiter="),
        (amr.csv, "a,b\n".encode("utf-16-le"), 1, "encoding="),
    ],
)
async def test_bad_input(pool, file, kind, content, line, message, runs_on, split_size):
    executor = pool if runs_on == "pool" else runs_on
    with pytest.raises(amr.InputError, match=message) as caught:
        await records_of(kind(path := file(content)), executor=executor, split_size=split_size)
    assert (caught.value.path, caught.value.line) == (path, line)


async def test_json_nested_too_deep(local_executor, file):
    with pytest.raises(amr.InputError, match="line 2: the JSON is nested too deep"):
        await records_of(amr.jsonl(file("1\n" + "[" * 10**6)), executor=local_executor)


async def test_errors_replace(file):
    assert await records_of(amr.lines(file(b"caf\xe9"), errors="replace")) == ["caf\ufffd"]


@pytest.mark.parametrize(
    ("kind", "start", "filler"), [(amr.lines, b"", b"x"), (amr.csv, b'a\n"', b"x\n")]
)
async def test_an_endless_record_is_refused_without_reading_on(kind, start, filler):
    class Endless(io.RawIOBase):
        given = 0

        def read(self, size):
            data = start if start and not self.given else filler * (size // len(filler))
            self.given += len(data)
            return data

    with pytest.raises(amr.InputError, match="over the limit of 1,000,000"):
        await records_of(kind(endless := Endless(), max_record="1MB"))
    assert endless.given < 1_200_000


@pytest.mark.parametrize(("kind", "start", "filler"), [("lines", "", "x"), ("csv", 'a\n"', "x\n")])
def test_a_record_past_the_limit_takes_under_twice_that_in_memory(tmp_path, kind, start, filler):
    (tmp_path / "in").write_text(start + filler * (30_000_000 // len(filler)))
    code = f"""
        import asyncio, tracemalloc, amr
        job = amr.Job(amr.{kind}("in", max_record="8MB"), lambda record: [], amr.Sum(), workers=2)
        asyncio.run(amr.run(amr.csv("script.py", delimiter="\\0"), lambda row: [], amr.Sum()))
        tracemalloc.start()
        try:
            asyncio.run(amr.run(job))
        except amr.InputError as error:
            print(tracemalloc.get_traced_memory()[1], error)
    """
    peak, message = run_script(tmp_path, code).stdout.split(" ", 1)
    assert int(peak) < 16_000_000 and "over the limit of 8,000,000" in message


@pytest.mark.parametrize("kind", ["socket", "named pipe", "gzip over a pipe"])
def test_a_job_on_a_quiet_source_can_be_cancelled(tmp_path, kind):
    async def cancel(source):
        job = asyncio.create_task(records_of(source))
        await asyncio.wait([job], timeout=0.1)
        job.cancel()
        await until(job.done)
        assert job.cancelled()

    with ExitStack() as stack:
        if kind == "socket":
            ours, _ = map(stack.enter_context, socket.socketpair())
            source = stack.enter_context(ours.makefile("rb"))
        elif kind == "named pipe":
            os.mkfifo(source := tmp_path / "pipe")
        else:
            ours, theirs = os.pipe()
            source = gzip.open(stack.enter_context(open(ours, "rb")))  # noqa: SIM115
            stack.callback(os.close, theirs)
        asyncio.run(cancel(source))


@pytest.mark.parametrize("newer", ["new\n" * 9, "newer\n" * 9])
async def test_a_file_that_is_replaced_never_gives_a_mix(local_executor, file, newer):
    path, other = file("old\n" * 9), file(newer, "other")

    def mapper(line):
        if os.path.exists(other):
            os.replace(other, path)

    with pytest.raises(amr.InputError, match="changed or replaced"):
        await amr.run(path, mapper, listed, executor=local_executor, workers=1, split_size=12)


@pytest.mark.parametrize(
    ("name", "message"),
    [("nope.txt", "no such file"), ("*.nope", "matches no file"), ("empty", "has no files")],
)
async def test_nothing_to_read(tmp_path, name, message):
    (tmp_path / "empty").mkdir()
    with pytest.raises(amr.InputError, match=message) as caught:
        await records_of(tmp_path / name)
    assert caught.value.path == str(tmp_path / name)


@pytest.mark.parametrize(
    ("harm", "message"),
    [(os.unlink, "cannot be opened"), (partial(os.truncate, length=2), "shrank")],
)
async def test_a_file_that_changes_during_the_job(executor, file, harm, message):
    paths = [file("the first\n", "a"), file("b\nb\n", "b")]
    with pytest.raises(amr.InputError, match=message) as caught:
        await amr.run(
            paths,
            lambda line: None if line == "b" else harm(paths[1]),
            listed,
            executor=executor,
            workers=1,
        )
    assert caught.value.path == paths[1]


async def test_a_web_address():
    from tests.servers import json_api

    with json_api(lambda path, body: (200, {"a": 1})) as url:
        assert await records_of(amr.jsonl(f"{url}/data?page=1")) == [{"a": 1}]
