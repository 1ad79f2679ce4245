"""`amr.sql`, on SQLite and on a real PostgreSQL."""

import asyncio
import json
import math
import traceback
from contextlib import contextmanager
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from uuid import UUID

import pytest

import amr
from tests.postgres import PASSWORD, postgres_server
from tests.support import wait_until

sa = pytest.importorskip("sqlalchemy")


class Database:
    def __init__(self, url, **options):
        self.url, self.is_sqlite = url, url.startswith("sqlite")
        self.engine = sa.create_engine(url, **options)

    def run(self, *statements):
        with self.engine.begin() as db:
            for statement in statements:
                db.exec_driver_sql(statement)

    def refuse_writes(self, when):
        """An update of such a row fails from now on, even if it changes no cell."""
        action = "BEGIN SELECT raise(FAIL, 'written'); END"
        if not self.is_sqlite:
            action = "EXECUTE FUNCTION refuse()"
            self.run(
                "CREATE OR REPLACE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql"
                " AS $$ BEGIN RAISE 'written'; END $$"
            )
        self.run(f"CREATE TRIGGER refuse BEFORE UPDATE ON t FOR EACH ROW WHEN ({when}) {action}")

    def rows(self, table="t"):
        with self.engine.begin() as db:
            name = db.dialect.identifier_preparer.quote_identifier(table)
            found = db.exec_driver_sql(f"SELECT * FROM {name}")
            names = [it[0] for it in found.cursor.description]
            return sorted((dict(zip(names, it, strict=True)) for it in found), key=repr)

    def sync(self, rows, key="id", table="t", **options):
        to = amr.sql(self.url, table)
        stats = asyncio.run(amr.sync(amr.items(rows), to=to, key=key, **options))
        return stats.upserted, stats.deleted


@pytest.fixture(scope="session")
def postgres():
    with postgres_server() as server:
        yield server


@pytest.fixture(scope="session")
def connected(postgres):
    """Its connections outlive tables, so they prepare nothing, and one test restarts the server."""
    db = Database(postgres.url, pool_pre_ping=True, connect_args={"prepare_threshold": None})
    yield db
    db.engine.dispose()


@pytest.fixture
def pg(connected):
    connected.run("DROP SCHEMA public CASCADE", "CREATE SCHEMA public")
    return connected


@pytest.fixture(params=["sqlite", "pg"])
def db(request, tmp_path):
    if request.param == "pg":
        return request.getfixturevalue("pg")
    return Database(f"sqlite:///{tmp_path}/a.db", poolclass=sa.NullPool)


@contextmanager
def statements():
    """The first words of those that any engine sends meanwhile."""
    sent = set()

    def note(connection, cursor, statement, *rest):
        sent.add(statement.split()[0])

    sa.event.listen(sa.Engine, "before_cursor_execute", note)
    try:
        yield sent
    finally:
        sa.event.remove(sa.Engine, "before_cursor_execute", note)


def numbered(*values):
    return [{"id": n, "v": value} for n, value in enumerate(values)]


def test_only_what_differs_is_written_and_only_its_own_rows_are_deleted(db):
    rows = [{"id": n, "v": f"v{n}"} for n in range(2500)]
    assert (db.sync(rows), db.sync(rows)) == ((2500, 0), (0, 0))
    db.run("INSERT INTO t VALUES (-1, 'theirs'), (-2, 'taken over')")
    rows = [{"id": -2, "v": None}, {"id": 0, "v": "new"}, *rows[1200:]]
    assert db.sync(rows) == (2, 1199)
    assert db.rows() == sorted([{"id": -1, "v": "theirs"}, *rows], key=repr)
    assert (db.sync([]), db.rows()) == ((0, 1302), [{"id": -1, "v": "theirs"}])


def test_a_table_that_lost_its_rows_is_filled_again(db):
    db.sync(rows := numbered("a", "b"))
    for harm in [
        "DROP TABLE t",
        "DELETE FROM t",
        "DROP TABLE amr_digests",
        "DROP TABLE t; CREATE TABLE t (v text, id integer PRIMARY KEY)",
        "DROP TABLE t; CREATE TABLE t (id integer, v text); INSERT INTO t VALUES (0, 'old')",
    ]:
        db.run(*harm.split(";"))
        assert (db.sync(rows), db.sync(rows), db.rows()) == ((2, 0), (0, 0), rows), harm


