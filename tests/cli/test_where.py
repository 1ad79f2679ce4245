"""`--where`, and the flags for logs."""

import pytest

from amr._cli.conditions import step_for
from amr._kernel import compiled_kernel
from amr._model.sources import Reading
from tests.formats.test_log import LINE


@pytest.mark.parametrize(
    ("condition", "kept", "dropped"),
    [
        ("x>=500", [500, "1000", 500.5], [99, "99", "", "n/a", float("nan")]),
        ("x = 0.1", [0.1, "0.10"], ["0.1000000000000000001", "text"]),
        ("x!=1", [2, "one"], [1, "1.0", ""]),
        ("x='01'", ["01"], ["1", 1]),
        ("x<b", ["a", "10"], ["b"]),
        ("x=true", [True, "true"], [False, 1]),
        ("x~^5\\d$", [50, "51"], [500]),
        ("x=__import__('os')", ["__import__('os')"], ["os"]),
        ("x<2025-02-01", ["2025-01-31", "2025-01-31T23:30-05:00", 1738367999], ["2025-02-01"]),
        ("x>2025-02-01T00:00Z", ["2025-01-31T23:30-05:00"], ["2025-02-01T00:30+01:00"]),
    ],
)
def test_conditions(condition, kept, dropped):
    holds = step_for(condition, Reading("jsonl"), None).function
    assert list(filter(holds, kept + dropped)) == kept


@pytest.mark.parametrize("condition", ["status", "=5", "a=>5", "a<>5", "a!~b", "a=~b", "a~("])
def test_what_is_no_condition(condition):
    with pytest.raises(ValueError, match="--where"):
        step_for(condition, Reading("jsonl"), None)


def test_a_report_from_an_access_log(amr, file):
    failed = LINE.replace(" 200 ", " 503 ")
    file(f"{LINE}\n{failed}\n{failed.replace(':23:', ':22:')}\n" * 200, "logs/access.log")
    report = "stats", "--input", "combined", "--by", "path", "--window", "3600", "--time", "time"
    report += "logs", "--checkpoint", "saved", "--format", "csv"
    rows = amr(*report, "--where", "status>=500").stdout.splitlines()
    assert [row[11:] for row in rows[1:]] == ["21:00:00+00:00,/a,200", "22:00:00+00:00,/a,200"]
    rows = amr(*report, "--where", "status>=200", "--where", "time>2025-01-31 23:00").stdout
    assert rows.splitlines()[1:] == ["2025-01-31T22:00:00+00:00,/a,400"]
    assert "access.log, line " in amr(*report, "--where", "status>=5xx", code=1).stderr
    assert "is it 'status'" in amr(*report, "--where", "statu>=500", code=1).stderr


@pytest.mark.parametrize(
    ("flags", "text"),
    [
        ("--input logfmt --field k --where n>9", "k=a n=10\nk=b n=9\nk=c\n"),
        ("--input csv --field 1 --where 2>9", "k,n\na,10\nb,9\n"),
        ("--field 1 --where 2>9 --delimiter ,", "a,10\nb,9\nc\n"),
        ("--field 1 --where line~at --starts \\w", "a\n at\nb\n"),
        ("--pattern (?s)(?P<k>.)(?P<m>.*) --starts \\w --field k --where m~at", "a\n at\nb\n"),
        ("--pattern $k,$status --field k --where status>9", "a,10\nb,9\n"),
    ],
)
def test_every_kind_of_input(amr, flags, text):
    assert amr("count", *flags.split(), input=text).stdout == "a\t1\n"


def test_a_job_file_keeps_its_format_and_steps(amr, file):
    source = 'amr.log("none", "logfmt").where(lambda k: k != "b")'
    file(f'import amr\njob = amr.Job({source}, amr.by("k"), amr.Count())', "job.py")
    path = file("k=a n=1\nk=b n=1\nk=c n=2\n")
    assert amr("run", "job.py", path, "--where", "n=1", "--executor", "threads").stdout == "a\t1\n"


@pytest.mark.skipif(compiled_kernel is None, reason="only it has the column path")
@pytest.mark.parametrize("condition", ["status>=500", "path~^/a", "method=GET", "time>2025-01-01"])
def test_a_condition_keeps_a_job_on_the_column_path(amr, file, condition):
    log = file(f"{LINE.replace(' 200 ', ' 503 ')}\n" * 5000, "access.log")
    report = "stats", "--input", "combined", "--by", "path", "--format", "csv", "--explain"
    ran = amr(*report, "--where", condition, log)
    assert ran.stdout.splitlines()[1:] == ["/a,5000"]
    assert "5,000 records" in ran.stderr
    assert "column path" not in ran.stderr