def test_a_row_that_was_lost_is_no_longer_its_own(db):
    db.sync(rows := [{"id": 0.5}, {"id": math.nan}])
    db.run("DELETE FROM t WHERE id = 0.5")
    assert db.sync(rows[1:]) == (0, 0)
    db.run("INSERT INTO t VALUES (0.5)")
    assert (db.sync([]), db.rows()) == ((0, 1), rows[:1])


async def test_tables_of_one_database_can_be_synced_at_once(db):
    source, tables = amr.items(numbered(1, 2)), [amr.sql(db.url, name) for name in "abc"]
    done = await asyncio.gather(*(amr.sync(source, to=it, key="id") for it in tables))
    assert [stats.upserted for stats in done] == [2, 2, 2]


BERLIN = datetime(2024, 5, 1, 14, 0, 0, 5, timezone(timedelta(hours=2)))
EXACT = Decimal("12345678901234567890.123456789012345678900")
# A value, and what PostgreSQL and SQLite give back.
TYPES = [
    (2**63 - 1, 2**63 - 1, 2**63 - 1),
    (2**70 + 1, 2**70 + 1, str(2**70 + 1)),
    (0.1, 0.1, 0.1),
    (True, True, 1),
    ("007", "007", "007"),
    (b"\0\xff", b"\0\xff", b"\0\xff"),
    (EXACT, EXACT, str(EXACT)),
    (date(2024, 2, 29), date(2024, 2, 29), "2024-02-29"),
    (datetime(2024, 5, 1, 1, 2), datetime(2024, 5, 1, 1, 2), "2024-05-01 01:02:00.000000"),
    (BERLIN, BERLIN, BERLIN.astimezone(UTC).isoformat()),
    (time(1, 2), time(1, 2), "01:02:00.000000"),
    (timedelta(days=40, seconds=1), timedelta(days=40, seconds=1), "3456001.0"),
    (UUID(int=1), str(UUID(int=1)), str(UUID(int=1))),
    (("a", 1), '["a", 1]', '["a", 1]'),
]


def test_each_type_is_kept_exactly_as_a_value_and_as_a_key(db):
    row = {f"c{n}": it[0] for n, it in enumerate(TYPES)}
    back = {f"c{n}": it[1 + db.is_sqlite] for n, it in enumerate(TYPES)}
    nulls, key = dict.fromkeys(row), list(row)
    rows = [row | {"j": {"a": [1, EXACT]}}, nulls | {"j": None}]
    assert (db.sync(rows, key), db.sync(rows, key)) == ((2, 0), (0, 0))
    nested = {"a": [1, str(EXACT)]}
    nested = json.dumps(nested) if db.is_sqlite else nested
    assert db.rows() == [back | {"j": nested}, nulls | {"j": None}]
    assert db.sync([it | {"j": [2]} for it in rows], key) == (2, 0)
    assert (len(db.rows()), db.sync([], key), db.rows()) == (2, (0, 2), [])


def test_a_cell_of_any_type_that_was_edited_is_written_again(db):
    """Each row but the first has one cell edited."""
    cells = {f"c{n}": it[0] for n, it in enumerate(TYPES)} | {"j": {"a": [1, EXACT]}, "none": None}
    rows = [{"id": name} | cells for name in ["untouched", *cells]]
    db.sync(rows)
    before = db.rows()
    db.run(*(f"UPDATE t SET {name} = NULL WHERE id = '{name}'" for name in cells))
    db.run("UPDATE t SET none = '' WHERE id = 'none'")
    assert (db.sync(rows), db.rows()) == ((len(cells), 0), before)
    with statements() as sent:
        assert db.sync(rows) == (0, 0)
    assert sent and not {"INSERT", "UPDATE", "DELETE"} & sent


# Tables, with each column's type, a value and an edit. A column gives its value back in another
# form, or the edit is one that reading could hide. A cell that cannot be read has a table alone.
EDITS = [
    ("double precision", 1, "1.0000000000000002"),
    ("numeric(9, 2)", Decimal("1.5"), "1.51"),
    ("json", {"b": 1, "a": 1e30}, """'{"b": true, "a": 1e30}'"""),
    ("float", math.nan, "0"),
]
SQLITE_TABLES = [
    [
        *EDITS,
        ("text COLLATE NOCASE", "a", "'A'"),
        ("integer", 2.0, "'two'"),
        ("numeric(9, 2)", Decimal("1.25"), "1.251"),
        ("boolean", True, "2"),
        ("", "1", "1"),
    ],
    [("text", "a", "CAST(x'ff' AS text)")],
    [("date", date(2024, 1, 5), "'2024-1-5'")],
    [("json", [1], "'[1'")],
]
PG_TABLES = [
    EDITS,
    [
        ("char(5)", "ab", "'Ab'"),
        ("jsonb", {"b": 1, "a": 1e30}, "'{}'"),
        ("uuid", "A" * 32, f"'{'b' * 32}'"),
        ("timestamptz(0)", BERLIN, "'2024-05-01 12:00:01Z'"),
        ("real[]", [0.123456789, 1.0], "'{0.1234, 1}'"),
        ("money", "1.5", "'2'"),
        ("point", "(1.0, 2.0)", "'(1, 3)'"),
    ],
    [("inet", "10.0.0.1", "'10.0.0.2'")],
    [("date", date(2024, 1, 5), "'infinity'")],
]


@pytest.mark.filterwarnings("ignore:Did not recognize type")
def test_an_edit_is_told_from_what_a_column_makes_of_a_value(db):
    for table in SQLITE_TABLES if db.is_sqlite else PG_TABLES:
        columns = {f"c{n}": column for n, column in enumerate(table)}
        types = ", ".join(f"{name} {type}" for name, (type, _, _) in columns.items())
        db.run("DROP TABLE IF EXISTS t", f"CREATE TABLE t (id text PRIMARY KEY, {types})")
        cells = {name: value for name, (_, value, _) in columns.items()}
        db.sync(rows := [{"id": name} | cells for name in ["untouched", *columns]])
        before = repr(db.rows())
        db.refuse_writes("old.id = 'untouched'")
        for name, (_, _, edit) in columns.items():
            db.run(f"UPDATE t SET {name} = {edit} WHERE id = '{name}'")
        assert (db.sync(rows), repr(db.rows())) == ((len(table), 0), before)


def test_an_edited_row_is_still_its_own_and_may_have_a_null_key(db):
    db.sync(rows := [{"id": None, "v": "a"}, {"id": 1, "v": "b"}])
    db.run("UPDATE t SET v = 'edited'", "INSERT INTO t VALUES (2, 'theirs')")
    assert (db.sync(rows[:1]), db.rows()) == ((1, 1), [{"id": 2, "v": "theirs"}, rows[0]])


def test_a_followed_row_is_mended_but_for_the_columns_that_it_lacks(db, file):
    async def follow():
        source = amr.jsonl(file('{"id": 0, "v": "a"}\n{"id": 1, "v": "a"}\n'), follow=True)
        task = asyncio.create_task(amr.sync(source, to=amr.sql(db.url, "t"), key="id"))
        await asyncio.to_thread(wait_until, lambda: [it["v"] for it in db.rows()] == ["a", "a"])
        task.cancel()

    db.run("CREATE TABLE t (id integer PRIMARY KEY, v text, note text)")
    asyncio.run(follow())
    db.run("UPDATE t SET note = 'theirs'", "UPDATE t SET v = 'edited' WHERE id = 1")
    asyncio.run(follow())
    assert db.rows() == [row | {"note": "theirs"} for row in numbered("a", "a")]


def test_a_column_widens_or_refuses_but_never_rounds(db):
    db.sync(numbered(None))
    assert (db.sync(numbered(1)), db.rows()) == ((1, 0), numbered(1))
    assert (db.sync(numbered(1, 1.5))[1], db.rows()) == (0, numbered(1, 1.5))
    db.sync(numbered(1, 1.5, EXACT))
    assert [Decimal(row["v"]) for row in db.rows()] == [1, 1.5, EXACT]
    db.run("DROP TABLE t", "CREATE TABLE t (id integer PRIMARY KEY, v numeric(9, 2))")
    for value in Decimal("1.005"), "text":
        with pytest.raises(amr.Error, match=r"column 'v' is NUMERIC\(9, 2\), which cannot hold"):
            db.sync(numbered(Decimal("1.25"), value))
    assert db.rows() == []


def test_names_and_values_stay_data(db):
    db.run("CREATE TABLE other (a integer)")
    names = ['a"; DROP TABLE other; --', "50% (:x) %(y)s ?", "select", "k0", "c1", "Größe.a"]
    table, rows = names[0] + names[1], [dict.fromkeys(names, it) for it in names]
    db.sync([row | {names[1]: None} for row in rows], names[0], table)
    assert db.sync([row | {names[1]: 1} for row in rows[1:]], names[0], table) == (5, 1)
    assert db.rows(table) == sorted(
        (row | {names[1]: 1} for row in rows[1:]), key=lambda it: repr({k: it[k] for k in names})
    )
    assert db.rows("other") == []
    with pytest.raises(amr.Error, match="a name must have 1 to"):
        db.sync([{"id": 1, "x" * 10_000: 1}])


def test_a_refusal_changes_nothing(db):
    db.sync(before := numbered("a", "b"))
    for rows, key, message in [
        ([{"id": 0}], "id", r"its columns are \['id', 'v'\], but the rows have \['id'\]"),
        ([{"id": 0, "v": "x", "w": 1}], "id", "its columns are"),
        ([{"n": 0}], "n", "it has no column 'n'"),
        (numbered("x"), "v", "synced by another key"),
        ([{"id": n % 1500, "v": "x"} for n in range(1501)], "id", "key 0: two rows have this key"),
        (numbered("x", object), "id", "key 1: its row cannot be stored"),
    ]:
        digests = db.rows("amr_digests")
        with pytest.raises(amr.Error, match=message):
            db.sync(rows, key)
        assert (db.rows(), db.rows("amr_digests")) == (before, digests), message
    assert db.sync(before) == (0, 0)


def test_a_database_that_goes_away_loses_nothing(pg, postgres):
    rows = [{"id": n, "v": n} for n in range(3000)]
    pg.sync(rows[:1])
    pg.run(
        "CREATE FUNCTION die() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN"
        " PERFORM pg_terminate_backend(pg_backend_pid()); RETURN NEW; END $$",
        "CREATE TRIGGER die BEFORE INSERT ON t FOR EACH ROW WHEN (NEW.id = 2500)"
        " EXECUTE FUNCTION die()",
    )
    with pytest.raises(amr.Error, match=r"table 't': .*connection"):
        pg.sync(rows)
    postgres.stop()
    try:
        with pytest.raises(amr.Error, match="table 't': connection failed"):
            pg.sync(rows)
    finally:
        postgres.start()
    pg.run("DROP TRIGGER die ON t")
    lacking = 3000 - len(pg.rows())
    assert 0 < lacking < 2999
    assert (pg.sync(rows), pg.rows()) == ((lacking, 0), sorted(rows, key=repr))


def test_the_password_is_never_shown_or_stored(pg, tmp_path, file):
    for old, new in ("amr:", "nobody:"), ("psycopg", "asyncpg"), ("://", ":/"), ("amr:", "amr:a@"):
        to = amr.sql(pg.url.replace(old, new), "t")
        with pytest.raises(amr.Error) as caught:
            asyncio.run(amr.sync(amr.items(numbered(1)), to=to, key="id"))
        assert PASSWORD not in repr(to) + "".join(traceback.format_exception(caught.value))
    source, saved = amr.jsonl(file('{"id": 1}')), amr.Checkpoint(tmp_path / "saved")
    asyncio.run(amr.sync(source, to=amr.sql(pg.url, "t"), key="id", checkpoint=saved))
    assert not any(PASSWORD.encode() in it.read_bytes() for it in saved.folder.iterdir())


def test_cancelling_does_not_wait_for_a_lock_and_leaves_no_session(pg):
    def sessions(where):
        with pg.engine.begin() as db:
            return db.scalar(sa.text(f"SELECT count(*) FROM pg_stat_activity WHERE {where}"))

    async def cancel():
        to = amr.sql(pg.url + "?application_name=mine", "t")
        task = asyncio.create_task(amr.sync(amr.items(numbered(2)), to=to, key="id"))
        while not await asyncio.to_thread(sessions, "wait_event_type = 'Lock'"):
            assert not task.done()
        task.cancel()
        await asyncio.wait([task])
        assert task.cancelled() and len(asyncio.all_tasks()) == 1
        while await asyncio.to_thread(sessions, "application_name = 'mine'"):
            pass

    pg.sync(numbered(1))
    with pg.engine.begin() as holder:
        holder.exec_driver_sql("UPDATE t SET v = v")
        asyncio.run(cancel())
    assert pg.rows() == numbered(1)
